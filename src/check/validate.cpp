#include "check/validate.h"

#include <algorithm>
#include <unordered_map>

#include "check/checker.h"

namespace pdlq {
namespace {

// The same buffers, as the descriptor that would have made them.
pdlq_tensor as_tensor(const pdlq_quantized& stored) {
  return {.recipe = stored.recipe,
          .input = stored.output,
          .input_type = stored.output_type,
          .rows = stored.rows,
          .cols = stored.cols,
          .input_stride = stored.output_stride,
          .codes = job_pointer(stored.codes),
          .scales = job_pointer(stored.scales),
          .codes_stride = stored.codes_stride,
          .scales_stride = stored.scales_stride,
          .global_scale = reinterpret_cast<float*>(job_pointer(stored.global_scale)),
          .offsets = stored.offsets,
          .counts = stored.counts,
          .segments = stored.segments,
          .slots_type = static_cast<int32_t>(std::clamp<int64_t>(stored.slots_type, INT32_MIN, INT32_MAX)),
          .slots = stored.slots,
          .slot_count = stored.slot_count,
          .page_rows = stored.page_rows,
          .codes_page_stride = stored.codes_page_stride,
          .scales_page_stride = stored.scales_page_stride,
          .zero_points = reinterpret_cast<int32_t*>(job_pointer(stored.zero_points))};
}

// Gives each family of dynamic items its words of the workspace.
class Families {
 public:
  explicit Families(Group& group) : group_(group) {}

  // Takes the group's last item.
  void add(int64_t share_id) {
    const auto index = static_cast<uint32_t>(group_.items.size() - 1);
    Item& item = group_.items.back();
    auto& first_with_id = first_with_id_[static_cast<size_t>(item.scheme.recipe.hadamard)];
    item.family = share_id == 0 ? index : first_with_id.try_emplace(share_id, index).first->second;
    if (item.family == index) {
      item.workspace_word = group_.workspace_bytes / sizeof(Magnitude);
      group_.workspace_bytes +=
          static_cast<size_t>(round_up(workspace_words(item.job), kLineShift)) * sizeof(Magnitude);
      return;
    }
    const Item& first = group_.items[item.family];
    if (item.job.segment_count != first.job.segment_count ||
        item.scheme.recipe.saturates != first.scheme.recipe.saturates) {
      Fields::of_tensor(item.tensor)
          .refuse("share_id", share_id,
                  "shared only by tensors alike in their number of segments and in nonfinite");
    }
    item.workspace_word = first.workspace_word;
  }

 private:
  // Whole cache lines of words, so that one family's atomics do not hold up the readers of the last.
  static constexpr int kLineShift = 5;

  Group& group_;
  std::array<std::unordered_map<int64_t, uint32_t>, 2> first_with_id_;  // by `hadamard`
};

}  // namespace

Group check_group(Operation operation, Descriptors<pdlq_tensor> tensors, Purpose purpose) {
  Group group = {operation};
  Families families(group);
  std::optional<pdlq_tensor> room;
  bool any_given = false;
  const auto add = [&](size_t index, const pdlq_tensor& tensor, Side side) -> Item& {
    Item& item = group.items.emplace_back();
    if (operation == Operation::kAmax) {
      Checker<Operation::kAmax>(index, tensor, purpose, item, side).run();
    } else {
      Checker<Operation::kQuantize>(index, tensor, purpose, item, side).run();
    }
    if (item.dynamic) families.add(tensor.share_id);
    if (item.job.whole.given != nullptr) any_given = true;
    return item;
  };
  for (size_t index = 0; index < tensors.count(); index += 1 + group.items.back().twins.size()) {
    const pdlq_tensor& tensor = tensors.read(index, room);
    // The second tensor is no twin of the first, so probably few are.
    if (index == 1) group.items.reserve(tensors.count());
    const bool has_sides = tensor.recipe != nullptr && tensor.recipe->recipe.hadamard != 0 &&
                           tensor.recipe->recipe.writes_plain();
    Item& item = add(index, tensor, has_sides ? Side::kPlain : Side::kNeither);
    if (purpose == Purpose::kLaunch) item.twins = twins_of(tensors, index, item);
    if (!has_sides) continue;
    Item& transposed = add(index, tensor, Side::kTransposed);
    // The plain side writes these.
    transposed.job.values_out = nullptr;
    transposed.job.sizes_out = nullptr;
    if (purpose != Purpose::kQuery) check_aliases(operation, group.items.end()[-2], transposed);
  }
  if (any_given && purpose != Purpose::kQuery && group.items.size() > 1) check_given_values(group);
  return group;
}

Group check_group(Descriptors<pdlq_quantized> tensors) {
  Group group = {Operation::kDequantize};
  group.items.reserve(tensors.count());
  std::optional<pdlq_quantized> room;
  for (size_t index = 0; index < tensors.count(); ++index) {
    const pdlq_tensor tensor = as_tensor(tensors.read(index, room));
    Checker<Operation::kDequantize>(index, tensor, Purpose::kRun, group.items.emplace_back(), Side::kNeither)
        .run();
  }
  return group;
}

}  // namespace pdlq
