#include "cpu/slots.h"

#include <cstring>

namespace pdlq::cpu {
namespace {

// GCC drops the call of a function that only prefetches.
[[gnu::always_inline]] inline void prefetch(const uint8_t* first, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(first);
  for (uintptr_t line = start / kLine * kLine; line < start + bytes; line += kLine)
    __builtin_prefetch(reinterpret_cast<void*>(line), 0, 2);
}

// Calls `move(own, slot, bytes)` for each row. A lone scale is not worth a call of memcpy.
template <class Array, class Move>
void for_each_row(Array& array, int rows, Move move) {
  const auto with = [&](auto bytes) {
    for (size_t row = 0; row < static_cast<size_t>(rows); ++row)
      move(array.own.data() + row * bytes, array.slots[row], bytes);
  };
  if (array.row_bytes == sizeof(float)) return with(std::integral_constant<size_t, sizeof(float)>{});
  if (array.row_bytes != 0) with(array.row_bytes);
}

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the arrays are written before they are read
[[gnu::flatten]] SlotBuffer::SlotBuffer(const Item& item, const OutputMap& plain, const Area& batch)
    : batch_(batch) {
  // By value, so that a stored address cannot change them.
  const Scheme scheme = item.scheme;
  const Recipe& recipe = scheme.recipe;
  const Job job = item.job;
  const OutputMap cache = plain;
  const auto [top, left, extent] = batch;

  const int blocks = recipe.per_tensor() ? 0 : shift_up(extent.cols, recipe.block.col_shift);
  map_ = {.extent = extent,
          .codes = codes_.own.data(),
          .codes_stride = code_bytes(recipe.element, extent.cols),
          .scales = blocks == 0 ? cache.scales
                                : ScaleMatrix{scales_.own.data(), blocks, {extent.rows, blocks}, false},
          .first_scale_row = 0,
          .zero_points = reinterpret_cast<int32_t*>(zero_points_.own.data()),
          .zero_points_stride = blocks};
  codes_.row_bytes = static_cast<size_t>(map_.codes_stride);
  scales_.row_bytes = static_cast<size_t>(blocks) * static_cast<size_t>(recipe.scale_size());
  zero_points_.row_bytes = recipe.affine != 0 ? static_cast<size_t>(blocks) * sizeof(int32_t) : 0;

  const auto find = [&](auto& array, auto address_in) {
    const size_t bytes = array.row_bytes;
    for (int row = 0; bytes != 0 && row < extent.rows; ++row) {
      const int slot = slot_of(scheme, job, top + row);
      uint8_t* first = slot < 0 ? nullptr : address_in(at_slot(recipe, job, cache, slot));
      if (slot >= 0) prefetch(first, bytes);
      array.slots[static_cast<size_t>(row)] = first;
    }
  };
  find(codes_, [&](const OutputMap& slot) { return slot.codes_at(recipe, 0, left); });
  find(scales_, [&](const OutputMap& slot) { return slot.scale_at(recipe, 0, left); });
  find(zero_points_, [&](const OutputMap& slot) {
    return reinterpret_cast<uint8_t*>(slot.zero_point_at(recipe, 0, left));
  });
}

void SlotBuffer::scatter() const {
  const auto move = [](const uint8_t* own, uint8_t* slot, auto bytes) {
    if (slot != nullptr) std::memcpy(slot, own, bytes);
  };
  for_each_row(codes_, batch_.extent.rows, move);
  for_each_row(scales_, batch_.extent.rows, move);
  for_each_row(zero_points_, batch_.extent.rows, move);
}

void SlotBuffer::gather() {
  const auto move = [](uint8_t* own, const uint8_t* slot, auto bytes) {
    slot != nullptr ? std::memcpy(own, slot, bytes) : std::memset(own, 0, bytes);
  };
  for_each_row(codes_, batch_.extent.rows, move);
  for_each_row(scales_, batch_.extent.rows, move);
  for_each_row(zero_points_, batch_.extent.rows, move);
}

}  // namespace pdlq::cpu
