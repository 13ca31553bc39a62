#include "slots.h"

namespace pdlq::python {
namespace {

struct Paged {
  uintptr_t address;
  int64_t stride;
  int64_t page_stride;
};

Paged bind_pages(Call& call, const char* name, const Array& array, Access access) {
  if (array.shape.size() == 3 && !array.row_stride() && array.strides[0] > 0) {
    Array page = array;
    page.shape = {array.shape[1], array.shape[2]};
    page.strides = {array.strides[1], array.strides[2]};
    if (const std::optional<int64_t> stride = page.row_stride())
      return {array.address, *stride, array.strides[0]};
  }
  const Bound rows = call.rows(name, array, access);
  return {rows.address, rows.stride, 0};
}

}  // namespace

template <class Descriptor>
Dims bind_slots(Call& call, Draft<Descriptor>& draft, PyObject* slots) {
  const Array array = call.take("slots", slots, {Dtype::kInt32, Dtype::kInt64}, Access::kRead);
  draft.set(offsetof(Descriptor, slots), call.rows("slots", array, Access::kRead, true).address);
  draft.fields.slots_type = library_type(array.dtype);
  return array.shape;
}

template <class Descriptor>
Dims bind_cache(Call& call, Draft<Descriptor>& draft, const Recipe& recipe, PyObject* cache) {
  constexpr bool kWrites = std::same_as<Descriptor, pdlq_tensor>;
  constexpr Access kAccess = kWrites ? Access::kWrite : Access::kRead;
  constexpr size_t kSkipped = kWrites ? 0 : sizeof "out";
  const auto named = [](const char* name) { return name + kSkipped; };
  Descriptor& fields = draft.fields;
  const pdlq_sizes sizes = ask_sizes(recipe, {.recipe = recipe.handle,
                                              .input_type = PDLQ_TYPE_FP32,
                                              .cols = fields.cols,
                                              .slots_type = PDLQ_TYPE_INT64,
                                              .slots = fields.slots});

  const Array codes = take_codes(call, named("out.codes"), get(cache, "codes"_py), recipe.codes, kAccess);
  const Dims rows = codes.shape.empty() ? Dims() : codes.shape.leading();
  codes.expect_shape(named("out.codes"), rows.then(sizes.codes_row_bytes));
  fields.slot_count = rows.product();
  fields.page_rows = rows.size() == 2 ? rows[1] : 0;
  const Paged its_codes = bind_pages(call, named("out.codes"), codes, kAccess);
  draft.set(offsetof(Descriptor, codes), its_codes.address);
  fields.codes_stride = its_codes.stride;
  fields.codes_page_stride = its_codes.page_stride;

  // Where an array is None, the library says whether the call can do without it.
  if (const Ref object = get(cache, "scales"_py); object != Py_None) {
    const Array scales = take_scales(call, named("out.scales"), object, recipe.scales, kAccess);
    const Dims matrix = recipe.block_rows == 0 ? Dims{1, 1} : Dims{fields.slot_count, sizes.scale_cols};
    if (scales.shape != matrix && (recipe.block_rows != 0 || scales.shape.product() != 1))
      scales.expect_shape(named("out.scales"), recipe.block_rows == 0 ? matrix : rows.then(sizes.scale_cols));
    const Paged its_scales = bind_pages(call, named("out.scales"), scales, kAccess);
    draft.set(offsetof(Descriptor, scales), its_scales.address);
    fields.scales_stride = its_scales.stride;
    fields.scales_page_stride = its_scales.page_stride;
  }
  if (const Ref object = get(cache, "global_scale"_py); object != Py_None)
    draft.set(offsetof(Descriptor, global_scale),
              call.floats(named("out.global_scale"), object, 1, kAccess).address);
  if (const Ref object = get(cache, "zero_points"_py); object != Py_None) {
    Buffer form;
    form.make_dense(Dtype::kInt32, rows.then(sizes.scale_cols));
    draft.set(offsetof(Descriptor, zero_points),
              bind_zero_points(call, named("out.zero_points"), object, form, kAccess).address);
  }
  return rows;
}

template Dims bind_slots(Call&, Draft<pdlq_tensor>&, PyObject*);
template Dims bind_slots(Call&, Draft<pdlq_quantized>&, PyObject*);
template Dims bind_cache(Call&, Draft<pdlq_tensor>&, const Recipe&, PyObject*);
template Dims bind_cache(Call&, Draft<pdlq_quantized>&, const Recipe&, PyObject*);

}  // namespace pdlq::python
