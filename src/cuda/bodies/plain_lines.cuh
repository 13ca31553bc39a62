// Quantizes the plain side of a patch a line at a time, each lane the chunks that it has loaded.
#pragma once

#include <utility>

#include "cuda/stages/mirror.cuh"
#include "cuda/stages/quantizer.cuh"
#include "cuda/stages/quarters.cuh"
#include "cuda/stages/scale_stage.cuh"

namespace pdlq::cuda {

template <Tiling kTiling>
class PlainLines {
 public:
  // `corner` is the patch's first row and column. The warp's first lines start at `top`.
  PDLQ_DEVICE PlainLines(const Tile& tile, const Quantizer& quantizer, Extent corner, int top)
      : recipe_(tile.scheme.recipe),
        quantizer_(quantizer),
        mirror_(tile),
        map_(plain_map(tile)),
        line_(top + lane_index() / kChunksPerLine),
        live_rows_(map_.extent.rows - corner.rows - top),
        scales_(recipe_, false, {line_, Stage::lane_in_line() * kChunk}) {
    if (!recipe_.writes_plain()) map_.extent.rows = 0;
    first_ = aim(tile, map_, {corner.rows + line_, corner.cols + Stage::lane_in_line() * kChunk});
  }

  // Whether the warp has any rows so far down.
  [[nodiscard]] PDLQ_DEVICE bool reach(int down) const { return down < live_rows_; }

  // The whole warp must call it. Codes that are mirrored go to the stage too.
  PDLQ_DEVICE void write(int down, const Chunk<>& chunk, const Scale& scale) const {
    Target target = aim_beside(recipe_, map_, first_, {down, 0});
    const bool stages_scale = kTiling.stages_scales && std::exchange(target.opens_block, false);
    const Scale used = quantizer_.encode(target, chunk, scale, [&](const auto& words) {
      quantizer_.store(map_, target, words);
      if (unit::kTallBlocks && Mirror::serves(recipe_)) mirror_.put({line_, down}, words);
    });
    if (stages_scale) scales_.put({down, 0}, used);
  }

  // Makes the lines so far down the first, under the rule of Leap. A rolled loop would otherwise find each
  // one's addresses afresh.
  PDLQ_DEVICE void move_on(int down) {
    first_ = aim_beside(recipe_, map_, first_, {down, 0});
    scales_.move({down, 0});
    line_ += down;
    live_rows_ -= down;
    forget(first_.spot.row);
    compute_now(first_.codes);
    if (kTiling.stages_scales) {
      scales_.pin();
    } else if (!recipe_.per_tensor()) {
      compute_now(first_.scale);
    }
  }

 private:
  const Recipe& recipe_;
  const Quantizer& quantizer_;
  Mirror mirror_;
  OutputMap map_;
  int line_;
  int live_rows_;
  ScaleStage scales_;
  Target first_;
};

// From the last up, since in a compact stage its lines take the third's mirrored codes.
template <Tiling kTiling>
PDLQ_DEVICE void write_quarters(const Tile& tile, Quantizer& quantizer, Extent corner,
                                const Quarters<kTiling>& quarters) {
  using Own = Quarters<kTiling>;
  const PlainLines<kTiling> lines(tile, quantizer, corner, Own::top(agreed_warp_index()));
#pragma unroll
  for (int down = Own::kLast; down >= 0; down -= Own::kApart) {
    if (!lines.reach(down)) continue;
    const Chunk<> chunk = quarters.kept(down);
    lines.write(down, chunk, quantizer.scale_of_lanes(chunk));
  }
}

}  // namespace pdlq::cuda
