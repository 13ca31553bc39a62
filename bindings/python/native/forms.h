// The shapes, strides and types of a recipe's outputs, from the traits and sizes that the library reports.
#pragma once

#include <memory>

#include "arrays.h"

namespace pdlq::python {

// For the queries that only note whether a pointer is set.
inline constexpr uintptr_t kPlaceholder = 1 << 12;

struct Recipe : pdlq_recipe_traits {
  const pdlq_recipe* handle;
  Dtype codes;
  Dtype scales;
};

// Refuses anything but a pdlquant.Recipe.
const Recipe& recipe_of(PyObject* object);

// pdlq_output_sizes, whose refusal does not name the tensor.
pdlq_sizes ask_sizes(const Recipe& recipe, pdlq_tensor tensor);

// How a tensor's rows fall into parts that are each quantized as if alone.
struct Parts {
  enum Kind { kWhole, kOffsets, kCounts, kStack };

  Kind kind = kWhole;
  Dims shape;  // of an array with one value a part

  bool operator==(const Parts&) const = default;

  [[nodiscard]] int64_t count() const { return shape.product(); }
  // The leading axes that count the parts, in the input and in every output.
  [[nodiscard]] int slab_dims() const { return kind == kCounts || kind == kStack ? shape.size() : 0; }
  // Those of them that the library does not see, because each matrix gets a descriptor of its own.
  [[nodiscard]] int stack_dims() const { return kind == kStack ? shape.size() : 0; }
};

// The form of one array.
struct Buffer {
  Dtype dtype = Dtype::kOther;
  FixedDims shape;
  FixedDims strides;
  int stack_dims = 0;
  // The elements of one matrix of a stack, or else all, with any padding that `shape` hides.
  int64_t size = 0;
  bool by_columns = false;
  bool hides_padding = false;
  std::unique_ptr<Buffer> flat;  // of scales by columns: the same memory, padding and all

  // What a backend's allocator takes for it, given that backend's types by name.
  [[nodiscard]] Ref allocator_arguments(PyObject* dtypes) const;

  void make_dense(Dtype type, const Dims& extents, int stacked = 0);
  [[nodiscard]] int64_t bytes() const { return size * size_of(dtype); }

 private:
  mutable std::pair<Ref, Ref> latest_arguments_;  // after the types that they are for
};

// The plain output, or the transposed one.
struct Side {
  bool exists = false;
  FixedDims shape;  // of the values
  Buffer codes;
  Buffer scales;
  bool takes_stride = false;  // whether the library takes one for the scales
};

// Everything that a recipe makes of one shape.
struct Forms {
  Forms(const Recipe& recipe, const Dims& given, const Parts& parts);

  Side plain;
  Side transposed;
  bool has_global_scale;      // for the plain output, or for both
  bool has_transposed_scale;  // of the same form
  Buffer global_scale;
  std::unique_ptr<Buffer> zero_points;
  uint64_t workspace_bytes = 0;  // of one descriptor, if its scale is dynamic
};

// The same, from among those that were asked for lately.
Shared<Forms> forms_of(const Recipe& recipe, const Dims& input, const Parts& parts);

}  // namespace pdlq::python
