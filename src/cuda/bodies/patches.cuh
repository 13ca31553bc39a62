// Square blocks, the transpose, and values that wait for a dynamic scale. A patch is read once into shared
// memory, then quantized along its rows, its columns or both.
#pragma once

#include "cuda/bodies/measured_side.cuh"
#include "cuda/stages/feed.cuh"
#include "cuda/stages/mirror.cuh"
#include "schedule/tuning.h"

namespace pdlq::cuda {

PDLQ_DEVICE bool has_ragged_transpose(const Tile& tile) {
  if (!tile.scheme.recipe.writes_transposed()) return false;
  const OutputMap map = map_of(tile, true);
  return splits_sectors(map.codes, map.codes_stride);
}

// Patches go across the tensor, which suits its reads. Where those above each other share sectors of the
// transpose, they go down a band of it first: see Realigner.
PDLQ_DEVICE int2 locate_patch(const Tile& tile) {
  const int2 at = tile.locate(tile.index);
  const int patches_down = shift_up(tile.segment.rows, kPatchShift);
  if (!has_ragged_transpose(tile) || at.x >= patches_down) return at;
  const int top = at.x & -tuning::kBandPatches;
  const auto height = static_cast<uint32_t>(min(patches_down - top, tuning::kBandPatches));
  const auto in_band = static_cast<uint32_t>((at.x - top) * shift_up(tile.job.cols, kPatchShift) + at.y);
  int across = static_cast<int>(in_band / height);
  // A gradient's halves take turns, so that L2 still holds the operands that they share.
  if (tile.scheme.recipe.differentiates())
    across = across / 2 + across % 2 * shift_up(tile.job.cols, kPatchShift + 1);
  return {top + static_cast<int>(in_band % height), across};
}

// A warp has 16 lines, so it holds one row of 16 x 16 squares; a deep tiling's has 32. It fills them four at
// a time.
template <Tiling kTiling>
class Patches {
 public:
  static constexpr int kSteps = kTiling.chunks;
  static constexpr int kWarpLines = SideLanes<kTiling, false>::kWarpRows;
  static_assert(kSteps * kTiling.threads * kChunk == kPatch * kPatch);

  // Of a tiling that measures_ahead.
  struct Amaxes {
    ChunkAmaxes<kSteps> plain;
    ChunkAmaxes<kSteps> transposed;
  };
  Amaxes amaxes;

  PDLQ_DEVICE explicit Patches(const Tile& tile) : Patches(tile, locate_patch(tile)) {}

  PDLQ_DEVICE Patches(const Tile& tile, int2 patch)
      : tile_(tile),
        recipe_(tile.scheme.recipe),
        stage_(tile),
        feed_(tile),
        row_(patch.x * kPatch),
        col_(patch.y * kPatch) {}

  static PDLQ_DEVICE Line line(int step) {
    return {warp_index() * kWarpLines + lane_index() / kChunksPerLine,
            (step & (kSteps - 1)) * (kWarpLines / kSteps)};
  }

  [[nodiscard]] PDLQ_DEVICE Spot row_spot(int step) const {
    return Spot::within(tile_.extent(), row_ + line(step).first + line(step).down,
                        col_ + Stage::lane_in_line() * kChunk);
  }

  PDLQ_DEVICE void load() {
    // Unaligned lines pass through registers one after another, so their misses are started together.
    if (!tile_.aligned()) {
#pragma unroll 1
      for (int step = 1; step < kSteps; ++step) Source<>(tile_).prefetch(row_spot(step));
    }
    if (kMayBeFed && OwnFeed::serves(tile_)) {
      feed_.start(tile_, line(0), row_spot(0));
      return Stage::commit();
    }
#pragma unroll(kIsUnrolled ? kSteps : 1)
    for (int step = 0; step < kSteps; ++step) {
      stage_.fill(line(step), row_spot(0).row, row_spot(0).col);
      if (combines(tile_.scheme)) Stage::commit();
    }
  }

  // This thread's share of the patch's.
  PDLQ_DEVICE Statistic measure() {
    const Statistic of_results = settle();
    settled_ = true;
    if (unit::kHadamard && recipe_.hadamard != 0) return measure_transform();
    if (combines(tile_.scheme)) return of_results;
    if constexpr (kMeasuresAhead) return measure_chunks<false>(amaxes.plain);
    Statistic statistic{};
#pragma unroll(kIsUnrolled ? kSteps / 2 : 1)
    for (int pair = 0; pair < kSteps / 2; ++pair)
      statistic = Merge{}(statistic, cuda::measure(recipe_, stage_.any_values<kWarpLines, 2 * kChunk>(pair)));
    return statistic;
  }

  // After `measure` and a barrier.
  PDLQ_DEVICE void anticipate() {
    if constexpr (kMeasuresAhead && unit::kTransposes) {
      if (recipe_.writes_transposed()) measure_chunks<true>(amaxes.transposed);
    }
  }

  // A patch's share of the padding is so small that finding it is most of the work, so a side takes one warp.
  PDLQ_DEVICE void prepare() const {
    if (kMeasuresAhead && recipe_.stochastic != 0) prefetch(reinterpret_cast<const uint8_t*>(tile_.job.seed));
    const int warp = agreed_warp_index();
    const bool transposed = unit::kTransposes && warp == 1 && recipe_.writes_transposed();
    if (!transposed && (warp != 0 || !recipe_.writes_plain())) return;
    const OutputMap map = map_of(tile_, transposed);
    if (!kTiling.stages_scales || !ScaleStage::pads(recipe_, map))
      pad_scales(tile_, map, static_cast<uint32_t>(lane_index()), kWarp);
  }

  // After the cast. Each side takes half of the warps.
  PDLQ_DEVICE void flush_scales() const {
    constexpr int kEach = kTiling.threads / 2;
    __syncthreads();
    const bool is_second = agreed_warp_index() >= kEach / kWarp;
    const bool transposed = unit::kTransposes && is_second;
    if (is_second ? !recipe_.writes_transposed() : !recipe_.writes_plain()) return;
    ScaleStage::flush(recipe_, map_of(tile_, transposed),
                      transposed ? Extent{col_, row_} : Extent{row_, col_}, thread_index() % kEach, kEach);
  }

  PDLQ_DEVICE void cast(Quantizer& quantizer) {
    if constexpr (kMeasuresAhead) {
      if (!settled_) {
        quantizer.note(measure());
        __syncthreads();
        anticipate();
      }
      if (recipe_.writes_plain())
        MeasuredSide<kTiling, false>(tile_, quantizer, {row_, col_}).write(amaxes.plain);
      if (unit::kTransposes && recipe_.writes_transposed())
        MeasuredSide<kTiling, true>(tile_, quantizer, {row_, col_}).write(amaxes.transposed);
    } else {
      if (!settled_) settle();
      quantize(quantizer);
    }
    if constexpr (kTiling.stages_scales && !kTiling.both_sides) flush_scales();
  }

  // For a body whose values another has measured.
  PDLQ_DEVICE void adopt(const Amaxes& measured) {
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
    if (recipe_.writes_plain()) PatchSide<kTiling, false>(tile_, quantizer, {row_, col_}).write();
    if (unit::kTransposes && recipe_.writes_transposed())
      PatchSide<kTiling, true>(tile_, quantizer, {row_, col_}).write();
  }

 private:
  using OwnFeed = Feed<kWarpLines / kSteps>;

  static constexpr bool kIsUnrolled = !kTiling.is_rolled;
  static constexpr bool kMeasuresAhead = kTiling.measures_ahead;
  // A rolled variant has no code to spare for it.
  static constexpr bool kMayBeFed = unit::kAnyPrologue && kIsUnrolled && kWarpLines == kChunk;

  // It gives this thread's statistic of a prologue's results.
  PDLQ_DEVICE Statistic settle() {
    Statistic statistic{};
    if (unit::kAnyPrologue && combines(tile_.scheme))
      statistic = kMayBeFed && OwnFeed::serves(tile_) ? apply_fed_prologue() : apply_prologue();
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

  PDLQ_DEVICE Statistic apply_fed_prologue() {
    Statistic statistic{};
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      const bool has_values = feed_.has_values();
      feed_.look_ahead(step + 1 < kSteps);
      Statistic own{};
      if (has_values) {
        Stage::commit();
        Stage::wait_for_all_but<1>();
        own = cuda::measure(recipe_, feed_.settle());
        statistic = Merge{}(statistic, own);
      }
      if (kMeasuresAhead) amaxes.plain.shift_in(own);
    }
    return statistic;
  }

  template <bool kTransposed>
  PDLQ_DEVICE Statistic measure_chunks(ChunkAmaxes<kSteps>& each) const {
    const BandLanes<kTiling, kTransposed> lanes(stage_);
    Place first = lanes.first_place();
    forget_if_untuned(first.address);
    Statistic statistic{};
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const Statistic own = cuda::measure(recipe_, lanes.read(lanes.moved(first, i)));
      each.set(i, own);
      statistic = Merge{}(statistic, own);
    }
    return statistic;
  }

  PDLQ_DEVICE Statistic measure_transform() {
    __syncthreads();  // which also comes between the two sides' calls of tile_amax
    const Statistic estimate = merge_columns([&](const Chunk<>& chunk) PDLQ_INLINE {
      const Statistic own = estimate_transform(chunk);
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
  [[nodiscard]] PDLQ_DEVICE bool is_short() const { return tile_.segment.rows - row_ <= kPatch / 2; }

  // Over this lane's chunks of the transpose, in order, but for that half.
  template <class Measure>
  PDLQ_DEVICE Statistic merge_columns(const Measure& measure) const {
    using Lanes = SideLanes<kTiling, true>;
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
    const Mirror mirror(tile_);
    const bool by_squares = recipe_.block.row_shift == kChunkShift;
    const int warp = agreed_warp_index();
    OutputMap map = map_of(tile_, false);
    const int live_rows = map.extent.rows - row_ - warp * kChunk;
    if (!recipe_.writes_plain()) map.extent.rows = 0;
    Target first = aim(tile_, map, row_spot(0));
    Scale scale = by_squares ? Squares::scale_at(quantizer, warp, Stage::lane_in_line())
                             : Squares::scale_of_patch(recipe_, quantizer);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (line(step).down >= live_rows) break;
      const Chunk<> chunk = stage_.chunk(line(step), Stage::lane_in_line());
      if (recipe_.per_tensor()) scale = quantizer.scale_of_lanes(chunk);
      const Target target = aim_beside(recipe_, map, first, {line(step).down, 0});
      quantizer.encode(target, chunk, scale, [&](const auto& words) {
        quantizer.store(map, target, words);
        mirror.put(line(step), words);
      });
    }

    map = map_of(tile_, true);
    mirror.write(map, col_, row_);
    if (by_squares) scale = Squares::scale_at(quantizer, Stage::lane_in_line(), warp);
    first = aim(tile_, map, {col_ + line(0).first, row_ + Stage::lane_in_line() * kChunk});
#pragma unroll
    for (int step = 0; step < (by_squares ? kSteps : 1); ++step)
      quantizer.store_scale(aim_beside(recipe_, map, first, {line(step).down, 0}), scale);
  }

  Tile tile_;
  Recipe recipe_;
  Stage stage_;
  OwnFeed feed_;
  int row_;
  int col_;
  bool settled_ = false;
};

}  // namespace pdlq::cuda
