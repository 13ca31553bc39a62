// The scale search of numerics/search.h, for a block whose chunks are in neighbouring lanes.
#pragma once

#include "cuda/stages/encoder.cuh"
#include "cuda/warp/reductions.cuh"

namespace pdlq::cuda {

template <int kCount>
PDLQ_DEVICE float sum_of_pairs(const float* terms) {
  if constexpr (kCount == 1) {
    return terms[0];
  } else {
    return sum_of_pairs<kCount / 2>(terms) + sum_of_pairs<kCount / 2>(terms + kCount / 2);
  }
}

// The whole warp must call it.
template <int kCount>
PDLQ_DEVICE Scale search_scale(const Scheme& scheme, const Chunk<kCount>& chunk, Ends ends,
                               const Scale& plain, const Scale& whole) {
  constexpr int kShift = std::countr_zero(unsigned{kCount});
  const Recipe& recipe = scheme.recipe;
  const Values<kCount> values = values_to_encode(recipe, chunk);
  Scale best = plain;
  Scale tried = plain;
  float least = 0;
#pragma unroll 1
  for (int which = 0;;) {
    Values<kCount> terms = values;
    apply_scale(scheme, terms, tried);
    if (recipe.element == Element::kInt4) {
      const float zero = recipe.affine != 0 ? tried.zero : -0.0F;  // which takes no instruction to add
#pragma unroll
      for (float& term : terms) term = squared_error(Int4{}, term, zero);
    } else {
#pragma unroll
      for (float& term : terms) term = squared_error(E2m1{}, term, 0);
    }
    const float error = reduce_lanes<kPatchShift - kShift>(sum_of_pairs<kCount>(terms.data()),
                                                           block_lane_shift(recipe, kShift), Sum{}) *
                        error_weight<ScaleEncoding>(recipe.element, tried, plain);
    if (which == 0 || error < least) {
      least = error;
      best = tried;
    }
    if (++which == candidates_of(recipe.element)) return best;
    tried = candidate_scale<ScaleEncoding>(scheme, ends, plain, whole, which);
  }
}

}  // namespace pdlq::cuda
