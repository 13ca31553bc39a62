// Where a CTA's patch lies in its segment.
#pragma once

#include "cuda/stages/source.cuh"
#include "cuda/stages/target.cuh"
#include "schedule/tuning.h"

namespace pdlq::cuda {

PDLQ_DEVICE bool has_ragged_transpose(const Tile& tile) {
  if (!tile.scheme.recipe.writes_transposed()) return false;
  const OutputMap map = map_of(tile, true);
  return splits_sectors(map.codes, map.codes_stride);
}

// The first row and column of the patch that is so many down and across.
PDLQ_DEVICE Extent corner_of(int2 patch) { return {patch.x * kPatch, patch.y * kPatch}; }

// Patches go across the tensor, which suits its reads. Where those above each other share sectors of the
// transpose, they go down a band of it first: see Realigner.
PDLQ_DEVICE int2 locate_patch(const Tile& tile) {
  const int2 at = tile.locate(tile.index);
  const int patches_down = shift_up(tile.segment.rows, kPatchShift);
  if (!has_ragged_transpose(tile) || at.x >= patches_down) return at;
  const int top = at.x & -tuning::kBandPatches;
  const auto height = static_cast<uint32_t>(min(patches_down - top, tuning::kBandPatches));
  const auto in_band =
      static_cast<uint32_t>((at.x - top) * patches_across(tile.tiling, tile.job.cols) + at.y);
  int across = static_cast<int>(in_band / height);
  // A gradient's halves take turns, so that L2 still holds the operands that they share.
  if (tile.scheme.recipe.differentiates() && !tile.tiling.both_halves)
    across = across / 2 + across % 2 * shift_up(tile.job.cols, kPatchShift + 1);
  return {top + static_cast<int>(in_band % height), across};
}

// For one warp. It asks L2 for the first rows_ahead rows of the patch, or for as many so much further `down`
// the input.
PDLQ_DEVICE void prefetch_patch(const Tile& tile, int down) {
  constexpr int kHalf = kPatch / 2;  // asking for more than each half's first value is slower
  const Source<> source(tile);
  const int lanes = source.has_second() ? 4 : 2;  // for a row
  int lane = lane_index();
  forget(lane);  // as in lead_of
  const Extent corner = corner_of(locate_patch(tile));
  const Spot spot = {corner.rows + lane / lanes, corner.cols + lane % 2 * kHalf};
  const int end = min(tile.segment.input_rows, tile.job.slab_rows - tile.segment.first_input_row - down);
  const int live = spot.col < tile.job.cols ? end - spot.row : 0;
  const uint8_t* from = source.address({spot.row + down, spot.col});
  if (lane % lanes >= 2) from = source.second_address({}, from);
#pragma unroll 4
  for (int row = 0; row < tile.tiling.rows_ahead;
       row += kWarp / lanes, from += kWarp / lanes * source.row_bytes()) {
    if (row < live) prefetch(from);
  }
}

}  // namespace pdlq::cuda
