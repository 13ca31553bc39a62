// One tensor that is cut into a group along its first dimension. Its results lie in a few arenas, and become
// Python objects only when they are asked for.
#include "quantize.h"

namespace pdlq::python {
namespace {

constexpr int64_t kAlignment = 256;  // of each array in an arena, as cudaMalloc gives and any GEMM takes

// Where one array of a result lies.
struct Spot {
  int64_t arena;
  int64_t start;  // in bytes
};

// An arena holds one output of every split, so that a caller can drop one side and keep the other.
class Arenas {
 public:
  explicit Arenas(size_t splits) {
    spots_.reserve(splits * Outputs::kMost);
    firsts_.reserve(splits + 1);
  }

  // Makes room for the outputs of the next split.
  void reserve(const Forms& forms) {
    firsts_.push_back(std::ssize(spots_));
    for_each_output(forms, [&](size_t field, const Buffer& buffer) {
      const auto holds = [&](const Arena& arena) {
        return arena.field == field && arena.dtype == buffer.dtype;
      };
      auto arena = std::ranges::find_if(arenas_, holds);
      if (arena == arenas_.end()) arena = arenas_.insert(arena, {field, buffer.dtype});
      spots_.emplace_back(arena - arenas_.begin(), arena->bytes);
      arena->bytes += (buffer.bytes() + kAlignment - 1) / kAlignment * kAlignment;
    });
  }

  // Allocates, points one descriptor for each split at its room, and returns the arenas.
  Ref allocate(Call& call, PyObject* backend, std::vector<pdlq_tensor>& descriptors) {
    Ref arrays = new_list();
    for (Arena& arena : arenas_) {
      Buffer buffer;
      buffer.make_dense(arena.dtype, {arena.bytes / size_of(arena.dtype)});
      const NewArray made = call.allocate(backend, buffer);
      arena.address = made.address;
      append(arrays, or_none(made.object));
    }
    firsts_.push_back(std::ssize(spots_));
    for (size_t split = 0; split < descriptors.size(); ++split) {
      for (int64_t at = firsts_[split]; at < firsts_[split + 1]; ++at) {
        const Spot& spot = spots_[static_cast<size_t>(at)];
        const Arena& arena = arenas_[static_cast<size_t>(spot.arena)];
        const uintptr_t address = arena.address + static_cast<uintptr_t>(spot.start);
        set_field(descriptors[split], arena.field, address);
      }
    }
    return arrays;
  }

  [[nodiscard]] Ref spots() const { return to_bytes(spots_); }
  [[nodiscard]] Ref firsts() const { return to_bytes(firsts_); }

 private:
  struct Arena {
    size_t field;
    Dtype dtype;
    int64_t bytes = 0;
    uintptr_t address = 0;
  };

  std::vector<Arena> arenas_;
  std::vector<Spot> spots_;
  std::vector<int64_t> firsts_;  // each split's first spot
};

std::vector<int64_t> read_splits(PyObject* given, const Dims& shape) {
  if (shape.size() < 2) refuse("splits is given, so input must have rows; it has shape ", shape);
  Ref listed(given);
  if (!is_list(given) && PyObject_HasAttr(given, "tolist"_py) != 0) {
    if (look_at("splits", given, Access::kRead).gpu != kCpu)
      refuse("splits is on the GPU, where reading it would wait; pass its tolist(), or use offsets");
    listed = invoke_method(given, "tolist"_py);
  }
  if (!is_list(listed)) refuse("splits is a ", type_name(listed), "; it must be a list of integers");
  const Items items(listed);
  expect_few(items.size());
  std::vector<int64_t> splits(static_cast<size_t>(items.size()));
  int64_t sum = 0;
  for (int64_t index = 0; index < items.size(); ++index) {
    const int64_t split = splits[static_cast<size_t>(index)] =
        to_integer("an entry of splits", items[index], 32);
    if (split < 0) refuse("splits[", index, "] is ", split, "; it must not be negative");
    sum += split;
  }
  if (sum != shape[0])
    refuse("splits add up to ", sum, "; they must add up to ", shape[0], ", for shape ", shape);
  return splits;
}

// A list has one entry a split. Any other operand is for the whole tensor, and is cut as the input is.
struct OperandKeys {
  explicit OperandKeys(const Arguments& arguments) {
    for (size_t key = kFirstOperand; key < kKeys; ++key) {
      if (arguments[key] == nullptr) continue;
      if (is_list(arguments[key])) {
        listed.push_back(key);
      } else {
        common |= KeySet{1} << key;
      }
    }
  }

  std::vector<size_t> listed;
  KeySet common = 0;
};

}  // namespace

Ref Group::add_splits(PyObject* x, const Arguments& arguments) {
  for (const Key key : {kOffsets, kCounts, kStacked, kSlots}) {
    if (arguments[key] != nullptr && arguments[key] != Py_False)
      refuse("splits is given with ", kKeyNames[key], "; a tensor takes only one");
  }
  TensorDraft whole;
  const Array input = take_input(x, whole);
  const std::vector<int64_t> splits = read_splits(arguments[kSplits], input.shape);
  const int64_t count = std::ssize(splits);
  bind_input(input, {}, whole);

  const OperandKeys operands(arguments);
  Columns columns(arguments, count, operands.common | keys(kSplits));
  const Arguments first = count != 0 ? columns.select(0) : Arguments{};
  for (size_t key = kFirstOperand; key < kKeys && count != 0; ++key) {
    if ((operands.common >> key & 1) != 0) bind_operand(key, first, input.shape, input.dtype, count, whole);
  }

  const bool in_arenas = arguments[kOut] == nullptr && is_true(get(input.backend, "has_strides"_py));
  const Parts alone;
  Arenas arenas(splits.size());
  Ref results = new_list();
  Dims shape = input.shape;
  int64_t first_row = 0;
  table.descriptors.reserve(splits.size());
  for_each_tensor(count, [&](int64_t index) {
    shape[0] = splits[static_cast<size_t>(index)];
    pdlq_tensor& tensor = whole.cut(index, first_row, shape.rows(), table.descriptors);
    first_row += tensor.rows;
    const Arguments& own = columns.select(index);
    const Recipe& recipe = recipe_of(own[kRecipe]);
    tensor.recipe = recipe.handle;
    if ((operands.common >> kValuesOut & 1) != 0 &&
        recipe.input_width != recipe_of(first[kRecipe]).input_width)
      refuse("values_out is for the whole input, so every recipe must give as many columns");
    const auto forms = forms_of(recipe, shape, alone);
    warn_of_spanning_blocks(recipe, shape);
    if (!operands.listed.empty() || !in_arenas) {
      TensorDraft draft;
      draft.fields = tensor;
      for (const size_t key : operands.listed) {
        if (own[key] != nullptr) bind_operand(key, own, shape, input.dtype, 1, draft);
      }
      if (!in_arenas) append(results, bind_result(input.backend, *forms, alone, own, draft));
      tensor = draft.fields;
    }
    reserve_workspace(*forms, tensor, 1);
    if (in_arenas) arenas.reserve(*forms);
  });
  if (!in_arenas) return results;

  const Ref arrays = arenas.allocate(call, input.backend, table.descriptors);
  return invoke(package.splits, number(count),
                tuple_of(input.backend, input.shape.tuple(), to_bytes(splits), columns.whole(kRecipe), arrays,
                         arenas.spots(), arenas.firsts()));
}

Ref carve_split(PyObject* fields, int64_t index) {
  const Items items(fields);
  PyObject* backend = items[0];
  Dims shape = Dims::from(items[1]);
  shape[0] = from_bytes<int64_t>(items[2], index);
  PyObject* recipe = PyTuple_Check(items[3]) ? Items(items[3])[index] : items[3];
  const auto forms = forms_of(recipe_of(recipe), shape, {});

  Outputs outputs;
  auto at = from_bytes<int64_t>(items[6], index);
  for_each_output(*forms, [&](size_t field, const Buffer& buffer) {
    const auto spot = from_bytes<Spot>(items[5], at++);
    const Ref arena = Ref::adopt(PySequence_GetItem(items[4], spot.arena));
    const int64_t start = spot.start / size_of(buffer.dtype);
    outputs.add(field, {carve(backend, arena, buffer, start),
                        buffer.hides_padding ? carve(backend, arena, *buffer.flat, start) : Ref()});
  });
  Arguments arguments = {};
  arguments[kRecipe] = recipe;
  return outputs.result(*forms, arguments);
}

}  // namespace pdlq::python
