#include "forms.h"

#include <array>
#include <unordered_map>

#include "library.h"

namespace pdlq::python {
namespace {

// One side's scales in pdlq_sizes.
struct ScaleSizes {
  int64_t scales_bytes;
  int64_t scale_rows;
  int64_t scale_cols;
  int64_t scales_stride;
};

// For the queries, whose answers do not depend on the input's type.
pdlq_tensor without_buffers(const Recipe& recipe, const Dims& input, const Parts& parts) {
  pdlq_tensor tensor = {.recipe = recipe.handle,
                        .input_type = PDLQ_TYPE_FP32,
                        .rows = input.rows(parts.stack_dims()),
                        .cols = input.last()};
  if (parts.kind == Parts::kOffsets || parts.kind == Parts::kCounts) {
    (parts.kind == Parts::kOffsets ? tensor.offsets : tensor.counts) =
        reinterpret_cast<int32_t*>(kPlaceholder);
    tensor.segments = parts.count();
  }
  return tensor;
}

// `is_matrix`: whether the scales of each slab, or else all of them, are one matrix.
void shape_scales(Side& side, const Recipe& recipe, const Parts& parts, const ScaleSizes& sizes,
                  bool is_matrix) {
  Buffer& scales = side.scales;
  const Dims slabs = parts.shape.first(parts.slab_dims());
  const int64_t size = sizes.scales_bytes / size_of(recipe.scales);
  const int64_t slab_size = parts.kind == Parts::kCounts ? size / parts.count() : size;
  is_matrix = is_matrix && recipe.scale_order != PDLQ_ORDER_TILES;
  side.takes_stride = is_matrix && parts.kind != Parts::kCounts;
  if (!is_matrix) return scales.make_dense(recipe.scales, slabs.then(slab_size), parts.stack_dims());
  if (recipe.scale_order == PDLQ_ORDER_ROWS)
    return scales.make_dense(recipe.scales, slabs.then(sizes.scale_rows, sizes.scales_stride),
                             parts.stack_dims());

  const int64_t cols = (sizes.scale_cols + recipe.scales_per_element - 1) / recipe.scales_per_element;
  scales.make_dense(recipe.scales, slabs.then(cols, sizes.scales_stride), parts.stack_dims());
  scales.shape = slabs.then(sizes.scale_rows, cols);
  scales.strides = scales.strides.first(slabs.size()).then(1, sizes.scales_stride);
  scales.by_columns = true;
  scales.flat = std::make_unique<Buffer>();
  scales.flat->make_dense(recipe.scales, slabs.first(parts.stack_dims()).then(scales.size),
                          parts.stack_dims());
  scales.hides_padding = sizes.scale_rows != sizes.scales_stride;
}

// Handles last as the process does.
const Recipe& look_up(PyObject* object) {
  static auto& known = *new std::unordered_map<const pdlq_recipe*, Recipe>;
  if (!is_instance(or_none(object), package.recipe))
    refuse("recipe is ", repr(or_none(object)), "; it must be a pdlquant.Recipe");
  const auto* handle = to_pointer<const pdlq_recipe>(get(object, "_handle"_py));
  if (const auto found = known.find(handle); found != known.end()) return found->second;

  pdlq_recipe_traits traits;
  check(library.recipe_get_traits(handle, &traits, sizeof traits));
  const Recipe recipe = {traits, handle, dtype_named(traits.codes_dtype), dtype_named(traits.scales_dtype)};
  if (recipe.codes == Dtype::kOther || recipe.scales == Dtype::kOther)
    refuse("recipe makes ", traits.codes_dtype, " and ", traits.scales_dtype,
           ", which only a newer package knows");
  return known.emplace(handle, recipe).first->second;
}

}  // namespace

// The sizes do not depend on where a scale comes from.
pdlq_sizes ask_sizes(const Recipe& recipe, pdlq_tensor tensor) {
  if (recipe.has_whole_tensor_scale != 0 && recipe.has_transposed_scale == 0)
    tensor.given_amax = reinterpret_cast<float*>(kPlaceholder);
  pdlq_sizes sizes;
  try {
    check(library.output_sizes(&tensor, sizeof tensor, &sizes, sizeof sizes));
  } catch (Failure& failure) {
    constexpr std::string_view kIndex = "tensors[0].";  // the query cannot know the tensor's own
    if (failure.message.starts_with(kIndex)) failure.message.erase(0, kIndex.size());
    throw;
  }
  return sizes;
}

const Recipe& recipe_of(PyObject* object) {
  static auto& latest = *new std::pair<Ref, const Recipe*>;
  if (object != nullptr && latest.first == object) return *latest.second;
  const Recipe& recipe = look_up(object);
  const auto earlier = std::exchange(latest, {Ref(object), &recipe});  // letting go of it may run Python
  return recipe;
}

void Buffer::make_dense(Dtype type, const Dims& extents, int stacked) {
  dtype = type;
  shape = extents;
  strides = extents.dense_strides();
  stack_dims = stacked;
  size = extents.product(stacked, extents.size());
}

Ref Buffer::allocator_arguments(PyObject* dtypes) const {
  if (latest_arguments_.first == dtypes) return latest_arguments_.second;
  Ref arguments = tuple_of(shape.kept_tuple(), strides.kept_tuple(), entry_of(dtypes, name_of(dtype)));
  // Letting go of the earlier ones may run Python.
  const auto earlier = std::exchange(latest_arguments_, {Ref(dtypes), arguments});
  return arguments;
}

Forms::Forms(const Recipe& recipe, const Dims& given, const Parts& parts)
    : has_global_scale(recipe.has_global_scale != 0 &&
                       (recipe.has_transposed_scale == 0 || recipe.writes_plain != 0)),
      has_transposed_scale(recipe.has_transposed_scale != 0) {
  const pdlq_tensor tensor = without_buffers(recipe, given, parts);
  const pdlq_sizes sizes = ask_sizes(recipe, tensor);
  const Dims slabs = given.first(parts.slab_dims());
  const int64_t padded_rows = parts.kind == Parts::kCounts ? given.rows(1) : sizes.rows;
  const Dims input = recipe.rows_multiple > 1 ? slabs.then(padded_rows, given.last()) : given;
  if (recipe.allows_dynamic_scale != 0)
    check(library.workspace_size(context_for(kCpu, 0), &tensor, 1, sizeof tensor, &workspace_bytes));
  const bool ragged = parts.kind == Parts::kOffsets;
  plain.shape = input.leading().then(input.last() / recipe.input_width);
  if (recipe.writes_plain != 0) {
    plain.exists = true;
    plain.codes.make_dense(recipe.codes, input.leading().then(sizes.codes_row_bytes), parts.stack_dims());
    shape_scales(plain, recipe, parts,
                 {sizes.scales_bytes, sizes.scale_rows, sizes.scale_cols, sizes.scales_stride},
                 !ragged || recipe.offsets_keep_one_matrix != 0);
  }
  if (recipe.writes_transposed != 0) {
    const Dims rows = slabs.then(plain.shape.last());
    transposed.exists = true;
    transposed.shape = rows.then(input.rows(parts.slab_dims()));
    transposed.codes.make_dense(
        recipe.codes,
        ragged ? Dims{sizes.transposed_codes_bytes} : rows.then(sizes.transposed_codes_row_bytes),
        parts.stack_dims());
    shape_scales(transposed, recipe, parts,
                 {sizes.transposed_scales_bytes, sizes.transposed_scale_rows, sizes.transposed_scale_cols,
                  sizes.transposed_scales_stride},
                 !ragged);
  }
  if (recipe.has_global_scale != 0) global_scale.make_dense(Dtype::kFloat32, parts.shape, parts.stack_dims());
  if (recipe.has_zero_points == 0) return;
  zero_points = std::make_unique<Buffer>();
  zero_points->make_dense(Dtype::kInt32, slabs.then(sizes.scale_rows, sizes.scale_cols), parts.stack_dims());
}

Shared<Forms> forms_of(const Recipe& recipe, const Dims& input, const Parts& parts) {
  struct Entry {
    const Recipe* recipe = nullptr;
    Dims input;
    Parts parts;
    Shared<Forms> forms;
  };
  static auto& entries = *new std::array<Entry, 4096>;

  // The first extent is the one that changes from call to call, and its values never evict each other.
  uint64_t hash = mixed(reinterpret_cast<uintptr_t>(&recipe), parts.kind);
  for (int axis = 1; axis < input.size(); ++axis) hash = mixed(hash, input[axis]);
  Entry& entry = entries[(hash + static_cast<uint64_t>(input[0])) % entries.size()];
  if (entry.recipe == &recipe && entry.input == input && entry.parts == parts) return entry.forms;
  Shared forms(std::make_unique<Forms>(recipe, input, parts));
  const Entry evicted = std::exchange(entry, {&recipe, input, parts, forms});
  return forms;
}

}  // namespace pdlq::python
