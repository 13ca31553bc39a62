// Zeroing the padding of scales, which the tiles of a segment share out. It depends on no value, so
// bodies do it while their loads are in flight.
#pragma once

#include "cuda/warp/tile.cuh"

namespace pdlq::cuda {

// Up to three scales follow the end of each row, or of each column, right beside it. Only live ends are
// padded.
PDLQ_DEVICE void pad_ends(const Tile& tile, const OutputMap& map, uint32_t first, uint32_t step) {
  const Recipe& recipe = tile.scheme.recipe;
  const Extent all = map.scales.extent;
  const Extent live = scale_extent(recipe, map.extent);
  const int more_cols = padding_of(recipe.layout).col_shift != 0 && live.cols == all.cols ? -all.cols & 3 : 0;
  const bool reaches_bottom = live.rows != 0 && map.first_scale_row + live.rows == all.rows;
  const int more_rows = is_col_major(recipe.layout) && reaches_bottom ? -all.rows & 3 : 0;
  const int row_ends = more_cols != 0 ? live.rows : 0;
  const auto ends = static_cast<uint32_t>(row_ends + (more_rows != 0 ? live.cols + more_cols : 0));
#pragma unroll 1
  for (uint32_t end = first; end < ends; end += step) {
    const int col = static_cast<int>(end) - row_ends;
    uint8_t* to = map.scales.address(recipe, col < 0 ? map.first_scale_row + static_cast<int>(end) : all.rows,
                                     col < 0 ? all.cols : col);
    compute_now(to);  // or else the loop would be copied for each layout
#pragma unroll 1
    for (int left = col < 0 ? more_cols : more_rows; left > 0;
         --left, to += col < 0 ? recipe.scale_size() : 4)
      ScaleMatrix::put(recipe, to, 0);
  }
}

// The rows that fill out the last band of swizzled scales, which may be a hundred times the live ones. The
// band is a run of 16-byte lines, of which number i has the words of rows i % 32 + 0, 32, 64 and 96.
PDLQ_DEVICE void pad_last_band(const Recipe& recipe, const ScaleMatrix& scales, uint32_t first,
                               uint32_t step) {
  constexpr int kBandRows = 128;
  constexpr int kLineBytes = sizeof(uint4);
  const int live = scales.extent.rows % kBandRows;
  const uint32_t lines = live != 0 ? shift_up(scales.extent.cols, 2) * kWarp : 0;
  const int first_byte = shift_up(live - lane_index(), kWarpShift) * 4;
  uint8_t* band = scales.address(recipe, scales.extent.rows - live, 0);
  const auto for_each_line = [&](const auto& pad) {
    uint8_t* to = band + first * kLineBytes;
#pragma unroll 1
    for (uint32_t line = first; line < lines; line += step, to += step * kLineBytes) {
      compute_now(to);
      pad(to);
    }
  };
  if (misalignment(band, kLineBytes) != 0) {
    return for_each_line([&](uint8_t* to) {
#pragma unroll 1
      for (int byte = first_byte; byte < kLineBytes; ++byte) store(to + byte, uint8_t{0});
    });
  }
  for_each_line([&](uint8_t* to) {
    if (first_byte == 0) store(to, uint4{});
    if (first_byte == 4) store(to + 4, uint32_t{0});
    if (first_byte == 4 || first_byte == 8) store(to + 8, uint2{});
    if (first_byte == 12) store(to + 12, uint32_t{0});
  });
}

// For a number of each tile's `threads`, in whole warps, of which this one is number `rank`.
PDLQ_DEVICE void pad_scales(const Tile& tile, const OutputMap& map, uint32_t rank, uint32_t threads) {
  // This many tiles are plenty, and their threads can be counted in a word.
  constexpr uint32_t kMostSharers = 1024;
  const Recipe& recipe = tile.scheme.recipe;
  if (!map.scales.pads || recipe.per_tensor() || tile.index >= kMostSharers) return;
  const uint32_t first = tile.index * threads + rank;
  const uint32_t step = min(tile.count, kMostSharers) * threads;
  pad_ends(tile, map, first, step);
  if (recipe.swizzles()) pad_last_band(recipe, map.scales, first, step);
}

PDLQ_DEVICE void pad_scales(const Tile& tile, const OutputMap& map) {
  pad_scales(tile, map, threadIdx.x, static_cast<uint32_t>(tile.tiling.threads));
}

}  // namespace pdlq::cuda
