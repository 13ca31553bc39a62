// Square blocks, the transpose, and values that wait for a dynamic scale. A patch is read once into shared
// memory, then quantized along its rows, its columns or both.
#pragma once

#include "cuda/bodies/measured_side.cuh"
#include "cuda/bodies/patch_steps.cuh"
#include "cuda/bodies/plain_lines.cuh"

namespace pdlq::cuda {

// A warp has 16 lines, so it holds one row of 16 x 16 squares; a deep tiling's has 32. It fills them four at
// a time.
template <Tiling kTiling>
class Patches {
 public:
  static constexpr int kSteps = kTiling.chunks;
  static constexpr int kWarpLines = SideLanes<kTiling, false>::kWarpRows;
  static_assert(kSteps * kTiling.threads * kChunk == kPatch * kPatch);

  PatchAmaxes<kSteps> amaxes;  // under a tiling that measures_ahead

  PDLQ_DEVICE explicit Patches(const Tile& tile) : Patches(tile, locate_patch(tile)) {}

  PDLQ_DEVICE Patches(const Tile& tile, int2 patch)
      : tile_(tile), recipe_(tile.scheme.recipe), stage_(tile), corner_(corner_of(patch)) {}

  static PDLQ_DEVICE Line line(int step) {
    return {warp_index() * kWarpLines + lane_index() / kChunksPerLine,
            (step & (kSteps - 1)) * (kWarpLines / kSteps)};
  }

  [[nodiscard]] PDLQ_DEVICE Spot row_spot(int step) const {
    return Spot::within(tile_.extent(), corner_.rows + line(step).first + line(step).down,
                        corner_.cols + Stage::lane_in_line() * kChunk);
  }

  PDLQ_DEVICE void load() {
    // Unaligned lines pass through registers one after another, so their misses are started together.
    if (!tile_.aligned()) {
#pragma unroll 1
      for (int step = 1; step < kSteps; ++step) Source<>(tile_).prefetch(row_spot(step));
    }
#pragma unroll(kIsUnrolled ? kSteps : 1)
    for (int step = 0; step < kSteps; ++step) {
      stage_.fill(line(step), row_spot(0).row, row_spot(0).col);
      if (combines(tile_.scheme)) Stage::commit();
    }
    // A scout reads columns too, and has no `prepare`. This warp has least to do there.
    if (unit::kTransposes && kTiling.widens_columns && agreed_warp_index() == 3) WideColumns::prepare();
    if (unit::kE2m1 && kTiling.encodes_pairs && agreed_warp_index() == 2) Factors::prepare();
  }

  // This thread's share of the patch's.
  PDLQ_DEVICE Statistic measure() {
    const Statistic of_results = settle();
    settled_ = true;
    if (unit::kHadamard && recipe_.hadamard != 0) return measure_transform();
    if (combines(tile_.scheme)) return of_results;
    if constexpr (kMeasuresAhead) return measure_chunks<kTiling, false>(tile_, amaxes.plain);
    Statistic statistic{};
#pragma unroll(kIsUnrolled ? kSteps / 2 : 1)
    for (int pair = 0; pair < kSteps / 2; ++pair)
      statistic = Merge{}(statistic, cuda::measure(recipe_, stage_.any_values<kWarpLines, 2 * kChunk>(pair)));
    return statistic;
  }

  // After `measure` and a barrier.
  PDLQ_DEVICE void anticipate() {
    if constexpr (kMeasuresAhead && unit::kTransposes) {
      if (recipe_.writes_transposed()) measure_chunks<kTiling, true>(tile_, amaxes.transposed);
    }
  }

  PDLQ_DEVICE void prepare() const { prepare_patch(tile_); }

  PDLQ_DEVICE void cast(Quantizer& quantizer) {
    if constexpr (kMeasuresAhead) {
      if (!settled_) {
        quantizer.note(measure());
        __syncthreads();
        anticipate();
      }
      cast_plain(quantizer);
      cast_rest(quantizer);
    } else {
      if (!settled_) settle();
      quantize(quantizer);
      flush();
    }
  }

  // The two parts of `cast` under a tiling that measures_ahead. The first leaves the stage as it is.
  PDLQ_DEVICE void cast_plain(Quantizer& quantizer) const {
    write_measured<kTiling, false>(tile_, quantizer, corner_, amaxes.plain);
  }
  PDLQ_DEVICE void cast_rest(Quantizer& quantizer) const {
    write_measured<kTiling, true>(tile_, quantizer, corner_, amaxes.transposed);
    flush();
  }

  // For a body whose values another has measured.
  PDLQ_DEVICE void adopt(const PatchAmaxes<kSteps>& measured) {
    amaxes = measured;
    settled_ = kMeasuresAhead;
  }

  // Writes the outputs of what the stage holds, but for their padding.
  PDLQ_DEVICE void quantize(Quantizer& quantizer) const {
    __syncwarp();
#pragma unroll 1
    for (int step = 0; step < (tile_.scheme.kept_type != Type::kAbsent ? kSteps : 0); ++step)
      Source<>(tile_).keep(row_spot(step), stage_.chunk(line(step), Stage::lane_in_line()));
    if (unit::kSquareBlocks && recipe_.has_square_blocks()) post_squares(quantizer);
    if (unit::kTransposes && unit::kTallBlocks && kIsUnrolled && Mirror::serves(recipe_))
      return write_mirrored(quantizer);
    if (recipe_.writes_plain()) PatchSide<kTiling, false>(tile_, quantizer, corner_).write();
    if (unit::kTransposes && recipe_.writes_transposed())
      PatchSide<kTiling, true>(tile_, quantizer, corner_).write();
  }

 private:
  static constexpr bool kIsUnrolled = !kTiling.is_rolled;
  static constexpr bool kMeasuresAhead = kTiling.measures_ahead;

  PDLQ_DEVICE void flush() const {
    if constexpr (kTiling.stages_scales && !kTiling.both_sides) flush_scales(tile_, corner_);
  }

  // It gives this thread's statistic of a prologue's results.
  PDLQ_DEVICE Statistic settle() {
    Statistic statistic{};
    if (unit::kAnyPrologue && combines(tile_.scheme)) statistic = apply_prologue();
    Stage::wait();
    return statistic;
  }

  // Each step waits only for its own lines. Those past the last row are zeros either way.
  [[nodiscard]] PDLQ_DEVICE Statistic apply_prologue() const {
    Statistic statistic{};
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      if (!__any_sync(kAllLanes, row_spot(step).count > 0)) continue;
      Stage::commit();
      Stage::wait_for_all_but<kSteps>();
      statistic = Merge{}(statistic, cuda::measure(recipe_, stage_.settle(line(step))));
    }
    return statistic;
  }

  PDLQ_DEVICE Statistic measure_transform() {
    __syncthreads();  // which also comes between the two sides' calls of tile_amax
    const Statistic estimate = merge_columns([&](const Chunk<>& chunk) PDLQ_INLINE {
      const Statistic own = estimate_transform(chunk.values(), tile_.scheme.type);
      if (kMeasuresAhead) amaxes.transposed.shift_in(own);
      return own;
    });
    if (kMeasuresAhead && is_short()) amaxes.transposed.skip_half();
    if (__all_sync(kAllLanes, is_finite(estimate.amax))) [[likely]]
      return estimate;
    return merge_columns([&](const Chunk<>& chunk)
                             PDLQ_INLINE { return cuda::measure(recipe_, transform(chunk)); });
  }

  // Whether the lower half of the patch is zeros.
  [[nodiscard]] PDLQ_DEVICE bool is_short() const { return tile_.segment.rows - corner_.rows <= kPatch / 2; }

  // Over this lane's chunks of the transpose, in order, but for that half.
  template <class Measure>
  PDLQ_DEVICE Statistic merge_columns(const Measure& measure) const {
    using Lanes = SideLanes<kTiling, true, kTiling.widens_columns>;
    const Lanes lanes(stage_);
    Statistic statistic{};
    Place half = lanes.first_place();
#pragma unroll 1
    for (int halves = is_short() ? 1 : 2; halves != 0;
         --halves, half = lanes.moved(half, {0, Lanes::kHalf})) {
#pragma unroll 1
      for (int i = 0; i < Lanes::kOwnRows; ++i)
        statistic =
            Merge{}(statistic, measure(lanes.read(lanes.moved(half, Lanes::to_chunk(i % Lanes::kOwnRows)))));
    }
    return statistic;
  }

  PDLQ_DEVICE void post_squares(Quantizer& quantizer) const {
    Statistic own{};
#pragma unroll(kIsUnrolled ? kSteps : 2)
    for (int step = 0; step < kSteps; ++step)
      own = Merge{}(own, quantizer.measure(stage_.chunk(line(step), Stage::lane_in_line())));
    Squares::post(own);
  }

  PDLQ_DEVICE void write_mirrored(Quantizer& quantizer) const {
    const bool by_squares = recipe_.block.row_shift == kChunkShift;
    const int warp = agreed_warp_index();
    const PlainLines<kTiling> lines(tile_, quantizer, corner_, warp * kWarpLines);
    Scale scale = by_squares ? Squares::scale_at(quantizer, warp, Stage::lane_in_line())
                             : Squares::scale_of_patch(recipe_, quantizer);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto at = lines.below(lines.first(), line(step).down);
      if (!lines.reach(at)) break;
      const Chunk<> chunk = stage_.chunk(line(step), Stage::lane_in_line());
      if (recipe_.per_tensor()) scale = quantizer.scale_of_lanes(chunk);
      lines.write(at, chunk, scale);
    }

    const OutputMap map = map_of(tile_, true);
    Mirror(tile_).write(map, corner_.cols, corner_.rows);
    if (by_squares) scale = Squares::scale_at(quantizer, Stage::lane_in_line(), warp);
    const Target first =
        aim(tile_, map, {corner_.cols + line(0).first, corner_.rows + Stage::lane_in_line() * kChunk});
#pragma unroll
    for (int step = 0; step < (by_squares ? kSteps : 1); ++step)
      quantizer.store_scale(aim_beside(recipe_, map, first, {line(step).down, 0}), scale);
  }

  Tile tile_;
  Recipe recipe_;
  Stage stage_;
  Extent corner_;
  bool settled_ = false;
};

}  // namespace pdlq::cuda
