// Rows of a cache, each of which lies at its own slot.
#pragma once

#include <optional>

#include "cpu/panel.h"
#include "model/placement.h"

namespace pdlq::cpu {

// The plain map for `row`, or none if its slot is skipped.
inline std::optional<OutputMap> map_of_row(const Item& item, const OutputMap& plain, int row) {
  if (item.scheme.slots == Slots::kNone) return plain;
  const int slot = slot_of(item.scheme, item.job, row);
  return slot < 0 ? std::nullopt : std::optional(at_slot(item.scheme.recipe, item.job, plain, slot));
}

// Stands in for the slots of several short rows, so that they can share a run.
class SlotBuffer {
 public:
  static bool is_needed(const Item& item, const Area& batch) {
    return item.scheme.slots != Slots::kNone && batch.extent.rows > 1;
  }

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the arrays are written before they are read
  SlotBuffer(const Item& item, const OutputMap& plain, const Area& batch)
      : item_(item),
        recipe_(item.scheme.recipe),
        plain_(plain),
        batch_(batch),
        blocks_(recipe_.per_tensor() ? 0 : shift_up(batch.extent.cols, recipe_.block.col_shift)) {}

  // It starts at the batch's corner.
  [[nodiscard]] OutputMap map() {
    OutputMap own = {.extent = batch_.extent,
                     .codes = codes_.data(),
                     .codes_stride = code_bytes(recipe_.element, batch_.extent.cols),
                     .scales = plain_.scales,
                     .first_scale_row = 0,
                     .zero_points = zero_points_.data(),
                     .zero_points_stride = blocks_};
    if (blocks_ != 0)
      own.scales = {
          reinterpret_cast<uint8_t*>(scales_.data()), blocks_, {batch_.extent.rows, blocks_}, false};
    return own;
  }

  void scatter() {
    for_each_array([](void* own, void* slot, size_t bytes) {
      if (slot != nullptr) std::memcpy(slot, own, bytes);
    });
  }

  // A skipped row gets zeros.
  void gather() {
    for_each_array([](void* own, void* slot, size_t bytes) {
      slot != nullptr ? std::memcpy(own, slot, bytes) : std::memset(own, 0, bytes);
    });
  }

 private:
  // Calls `move(own, slot, bytes)` for each row's codes, scales and zero points. A skipped `slot` is null.
  template <class Move>
  [[gnu::flatten]] void for_each_array(Move move) {
    const OutputMap own = map();
    const auto blocks = static_cast<size_t>(blocks_);
    for (int row = 0; row < batch_.extent.rows; ++row) {
      const std::optional<OutputMap> slot = map_of_row(item_, plain_, batch_.row + row);
      move(own.codes_at(recipe_, row, 0), slot ? slot->codes_at(recipe_, 0, batch_.col) : nullptr,
           static_cast<size_t>(own.codes_stride));
      if (blocks != 0)
        move(own.scale_at(recipe_, row, 0), slot ? slot->scale_at(recipe_, 0, batch_.col) : nullptr,
             blocks * static_cast<size_t>(recipe_.scale_size()));
      if (recipe_.affine != 0)
        move(own.zero_point_at(recipe_, row, 0), slot ? slot->zero_point_at(recipe_, 0, batch_.col) : nullptr,
             blocks * sizeof(int32_t));
    }
  }

  const Item& item_;
  const Recipe& recipe_;
  const OutputMap& plain_;
  Area batch_;
  int blocks_;  // in a row
  alignas(64) std::array<uint8_t, kRun> codes_;
  PerBlock<float> scales_;
  PerBlock<int32_t> zero_points_;
};

}  // namespace pdlq::cpu
