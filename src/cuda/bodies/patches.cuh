// Square blocks, the transpose, and values that wait for a dynamic scale. A patch is read once into shared
// memory, then quantized along its rows, its columns or both.
#pragma once

#include <optional>

#include "cuda/stages/feed.cuh"
#include "cuda/stages/mirror.cuh"
#include "cuda/stages/quantizer.cuh"
#include "cuda/stages/transform.cuh"
#include "schedule/tuning.h"

namespace pdlq::cuda {

PDLQ_DEVICE bool has_ragged_transpose(const Tile& tile) {
  if (!tile.scheme.recipe.writes_transposed()) return false;
  const OutputMap map = transposed_map(tile.scheme, tile.job, tile.segment);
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

// A warp has 16 lines, so it holds one row of 16 x 16 squares; a deep tiling's has 32. It fills them
// four at a time, and quantizes them, and then as many columns, eight at a time: a lane takes a chunk from
// either half of one, under one scale if it can.
template <Tiling kTiling>
class Patches {
 public:
  static constexpr int kSteps = kTiling.chunks;
  static constexpr int kWarpLines = kPatch / (kTiling.threads / kWarp);
  static_assert(kSteps * kTiling.threads * kChunk == kPatch * kPatch);

  PDLQ_DEVICE explicit Patches(const Tile& tile) : Patches(tile, locate_patch(tile)) {}

  PDLQ_DEVICE Patches(const Tile& tile, int2 patch)
      : tile_(tile),
        recipe_(tile.scheme.recipe),
        stage_(tile),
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
    if (unit::kAnyPrologue && is_fed()) {
      feed_.emplace(tile_, line(0), row_spot(0));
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
    if (unit::kHadamard && recipe_.hadamard != 0) return statistic_of_transform();
    if (combines(tile_.scheme)) return of_results;
    return own_statistic([&](const Chunk<>& chunk) { return cuda::measure(recipe_, chunk); });
  }

  // A patch's share of the padding is so small that finding it is most of the work, so a side takes one warp.
  PDLQ_DEVICE void prepare() const {
    const int warp = agreed_warp_index();
    const auto lane = static_cast<uint32_t>(lane_index());
    if (warp == 0 && recipe_.writes_plain()) pad_scales(tile_, map_of<false>(), lane, kWarp);
    if (unit::kTransposes && warp == 1 && recipe_.writes_transposed())
      pad_scales(tile_, map_of<true>(), lane, kWarp);
  }

  PDLQ_DEVICE void cast(Quantizer& quantizer) {
    if (!settled_) settle();
    quantize(quantizer);
  }

  // Writes the outputs of what the stage holds, but for their padding.
  PDLQ_DEVICE void quantize(Quantizer& quantizer) const {
    __shared__ std::array<Statistic, kSquares * kSquares> squares;
    __syncwarp();
#pragma unroll 1
    for (int step = 0; step < (tile_.scheme.kept_type != Type::kAbsent ? kSteps : 0); ++step)
      Source<>(tile_).keep(row_spot(step), stage_.chunk(line(step), Stage::lane_in_line()));
    if (unit::kSquareBlocks && recipe_.has_square_blocks()) {
      Statistic square = own_statistic([&](const Chunk<>& chunk) { return quantizer.measure(chunk); });
      square = Merge{}(square, exchange(square, kChunksPerLine));
      square = Merge{}(square, exchange(square, 2 * kChunksPerLine));
      if (lane_index() < kChunksPerLine) squares[warp_index() * kSquares + lane_index()] = square;
      __syncthreads();
    }
    if (unit::kTransposes && unit::kTallBlocks && kIsUnrolled && Mirror::serves(recipe_))
      return write_mirrored(quantizer, squares.data());
    if (recipe_.writes_plain()) write_side<false>(quantizer, squares.data());
    if (!unit::kTransposes || !recipe_.writes_transposed()) return;
    __syncthreads();
    write_side<true>(quantizer, squares.data());
  }

 private:
  using OwnFeed = Feed<kWarpLines / kSteps>;

  static constexpr bool kIsUnrolled = kTiling.batch == 2;
  static constexpr int kSquares = kPatch / kChunk;
  static constexpr int kHalf = kPatch / 2;
  static constexpr int kLanes = kHalf / kChunk;  // of a line
  static constexpr int kLines = kWarp / kLanes;

  template <bool kTransposed>
  [[nodiscard]] PDLQ_DEVICE OutputMap map_of() const {
    return kTransposed ? transposed_map(tile_.scheme, tile_.job, tile_.segment) : plain_map(tile_);
  }

  // A rolled variant has no code to spare for it.
  [[nodiscard]] PDLQ_DEVICE bool is_fed() const {
    return kIsUnrolled && kWarpLines == kChunk && OwnFeed::serves(tile_);
  }

  // It gives this thread's statistic of a prologue's results.
  PDLQ_DEVICE Statistic settle() {
    Statistic statistic{};
    if (unit::kAnyPrologue && combines(tile_.scheme)) statistic = apply_prologue();
    Stage::wait();
    return statistic;
  }

  // Each step waits only for its own lines. Those past the last row are zeros either way.
  PDLQ_DEVICE Statistic apply_prologue() {
    Statistic statistic{};
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      const bool has_values =
          is_fed() ? feed_->has_values() : __any_sync(kAllLanes, row_spot(step).count > 0);
      if (is_fed()) feed_->look_ahead(step + 1 < kSteps);
      if (!has_values) continue;
      Stage::commit();
      is_fed() ? Stage::wait_for_all_but<1>() : Stage::wait_for_all_but<kSteps>();
      const Chunk<> chunk = is_fed() ? feed_->settle() : stage_.settle(line(step));
      statistic = Merge{}(statistic, cuda::measure(recipe_, chunk));
    }
    return statistic;
  }

  template <class Measure>
  [[nodiscard]] PDLQ_DEVICE Statistic own_statistic(Measure measure_chunk) const {
    Statistic statistic{};
#pragma unroll(kIsUnrolled ? kSteps : 2)
    for (int step = 0; step < kSteps; ++step)
      statistic = Merge{}(statistic, measure_chunk(stage_.chunk(line(step), Stage::lane_in_line())));
    return statistic;
  }

  [[nodiscard]] PDLQ_DEVICE Statistic statistic_of_transform() const {
    const int skip = tile_.segment.rows - row_ > kHalf ? 1 : 2;  // over the lower halves, if they are zeros
    __syncthreads();  // which also comes between the two sides' calls of tile_amax
    Statistic statistic{};
#pragma unroll 1
    for (int step = 0; step < kSteps; step += skip) {
      const Place upper = below<true>(own_place<true>(), step / 2 * kLines);
      const Chunk<> column = stage_.column_chunk(stage_.moved(upper, step % 2 * kHalf, 0));
      statistic = Merge{}(statistic, measure_transform(recipe_, column));
    }
    return statistic;
  }

  template <bool kTransposed>
  [[nodiscard]] PDLQ_DEVICE int first_row() const {
    return kTransposed ? col_ : row_;
  }

  static PDLQ_DEVICE int chunk_index(int half) { return half * kLanes + lane_index() % kLanes; }

  // This lane's in the warp's first kLines lines.
  template <bool kTransposed>
  [[nodiscard]] PDLQ_DEVICE Place own_place() const {
    const int first = warp_index() * kWarpLines;
    return kTransposed ? stage_.place_of_columns(first)
                       : stage_.place_of_chunk(first + lane_index() / kLanes, chunk_index(0));
  }

  // The same in its kLines lines from `down` on.
  template <bool kTransposed>
  [[nodiscard]] PDLQ_DEVICE Place below(Place first, int down) const {
    down &= kWarpLines - kLines;  // which tells the compiler its bits
    return kTransposed ? stage_.moved(first, 0, down) : stage_.moved(first, down, 0);
  }

  // A lane takes a chunk from either half of one of them.
  template <bool kTransposed>
  [[nodiscard]] PDLQ_DEVICE Chunk<> read(Place place, int half) const {
    if (!kTransposed) return stage_.chunk(stage_.moved(place, 0, half * kHalf));
    const Chunk<> column = stage_.column_chunk(stage_.moved(place, half * kHalf, 0));
    if (unit::kHadamard && recipe_.hadamard != 0) return finish_transform(start_transform(column));
    return column;
  }

  template <bool kTransposed>
  static PDLQ_DEVICE int square_index(int warp, int half) {
    return kTransposed ? chunk_index(half) * kSquares + warp : warp * kSquares + chunk_index(half);
  }

  template <bool kTransposed>
  static PDLQ_DEVICE void put(Quantizer& quantizer, const OutputMap& map, const Target& target,
                              const auto& words) {
    if (!kTransposed) return quantizer.store(map, target, words);
    if (target.exists) store_words(target.codes, words);
  }

  // `squares` holds the statistic of each 16 x 16 square.
  [[nodiscard]] PDLQ_DEVICE Scale scale_of_patch(const Quantizer& quantizer, const Statistic* squares) const {
    if (!unit::kSquareBlocks || recipe_.block.row_shift != kPatchShift) return {};
    return quantizer.scale_for(merge_warp(Merge{}(squares[lane_index()], squares[kWarp + lane_index()])));
  }

  PDLQ_DEVICE void write_mirrored(Quantizer& quantizer, const Statistic* squares) const {
    const Mirror mirror(tile_);
    const bool by_squares = recipe_.block.row_shift == kChunkShift;
    const int warp = agreed_warp_index();
    OutputMap map = map_of<false>();
    const int live_rows = map.extent.rows - row_ - warp * kChunk;
    if (!recipe_.writes_plain()) map.extent.rows = 0;
    Target first = aim(tile_, map, row_spot(0));
    Scale scale = by_squares ? quantizer.scale_for(squares[warp * kSquares + Stage::lane_in_line()])
                             : scale_of_patch(quantizer, squares);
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

    map = map_of<true>();
    mirror.write(map, col_, row_);
    if (by_squares) scale = quantizer.scale_for(squares[Stage::lane_in_line() * kSquares + warp]);
    first = aim(tile_, map, {col_ + line(0).first, row_ + Stage::lane_in_line() * kChunk});
#pragma unroll
    for (int step = 0; step < (by_squares ? kSteps : 1); ++step)
      quantizer.store_scale(aim_beside(recipe_, map, first, {line(step).down, 0}), scale);
  }

  template <bool kTransposed>
  // NOLINTNEXTLINE(readability-function-cognitive-complexity): its loops share their registers
  PDLQ_DEVICE void write_side(Quantizer& quantizer, const Statistic* squares) const {
    const OutputMap map = map_of<kTransposed>();
    const int top = first_row<kTransposed>();
    const int left = first_row<!kTransposed>();
    const int live_cols = __vimin_s32_relu(map.extent.cols - left, kPatch);
    const bool realigns = kTransposed && Realigner::is_needed(map, live_cols);
    Scale scale = scale_of_patch(quantizer, squares);

    const int warp = agreed_warp_index();
    const auto square_scale = [&](int half) {
      return unit::kSquareBlocks ? quantizer.scale_for(squares[square_index<kTransposed>(warp, half)])
                                 : Scale{};
    };
    const bool by_squares = recipe_.block.row_shift == kChunkShift;
    std::array<Scale, 2> early{};
    if (kIsUnrolled && by_squares) early = {square_scale(0), square_scale(1)};
    const int first = top + warp * kWarpLines;
    const int live_rows = map.extent.rows - first;
    const int own = lane_index() / kLanes;
    Target target = aim(tile_, map, Spot::within(map.extent, first + own, left + chunk_index(0) * kChunk));
    // The codes of all its chunks, for the realigner. They shift down, because an index would need memory.
    std::array<uint4, kSteps> held;
    Place first_place = own_place<kTransposed>();
    if (kIsUnrolled) forget(first_place.address);  // or else each round would work it out again
#pragma unroll 1
    for (int down = 0; down < kWarpLines; down += kLines) {
#pragma unroll
      for (int i = 2; i < kSteps; ++i) held[i - 2] = held[i];
      if (down >= live_rows) continue;
      const Place place = below<kTransposed>(first_place, down);
      const bool one_block = recipe_.block == Shifts{0, kPatchShift};
      // Reading each half only when it is due saves registers, where the block is known.
      const bool reads_both = one_block || !kIsUnrolled;
      std::array<Chunk<>, 2> halves;
      if (reads_both) halves = {read<kTransposed>(place, 0), read<kTransposed>(place, 1)};
      if (one_block) {
        const Statistic both = Merge{}(quantizer.measure(halves[0]), quantizer.measure(halves[1]));
        scale = quantizer.scale_for(reduce_lanes(both, log2_of(kLanes), Merge{}));
      }
#pragma unroll kTiling.batch
      for (int half = 0; half < 2; ++half, halves[0] = halves[1]) {
        held[kSteps - 2] = held.back();
        if (half != 0 && live_cols <= kHalf) continue;
        if (!reads_both) halves[0] = read<kTransposed>(place, half);
        if (by_squares) {
          scale = kIsUnrolled ? early[half] : square_scale(half);
        } else if (!one_block && !recipe_.has_square_blocks()) {
          scale = quantizer.scale_of_lanes(halves[0]);
        }
        const Target beside = aim_beside(recipe_, map, target, {0, half * kHalf});
        quantizer.encode(beside, halves[0], scale, [&](const auto& words) {
          held.back() = as_vector(words);
          if (!realigns) put<kTransposed>(quantizer, map, beside, words);
        });
      }
      target = aim_beside(recipe_, map, target, {kLines, 0});
    }
    if (!kTransposed) return;
    if (!realigns) return Realigner::pass();
    const Realigner realigner(kWarpLines, code_bytes(recipe_.element, kPatch));
#pragma unroll
    for (int i = 0; i < kSteps; ++i) realigner.park(i / 2 * kLines + own, chunk_index(i % 2), held[i]);
    realigner.flush(map.codes_at(recipe_, first, left), map.codes_stride,
                    {live_rows, code_bytes(recipe_.element, live_cols)}, tile_.aligned());
  }

  Tile tile_;
  Recipe recipe_;
  Stage stage_;
  int row_;
  int col_;
  bool settled_ = false;
  std::optional<OwnFeed> feed_;
};

}  // namespace pdlq::cuda
