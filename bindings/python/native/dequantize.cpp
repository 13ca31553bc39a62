#include "dequantize.h"

#include "slots.h"

namespace pdlq::python {
namespace {

constexpr Access kRead = Access::kRead;

// The shape that is stated, or else the one that fills the codes.
Dims shape_of_values(PyObject* quantized, const Recipe& recipe, const Dims& codes) {
  const Ref stated = get(quantized, "shape"_py);
  Dims shape = stated != Py_None ? Dims::from(stated) : codes;
  if (shape.empty() || codes.empty() || shape.leading() != codes.leading())
    refuse("shape is ", shape, "; it must have columns, and the rows of codes ", codes);
  if (stated == Py_None) shape[shape.size() - 1] *= 8 / recipe.code_bits;
  return shape;
}

// Scales that begin with the codes' leading dimensions belong to a stack, unless they serve the whole.
bool is_stack(const Recipe& recipe, const Dims& shape, const Array& scales, int64_t global_scales) {
  const int dims = shape.size() - 2;
  if (dims < 1 || scales.shape.size() < dims || scales.shape.first(dims) != shape.first(dims)) return false;
  return global_scales != 1 || !scales_fit(scales, forms_of(recipe, shape, {})->plain);
}

// 1 for a number, or for none.
int64_t count_of(PyObject* global_scale) {
  if (global_scale == Py_None || PyObject_HasAttr(global_scale, "__dlpack__"_py) == 0) return 1;
  return look_at("global_scale", global_scale, kRead).shape.product();
}

Ref bind_output(Call& call, Draft<pdlq_quantized>& draft, PyObject* backend, const Dims& shape,
                const Arguments& arguments) {
  Dtype dtype = Dtype::kFloat32;
  if (arguments[kDtype] != nullptr) {
    const Ref name = invoke(package.dtype_name, arguments[kDtype]);
    dtype = dtype_named(str(name));
    if (!kFloats.has(dtype)) refuse("dtype is ", repr(name), "; allowed: ", kFloats);
  }
  Ref result(arguments[kOut]);
  Bound bound;
  if (result != nullptr) {
    const Array out =
        call.take("out", result, arguments[kDtype] != nullptr ? dtype : kFloats, Access::kWrite);
    out.expect_shape("out", shape);
    dtype = out.dtype;
    bound = call.rows("out", out, Access::kWrite);
  } else {
    Buffer buffer;
    buffer.make_dense(dtype, shape);
    const NewArray made = call.allocate(backend, buffer);
    bound = {.address = made.address, .bytes_per_row = shape.last() * size_of(dtype)};
    result = made.object;
  }
  draft.fields.output_type = library_type(dtype);
  draft.point(offsetof(pdlq_quantized, output), offsetof(pdlq_quantized, output_stride), bound);
  return result;
}

}  // namespace

Ref add_quantized(Call& call, Table<pdlq_quantized>& table, PyObject* quantized, const Arguments& arguments) {
  if (!is_instance(quantized, package.quantized))
    refuse("the input is a ", type_name(quantized), "; it must be a pdlquant.Quantized");
  invoke_method(quantized, "_expect_decodable"_py);
  const Ref stated = get(quantized, "recipe"_py);
  const Recipe& recipe =
      recipe_of(is_instance(stated, package.recipe) ? get(stated, "_decoding"_py) : stated);
  const Array codes = take_codes(call, "codes", get(quantized, "codes"_py), recipe.codes, kRead);
  const Dims shape = shape_of_values(quantized, recipe, codes.shape);

  Draft<pdlq_quantized> draft;
  draft.fields = {.recipe = recipe.handle, .rows = shape.rows(), .cols = shape.last()};
  Parts parts = call.segments(draft.fields, shape, unless_none(get(quantized, "offsets"_py)),
                              unless_none(get(quantized, "counts"_py)));
  if (arguments[kSlots] != nullptr) {
    const Dims gathered = bind_slots(call, draft, arguments[kSlots]).then(shape.last());
    draft.fields.rows = gathered.rows();
    bind_cache(call, draft, recipe, quantized);
    Ref result = bind_output(call, draft, codes.backend, gathered, arguments);
    table.add(draft, gathered, parts);
    return result;
  }
  const Array scales = take_scales(call, "scales", get(quantized, "scales"_py), recipe.scales, kRead);
  const Ref global_scale = get(quantized, "global_scale"_py);
  const int64_t global_scales = count_of(global_scale);
  if (parts.kind == Parts::kWhole && is_stack(recipe, shape, scales, global_scales)) {
    parts.kind = Parts::kStack;
    parts.shape = shape.first(shape.size() - 2);
  }

  const auto forms = forms_of(recipe, shape, parts);
  draft.point(offsetof(pdlq_quantized, codes), offsetof(pdlq_quantized, codes_stride),
              bind_codes(call, "codes", codes, forms->plain, kRead));
  draft.point(offsetof(pdlq_quantized, scales), offsetof(pdlq_quantized, scales_stride),
              bind_scales(call, "scales", scales, forms->plain, kRead, quantized));
  if (global_scale != Py_None) {
    const bool is_common = parts.kind == Parts::kStack && global_scales == 1;
    Bound bound = call.floats("global_scale", global_scale, is_common ? 1 : parts.count(), kRead);
    if (is_common) bound.bytes_per_part = 0;
    draft.point(offsetof(pdlq_quantized, global_scale), bound);
  }
  if (const Ref zero_points = get(quantized, "zero_points"_py); zero_points != Py_None) {
    if (!forms->zero_points) refuse("zero_points is given; it must be None, as the recipe is symmetric");
    draft.point(offsetof(pdlq_quantized, zero_points),
                bind_zero_points(call, "zero_points", zero_points, *forms->zero_points, kRead));
  }
  Ref result = bind_output(call, draft, codes.backend, shape, arguments);
  table.add(draft, shape, parts);
  return result;
}

}  // namespace pdlq::python
