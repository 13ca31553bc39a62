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

PDLQ_DEVICE bool opens_block(const Recipe& recipe, const Spot& spot) {
  const bool is_corner = ((spot.col & ((1 << recipe.block.col_shift) - 1)) |
                          (spot.row & ((1 << recipe.scale_row_shift()) - 1))) == 0;
  return is_corner && spot.count > 0 && !recipe.per_tensor();
}

// A chunk's addresses are formed here, after the sync, so they may depend on device memory.
PDLQ_DEVICE Target aim(const Recipe& recipe, const OutputMap& map, const Spot& spot) {
  return {spot, map.codes_at(recipe, spot.row, spot.col), map.scale_at(recipe, spot.row, spot.col),
          opens_block(recipe, spot)};
}

// The same for a chunk near another. Within a patch, setting a bit of the row or column moves every address
// by a constant, so `step` must have only bits that the other's place lacks.
PDLQ_DEVICE Target aim_beside(const Recipe& recipe, const OutputMap& map, const Target& other, Extent step) {
  const Spot spot = Spot::within(map.extent, other.spot.row + step.rows, other.spot.col + step.cols);
  const uint8_t* scale =
      map.scales.address(recipe, step.rows >> recipe.scale_row_shift(), step.cols >> recipe.block.col_shift);
  return {spot, other.codes + (map.codes_at(recipe, step.rows, step.cols) - map.codes),
          other.scale + (scale - map.scales.base), opens_block(recipe, spot)};
}

// The same for a body whose loads are in flight, which has time to spare now and none once they are back.
PDLQ_DEVICE Target aim_early(const Recipe& recipe, const OutputMap& map, const Spot& spot) {
  Target target = aim(recipe, map, spot);
  compute_now(target.codes);
  if (!recipe.per_tensor()) compute_now(target.scale);
  return target;
}

// Every thread of a CTA must make the same calls.
class Quantizer {
 public:
  // `given` is the job's `whole` for the segment, if the recipe has a whole-tensor scale.
  PDLQ_DEVICE Quantizer(const Tile& tile, float given) : tile_(tile), recipe_(tile.scheme.recipe) {
    if (!recipe_.has_whole_scale()) return;
    whole_ = whole_scale(recipe_.rule, given, tile.job.whole_is_scale != 0);
    records_amax_ = cast_records_amax(recipe_, tile.job);
  }

  // Under an amax that this launch has found.
  PDLQ_DEVICE Quantizer(const Tile& tile, Statistic all)
      : tile_(tile),
        recipe_(tile.scheme.recipe),
        whole_(whole_scale(recipe_.rule, from_bits(all.amax), false)) {}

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
