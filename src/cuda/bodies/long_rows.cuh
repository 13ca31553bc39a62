// Block `row`, and RMSNorm, at any width: a row stays in shared memory while its norm and amax are found.
#pragma once

#include "cuda/bodies/team.cuh"
#include "cuda/stages/quantizer.cuh"
#include "cuda/stages/staging.cuh"

namespace pdlq::cuda {

template <Tiling kTiling>
class LongRows {
 public:
  PDLQ_DEVICE explicit LongRows(const Tile& tile)
      : tile_(tile),
        recipe_(tile.scheme.recipe),
        source_(tile),
        team_(tile),
        steps_(row_steps(tile.tiling, recipe_, tile.job.cols)) {}

  PDLQ_DEVICE void load() const {
    if (recipe_.normalizes()) prefetch_later_row(tile_, source_, team_);
  }

  PDLQ_DEVICE void prepare() const { pad_scales(tile_, plain_map(tile_)); }

  PDLQ_DEVICE void cast(Quantizer& quantizer) {
    const float inverse = unit::kNormalizes && recipe_.normalizes() ? inverse_of_row() : 1;
    const auto normalize = [&](const Spot& spot, const Chunk<>& sum) {
      return source_.normalized(sum, inverse, source_.load_weights(spot));
    };
    Scale scale{};
    if (recipe_.per_row()) {
      RowMeter meter;
      sweep([&](const Spot& spot, const Chunk<>& sum) { meter.add(tile_, spot, normalize(spot, sum)); });
      scale = quantizer.scale_of_row(meter, [&](auto own) { return merge_threads(own, team_.shift); });
    }

    const OutputMap map = plain_map(tile_);
    sweep([&](const Spot& spot, const Chunk<>& sum) {
      source_.write_back(spot, sum);
      const Chunk<> chunk = normalize(spot, sum);
      source_.keep(spot, chunk);
      if (!recipe_.per_row()) scale = quantizer.scale_of_lanes(chunk);
      quantizer.write(map, aim(tile_, map, spot), chunk, scale);
    });
  }

 private:
  // A thread has one of the partial sums. Where a row has fewer threads than there are sums, it has two
  // chunks at most, which start a sum in either half of the row.
  PDLQ_DEVICE float inverse_of_row() {
    static_assert(kTiling.threads == kPartialSums && kTiling.chunks == 2);
    const bool halved = team_.shift < kPartialSumsShift;
    float2 halves = {0, 0};
    sweep([&](const Spot& spot, const Chunk<>& chunk) {
      halves.x = add_squares(halves.x, chunk);
      const bool is_first_step = (spot.col >> team_.shift) < kChunk;
      if (halved && is_first_step) halves = {0, halves.x};
    });
    return inverse_rms(sum_threads(std::array{halves.x, halves.y}, team_.shift), tile_.job.cols,
                       tile_.job.epsilon);
  }

  [[nodiscard]] PDLQ_DEVICE Spot spot(int step) const {
    return Spot::within(tile_.extent(), team_.row, ((step << team_.shift) + team_.rank) * kChunk);
  }

  static PDLQ_DEVICE Line line(int slot) {
    return {(slot * kTiling.threads + thread_index()) / kChunksPerLine};
  }

  // Visits this thread's chunks in order. A row too long for the stage passes through it again on each sweep.
  template <class Visitor>
  PDLQ_DEVICE void sweep(const Visitor& visit) {
    const Stage stage(tile_);
    const int narrow_steps = tile_.shared_bytes / step_bytes(tile_.tiling, Type::kBf16);
    const int room = staged_type(tile_.tiling, tile_.scheme) == Type::kFp32 ? narrow_steps / 2 : narrow_steps;
#pragma unroll 1
    for (int first = 0; first < steps_; first += room) {
      const int count = min(steps_ - first, room);
      if (!staged_) {
        __syncwarp();
#pragma unroll 1
        for (int slot = 0; slot < count; ++slot) stage.fill(line(slot), team_.row, spot(first + slot).col);
        Stage::wait();
#pragma unroll 1
        for (int slot = 0; slot < count; ++slot) stage.settle(line(slot));
      }
#pragma unroll 1
      for (int slot = 0; slot < count; ++slot)
        visit(spot(first + slot), stage.chunk(line(slot), Stage::lane_in_line()));
    }
    staged_ = steps_ <= room;
  }

  Tile tile_;
  Recipe recipe_;
  Source<> source_;
  Team team_;
  int steps_;
  bool staged_ = false;
};

}  // namespace pdlq::cuda
