// A Quantized and the descriptor's outputs: making a new one, and binding the arrays of one that exists.
#pragma once

#include "call.h"

namespace pdlq::python {

// Calls `visit` with the field of pdlq_tensor and the form of each array of a result, always in one order.
template <class Visit>
void for_each_output(const Forms& forms, Visit visit) {
  if (forms.plain.exists) {
    visit(offsetof(pdlq_tensor, codes), forms.plain.codes);
    visit(offsetof(pdlq_tensor, scales), forms.plain.scales);
  }
  if (forms.transposed.exists) {
    visit(offsetof(pdlq_tensor, transposed_codes), forms.transposed.codes);
    visit(offsetof(pdlq_tensor, transposed_scales), forms.transposed.scales);
  }
  if (forms.has_global_scale) visit(offsetof(pdlq_tensor, global_scale), forms.global_scale);
  if (forms.has_transposed_scale) visit(offsetof(pdlq_tensor, transposed_global_scale), forms.global_scale);
  if (forms.zero_points) visit(offsetof(pdlq_tensor, zero_points), *forms.zero_points);
}

// The arrays of one result, by their fields of pdlq_tensor.
class Outputs {
 public:
  static constexpr size_t kMost = 6;

  void add(size_t field, NewArray array) { arrays_[count_++] = {field, std::move(array)}; }

  // `arguments` lends the recipe, the offsets and the counts.
  [[nodiscard]] Ref result(const Forms& forms, const Arguments& arguments) const;

 private:
  const NewArray& operator[](size_t field) const;

  std::array<std::pair<size_t, NewArray>, kMost> arrays_;
  size_t count_ = 0;
};

Array take_codes(Call& call, const char* name, PyObject* object, Dtype dtype, Access access);
Bound bind_codes(Call& call, const char* name, const Array& codes, const Side& side, Access access);

// Scales to read may be of a narrower type than float32, as others store them.
Array take_scales(Call& call, const char* name, PyObject* object, Dtype dtype, Access access);
bool scales_fit(const Array& scales, const Side& side);
Bound bind_scales(Call& call, const char* name, const Array& scales, const Side& side, Access access,
                  PyObject* result);

// Their rows may keep the leading dimensions of the codes.
Bound bind_zero_points(Call& call, const char* name, PyObject* object, const Buffer& form, Access access);

// Refuses anything but a result of the call's recipe.
void expect_result(const Arguments& arguments);

// A result that is written again. Its labels change only once the library has accepted the call.
class Reused {
 public:
  Reused(Call& call, Draft<pdlq_tensor>& draft, const Forms& forms, const Parts& parts,
         const Arguments& arguments);
  // One that the caller has bound, to hold values of `shape`.
  Reused(PyObject* out, const Dims& shape) : out_(out), shape_(shape.tuple()) {}

  void relabel() const;

 private:
  Ref out_;
  Ref shape_;
  Ref transposed_;
  Ref transposed_shape_;
  Ref offsets_;
  Ref counts_;
  bool shares_global_scale_ = true;
};

}  // namespace pdlq::python
