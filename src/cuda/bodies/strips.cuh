// Blocks within a row. A tile is a run of chunks in row-major order, so no shape leaves threads idle, and
// the values stay in registers.
#pragma once

#include "cuda/stages/ceiling.cuh"
#include "cuda/stages/quantizer.cuh"
#include "cuda/stages/source.cuh"

namespace pdlq::cuda {

// This thread's chunk number `step` of the tile.
PDLQ_DEVICE Spot strip_spot(const Tile& tile, int step, int thread = thread_index()) {
  __builtin_assume(thread >= 0 && thread < 1024);
  const Tiling& tiling = tile.tiling;
  const auto per_tile = static_cast<uint32_t>(tiling.threads * tiling.chunks);
  const auto chunk = static_cast<uint32_t>(step * tiling.threads + thread);
  const int row_shift = strip_row_shift(tiling, tile.scheme.recipe);
  const uint32_t line = chunk / kChunksPerLine;
  const uint32_t item = (line >> row_shift) * kChunksPerLine + chunk % kChunksPerLine;
  const uint64_t number = uint64_t{tile.index} * (per_tile >> row_shift) + item;
  const int2 at = tiling.is_bounded() ? tile.locate(static_cast<uint32_t>(number)) : tile.locate(number);
  const int row = (at.x << row_shift) + static_cast<int>(line & ((1U << row_shift) - 1));
  return Spot::within(tile.extent(), row, at.y << tiling.chunk_shift, 1 << tiling.chunk_shift);
}

template <Tiling kTiling>
class Strips {
  static constexpr int kBatch = kTiling.batch;
  static constexpr int kCount = 1 << kTiling.chunk_shift;

 public:
  struct Held {
    std::array<Spot, kBatch> spots;
    std::array<const uint8_t*, kBatch> inputs;
    std::array<typename Source<kCount>::Operands, kBatch> operands;
    std::array<Chunk<kCount>, kBatch> chunks;
  };

  PDLQ_DEVICE Strips(const Tile& tile, Held& held) : tile_(tile), source_(tile), held_(held) {
    locate(0);
#pragma unroll
    for (const uint8_t*& input : held_.inputs) compute_now(input);
  }

  PDLQ_DEVICE void load() {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) held_.operands[i] = source_.load(held_.spots[i], held_.inputs[i]);
  }

  // This thread's share of the tile's. A cast may follow only if the tile is one batch.
  PDLQ_DEVICE Statistic measure() {
    Statistic statistic{};
    for_each_chunk([&](int i) {
      const auto& operands = held_.operands[i];
      held_.chunks[i] =
          combines(tile_.scheme) && is_idle(i) ? operands.as_zeros() : source_.combine(operands);
      statistic = Merge{}(statistic, cuda::measure(tile_.scheme.recipe, held_.chunks[i]));
    });
    measured_ = true;
    return statistic;
  }

  // Whether an amax has no need to measure this warp's share. The whole CTA must call it.
  [[nodiscard]] PDLQ_DEVICE bool is_outdone() const
    requires(kTiling.skips_outdone && kBatch == kTiling.chunks && kCount == kChunk)
  {
    if (!has_ceiling(tile_.scheme)) return false;
    const Magnitude so_far = amax_so_far(tile_);
    bool counts = false;
#pragma unroll
    for (const auto& operands : held_.operands) counts |= may_exceed(tile_.scheme.type, operands, so_far);
    return !__any_sync(kAllLanes, counts);
  }

  PDLQ_DEVICE void prepare() {
    pad_scales(tile_, plain_map(tile_));
    if (kTiling.chunks == 1) only_target_ = aim_early(tile_, plain_map(tile_), held_.spots[0]);
  }

  PDLQ_DEVICE void cast(Quantizer& quantizer) {
    const OutputMap map = plain_map(tile_);
    for_each_chunk([&](int i) {
      // Finding the spots again takes fewer registers than keeping them.
      if (measured_ && kTiling.chunks > 1) {
        int thread = thread_index();
        forget(thread);
        forget(tile_.index);
        held_.spots[i] = strip_spot(tile_, i, thread);
      }
      if (is_idle(i)) return;
      const Target target = target_of(map, held_.spots[i]);
      const Chunk<kCount> chunk = measured_ ? held_.chunks[i] : combined(i);
      source_.keep(held_.spots[i], chunk);
      quantizer.write(map, target, chunk, quantizer.scale_of_lanes(chunk));
    });
  }

 private:
  // A segment of a row or two leaves most warps of its tile without a value.
  [[nodiscard]] PDLQ_DEVICE bool is_idle(int i) const {
    return tile_.scheme.segments != Segments::kNone && !__any_sync(kAllLanes, held_.spots[i].count > 0);
  }

  // Padding may be much of a segment, and needs no activation.
  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> combined(int i) const {
    const Scheme& scheme = tile_.scheme;
    const bool may_skip =
        combines(scheme) && scheme.segments != Segments::kNone && scheme.recipe.pad_shift != 0;
    if (may_skip && !__any_sync(kAllLanes, source_.live(held_.spots[i]) > 0)) return Chunk<kCount>::of({});
    return source_.combine(held_.operands[i]);
  }

  [[nodiscard]] PDLQ_DEVICE Target target_of(const OutputMap& map, const Spot& spot) const {
    if (kTiling.chunks == 1) return only_target_;
    return measured_ ? aim(tile_, map, spot) : aim_early(tile_, map, spot);
  }

  PDLQ_DEVICE void locate(int first) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      held_.spots[i] = strip_spot(tile_, first + i);
      held_.inputs[i] = source_.address(held_.spots[i]);
    }
  }

  template <class Visitor>
  PDLQ_DEVICE void for_each_chunk(const Visitor& visit) {
#pragma unroll 1
    for (int next = kBatch;; next += kBatch) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) visit(i);
      if (next >= kTiling.chunks) return;
      locate(next);
      load();
    }
  }

  Tile tile_;
  Source<kCount> source_;
  Held& held_;
  Target only_target_;
  bool measured_ = false;
};

}  // namespace pdlq::cuda
