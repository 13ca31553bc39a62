#include "quantize.h"

#include <unordered_map>

#include "slots.h"

namespace pdlq::python {
namespace {

// The key of each operand's `unless`.
constexpr auto kStandIns = [] {
  std::array<size_t, kKeys> stand_ins = {};
  for (size_t key = kFirstOperand; key < kKeys; ++key) {
    if (const char* unless = kOperands[key - kFirstOperand].unless) stand_ins[key] = key_named(unless);
  }
  return stand_ins;
}();

}  // namespace

Array Group::take_input(PyObject* x, TensorDraft& draft) {
  Array input = call.take("input", x, kFloats, Access::kRead);
  if (input.shape.empty()) refuse("input has no dimensions; it must have at least one");
  draft.fields.input_type = library_type(input.dtype);
  draft.fields.rows = input.shape.rows();
  draft.fields.cols = input.shape.last();
  return input;
}

void Group::bind_input(const Array& input, const Parts& parts, TensorDraft& draft) {
  // Asking for any recipe's forms refuses a vast array before it is copied.
  if (!input.row_stride()) forms_of(recipe_of(invoke(package.recipe)), input.shape, parts);
  draft.point(offsetof(pdlq_tensor, input), offsetof(pdlq_tensor, input_stride),
              call.rows("input", input, Access::kRead));
}

Parts Group::parts_of(const Dims& shape, const Arguments& arguments, TensorDraft& draft) {
  Parts parts = call.segments(draft.fields, shape, arguments[kOffsets], arguments[kCounts]);
  if (arguments[kStacked] == nullptr || !is_true(arguments[kStacked])) return parts;
  if (parts.kind != Parts::kWhole) refuse("stacked is given with offsets or counts; a tensor takes only one");
  if (shape.size() < 3) refuse("stacked is true, so shape ", shape, " must be [E, N, K]");
  parts.kind = Parts::kStack;
  parts.shape = shape.first(shape.size() - 2);
  expect_few(parts.count());
  return parts;
}

const Recipe& Group::use_recipe(PyObject* object, TensorDraft& draft) {
  const Recipe& recipe = recipe_of(object);
  draft.fields.recipe = recipe.handle;
  return recipe;
}

// A group needs no more than its tensors would alone. Asking for its exact need would check it twice.
void Group::reserve_workspace(const Forms& forms, const pdlq_tensor& tensor, int64_t descriptors) {
  if (forms.has_transposed_scale || (tensor.given_scale == nullptr && tensor.given_amax == nullptr))
    workspace_bytes_ += forms.workspace_bytes * static_cast<uint64_t>(descriptors);
}

void Group::bind_operand(size_t key, const Arguments& arguments, const Dims& shape, Dtype dtype,
                         int64_t parts, TensorDraft& draft) {
  const auto& [name, kind, field, companion, usual_access, unless] = kOperands[key - kFirstOperand];
  const Access access =
      unless != nullptr && arguments[kStandIns[key]] != nullptr ? Access::kRead : usual_access;
  PyObject* value = arguments[key];
  const auto bind_rows = [&](const Operand& operand, Dtypes dtypes, int64_t cols) {
    const Array array = call.take(operand.name, value, dtypes, access);
    array.expect_shape(operand.name, shape.leading().then(cols));
    draft.point(operand.field, operand.companion, call.rows(operand.name, array, access));
    return array.dtype;
  };
  const Operand& operand = kOperands[key - kFirstOperand];
  switch (kind) {
    case Operand::kLikeInput: return static_cast<void>(bind_rows(operand, dtype, shape.last()));
    case Operand::kHalfOfInput: return static_cast<void>(bind_rows(operand, dtype, shape.last() / 2));
    case Operand::kKept: {
      const int64_t cols = shape.last() / recipe_of(arguments[kRecipe]).input_width;
      draft.fields.values_out_type =
          library_type(bind_rows(operand, {Dtype::kBfloat16, Dtype::kFloat16}, cols));
      return;
    }
    case Operand::kSizes:
    case Operand::kSeed: {
      const Array array =
          call.take(name, value, kind == Operand::kSeed ? Dtype::kInt64 : Dtype::kInt32, access);
      array.expect_shape(name, {kind == Operand::kSeed ? 2 : parts});
      if (kind == Operand::kSeed) draft.point(companion, {.bytes_per_part = 2});
      return draft.set(field, call.rows(name, array, access, true).address);
    }
    case Operand::kPerColumn: {
      const Array array = call.take(name, value, kFloats, access);
      array.expect_shape(name, {shape.last()});
      draft.set(companion, library_type(array.dtype));
      return draft.set(field, call.rows(name, array, access).address);
    }
    case Operand::kPerPart: return draft.point(field, call.floats(name, value, parts, access));
    case Operand::kInteger: return draft.set(field, to_integer(name, value));
    case Operand::kReal: return draft.set(field, to_float(name, value));
    case Operand::kNonZero: {
      const float rounded = to_float(name, value);
      if (rounded == 0) refuse(name, " is ", str(value), "; it must not be zero as a float32");
      return draft.set(field, rounded);
    }
  }
}

void Group::bind_operands(const Arguments& arguments, const Array& input, const Parts& parts,
                          TensorDraft& draft) {
  for (size_t key = kFirstOperand; key < kKeys; ++key) {
    if (arguments[key] != nullptr)
      bind_operand(key, arguments, input.shape, input.dtype, parts.count(), draft);
  }
}

// The array for the padded offsets or counts: the one that is given, that of `out`, or a new one.
Ref Group::bind_padded_sizes(PyObject* backend, const Parts& parts, const Arguments& arguments,
                             TensorDraft& draft) {
  if (arguments[kSizesOut] != nullptr) return Ref(arguments[kSizesOut]);
  if (arguments[kOut] != nullptr) {
    expect_result(arguments);
    Ref sizes = get(arguments[kOut], parts.kind == Parts::kOffsets ? "offsets"_py : "counts"_py);
    Arguments own = {};
    own[kSizesOut] = unless_none(sizes);
    if (own[kSizesOut] != nullptr) {
      bind_operand(kSizesOut, own, {}, {}, parts.count(), draft);
      return sizes;
    }
  }
  Buffer buffer;
  buffer.make_dense(Dtype::kInt32, parts.shape);
  const NewArray made = call.allocate(backend, buffer);
  draft.set(offsetof(pdlq_tensor, sizes_out), made.address);
  return made.object;
}

Ref Group::bind_slotted_result(const Recipe& recipe, const Parts& parts, const Arguments& arguments,
                               TensorDraft& draft) {
  if (parts.kind == Parts::kStack) refuse("slots is given with stacked; a tensor takes only one");
  if (arguments[kOut] == nullptr) refuse("slots is given, so out must be the result whose rows they name");
  expect_result(arguments);
  if (const Dims shape = bind_slots(call, draft, arguments[kSlots]); shape.product() != draft.fields.rows)
    refuse("slots has shape ", shape, "; it must hold ", draft.fields.rows,
           " values, one a row; flatten what is one token's into the last dimension");
  reused_.emplace_back(
      arguments[kOut],
      bind_cache(call, draft, recipe, arguments[kOut]).then(draft.fields.cols / recipe.input_width));
  return Ref(arguments[kOut]);
}

Ref Group::bind_result(PyObject* backend, const Forms& forms, const Parts& parts, const Arguments& arguments,
                       TensorDraft& draft) {
  if (arguments[kOut] != nullptr) {
    reused_.emplace_back(call, draft, forms, parts, arguments);
    return Ref(arguments[kOut]);
  }
  Outputs outputs;
  for_each_output(forms, [&](size_t field, const Buffer& buffer) {
    NewArray array = call.allocate(backend, buffer);
    draft.point(field, {.address = array.address, .bytes_per_part = buffer.bytes()});
    outputs.add(field, std::move(array));
  });
  return outputs.result(forms, arguments);
}

void Group::warn_of_spanning_blocks(const Recipe& recipe, const Dims& shape) {
  if (has_warned_ || recipe.block_rows <= 1 || shape.size() < 3) return;
  const int64_t rows = shape[shape.size() - 2];
  if (rows % recipe.block_rows == 0 || shape.rows() <= rows) return;
  has_warned_ = true;
  const std::string message =
      text("the matrices of shape ", shape, " have ", rows, " rows, so a block of ", recipe.block_rows, "x",
           recipe.block_cols, " spans two; pass stacked=True to quantize each alone, or flatten the input");
  constexpr int kCallerOfThePackage = 3;
  checked(PyErr_WarnEx(PyExc_UserWarning, message.c_str(), kCallerOfThePackage));
}

Ref Group::add(PyObject* x, const Arguments& arguments) {
  TensorDraft draft;
  const Recipe& recipe = use_recipe(arguments[kRecipe], draft);
  const Array input = take_input(x, draft);
  const Parts parts = parts_of(input.shape, arguments, draft);
  const auto forms = forms_of(recipe, input.shape, parts);
  if (parts.kind == Parts::kWhole) warn_of_spanning_blocks(recipe, input.shape);
  bind_input(input, parts, draft);
  bind_operands(arguments, input, parts, draft);
  Ref result;
  if (arguments[kSlots] != nullptr) {
    result = bind_slotted_result(recipe, parts, arguments, draft);
  } else if (recipe.rows_multiple > 1 && draft.fields.segments != 0) {
    const Ref sizes = bind_padded_sizes(input.backend, parts, arguments, draft);
    Arguments labels = arguments;
    labels[parts.kind == Parts::kOffsets ? kOffsets : kCounts] = sizes;
    result = bind_result(input.backend, *forms, parts, labels, draft);
  } else {
    result = bind_result(input.backend, *forms, parts, arguments, draft);
  }
  const int64_t descriptors = parts.kind == Parts::kStack ? parts.count() : 1;
  reserve_workspace(*forms, draft.fields, descriptors);
  if (draft.fields.share_id != 0) shares_.push_back({table.descriptors.size(), descriptors});
  table.add(draft, input.shape, parts);
  return result;
}

Ref Group::add_amax(PyObject* x, const Arguments& arguments) {
  TensorDraft draft;
  size_t field = offsetof(pdlq_tensor, amax);
  if (arguments[kRecipe] != nullptr) {
    const Recipe& recipe = use_recipe(arguments[kRecipe], draft);
    if (recipe.has_transposed_scale != 0 && recipe.writes_plain == 0) {
      if (arguments[key_named("transposed_amax_out")] != nullptr)
        refuse("transposed_amax_out is given, but that amax is this recipe's only one; pass it as out");
      field = offsetof(pdlq_tensor, transposed_amax);
    }
  }
  const Array input = take_input(x, draft);
  const Parts parts = parts_of(input.shape, arguments, draft);
  bind_input(input, parts, draft);
  bind_operands(arguments, input, parts, draft);

  Ref result(arguments[kOut]);
  if (result != nullptr) {
    draft.point(field, call.floats("out", result, parts.count(), Access::kWrite));
  } else {
    Buffer buffer;
    buffer.make_dense(Dtype::kFloat32, parts.shape);
    const NewArray made = call.allocate(input.backend, buffer);
    draft.point(field, {.address = made.address, .bytes_per_part = sizeof(float)});
    result = made.object;
  }
  table.add(draft, input.shape, parts);
  return result;
}

Ref Group::add_all(PyObject* tensors, const Arguments& arguments) {
  if (arguments[kSplits] != nullptr) return add_splits(tensors, arguments);
  const Items members = members_of(tensors);
  table.descriptors.reserve(static_cast<size_t>(members.size()));
  if (arguments[kOut] != nullptr) reused_.reserve(static_cast<size_t>(members.size()));
  Ref results = map_group(members, arguments, [&](PyObject* x, const Arguments& own) { return add(x, own); });
  if (table.has_stacks) share_by_matrix();
  return results;
}

// Stacks share matrix by matrix, as tensors with segments do, so each of their ids becomes a run of new ones.
void Group::share_by_matrix() {
  std::unordered_map<int64_t, Share> runs;
  size_t next_id = 1;
  for (const Share& share : shares_) {
    if (share.count == 0) continue;
    const int64_t id = table.descriptors[share.first].share_id;
    const Share& run = runs.try_emplace(id, Share{next_id, share.count}).first->second;
    if (run.count != share.count)
      refuse("share is ", id, " for stacks of ", run.count, " and ", share.count,
             " matrices; they must be alike");
    for (size_t index = 0; std::cmp_less(index, share.count); ++index)
      table.descriptors[share.first + index].share_id = static_cast<int64_t>(run.first + index);
    next_id += static_cast<size_t>(share.count);
  }
  shares_.clear();
}

void Group::quantize() {
  if (table.has_stacks) share_by_matrix();
  call.run(library.quantize_group, table, workspace_bytes_);
  relabel_reused();
}

void Group::relabel_reused() const {
  for (const Reused& reused : reused_) reused.relabel();
}

}  // namespace pdlq::python
