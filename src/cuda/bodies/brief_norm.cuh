// RMSNorm after a residual, for so few rows that the call takes as long as one of them does.
//
// A row has a CTA or a cluster to itself, and each thread one of its partial sums. Whatever the loads need is
// found before the sync, and all else that needs no value while they are in flight.
#pragma once

#include "cuda/stages/quantizer.cuh"
#include "cuda/stages/source.cuh"
#include "cuda/warp/row_sum.cuh"

namespace pdlq::cuda {

template <Tiling kTiling>
class BriefNorm {
  static constexpr int kChunks = kTiling.chunks;
  static constexpr Type kType = Type::kBf16;            // of every operand
  static constexpr int kApart = kPartialSums * kChunk;  // a thread's chunks

 public:
  struct Held {
    std::array<Source<>::Operands, kChunks> operands;
    std::array<Raw<>, kChunks> weights;
    std::array<Target, kChunks> targets;
  };

  PDLQ_DEVICE BriefNorm(const Tile& tile, Held& held)
      : tile_(tile),
        held_(held),
        source_(tile),
        cluster_shift_(cluster_shift()),
        partial_((static_cast<int>(tile.index) & ((1 << cluster_shift_) - 1)) * tile.tiling.threads +
                 thread_index()),
        first_{static_cast<int>(tile.index >> cluster_shift_), partial_ * kChunk},
        left_(tile.job.cols - first_.col),
        inputs_{source_.address(first_), source_.second_address(first_, nullptr),
                source_.weight_address(first_)},
        sum_(cluster_shift_) {
    compute_now(inputs_.values);
    compute_now(inputs_.residual);
    compute_now(inputs_.weights);
    // This brings that parameter into the cache. A miss after the sync would hold up the loads.
    if (tile.scheme.recipe.has_whole_scale()) computed_once(misalignment(tile.job.whole.given, kVectorBytes));
    keep_order();
  }

  PDLQ_DEVICE void load() {
#pragma unroll
    for (int step = 0; step < kChunks; ++step)
      held_.operands[step] = {read(inputs_.values, step), read(inputs_.residual, step)};
#pragma unroll
    for (int step = 0; step < kChunks; ++step) held_.weights[step] = read(inputs_.weights, step);
  }

  PDLQ_DEVICE void prepare() {
    pad_scales(tile_, plain_map(tile_));
    keep_order();
    sum_.open(tile_.tiling.threads, partial_ / kWarp);
    per_col_ = computed_once(NormalDivision::reciprocal(static_cast<float>(tile_.job.cols)));
#pragma unroll
    for (int step = 0; step < kChunks; ++step)
      held_.targets[step] = aim_early(tile_, plain_map(tile_), spot(step));
    source_.find_outputs_now(first_);
    keep_order();
  }

  PDLQ_DEVICE void cast(Quantizer& quantizer) const {
    std::array<Chunk<>, kChunks> sums;
    float squares = 0;
#pragma unroll
    for (int step = 0; step < kChunks; ++step) {
      sums[step] = source_.combine(held_.operands[step]);
      squares = add_squares(squares, sums[step]);
    }
    sum_.post(squares);
    // While the other warps' sums are on their way.
#pragma unroll
    for (int step = 0; step < kChunks; ++step)
      write(narrow_chunk<Overflow::kToInfinity>(kType, sums[step].values()), source_.sum_address(first_),
            step);
    const float total = sum_.collect();
    // Some presets take a slow path for the scale of zeros.
    if (!tile_.scheme.recipe.per_tensor() && !__any_sync(kAllLanes, left_ > 0)) return;
    const float inverse = inverse_rms(total, tile_.job.cols, tile_.job.epsilon, per_col_);

#pragma unroll
    for (int step = 0; step < kChunks; ++step) {
      Chunk<> chunk = Chunk<>::of(source_.weighed(sums[step], inverse, held_.weights[step]));
      if (unit::kKeeps && tile_.scheme.kept_type != Type::kAbsent) {
        chunk = narrow_chunk<Overflow::kToInfinity>(kType, chunk.values());
        if (tile_.job.values_out != nullptr) write(chunk, source_.kept_address(first_), step);
      }
      quantizer.write(plain_map(tile_), held_.targets[step], chunk, quantizer.scale_of_lanes(chunk));
    }
  }

 private:
  [[nodiscard]] PDLQ_DEVICE Spot spot(int step) const {
    return {first_.row, first_.col + step * kApart, left_ - step * kApart};
  }

  [[nodiscard]] PDLQ_DEVICE Raw<> read(const uint8_t* first, int step) const {
    return load_raw(kType, first + step * kApart * size_of(kType), spot(step).count, true);
  }

  PDLQ_DEVICE void write(const Chunk<>& chunk, uint8_t* first, int step) const {
    store_chunk(chunk, first + step * kApart * size_of(kType), spot(step).count, true);
  }

  Tile tile_;
  Held& held_;
  Source<> source_;
  int cluster_shift_;
  int partial_;
  Spot first_;
  int left_;  // the row's values from there on
  struct {
    const uint8_t* values;
    const uint8_t* residual;
    const uint8_t* weights;
  } inputs_;
  RowSum sum_;
  float per_col_ = 0;
};

}  // namespace pdlq::cuda
