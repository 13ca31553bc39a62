// Block `row`, and RMSNorm: a row stays in shared memory while its norm and amax are found.
#pragma once

#include "cuda/quantizer.cuh"
#include "cuda/stage.cuh"

namespace pdlq::cuda {

template <Tiling kShape>
class Rows {
 public:
  static constexpr Tiling kTiling = kShape;

  PDLQ_DEVICE explicit Rows(const Place& place)
      : place_(place),
        recipe_(place.scheme.recipe),
        source_(place),
        stage_(stage_for(Tiling{kShape}, place)),
        lane_shift_(row_lane_shift(Tiling{kShape}, place.job.cols)),
        row_(static_cast<int>(place.tile) * (kShape.threads >> lane_shift_) +
             (thread_index() >> lane_shift_)),
        steps_(row_steps(Tiling{kShape}, place.job.cols)),
        room_(place.shared_bytes >>
              (__ffs(step_bytes(Tiling{kShape}, staged_type(Tiling{kShape}, place.scheme, place.job))) - 1)) {
  }

  PDLQ_DEVICE void run() {
    float inverse = 1;
    if (recipe_.prologue == Prologue::kRmsnorm) {
      float sum = 0;
      sweep([&](const Spot&, const Chunk& chunk) { sum = add_squares(sum, chunk); });
      inverse = inverse_rms(reduce_threads(sum, lane_shift_, Sum{}), place_.job.cols, place_.job.epsilon);
    }

    Quantizer quantizer(place_);
    Scale scale{};
    if (recipe_.per_row()) {
      Magnitude amax = 0;
      sweep([&](const Spot& spot, const Chunk& sum) {
        amax = max(amax, measure(recipe_, source_.normalized(spot, sum, inverse)));
      });
      scale = quantizer.scale_for(reduce_threads(amax, lane_shift_, Max{}));
    }

    const View view = plain_view(place_.scheme, place_.job, place_.segment);
    sweep([&](const Spot& spot, const Chunk& sum) {
      source_.write_back(spot, sum);
      const Chunk chunk = source_.normalized(spot, sum, inverse);
      if (!recipe_.per_row()) scale = quantizer.scale_of_lanes(chunk);
      quantizer.write(view, Target::of(recipe_, view, spot), chunk, scale);
    });
    quantizer.finish<kShape.threads>();
  }

 private:
  [[nodiscard]] PDLQ_DEVICE Extent extent() const { return {place_.segment.rows, place_.job.cols}; }

  [[nodiscard]] PDLQ_DEVICE Spot spot(int step) const {
    return Spot::within(extent(), row_,
                        ((step << lane_shift_) + (thread_index() & ((1 << lane_shift_) - 1))) * kChunk);
  }

  static PDLQ_DEVICE int line(int slot) { return (slot * kShape.threads + thread_index()) / kChunksPerLine; }

  // Visits this thread's chunks in order. A row too long for the stage passes through it again each time.
  template <class Visitor>
  PDLQ_DEVICE void sweep(Visitor visit) {
#pragma unroll 1
    for (int first = 0; first < steps_; first += room_) {
      const int count = min(steps_ - first, room_);
      if (!staged_) {
        __syncwarp();
#pragma unroll 1
        for (int slot = 0; slot < count; ++slot)
          stage_.fill(line(slot), source_, extent(), spot(first + slot));
        Stage::wait();
      }
#pragma unroll 1
      for (int slot = 0; slot < count; ++slot) visit(spot(first + slot), stage_.chunk(line(slot)));
    }
    staged_ = steps_ <= room_;
  }

  Place place_;
  Recipe recipe_;
  Source source_;
  Stage stage_;
  int lane_shift_;
  int row_;
  int steps_;
  int room_;  // the steps that the stage holds
  bool staged_ = false;
};

static_assert(tuning::kNormRows.threads == kPartialSums && tuning::kNormRows.chunks == 1,
              "a thread must hold exactly one of RMSNorm's partial sums");

}  // namespace pdlq::cuda
