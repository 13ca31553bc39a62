// Turns the arguments of `quantize` and `amax` into descriptors.
#pragma once

#include "results.h"

namespace pdlq::python {

class Group {
 public:
  Group(Purpose purpose, const Options& options) : call(purpose, options) {}

  // Each adds its tensors, and returns what the call will fill.
  Ref add(PyObject* x, const Arguments& arguments);
  Ref add_amax(PyObject* x, const Arguments& arguments);
  Ref add_all(PyObject* tensors, const Arguments& arguments);  // a list of tensors, or one with splits

  // Makes the call, with the workspace that it needs.
  void quantize();

  // For a plan, which makes a call of its own.
  void relabel_reused() const;

  Call call;
  Table<pdlq_tensor> table;

 private:
  using TensorDraft = Draft<pdlq_tensor>;

  // The matrices that one share id stands for.
  struct Share {
    size_t first;
    int64_t count;
  };

  Array take_input(PyObject* x, TensorDraft& draft);
  void bind_input(const Array& input, const Parts& parts, TensorDraft& draft);
  Parts parts_of(const Dims& shape, const Arguments& arguments, TensorDraft& draft);
  static const Recipe& use_recipe(PyObject* object, TensorDraft& draft);
  void reserve_workspace(const Forms& forms, const pdlq_tensor& tensor, int64_t descriptors);
  void bind_operand(size_t key, const Arguments& arguments, const Dims& shape, Dtype dtype, int64_t parts,
                    TensorDraft& draft);
  void bind_operands(const Arguments& arguments, const Array& input, const Parts& parts, TensorDraft& draft);
  Ref bind_padded_sizes(PyObject* backend, const Parts& parts, const Arguments& arguments,
                        TensorDraft& draft);
  Ref bind_slotted_result(const Recipe& recipe, const Parts& parts, const Arguments& arguments,
                          TensorDraft& draft);
  Ref bind_result(PyObject* backend, const Forms& forms, const Parts& parts, const Arguments& arguments,
                  TensorDraft& draft);
  void warn_of_spanning_blocks(const Recipe& recipe, const Dims& shape);
  void share_by_matrix();
  Ref add_splits(PyObject* x, const Arguments& arguments);

  uint64_t workspace_bytes_ = 0;
  bool has_warned_ = false;
  std::vector<Reused> reused_;
  std::vector<Share> shares_;
};

// One result of a Splits, from the fields that `add_splits` gave it.
Ref carve_split(PyObject* fields, int64_t index);

}  // namespace pdlq::python
