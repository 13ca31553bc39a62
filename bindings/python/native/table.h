// A call's descriptors. A stack, or a tensor with splits, is bound once and then cut into one for each part.
#pragma once

#include <cstring>
#include <vector>

#include "forms.h"
#include "keywords.h"

namespace pdlq::python {

// An array's address, and how that moves from one part to the next.
struct Bound {
  uintptr_t address = 0;
  int64_t stride = 0;  // as the library takes it
  int64_t bytes_per_row = 0;
  int64_t bytes_per_part = 0;
};

// Fields are named by their offsets, so that tables can name them.
void set_field(auto& descriptor, size_t field, auto value) {
  std::memcpy(reinterpret_cast<std::byte*>(&descriptor) + field, &value, sizeof value);
}

// A descriptor that is being filled.
template <class Descriptor>
class Draft {
 public:
  Draft() {}  // NOLINT(modernize-use-equals-default): the steps need no zeros

  Descriptor fields = {};

  template <class T>
  void set(size_t field, T value) {
    set_field(fields, field, value);
  }

  void point(size_t field, const Bound& bound) {
    set(field, bound.address);
    if (bound.bytes_per_row != 0 || bound.bytes_per_part != 0)
      steps_[step_count_++] = {field, bound.address, bound.bytes_per_row, bound.bytes_per_part};
  }

  void point(size_t field, size_t stride_field, const Bound& bound) {
    point(field, bound);
    set(stride_field, bound.stride);
  }

  // Appends the descriptor of part `index`.
  Descriptor& cut(int64_t index, int64_t first_row, int64_t rows, std::vector<Descriptor>& parts) const {
    Descriptor& part = parts.emplace_back(fields);
    part.rows = rows;
    for (size_t at = 0; at < step_count_; ++at) {
      const Step& step = steps_[at];
      const int64_t bytes = first_row * step.bytes_per_row + index * step.bytes_per_part;
      set_field(part, step.field, step.address + static_cast<uintptr_t>(bytes));
    }
    return part;
  }

 private:
  struct Step {
    size_t field;
    uintptr_t address;
    int64_t bytes_per_row;
    int64_t bytes_per_part;
  };

  std::array<Step, sizeof(Descriptor) / sizeof(void*)> steps_;
  size_t step_count_ = 0;
};

template <class Descriptor>
struct Table {
  std::vector<Descriptor> descriptors;
  bool has_stacks = false;

  // Adds the draft, whose input has `shape`: once, or for each matrix of a stack.
  void add(const Draft<Descriptor>& draft, const Dims& shape, const Parts& parts) {
    if (parts.kind != Parts::kStack) return descriptors.push_back(draft.fields);
    has_stacks = true;
    expect_few(parts.count() + std::ssize(descriptors));
    const int64_t rows = shape.rows(parts.stack_dims());
    for (int64_t index = 0; index < parts.count(); ++index) draft.cut(index, index * rows, rows, descriptors);
  }
};

}  // namespace pdlq::python
