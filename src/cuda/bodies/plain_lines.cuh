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
  // At this lane's chunk of a line.
  struct Cursor {
    Line line;
    Target target;
    ScaleStage scales;
  };

  // `corner` is the patch's first row and column. The warp's first lines start at `top`.
  PDLQ_DEVICE PlainLines(const Tile& tile, const Quantizer& quantizer, Extent corner, int top)
      : recipe_(tile.scheme.recipe),
        quantizer_(quantizer),
        mirror_(tile),
        map_(plain_map(tile)),
        own_{top + lane_index() / kChunksPerLine, Stage::lane_in_line() * kChunk},
        live_rows_(map_.extent.rows - corner.rows - top) {
    if (!recipe_.writes_plain()) map_.extent.rows = 0;
    first_ = aim(tile, map_, {corner.rows + own_.rows, corner.cols + own_.cols});
  }

  [[nodiscard]] PDLQ_DEVICE Cursor first() const { return {{own_.rows}, first_, {recipe_, false, own_}}; }

  // Under the rule of Leap.
  [[nodiscard]] PDLQ_DEVICE Cursor below(Cursor at, int down) const {
    at.scales.move({down, 0});
    return {{at.line.first, at.line.down + down}, aim_beside(recipe_, map_, at.target, {down, 0}), at.scales};
  }

  // For one that a rolled loop moves, which would otherwise find each line's addresses afresh.
  [[nodiscard]] PDLQ_DEVICE Cursor pinned(Cursor at) const {
    forget(at.target.spot.row);
    compute_now(at.target.codes);
    if (kTiling.stages_scales) {
      at.scales.pin();
    } else if (!recipe_.per_tensor()) {
      compute_now(at.target.scale);
    }
    return at;
  }

  // Whether the warp has any rows there.
  [[nodiscard]] PDLQ_DEVICE bool reach(const Cursor& at) const { return at.line.down < live_rows_; }

  // The whole warp must call it. Codes that are mirrored go to the stage too.
  PDLQ_DEVICE void write(const Cursor& at, const Chunk<>& chunk, const Scale& scale) const {
    Target target = for_spot_beside(recipe_, map_, at.target, {});
    const bool stages_scale = kTiling.stages_scales && std::exchange(target.opens_block, false);
    const Scale used = quantizer_.encode(target, chunk, scale, [&](const auto& words) {
      quantizer_.store(map_, target, words);
      if (unit::kTallBlocks && Mirror::serves(recipe_)) mirror_.put(at.line, words);
    });
    if (stages_scale) at.scales.put({}, used);
  }

 private:
  const Recipe& recipe_;
  const Quantizer& quantizer_;
  Mirror mirror_;
  OutputMap map_;
  Extent own_;  // this lane's first chunk in the patch
  int live_rows_;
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
    const auto at = lines.below(lines.first(), down);
    if (!lines.reach(at)) continue;
    const Chunk<> chunk = quarters.kept(down);
    lines.write(at, chunk, quantizer.scale_of_lanes(chunk));
  }
}

}  // namespace pdlq::cuda
