#include "check/aliases.h"

#include <algorithm>

#include "check/regions.h"

namespace pdlq {
namespace {

bool holds_whole_scale(const Operand& operand, const Item& item) {
  return operand.holds == Operand::kWholeScales ||
         (operand.holds == Operand::kScales && item.scheme.recipe.per_tensor());
}

bool is_shaped_like_the_input(const Operand& operand) {
  return operand.holds == Operand::kValues && operand.covers == Operand::kInput;
}

// For two operands that start at one address.
bool is_harmless(const Item& item, const Operand& one, const Runs& runs, const Operand& other,
                 const Runs& other_runs) {
  // Whoever writes a value has read that same value for the last time.
  if (is_shaped_like_the_input(one) && is_shaped_like_the_input(other))
    return runs.count == 1 || runs.pitch == other_runs.pitch;
  // Each gets the same scale, unless padding moves a later segment's.
  return holds_whole_scale(one, item) && holds_whole_scale(other, item) &&
         (item.job.segment_count == 1 || runs.span() == other_runs.span());
}

// The operand that `item` has at `pointer`.
Region region_at(const Group& group, const Item& item, const void* pointer, bool written) {
  for (const Operand& operand : kOperands) {
    const Region region = region_of(operand, group.operation, item);
    if (!region.empty() && region.pointer == pointer && region.written == written) return region;
  }
  return {};
}

bool is_given(const Item& item) { return item.job.whole.given != nullptr && !item.dynamic; }

// Under `hadamard` a tensor is two items, side by side, of which only one may be dynamic.
bool tensor_uses_workspace(const Group& group, size_t index) {
  const auto near = std::span(group.items).subspan(index == 0 ? 0 : index - 1);
  return std::ranges::any_of(near.first(std::min<size_t>(near.size(), 3)), [&](const Item& item) {
    return item.dynamic && item.tensor == group.items[index].tensor;
  });
}

// Visits each amax and whole-tensor scale that an item writes, unless it only writes back its given scale.
template <class Visitor>
void for_each_scalar_output(const Item& item, Visitor visit) {
  for_each_operand([&]<size_t kRow> {
    constexpr const Operand& kOperand = kOperands[kRow];
    if (!is_written(kOperand, Operation::kQuantize, item.job)) return;
    if (kOperand.holds != Operand::kAmaxes && !holds_whole_scale(kOperand, item)) return;
    const void* pointer = pointer_of(kOperand, item.job);
    if (pointer != item.job.whole.given) visit(pointer);
  });
}

}  // namespace

void check_aliases(Operation operation, const Item& item) {
  for (size_t row = 0; row < kOperands.size(); ++row) {
    const Region region = region_of(kOperands[row], operation, item);
    if (region.empty()) continue;
    for (const Operand& operand : std::span(kOperands).first(row)) {
      if (pointer_of(operand, item.job) != region.pointer) continue;
      const Region earlier = region_of(operand, operation, item);
      if (earlier.empty() || !(region.written || earlier.written)) continue;
      if (!is_harmless(item, kOperands[row], region.runs, operand, earlier.runs))
        refuse_overlap(region, earlier);
    }
  }
}

void check_aliases(Operation operation, const Item& plain, const Item& transposed) {
  for (const Operand& operand : kOperands) {
    const void* pointer = pointer_of(operand, transposed.job);
    if (operand.side != Side::kTransposed || pointer == nullptr || !is_bound(pointer, plain.job)) continue;
    const Region region = region_of(operand, operation, transposed);
    for (const Operand& other : kOperands) {
      const Region earlier = region_of(other, operation, plain);
      if (!region.empty() && !earlier.empty() && earlier.pointer == pointer &&
          (region.written || earlier.written))
        refuse_overlap(region, earlier);
    }
  }
}

// Given values mostly lie in an array of their own, and then nothing needs sorting.
void check_given_values(const Group& group) {
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  uintptr_t lowest = UINTPTR_MAX;
  uintptr_t highest = 0;
  for (const Item& item : group.items) {
    if (!is_given(item)) continue;
    lowest = std::min(lowest, address(item.job.whole.given));
    highest = std::max(highest, address(item.job.whole.given));
  }

  std::vector<uintptr_t> given;
  const auto check_output = [&](const Item& writer, const void* output) {
    if (given.empty()) {
      given.reserve(group.items.size());
      for (const Item& item : group.items) {
        if (is_given(item)) given.push_back(address(item.job.whole.given));
      }
      if (!std::ranges::is_sorted(given)) std::ranges::sort(given);
    }
    if (!std::ranges::binary_search(given, address(output))) return;
    const Item& reader =
        *std::ranges::find(group.items, output, [](const Item& item) { return item.job.whole.given; });
    refuse_overlap(region_at(group, writer, output, true), region_at(group, reader, output, false));
  };
  for (const Item& item : group.items) {
    for_each_scalar_output(item, [&](const void* output) {
      if (address(output) >= lowest && address(output) <= highest) check_output(item, output);
    });
  }
}

void check_workspace_alias(const Group& group, const void* workspace) {
  for (size_t index = 0; index < group.items.size(); ++index) {
    const Item& item = group.items[index];
    if (!tensor_uses_workspace(group, index) || !is_bound(workspace, item.job)) continue;
    // The workspace starts with the amax that the first scale goes by, so this one receives that.
    if (item.dynamic && workspace == item.job.whole.amax && item.workspace_word == 0) continue;
    for (const bool written : {false, true}) {
      const Region region = region_at(group, item, workspace, written);
      if (!region.empty()) refuse_overlap(workspace_region(group, workspace), region);
    }
  }
}

}  // namespace pdlq
