// From a chunk of values to its codes and scale, for every format. Bodies differ only in how they come by
// their chunks, and in which threads share a statistic; they look inside neither that nor a scale.
#pragma once

#include <bit>

#include "cuda/stages/codes.cuh"
#include "cuda/stages/fp4.cuh"
#include "cuda/stages/padding.cuh"
#include "cuda/warp/reductions.cuh"
#include "cuda/warp/stores.cuh"

namespace pdlq::cuda {

// Where a chunk's outputs go.
struct Target {
  Spot spot;
  uint8_t* codes;
  uint8_t* scale;
  bool opens_block;  // and so stores its scale
};

// Every thread of a CTA must make the same calls.
class Quantizer {
 public:
  PDLQ_DEVICE explicit Quantizer(const Tile& tile) : tile_(tile), recipe_(tile.scheme.recipe) {
    if (!recipe_.has_whole_scale()) return;
    whole_ = load_whole_scale(recipe_, tile.job, tile.segment);
    records_amax_ = cast_records_amax(recipe_, tile.job);
  }

  // Under an amax that this launch has found.
  PDLQ_DEVICE Quantizer(const Tile& tile, Magnitude amax)
      : tile_(tile), recipe_(tile.scheme.recipe), whole_(whole_scale(recipe_.rule, from_bits(amax), false)) {}

  // A chunk's addresses are formed here, after the sync, so they may depend on device memory.
  [[nodiscard]] PDLQ_DEVICE Target aim(const OutputMap& map, const Spot& spot) const {
    const bool is_corner = ((spot.col & ((1 << recipe_.block.col_shift) - 1)) |
                            (spot.row & ((1 << recipe_.scale_row_shift()) - 1))) == 0;
    return {spot, map.codes_at(recipe_, spot.row, spot.col), map.scale_at(recipe_, spot.row, spot.col),
            is_corner && spot.count > 0 && !recipe_.per_tensor()};
  }

  // The same for a body whose loads are in flight, which has time to spare now and none once they are back.
  [[nodiscard]] PDLQ_DEVICE Target aim_early(const OutputMap& map, const Spot& spot) const {
    Target target = aim(map, spot);
    compute_now(target.codes);
    if (!recipe_.per_tensor()) compute_now(target.scale);
    return target;
  }

  template <int kCount>
  PDLQ_DEVICE Statistic measure(const Chunk<kCount>& chunk) {
    const Statistic statistic = cuda::measure(recipe_, chunk);
    seen_ = Merge{}(seen_, statistic);
    return statistic;
  }

  [[nodiscard]] PDLQ_DEVICE Scale scale_for(Statistic statistic) const {
    return recipe_.per_tensor() ? whole_ : block_scale<ScaleEncoding>(recipe_.rule, statistic, whole_);
  }

  // The scale of a block within a row, whose chunks are in neighbouring lanes.
  template <int kCount>
  PDLQ_DEVICE Scale scale_of_lanes(const Chunk<kCount>& chunk) {
    constexpr int kShift = std::countr_zero(unsigned{kCount});
    if (recipe_.per_tensor() && !records_amax_) return whole_;
    return scale_for(
        reduce_lanes<kPatchShift - kShift>(measure(chunk), block_lane_shift(recipe_, kShift), Merge{}));
  }

  // Stores the scale, and hands the codes to `put` as an array of words. Values are rounded here alone, where
  // the target has their row and column.
  template <int kCount, class Put>
  PDLQ_DEVICE void encode(const Target& target, const Chunk<kCount>& chunk, const Scale& scale,
                          Put put) const {
    Values<kCount> values = chunk.values();
    if (recipe_.saturates != 0) {
#pragma unroll
      for (float& value : values) value = nan_to_zero(value);
    }
    if (recipe_.element == Element::kE2m1) {
      put(Fp4Encoder::encode(values, scale, !recipe_.has_global_scale(), recipe_.saturates != 0));
    } else {
      scale_then_encode(values, scale, put);
    }
    if (target.opens_block) ScaleMatrix::put(recipe_, target.scale, scale.stored);
  }

  // For plain codes.
  template <int kCount>
  PDLQ_DEVICE void write(const OutputMap& map, const Target& target, const Chunk<kCount>& chunk,
                         const Scale& scale) const {
    encode(target, chunk, scale, [&](const auto& words) { store(map, target, words); });
  }

  template <size_t kWords>
  PDLQ_DEVICE void store(const OutputMap& map, const Target& target,
                         const std::array<uint32_t, kWords>& words) const {
    if (tile_.aligned()) {
      if (target.spot.count > 0) store_words(target.codes, words, tile_.cache);
      return;
    }
    const bool aligned = misalignment(map.codes, sizeof words) == 0 && map.codes_stride % sizeof words == 0;
    store_codes(target.codes, words, code_bytes(recipe_.element, target.spot.count), aligned);
  }

  // Writes what the segment has only one of.
  PDLQ_DEVICE void finish() const {
    if (!recipe_.has_whole_scale()) return;
    if (records_amax_) {
      const Magnitude amax = tile_amax(tile_, seen_);
      if (thread_index() == 0) raise_amax(tile_.job.amax, tile_.segment, amax);
    }
    if (tile_.index == 0 && thread_index() == 0)
      store_whole_scale(tile_.scheme, tile_.job, tile_.segment, whole_);
  }

 private:
  template <size_t kCount, class Put>
  PDLQ_DEVICE void scale_then_encode(std::array<float, kCount> values, const Scale& scale, Put put) const {
    if (recipe_.rule.divides() && !recipe_.per_tensor()) {
#pragma unroll
      for (float& value : values) value = divide(value, scale, recipe_.saturates != 0);
    } else {
#pragma unroll
      for (float& value : values) value *= scale.multiplier;
    }
    with_encoding(recipe_.element, [&]<class Encoding>(Encoding) {
      // A block's own scale brings all its values into range, unless one poisons it.
      auto words = encode_chunk<Encoding>(values, !recipe_.per_tensor() && recipe_.saturates == 0);
#pragma unroll
      for (uint32_t& word : words) word = scale.poisoned ? 0 : word;
      put(words);
    });
  }

  const Tile& tile_;
  const Recipe& recipe_;
  Scale whole_{};
  bool records_amax_ = false;
  Statistic seen_{};
};

}  // namespace pdlq::cuda
