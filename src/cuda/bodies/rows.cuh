// Block `row`, and RMSNorm: a row stays in its team's registers while its norm and amax are found. A team is
// part of a CTA, all of one, or a cluster.
#pragma once

#include <bit>
#include <utility>

#include "cuda/bodies/team.cuh"
#include "cuda/stages/quantizer.cuh"
#include "cuda/warp/cluster.cuh"

namespace pdlq::cuda {

template <Tiling kTiling>
class Rows {
  static constexpr int kChunks = kTiling.chunks;

 public:
  struct Held {
    std::array<const uint8_t*, kChunks> inputs;
    std::array<Source<>::Operands, kChunks> operands;
    std::array<Raw<>, kChunks> weights;
    std::array<uint32_t, kChunks> first_weights;  // used only where it is tight
  };

  PDLQ_DEVICE Rows(const Tile& tile, Held& held)
      : tile_(tile),
        held_(held),
        recipe_(tile.scheme.recipe),
        source_(tile),
        team_(tile),
        cluster_shift_(kTiling.clusters ? cluster_shift() : 0),
        cluster_(cluster_shift_, tile.tiling.threads, recipe_.normalizes(), recipe_.per_row()) {
    // A span is as many chunks as RMSNorm has partial sums, or a whole team's. Each CTA of a cluster takes
    // the same part of every span. A thread's chunks lie a span apart, so that each partial sum is one
    // thread's.
    const int part = static_cast<int>(blockIdx.x) & ((1 << cluster_shift_) - 1);
    partial_ = (part << part_shift()) + (thread_index() & ((1 << part_shift()) - 1));
    first_chunk_ = span() * (kChunks << span_shift()) + partial_;
#pragma unroll
    for (int step = 0; step < kChunks; ++step) {
      held_.inputs[step] = source_.address(spot(step));
      compute_now(held_.inputs[step]);
    }
  }

  PDLQ_DEVICE void load() {
#pragma unroll
    for (int step = 0; step < kChunks; ++step)
      held_.operands[step] = source_.load(spot(step), held_.inputs[step]);
    if constexpr (kIsBrief) {
      held_.weights[0] = source_.load_weights(spot(0));
    } else if (recipe_.normalizes()) {
#pragma unroll
      for (int step = 0; step < kChunks; ++step)
        held_.first_weights[step] = source_.load_first_weights(spot(step));
      prefetch_later_row(tile_, source_, team_);
    }
  }

  PDLQ_DEVICE void prepare() {
    cluster_.open();
    if (!kIsFull) pad_scales(tile_, plain_map(tile_));
    if (kIsBrief) early_ = aim_early(tile_, plain_map(tile_), spot(0));
    if (!kTiling.finds_addresses_early) return;
    source_.find_outputs_now(spot(0));
    keep_order();
  }

  PDLQ_DEVICE void cast(Quantizer& quantizer) {
    const OutputMap map = plain_map(tile_);
    std::array<Chunk<>, kChunks> chunks = combine();
    if (!kIsBrief && !is_tight_) {
#pragma unroll
      for (int step = 0; step < kChunks; ++step) held_.weights[step] = source_.load_weights(spot(step));
    }
    const float inverse = unit::kNormalizes && recipe_.normalizes() ? inverse_of_row(chunks) : 1;
    if (is_tight_ && !combines(tile_.scheme)) {
#pragma unroll
      for (Chunk<>& chunk : chunks) chunk.forget_values();
    }
    const auto normalize = [&](int step) { return normalized(step, chunks[step], inverse); };

    Scale scale{};
    if (recipe_.per_row()) {
      forget_spots();
      RowMeter meter;
#pragma unroll
      for (int step = 0; step < kChunks; ++step) {
        if (kIsFull && step > 1 && recipe_.normalizes() && !is_live(step)) break;
        chunks[step] = normalize(step);
        meter.add(tile_, spot(step), chunks[step]);
      }
      scale = quantizer.scale_of_row(meter, [&](auto own) { return cluster_.merge(own, team_.shift); });
    }
#pragma unroll
    for (int step = 0; step < kChunks; ++step) {
      forget_spots();
      if (!is_live(step)) break;
      const Chunk<> chunk = recipe_.per_row() ? chunks[step] : normalize(step);
      source_.keep(spot(step), chunk);
      if (!recipe_.per_row()) scale = quantizer.scale_of_lanes(chunk);
      forget_spots();
      quantizer.write(map, kIsBrief ? early_ : aim(tile_, map, spot(step)), chunk, scale);
    }
    if (kIsFull) pad_scales(tile_, map);
  }

 private:
  // With one chunk there are registers to have the weights and the target ready before the input is back.
  static constexpr bool kIsBrief = kChunks == 1;
  // With over two there are none to spare for padding until the row is written.
  static constexpr bool kIsFull = kChunks > 2;
  // A thread's sums of squares pair up, so one with three chunks has a fourth of zero.
  static constexpr int kSums = std::bit_ceil(unsigned{kChunks});
  static_assert(kSums == kChunks ||
                (kChunks == 3 && kTiling.most_threads <= kPartialSums && !kTiling.clusters));

  // There are no registers for the spots with over two chunks on a GPU that has no instruction for FP8, or
  // beside RMSNorm's weights and either a global scale or kept values.
  PDLQ_DEVICE void forget_spots() {
    const bool has_more = recipe_.has_global_scale() || tile_.scheme.kept_type != Type::kAbsent;
    const bool is_cramped = (kIsFull && !kConvertsFp8) || (!kIsBrief && recipe_.normalizes() && has_more);
    if (is_tight_ || is_cramped) forget(first_chunk_);
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<> normalized(int step, const Chunk<>& sum, float inverse) const {
    return source_.normalized(sum, inverse, is_tight_ ? late_weights(step) : held_.weights[step]);
  }

  // Using the early word keeps the compiler from dropping its load.
  [[nodiscard]] PDLQ_DEVICE Raw<> late_weights(int step) const {
    Raw<> weights = source_.load_weights(spot(step));
    if (tile_.aligned()) weights.words[0] = held_.first_weights[step];
    return weights;
  }

  [[nodiscard]] PDLQ_DEVICE int span_shift() const { return min(team_.shift, kPartialSumsShift); }
  [[nodiscard]] PDLQ_DEVICE int part_shift() const { return span_shift() - cluster_shift_; }
  [[nodiscard]] PDLQ_DEVICE int span() const {
    return (cluster_shift_ != 0 ? thread_index() : team_.rank) >> part_shift();
  }
  [[nodiscard]] PDLQ_DEVICE bool is_live(int step) const {
    return __any_sync(kAllLanes, spot(step).count > 0);
  }

  [[nodiscard]] PDLQ_DEVICE Spot spot(int step) const {
    return Spot::within(tile_.extent(), team_.row, (first_chunk_ + (step << span_shift())) * kChunk);
  }

  [[nodiscard]] PDLQ_DEVICE std::array<Chunk<>, kChunks> combine() const {
    std::array<Chunk<>, kChunks> chunks;
#pragma unroll
    for (int step = 0; step < kChunks; ++step) {
      // An activation is worth a branch, where a warp has none of the row.
      const bool skips = traits_of(recipe_.prologue).activates && !is_live(step);
      chunks[step] = skips ? Chunk<>::of({}) : source_.combine(held_.operands[step]);
      source_.write_back(spot(step), chunks[step]);
    }
    return chunks;
  }

  [[nodiscard]] PDLQ_DEVICE float inverse_of_row(const std::array<Chunk<>, kChunks>& chunks) const {
    return inverse_rms(sum_of_squares(chunks), tile_.job.cols, tile_.job.epsilon);
  }

  // In the order of numerics/prologue.h. A team of several spans hands the partial sums from each to the
  // next, at barriers that each span passes before or after its own turn.
  [[nodiscard]] PDLQ_DEVICE float sum_of_squares(const std::array<Chunk<>, kChunks>& chunks) const {
    constexpr int kSpans = kTiling.most_threads / kPartialSums;
    __shared__ std::array<float, kPartialSums> carried;
    const int last_span = at_least(tile_.job.cols - 1, 0) / (kPartialSums * kChunks * kChunk);
    const bool hands_on = kSpans > 1 && last_span != 0;
    const int turn = min(span(), last_span);
    float sum = 0;
    if (hands_on) {
      pass_barriers(turn);
      if (turn != 0 && turn == span()) sum = carried[partial_];
    }
    // Chunks that lie kPartialSums apart continue one sum. A shorter span starts several, which lie side by
    // side.
    const int side_by_side = min(kPartialSums >> span_shift(), kSums);
    std::array<float, kSums> sums{sum};
#pragma unroll
    for (int step = 0; step < kChunks; ++step) {
#pragma unroll
      for (int back = 1; back <= step; back *= 2) {
        if (back == side_by_side) sums[step] = std::exchange(sums[step - back], 0.0F);
      }
      if (step == 0 || is_live(step)) sums[step] = add_squares(sums[step], chunks[step]);
    }
    if (hands_on) {
      if (turn != last_span) carried[partial_] = sums.back();
      pass_barriers(last_span - turn);
    }

    if (cluster_shift_ != 0) return cluster_.sum(sums.back(), span() == last_span ? partial_ / kWarp : -1);
    return sum_threads(sums, span_shift(),
                       last_span == 0 ? warp_index() : last_span * (kPartialSums / kWarp));
  }

  Tile tile_;
  Held& held_;
  Recipe recipe_;
  // Without a residual, RMSNorm keeps only its packed input, so that five CTAs fit on a multiprocessor.
  // With one, the weights take the registers of its operands, unless the variant is rolled for weights of
  // any type.
  bool is_tight_ = !kIsBrief && recipe_.normalizes() && (!combines(tile_.scheme) || kTiling.is_rolled);
  Source<> source_;
  Team team_;
  int cluster_shift_;
  Cluster cluster_;
  Target early_;
  int partial_;  // this thread's place in a span
  int first_chunk_;
};

}  // namespace pdlq::cuda
