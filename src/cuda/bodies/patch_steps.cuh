// What the bodies for patches share: where a CTA's lies, and the scales that it writes apart from its codes.
#pragma once

#include "cuda/stages/padding.cuh"
#include "cuda/stages/posted_noise.cuh"
#include "cuda/stages/scale_stage.cuh"
#include "cuda/stages/wide_columns.cuh"
#include "cuda/warp/unit.cuh"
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

// While the patch loads. Its share of the padding is so small that finding it is most of the work, so each
// side's takes one warp. The noise and the zeros of WideColumns take the next two.
PDLQ_DEVICE void prepare_patch(const Tile& tile) {
  const Recipe& recipe = tile.scheme.recipe;
  const int warp = agreed_warp_index();
  if (unit::kStochastic && tile.tiling.posts_noise() && recipe.stochastic != 0 && warp == 2)
    PostedNoise::post(tile);
  if (unit::kTransposes && tile.tiling.widens_columns && warp == 3) WideColumns::prepare();
  const bool transposed = unit::kTransposes && warp == 1 && recipe.writes_transposed();
  if (!transposed && (warp != 0 || !recipe.writes_plain())) return;
  const OutputMap map = map_of(tile, transposed);
  if (!tile.tiling.stages_scales || !ScaleStage::pads(recipe, map))
    pad_scales(tile, map, static_cast<uint32_t>(lane_index()), kWarp);
}

// After the cast, under a tiling that stages_scales. Each side takes two warps.
PDLQ_DEVICE void flush_scales(const Tile& tile, Extent corner) {
  const Recipe& recipe = tile.scheme.recipe;
  const int each = 2 * kWarp;
  __syncthreads();
  const int warp = agreed_warp_index();
  if (tile.tiling.threads > 2 * each && warp >= 2 * each / kWarp) return;
  const bool is_second = warp >= each / kWarp;
  const bool transposed = unit::kTransposes && is_second;
  if (is_second ? !recipe.writes_transposed() : !recipe.writes_plain()) return;
  ScaleStage::flush(recipe, map_of(tile, transposed), transposed ? Extent{corner.cols, corner.rows} : corner,
                    thread_index() % each, each);
}

}  // namespace pdlq::cuda
