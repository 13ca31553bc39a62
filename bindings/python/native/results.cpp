#include "results.h"

namespace pdlq::python {
namespace {

// An instance whose __init__ has not run, which takes longer than setting its fields from here.
Ref blank(PyObject* type) {
  static PyObject* const no_arguments = tuple_of().release();
  auto* const cls = reinterpret_cast<PyTypeObject*>(type);
  return Ref::adopt(reinterpret_cast<newfunc>(PyType_GetSlot(cls, Py_tp_new))(cls, no_arguments, nullptr));
}

// Raw bytes stand in for any type of one byte.
Dtypes holders_of(Dtype dtype) { return size_of(dtype) == 1 ? Dtypes{dtype, Dtype::kUint8} : dtype; }

bool is_flat(const Array& scales, const Buffer& form) {
  if (scales.shape.size() > form.stack_dims + 1) return false;
  const Dims stack = form.shape.first(form.stack_dims);
  return scales.shape == stack.then(form.size) || (form.size == 1 && scales.shape == stack);
}

// Whether the scales are a row-major matrix whose rows keep the leading dimensions of the codes.
bool is_per_token(const Array& scales, const Side& side) {
  const Buffer& form = side.scales;
  return side.takes_stride && !form.by_columns && form.shape.rows() == side.shape.rows() &&
         scales.shape == side.shape.leading().then(form.shape.last());
}

bool owns_padding(PyObject* result, const Array& scales) {
  const Ref padded = get(result, "_padded_scales"_py);
  return padded != Py_None && address_of_new(padded) == scales.address;
}

// A stride of 0 is the layout's own, under which the library writes the padding.
Bound bind_columns(Call& call, const char* name, const Array& scales, const Side& side, Access access,
                   PyObject* result) {
  const Buffer& form = side.scales;
  const int last = form.shape.size() - 1;
  const auto differs = [&](int axis) {
    return form.shape[axis] > 1 && scales.strides[axis] != form.strides[axis];
  };
  bool others_differ = false;
  for (int axis = 0; axis < last; ++axis) others_differ = others_differ || differs(axis);
  const bool any_differs = others_differ || differs(last);

  Bound bound = {.address = scales.address, .bytes_per_part = form.bytes()};
  if (form.shape.product() == 0) return bound;
  if (!scales.obstacle.empty() && access == Access::kWrite) refuse(name, " ", scales.obstacle);
  if (scales.obstacle.empty()) {
    if (!any_differs && (access == Access::kRead || !form.hides_padding || owns_padding(result, scales)))
      return bound;
    bound.stride = differs(last) ? scales.strides[last] : form.strides[last];
    if (side.takes_stride && !others_differ && bound.stride > 0 && (form.stack_dims == 0 || !any_differs))
      return bound;
  }
  if (access == Access::kRead && is_true(get(scales.backend, "has_strides"_py))) {
    const NewArray copy = call.allocate(scales.backend, form);
    call.hold(copy.object);
    checked(PyObject_SetItem(copy.object, Py_Ellipsis, scales.object));
    return {.address = copy.address, .bytes_per_part = form.bytes()};
  }
  refuse(name, " ",
         !scales.obstacle.empty() ? scales.obstacle
         : any_differs
             ? text("has strides ", scales.strides, "; its column-major layout needs ", form.strides)
             : "may lack the padding of its layout",
         "; the flat buffer of ", form.size, " elements is accepted too");
}

// Where one side of an `out` goes, and what a refusal calls it.
struct OutSide {
  const char* codes_name;
  const char* scales_name;
  size_t codes;
  size_t scales;
  size_t codes_stride;
  size_t scales_stride;

  void bind(Call& call, Draft<pdlq_tensor>& draft, const Side& side, PyObject* result) const {
    constexpr Access kWrite = Access::kWrite;
    const Array its_codes = take_codes(call, codes_name, get(result, "codes"_py), side.codes.dtype, kWrite);
    draft.point(codes, codes_stride, bind_codes(call, codes_name, its_codes, side, kWrite));
    const Array its_scales =
        take_scales(call, scales_name, get(result, "scales"_py), side.scales.dtype, kWrite);
    draft.point(scales, scales_stride, bind_scales(call, scales_name, its_scales, side, kWrite, result));
  }
};

constexpr OutSide kPlain = {"out.codes",
                            "out.scales",
                            offsetof(pdlq_tensor, codes),
                            offsetof(pdlq_tensor, scales),
                            offsetof(pdlq_tensor, codes_stride),
                            offsetof(pdlq_tensor, scales_stride)};
constexpr OutSide kTransposed = {"out.transposed.codes",
                                 "out.transposed.scales",
                                 offsetof(pdlq_tensor, transposed_codes),
                                 offsetof(pdlq_tensor, transposed_scales),
                                 offsetof(pdlq_tensor, transposed_codes_stride),
                                 offsetof(pdlq_tensor, transposed_scales_stride)};

// The rows of any array of a stack are evenly spaced, so its matrices are too.
Bound by_matrix(Bound bound, const Array& array, const Buffer& form) {
  const bool has_rows = array.shape.size() > form.stack_dims;
  bound.bytes_per_part = has_rows ? bound.bytes_per_row * array.shape.rows(form.stack_dims) : form.bytes();
  bound.bytes_per_row = 0;
  return bound;
}

}  // namespace

const NewArray& Outputs::operator[](size_t field) const {
  static const auto& absent = *new NewArray;
  for (size_t at = 0; at < count_; ++at) {
    if (arrays_[at].first == field) return arrays_[at].second;
  }
  return absent;
}

Ref Outputs::result(const Forms& forms, const Arguments& arguments) const {
  const auto make = [&](const OutSide& fields, const Side& side, PyObject* transposed,
                        PyObject* is_transpose) {
    const NewArray& scales = (*this)[fields.scales];
    Ref made = blank(package.quantized);
    set(made, "codes"_py, (*this)[fields.codes].object);
    set(made, "scales"_py, scales.object);
    set(made, "recipe"_py, arguments[kRecipe]);
    set(made, "shape"_py, side.shape.kept_tuple());
    // The class holds the defaults of the rest.
    const auto set_if_given = [&](PyObject* name, PyObject* value) {
      if (value != nullptr) set(made, name, value);
    };
    const bool has_own_scale = is_transpose != nullptr && forms.has_transposed_scale;
    set_if_given("global_scale"_py, (*this)[has_own_scale ? offsetof(pdlq_tensor, transposed_global_scale)
                                                          : offsetof(pdlq_tensor, global_scale)]
                                        .object);
    set_if_given("zero_points"_py, (*this)[offsetof(pdlq_tensor, zero_points)].object);
    set_if_given("transposed"_py, transposed);
    set_if_given("offsets"_py, arguments[kOffsets]);
    set_if_given("counts"_py, arguments[kCounts]);
    set_if_given("is_transpose"_py, is_transpose);
    set_if_given("_padded_scales"_py, scales.padded);
    return made;
  };
  const Ref transposed =
      forms.transposed.exists ? make(kTransposed, forms.transposed, nullptr, Py_True) : Ref();
  return make(kPlain, forms.plain, transposed, nullptr);
}

Array take_codes(Call& call, const char* name, PyObject* object, Dtype dtype, Access access) {
  const Dtypes holders = dtype == Dtype::kE2m1x2 || dtype == Dtype::kUint8 ? holders_of(dtype) | Dtype::kInt8
                                                                           : holders_of(dtype);
  return call.take(name, object, holders, access);
}

Bound bind_codes(Call& call, const char* name, const Array& codes, const Side& side, Access access) {
  codes.expect_shape(name, side.codes.shape);
  return by_matrix(call.rows(name, codes, access), codes, side.codes);
}

Array take_scales(Call& call, const char* name, PyObject* object, Dtype dtype, Access access) {
  if (access == Access::kWrite || dtype != Dtype::kFloat32)
    return call.take(name, object, holders_of(dtype), access);
  Array scales = call.take(name, object, kFloats | holders_of(Dtype::kE8m0), access);
  if (scales.dtype != dtype) {
    const Ref widened = invoke_method(scales.backend, "widen"_py, object);
    call.hold(widened);
    scales = call.take(name, widened, dtype, access);
  }
  return scales;
}

bool scales_fit(const Array& scales, const Side& side) {
  return scales.shape == side.scales.shape || is_flat(scales, side.scales) || is_per_token(scales, side);
}

Bound bind_scales(Call& call, const char* name, const Array& scales, const Side& side, Access access,
                  PyObject* result) {
  const Buffer& form = side.scales;
  if (!scales_fit(scales, side)) scales.expect_shape(name, form.shape);
  const bool flat = is_flat(scales, form);
  if (form.by_columns && !flat) return bind_columns(call, name, scales, side, access, result);
  return by_matrix(call.rows(name, scales, access, flat || !side.takes_stride), scales, form);
}

Bound bind_zero_points(Call& call, const char* name, PyObject* object, const Buffer& form, Access access) {
  const Array array = call.take(name, object, Dtype::kInt32, access);
  if (array.shape.empty() || array.shape.rows() != form.shape.rows() ||
      array.shape.last() != form.shape.last())
    array.expect_shape(name, form.shape);
  return {.address = call.rows(name, array, access, true).address, .bytes_per_part = form.bytes()};
}

void expect_result(const Arguments& arguments) {
  PyObject* out = or_none(arguments[kOut]);
  if (!is_instance(out, package.quantized))
    refuse("out is a ", type_name(out), "; it must be a pdlquant.Quantized");
  const Ref recipe = get(out, "recipe"_py);
  if (recipe != arguments[kRecipe] && (!is_instance(recipe, package.recipe) ||
                                       recipe_of(recipe).handle != recipe_of(arguments[kRecipe]).handle))
    refuse("out.recipe is ", str(recipe), "; it must be the call's, ", str(arguments[kRecipe]));
}

Reused::Reused(Call& call, Draft<pdlq_tensor>& draft, const Forms& forms, const Parts& parts,
               const Arguments& arguments)
    : out_(arguments[kOut]),
      shape_(forms.plain.shape.kept_tuple()),
      offsets_(arguments[kOffsets]),
      counts_(arguments[kCounts]),
      shares_global_scale_(!forms.has_transposed_scale) {
  expect_result(arguments);
  if (forms.zero_points) {
    draft.point(offsetof(pdlq_tensor, zero_points),
                bind_zero_points(call, "out.zero_points", get(out_, "zero_points"_py), *forms.zero_points,
                                 Access::kWrite));
  }
  if (forms.plain.exists) kPlain.bind(call, draft, forms.plain, out_);
  if (forms.has_global_scale) {
    draft.point(offsetof(pdlq_tensor, global_scale),
                call.floats("out.global_scale", get(out_, "global_scale"_py), parts.count(), Access::kWrite));
  }
  if (!forms.transposed.exists) return;
  transposed_ = get(out_, "transposed"_py);
  transposed_shape_ = Ref(forms.transposed.shape.kept_tuple());
  if (!is_instance(transposed_, package.quantized))
    refuse("out.transposed must be a pdlquant.Quantized, as the recipe makes one");
  kTransposed.bind(call, draft, forms.transposed, transposed_);
  if (shares_global_scale_) return;
  draft.point(offsetof(pdlq_tensor, transposed_global_scale),
              call.floats("out.transposed.global_scale", get(transposed_, "global_scale"_py), parts.count(),
                          Access::kWrite));
}

void Reused::relabel() const {
  const auto label = [&](PyObject* result, PyObject* shape, PyObject* is_transpose) {
    set(result, "shape"_py, shape);
    set(result, "is_transpose"_py, is_transpose);
    set(result, "offsets"_py, offsets_);
    set(result, "counts"_py, counts_);
  };
  label(out_, shape_, Py_False);
  if (transposed_ == nullptr) return;
  label(transposed_, transposed_shape_, Py_True);
  if (shares_global_scale_) set(transposed_, "global_scale"_py, get(out_, "global_scale"_py));
}

}  // namespace pdlq::python
