// Where a chunk's outputs go.
#pragma once

#include "cuda/warp/tile.cuh"

namespace pdlq::cuda {

struct Target {
  Spot spot;
  uint8_t* codes;
  uint8_t* scale;
  bool exists;
  bool opens_block;  // and so stores its scale
  bool is_transposed;
  int32_t* zero_point;
};

PDLQ_DEVICE bool is_corner_of_block(const Recipe& recipe, const Spot& spot) {
  const bool is_corner = ((spot.col & ((1 << recipe.block.col_shift) - 1)) |
                          (spot.row & ((1 << recipe.scale_row_shift()) - 1))) == 0;
  return is_corner && !recipe.per_tensor();
}

// Moves `map` to the slot of the spot's row, if rows have slots. False if that row is skipped.
PDLQ_DEVICE bool follow_slot(const Tile& tile, const Spot& spot, OutputMap& map) {
  const Slots kind = tile.scheme.slots;
  if (kind == Slots::kNone) return true;
  // As two words it takes no branch. A negative int32 is then too large.
  const uint8_t* from =
      tile.job.slots + (uint64_t{static_cast<uint32_t>(spot.row)} << static_cast<int>(kind));
  const uint32_t low = spot.count > 0 ? load<uint32_t>(from) : UINT32_MAX;
  const uint32_t high = spot.count > 0 && kind == Slots::kInt64 ? load<uint32_t>(from + 4) : 0;
  const bool exists = has_slot(tile.job, uint64_t{high} << 32 | low);
  map = at_slot(tile.scheme.recipe, tile.job, map, exists ? static_cast<int>(low) : 0, tile.tiling.is_static);
  return exists;
}

// A chunk's addresses are formed here, after the sync, so they may depend on device memory.
PDLQ_DEVICE Target aim(const Tile& tile, OutputMap map, Spot spot) {
  const Recipe& recipe = tile.scheme.recipe;
  if (!follow_slot(tile, spot, map)) spot.count = 0;
  return {spot,
          map.codes_at(recipe, spot.row, spot.col),
          map.scale_at(recipe, spot.row, spot.col),
          spot.count > 0,
          is_corner_of_block(recipe, spot) && spot.count > 0,
          map.is_transpose,
          map.zero_point_at(recipe, spot.row, spot.col)};
}

// The bytes from a chunk's outputs to those of one near it. Within a patch, setting a bit of the row or
// column moves every address by a constant, so `by` must have only bits that the first one's place lacks.
struct Leap {
  int64_t codes = 0;
  int64_t scale = 0;

  static PDLQ_DEVICE Leap of(const Recipe& recipe, const OutputMap& map, Extent by) {
    const uint8_t* scale =
        map.scales.address(recipe, by.rows >> recipe.scale_row_shift(), by.cols >> recipe.block.col_shift);
    return {map.codes_at(recipe, by.rows, by.cols) - map.codes, scale - map.scales.base};
  }

  PDLQ_DEVICE void move(Target& target) const {
    target.codes += codes;
    target.scale += scale;
  }
};

// For a target whose addresses have already been moved so far from its spot.
PDLQ_DEVICE Target for_spot_beside(const Recipe& recipe, const OutputMap& map, const Target& other,
                                   Extent by) {
  const Spot spot = Spot::within(map.extent, other.spot.row + by.rows, other.spot.col + by.cols);
  const bool exists = spot.row < map.extent.rows && spot.col < map.extent.cols;
  return {spot,
          other.codes,
          other.scale,
          exists,
          exists && is_corner_of_block(recipe, spot),
          other.is_transposed};
}

PDLQ_DEVICE Target aim_beside(const Recipe& recipe, const OutputMap& map, const Target& other, Extent by) {
  Target target = for_spot_beside(recipe, map, other, by);
  Leap::of(recipe, map, by).move(target);
  return target;
}

// The same for a body whose loads are in flight, which has time to spare now and none once they are back.
PDLQ_DEVICE Target aim_early(const Tile& tile, const OutputMap& map, const Spot& spot) {
  Target target = aim(tile, map, spot);
  compute_now(target.codes);
  if (!tile.scheme.recipe.per_tensor()) compute_now(target.scale);
  return target;
}

}  // namespace pdlq::cuda
