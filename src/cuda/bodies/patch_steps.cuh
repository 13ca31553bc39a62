// What the bodies for patches share: the scales that they write apart from their codes.
#pragma once

#include "cuda/stages/padding.cuh"
#include "cuda/stages/patch_place.cuh"
#include "cuda/stages/posted_noise.cuh"
#include "cuda/stages/scale_stage.cuh"
#include "cuda/warp/unit.cuh"

namespace pdlq::cuda {

// While the patch loads. Its share of the padding is so small that finding it is most of the work, so each
// side's takes one warp. The noise takes the next.
PDLQ_DEVICE void prepare_patch(const Tile& tile) {
  const Recipe& recipe = tile.scheme.recipe;
  const int warp = agreed_warp_index();
  if (unit::kStochastic && tile.tiling.posts_noise() && recipe.stochastic != 0 && warp == 2)
    PostedNoise::post(tile);
  const bool transposed = unit::kTransposes && warp == 1 && recipe.writes_transposed();
  if (!transposed && (warp != 0 || !recipe.writes_plain())) return;
  const OutputMap map = map_of(tile, transposed);
  if (!tile.tiling.stages_scales || !ScaleStage::pads(recipe, map))
    pad_scales(tile, map, static_cast<uint32_t>(lane_index()), kWarp);
}

// Under a tiling that stages_scales, once they are all there. Each side takes two warps.
PDLQ_DEVICE void write_scales(const Tile& tile, Extent corner, const ScaleStage::Lines& lines) {
  const Recipe& recipe = tile.scheme.recipe;
  const int each = 2 * kWarp;
  const int warp = agreed_warp_index();
  if (tile.tiling.threads > 2 * each && warp >= 2 * each / kWarp) return;
  const bool is_second = warp >= each / kWarp;
  const bool transposed = unit::kTransposes && is_second;
  if (is_second ? !recipe.writes_transposed() : !recipe.writes_plain()) return;
  ScaleStage::flush(recipe, map_of(tile, transposed), transposed ? Extent{corner.cols, corner.rows} : corner,
                    lines, thread_index() % each, each);
}

// The same after a CTA's only cast.
PDLQ_DEVICE void flush_scales(const Tile& tile, Extent corner) {
  __syncthreads();
  write_scales(tile, corner, ScaleStage::only_lines());
}

}  // namespace pdlq::cuda
