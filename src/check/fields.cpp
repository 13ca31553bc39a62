#include "check/fields.h"

#include "check/error.h"
#include "check/text.h"

namespace pdlq {

std::string Fields::name(std::string_view field) const {
  std::string text = index_ == kNoIndex ? owner_ : formatted("{}[{}]", owner_, index_);
  if (!text.empty() && !field.empty()) text += '.';
  return text.append(field);
}

void Fields::refuse_text(const char* field, std::string_view value, std::string_view rule) const {
  throw Error(PDLQ_ERROR_INVALID_ARGUMENT, formatted("{} is {}; it must be {}", name(field), value, rule));
}

void Fields::refuse(const char* field, int64_t value, std::string_view rule) const {
  refuse_text(field, std::to_string(value), rule);
}

void Fields::refuse(const char* field, const void* value, std::string_view rule) const {
  refuse_text(field, value == nullptr ? "NULL" : formatted("{}", value), rule);
}

void Fields::refuse_tail(size_t at, size_t size, size_t known) const {
  refuse_text("", formatted("non-zero at byte {} of its size {}", at, size),
              formatted("zero past the {} bytes that this version of the library knows", known));
}

void Fields::refuse_used(const char* field, int64_t value, const char* when) const {
  refuse(field, value, formatted("0 {}", when));
}

void Fields::refuse_used(const char* field, const void* value, const char* when) const {
  refuse(field, value, formatted("NULL {}", when));
}

void Fields::refuse_range(const char* field, int64_t value, int64_t least, int64_t most) const {
  refuse(field, value, formatted("from {} to {}", least, most));
}

void Fields::refuse_pointer(const char* field, const void* value, int alignment) const {
  refuse(field, value, value == nullptr ? "set" : formatted("aligned to {} bytes", alignment));
}

int64_t Fields::given_stride(const char* field, int64_t value, int64_t rows, int64_t width) const {
  if (value < width) refuse(field, value, formatted("0 (dense) or at least {}", width));
  int64_t span = 0;
  if (value > PDLQ_MAX_SPAN || __builtin_mul_overflow(value, rows, &span) || span > PDLQ_MAX_SPAN) {
    refuse(field, value,
           formatted("small enough that {} rows span at most PDLQ_MAX_SPAN ({})", rows, PDLQ_MAX_SPAN));
  }
  return value;
}

}  // namespace pdlq
