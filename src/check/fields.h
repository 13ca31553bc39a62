// Checks on the fields of a caller's struct. A refusal names the struct, the field, its value and the rule.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace pdlq {

// `bytes` is a power of two.
inline bool is_multiple(const void* pointer, int bytes) {
  return (reinterpret_cast<uintptr_t>(pointer) & static_cast<uintptr_t>(bytes - 1)) == 0;
}

class Fields {
 public:
  explicit Fields(const char* owner) : owner_(owner) {}
  static Fields of_tensor(size_t index) { return {"tensors", index}; }

  // Such as "tensors[3].rows", or just the field where there is no owner.
  [[nodiscard]] std::string name(std::string_view field) const;

  // Each says "<name> is <value>; it must be <rule>".
  [[noreturn, gnu::cold]] void refuse(const char* field, int64_t value, std::string_view rule) const;
  [[noreturn, gnu::cold]] void refuse(const char* field, const void* value, std::string_view rule) const;
  [[noreturn, gnu::cold]] void refuse_text(const char* field, std::string_view value,
                                           std::string_view rule) const;
  // For a struct of `size` bytes, whose byte `at` is not zero, though it lies past the `known` ones.
  [[noreturn, gnu::cold]] void refuse_tail(size_t at, size_t size, size_t known) const;

  void in_range(const char* field, int64_t value, int64_t least, int64_t most) const {
    if (value < least || value > most) refuse_range(field, value, least, most);
  }

  // `when` completes "it must be 0 ...".
  void unused(const char* field, int64_t value, const char* when) const {
    if (value != 0) refuse_used(field, value, when);
  }
  void unused(const char* field, const void* value, const char* when) const {
    if (value != nullptr) refuse_used(field, value, when);
  }

  void pointer(const char* field, const void* value, int alignment, bool required) const {
    if (!is_multiple(value, alignment) || (required && value == nullptr))
      refuse_pointer(field, value, alignment);
  }

  template <class T>
  T& required(const char* field, T* value) const {
    if (value == nullptr) refuse_pointer(field, value, 1);
    return *value;
  }

  // The stride to use for `rows` rows of `width`, where 0 asks for a dense one.
  [[nodiscard]] int64_t stride(const char* field, int64_t value, int64_t rows, int64_t width) const {
    return value == 0 ? width : given_stride(field, value, rows, width);
  }

 private:
  static constexpr size_t kNoIndex = SIZE_MAX;

  Fields(const char* owner, size_t index) : owner_(owner), index_(index) {}

  [[noreturn, gnu::cold]] void refuse_used(const char* field, int64_t value, const char* when) const;
  [[noreturn, gnu::cold]] void refuse_used(const char* field, const void* value, const char* when) const;
  [[noreturn, gnu::cold]] void refuse_range(const char* field, int64_t value, int64_t least,
                                            int64_t most) const;
  [[noreturn, gnu::cold]] void refuse_pointer(const char* field, const void* value, int alignment) const;
  [[nodiscard]] int64_t given_stride(const char* field, int64_t value, int64_t rows, int64_t width) const;

  const char* owner_;
  size_t index_ = kNoIndex;
};

}  // namespace pdlq
