// Rows of a cache, each of which lies at its own slot.
#pragma once

#include <optional>

#include "cpu/run.h"
#include "model/placement.h"

namespace pdlq::cpu {

// The plain map for `row`, or none if its slot is skipped.
inline std::optional<OutputMap> map_of_row(const Item& item, const OutputMap& plain, int row) {
  if (item.scheme.slots == Slots::kNone) return plain;
  const int slot = slot_of(item.scheme, item.job, row);
  return slot < 0 ? std::nullopt : std::optional(at_slot(item.scheme.recipe, item.job, plain, slot));
}

// From the codes of a batch, which `map` has, to those of the row below it.
inline int64_t bytes_to_next(const Item& item, const OutputMap& map, const OutputMap& plain,
                             const Area& batch) {
  if (item.scheme.slots == Slots::kNone) return batch.extent.rows * map.codes_stride;
  const int below = batch.row + batch.extent.rows;
  return below < item.job.rows ? map_of_row(item, plain, below).value_or(map).codes - map.codes : 0;
}

// Stands in for the slots of several short rows, so that they can share a run.
class SlotBuffer {
 public:
  static bool is_needed(const Item& item, const Area& batch) {
    return item.scheme.slots != Slots::kNone && batch.extent.rows > 1;
  }

  // It prefetches the slots, so other work should come between this and their use.
  SlotBuffer(const Item& item, const OutputMap& plain, const Area& batch);
  SlotBuffer(const SlotBuffer&) = delete;
  SlotBuffer& operator=(const SlotBuffer&) = delete;

  [[nodiscard]] const Area& batch() const { return batch_; }
  // It starts at the batch's corner.
  [[nodiscard]] const OutputMap& map() const { return map_; }
  [[nodiscard]] bool skips(int row) const { return codes_.slots[static_cast<size_t>(row)] == nullptr; }

  void scatter() const;
  void gather();  // a skipped row gets zeros

 private:
  template <size_t kRoom>
  struct Array {
    alignas(kLine) std::array<uint8_t, kRoom> own;
    PerBlock<uint8_t*> slots;  // null for a skipped row
    size_t row_bytes;
  };

  Area batch_;
  Array<kRun> codes_;
  Array<sizeof(PerBlock<float>)> scales_;
  Array<sizeof(PerBlock<int32_t>)> zero_points_;
  OutputMap map_;
};

}  // namespace pdlq::cpu
