// From a chunk of values to its codes and scale, for every format. Bodies differ only in how they come by
// their chunks, and in which threads share a statistic; they look inside neither that nor a scale.
#pragma once

#include <bit>

#include "cuda/stages/block_scales.cuh"
#include "cuda/stages/padding.cuh"
#include "cuda/stages/posted_noise.cuh"
#include "cuda/stages/search.cuh"
#include "cuda/warp/reductions.cuh"
#include "cuda/warp/stores.cuh"

namespace pdlq::cuda {

// What a thread has seen of a row that is one block.
struct RowMeter {
  Statistic statistic{};
  Range range{};

  PDLQ_DEVICE void add(const Tile& tile, const Spot& spot, const Chunk<>& chunk) {
    const Recipe& recipe = tile.scheme.recipe;
    if (unit::kAffine && recipe.affine != 0) {
      range = Merge{}(range, measure_range(recipe, chunk, spot.count, !tile.aligned()));
    } else {
      statistic = Merge{}(statistic, measure(recipe, chunk));
    }
  }
};

// Every thread of a CTA must make the same calls.
class Quantizer {
 public:
  // `given` is the job's `whole` for the segment, if the recipe has a whole-tensor scale.
  PDLQ_DEVICE Quantizer(const Tile& tile, float given) : tile_(tile), recipe_(tile.scheme.recipe) {
    if (!recipe_.has_whole_scale()) return;
    const bool is_static = tile.tiling.is_static;
    whole_ = scale_of_whole(tile.scheme, tile.job, given, is_static || tile.job.whole.is_scale != 0);
    is_extreme_ = has_extreme_global_scale();
    records_amax_ = !is_static && cast_records_amax(recipe_, tile.job);
  }

  // Under an amax that this launch has found.
  PDLQ_DEVICE Quantizer(const Tile& tile, Statistic all)
      : tile_(tile),
        recipe_(tile.scheme.recipe),
        whole_(scale_of_whole(tile.scheme, tile.job, from_bits(all.amax), false)),
        is_extreme_(has_extreme_global_scale()),
        all_(all) {}

  template <int kCount>
  PDLQ_DEVICE Statistic measure(const Chunk<kCount>& chunk) {
    const Statistic statistic = cuda::measure(recipe_, chunk);
    note(statistic);
    return statistic;
  }

  // For values that were measured elsewhere.
  PDLQ_DEVICE void note(Statistic statistic) { seen_ = Merge{}(seen_, statistic); }

  [[nodiscard]] PDLQ_DEVICE Scale scale_for(Statistic statistic) const {
    return recipe_.per_tensor()
               ? whole_
               : scale_of_block<ScaleEncoding, unit::kInt4>(tile_.scheme, tile_.job, statistic, whole_);
  }

  // `merge` takes a thread's statistic or range, and gives the row's.
  template <class Reduce>
  [[nodiscard]] PDLQ_DEVICE Scale scale_of_row(const RowMeter& meter, const Reduce& merge) const {
    if (unit::kAffine && recipe_.affine != 0) return affine_int8_scale(recipe_.rule, merge(meter.range));
    return scale_for(merge(meter.statistic));
  }

  // Only for NVFP4.
  [[nodiscard]] PDLQ_DEVICE BlockScales block_scales() const {
    return tile_.tiling.encodes_pairs ? BlockScales(whole_, all_) : BlockScales(whole_);
  }

  // The scale of a block within a row, whose chunks are in neighbouring lanes. It is only for `encode`.
  template <int kCount>
  PDLQ_DEVICE Scale scale_of_lanes(const Chunk<kCount>& chunk) {
    constexpr int kShift = std::countr_zero(unsigned{kCount});
    if (recipe_.per_tensor() && !records_amax_) return whole_;
    const auto merge = [&](auto own) {
      return reduce_lanes<kPatchShift - kShift>(own, block_lane_shift(recipe_, kShift), Merge{});
    };
    const bool affine = recipe_.element == Element::kInt4 && recipe_.affine != 0;
    const Statistic statistic = affine ? Statistic{} : merge(measure(chunk));
    if (unit::kE2m1 && defers_guards()) return unguarded_nvfp4_scale<ScaleEncoding>(statistic.amax, whole_);
    if (!unit::kAffine && !unit::kSearches) return scale_for(statistic);
    const Ends ends = affine ? Ends(merge(measure_range(recipe_, chunk))) : Ends(statistic);
    const Scale plain = affine ? int4_scale(tile_.scheme.value_type(), true, ends) : scale_for(statistic);
    return recipe_.searches != 0 ? search_scale(tile_.scheme, chunk, ends, plain, whole_) : plain;
  }

  // Stores the scale if the target opens its block, and gives it. It hands the codes to `put`, as an array of
  // words.
  template <int kCount, class Put>
  PDLQ_DEVICE Scale encode(const Target& target, const Chunk<kCount>& chunk, Scale scale,
                           const Put& put) const {
    Values<kCount> values = values_to_encode(recipe_, chunk);
    if (unit::kE2m1 && recipe_.element == Element::kE2m1 && __any_sync(kAllLanes, needs_taming(scale)))
        [[unlikely]] {
      if (defers_guards()) scale = scale_for({scale.amax});
      tame_for_fp4(values, scale);
    }
    encode_tame(target, values, scale, put);
    store_scale(target, scale);
    return scale;
  }

  // Only the codes, of values that need no taming.
  template <size_t kCount, class Put>
  PDLQ_DEVICE void encode_tame(const Target& target, const std::array<float, kCount>& values,
                               const Scale& scale, const Put& put) const {
    const Words<4> noise = noise_at(target);
    if (!unit::kBytes || (unit::kNibbles && traits_of(recipe_.element).bits == 4)) {
      put(encode_values<4>(tile_, target, values, scale, noise));
    } else {
      put(encode_values<8>(tile_, target, values, scale, noise));
    }
  }

  PDLQ_DEVICE void store_scale(const Target& target, const Scale& scale) const {
    if (!target.opens_block) return;
    ScaleMatrix::put(recipe_, target.scale, scale.stored);
    if (recipe_.affine != 0)
      cuda::store(reinterpret_cast<uint8_t*>(target.zero_point), static_cast<int32_t>(scale.zero));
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
    if (!unit::kUnaligned || tile_.aligned()) {
      if (target.exists) store_words(target.codes, words, tile_.cache);
      return;
    }
    const int64_t page_stride = tile_.scheme.slots != Slots::kNone ? tile_.job.pages.codes_stride : 0;
    const bool aligned =
        misalignment(map.codes, sizeof words) == 0 && (map.codes_stride | page_stride) % sizeof words == 0;
    store_codes(target.codes, words, code_bytes(recipe_.element, target.spot.count), aligned);
  }

  [[nodiscard]] PDLQ_DEVICE bool is_static() const { return tile_.tiling.is_static; }

  // Writes what the segment has only one of.
  PDLQ_DEVICE void finish() const {
    if (!recipe_.has_whole_scale()) return;
    if (records_amax_) {
      const Magnitude amax = tile_amax(tile_, seen_);
      if (thread_index() == 0) raise_amax(tile_.job.whole.amax, tile_.segment, amax);
    }
    if (tile_.index == 0 && thread_index() == 0)
      store_whole_scale(tile_.scheme, tile_.job, tile_.segment, whole_);
  }

 private:
  // It looks only at what unguarded_nvfp4_scale has right.
  [[nodiscard]] PDLQ_DEVICE bool needs_taming(const Scale& scale) const {
    if (may_overflow(tile_.scheme)) return true;
    if (!recipe_.has_global_scale()) return scale.poisoned;
    return is_extreme_ || !(from_bits(scale.amax) * scale.multiplier < fp4_limit(recipe_));
  }

  // The vote keeps the answer from being worked out again for each block.
  [[nodiscard]] PDLQ_DEVICE bool has_extreme_global_scale() const {
    return recipe_.has_global_scale() && __any_sync(kAllLanes, !is_moderate(whole_.stored));
  }

  // One test in `encode` then stands in for those of NVFP4's scale.
  [[nodiscard]] PDLQ_DEVICE bool defers_guards() const {
    return recipe_.has_global_scale() && !recipe_.has_square_blocks() && recipe_.searches == 0;
  }

  // Known to be alike in all lanes, so that the generator's keys take no thread's registers.
  [[nodiscard]] PDLQ_DEVICE Noise agreed_noise() const {
    if (recipe_.stochastic == 0) return {};
    if (unit::kStochastic && tile_.tiling.posts_noise()) return PostedNoise::read();
    const Noise noise = load_noise(tile_.job, tile_.segment, false);
    return {agreed(noise.seed), agreed(noise.offset)};
  }

  [[nodiscard]] PDLQ_DEVICE Words<4> noise_at(const Target& target) const {
    if (!unit::kStochastic || recipe_.stochastic == 0) return {};
    const Noise noise = target.is_transposed ? noise_.of_transpose() : noise_;
    int col = target.spot.col;
    if (tile_.tiling.posts_noise()) return noise.at(target.spot.row, col, PostedNoise{});
    // A patch's chunks share their columns, and keeping the generator's first rounds for them would spill.
    if (tile_.tiling.cut == Cut::kPatches) forget(col);
    return noise.at(target.spot.row, col);
  }

  const Tile& tile_;
  const Recipe& recipe_;
  Noise noise_ = agreed_noise();
  Scale whole_{};
  bool is_extreme_ = false;
  bool records_amax_ = false;
  Statistic all_{};
  Statistic seen_{};
};

}  // namespace pdlq::cuda
