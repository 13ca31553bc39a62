#include "check/regions.h"

#include "check/error.h"
#include "check/fields.h"
#include "check/operands.h"
#include "check/text.h"

namespace pdlq {
namespace {

Runs runs_of(const Operand& operand, const Item& item) {
  if (operand.holds == Operand::kCodes || operand.holds == Operand::kScales) {
    const OutputRuns runs = operand.covers == Operand::kTransposed ? transposed_runs(item) : plain_runs(item);
    return operand.holds == Operand::kCodes ? runs.codes : runs.scales;
  }
  if (operand.holds == Operand::kZeroPoints) return zero_point_runs(item);
  const Extent extent = covered(operand, item);
  const int64_t row_bytes = int64_t{extent.cols} * element_size(operand, item.scheme);
  if (operand.stride.name == nullptr) return Runs::flat(extent.rows * row_bytes);
  return {extent.rows, row_bytes, pitch_of(operand, item)};
}

}  // namespace

std::string Region::name() const {
  return (tensor == kCallOptions ? Fields("options") : Fields::of_tensor(tensor)).name(field);
}

Region region_of(const Operand& operand, Operation operation, const Item& item) {
  const void* pointer = pointer_of(operand, item.job);
  if (pointer == nullptr || !operand.owns_field(item)) return {};
  return {item.tensor, named_for(operation, operand).pointer.name, pointer, runs_of(operand, item),
          is_written(operand, operation, item.job)};
}

Region workspace_region(const Group& group, const void* workspace) {
  return {Region::kCallOptions, "workspace", workspace,
          Runs::flat(static_cast<int64_t>(group.workspace_bytes)), true};
}

std::vector<Region> regions_of(const Group& group, const void* workspace) {
  std::vector<Region> regions;
  const auto add = [&](Region region) {
    if (region.empty()) return;
    for (int64_t left = std::exchange(region.runs.repeats, 1); left > 0; --left) {
      regions.push_back(region);
      if (left > 1) region.pointer = static_cast<const std::byte*>(region.pointer) + region.runs.repeat_pitch;
    }
  };
  for (const Item& item : group.items) {
    for (const Operand& operand : kOperands) add(region_of(operand, group.operation, item));
  }
  add(workspace_region(group, workspace));
  return regions;
}

void refuse_overlap(const Region& one, const Region& other) {
  throw Error(
      PDLQ_ERROR_INVALID_ARGUMENT,
      formatted("{} ({}) overlaps {} ({}); an output must share no byte with another output or any input",
                one.name(), one.pointer, other.name(), other.pointer));
}

}  // namespace pdlq
