// Both sides of a tensor that has only about a patch for each multiprocessor.
//
// Such a call lasts as long as its busiest multiprocessor, where each thread of a patch takes four chunks in
// turn. Shards are smaller, so they spread more evenly, and a thread has just one chunk of either side.
#pragma once

#include "cuda/bodies/patch_steps.cuh"
#include "cuda/stages/quantizer.cuh"
#include "cuda/stages/shard_stage.cuh"

namespace pdlq::cuda {

template <Pass kPass, Tiling kTiling>
class Shards {
  static constexpr Extent kShape = shard_shape(kTiling);
  using Stage = ShardStage<kTiling>;

 public:
  using Held = Source<>::Operands;

  PDLQ_DEVICE Shards(const Tile& tile, Held& held)
      : tile_(tile),
        recipe_(tile.scheme.recipe),
        source_(read_once(tile)),
        operands_(held),
        corner_{tile.locate(tile.index).x * kShape.rows, tile.locate(tile.index).y * kShape.cols},
        input_(source_.address(spot_in(tile.extent(), false))) {
    compute_now(input_);
  }

  PDLQ_DEVICE void load() { operands_ = source_.load(spot_in(tile_.extent(), false), input_); }

  // A layout of scales takes long to address, and the thread has time for that only now.
  PDLQ_DEVICE void prepare() const {
    if (!recipe_.per_tensor()) {
      scale_address(false) = aim_at(false).scale;
      scale_address(true) = aim_at(true).scale;
    }
    prepare_patch(tile_);
  }

  // This thread's share of the shard's.
  [[nodiscard]] PDLQ_DEVICE Statistic measure() const { return cuda::measure(recipe_, stage_own()); }

  PDLQ_DEVICE void cast(Quantizer& quantizer) const {
    const Chunk<> row = kPass == Pass::kCast ? stage_own() : Stage::row(own(false));
    const Scale scale = quantizer.scale_of_lanes(row);
    quantizer.write(plain_map(tile_), target_of(false), row, scale);
  }

  PDLQ_DEVICE void cast_transpose(Quantizer& quantizer) const {
    if (kPass == Pass::kCast) __syncthreads();  // a meeting has had its own
    const Chunk<> column = Stage::column({own(true).cols, own(true).rows});
    const Scale scale = recipe_.per_tensor() ? quantizer.scale_for({}) : quantizer.scale_of_lanes(column);
    const Target target = target_of(true);
    quantizer.encode(target, column, scale, [&](const auto& words) { store_transposed(target, words); });
  }

 private:
  // As in patches of so little input: see tuning::kMostEvictedBytes.
  static PDLQ_DEVICE Tile read_once(Tile tile) {
    tile.cache = Cache::kEvictFirst;
    return tile;
  }

  // This thread's chunk in one side of the shard.
  static PDLQ_DEVICE Extent own(bool transposed) {
    const uint32_t across = (transposed ? kShape.rows : kShape.cols) / kChunk;
    uint32_t thread = threadIdx.x;
    forget(thread);  // or else what follows from it would keep its registers through the activation
    __builtin_assume(thread < kTiling.threads);
    return {static_cast<int>(thread / across), static_cast<int>(thread % across * kChunk)};
  }

  static PDLQ_DEVICE uint8_t* volatile& scale_address(bool transposed) {
    return Stage::gap_after(own(false))[transposed ? 1 : 0];
  }

  [[nodiscard]] PDLQ_DEVICE Spot spot_in(Extent extent, bool transposed) const {
    const Extent corner = transposed ? Extent{corner_.cols, corner_.rows} : corner_;
    return Spot::within(extent, corner.rows + own(transposed).rows, corner.cols + own(transposed).cols);
  }

  [[nodiscard]] PDLQ_DEVICE Target aim_at(bool transposed) const {
    const OutputMap map = map_of(tile_, transposed);
    return aim(tile_, map, spot_in(transposed || recipe_.writes_plain() ? map.extent : Extent{}, transposed));
  }

  // The same, with the address that `prepare` has found.
  [[nodiscard]] PDLQ_DEVICE Target target_of(bool transposed) const {
    Target target = aim_at(transposed);
    if (!recipe_.per_tensor()) target.scale = scale_address(transposed);
    return target;
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<> stage_own() const {
    const Chunk<> chunk = source_.combine(operands_);
    Stage::put(own(false), chunk);
    return chunk;
  }

  PDLQ_DEVICE void store_transposed(const Target& target, const auto& words) const {
    if constexpr (kTiling.takes_ragged) {
      const OutputMap map = map_of(tile_, true);
      const ParkedRows rows = Stage::parked_rows(code_bytes(recipe_.element, kShape.rows));
      rows.park(own(true).rows, own(true).cols / kChunk, as_vector(words));
      __syncthreads();
      const Extent live = {min(map.extent.rows - corner_.cols, kShape.cols),
                           min(map.extent.cols - corner_.rows, kShape.rows)};
      rows.write(map.codes_at(recipe_, corner_.cols, corner_.rows), map.codes_stride,
                 {live.rows, code_bytes(recipe_.element, live.cols)});
    } else if (target.exists) {
      store_words(target.codes, words);
    }
  }

  Tile tile_;
  Recipe recipe_;
  Source<> source_;
  Held& operands_;
  Extent corner_;
  const uint8_t* input_;
};

}  // namespace pdlq::cuda
