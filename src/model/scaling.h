// What a tensor's options make of the scale rules, and of its noise.
#pragma once

#include "model/placement.h"
#include "numerics/noise.h"
#include "numerics/search.h"

namespace pdlq {

PDLQ_SHARED Magnitude capped(const Scheme& scheme, const Job& job, Magnitude amax) {
  return scheme.caps_amax != 0 && is_finite(amax) ? at_most(amax, job.amax_cap) : amax;
}

// Whether a value that does not poison its block may still lie far beyond the codes.
PDLQ_SHARED bool may_overflow(const Scheme& scheme) {
  return scheme.recipe.saturates != 0 || scheme.caps_amax != 0;
}

// `value` is an amax, or else the scale itself.
PDLQ_SHARED Scale scale_of_whole(const Scheme& scheme, const Job& job, float value, bool is_scale) {
  if (scheme.caps_amax != 0 && !is_scale) value = from_bits(capped(scheme, job, magnitude(value)));
  return whole_scale(scheme.recipe.rule, value, is_scale);
}

inline Scale load_whole_scale(const Scheme& scheme, const Job& job, const Segment& segment) {
  return scale_of_whole(scheme, job, load_whole(job, segment), job.whole.is_scale != 0);
}

// `ScaleEncoding` is E4M3, as in block_scale.
template <class ScaleEncoding = E4m3, bool kMayBeInt4 = true>
PDLQ_SHARED Scale scale_of_block(const Scheme& scheme, const Job& job, Statistic statistic,
                                 const Scale& whole) {
  statistic.amax = capped(scheme, job, statistic.amax);
  if (kMayBeInt4 && scheme.recipe.element == Element::kInt4)
    return int4_scale(scheme.value_type(), false, statistic);
  return block_scale<ScaleEncoding>(scheme.recipe.rule, statistic, whole);
}

// With a zero point.
PDLQ_SHARED Scale scale_of_block(const Scheme& scheme, Ends ends) {
  return scheme.recipe.element == Element::kInt4 ? int4_scale(scheme.value_type(), true, ends)
                                                 : affine_int8_scale(scheme.recipe.rule, ends);
}

// The search's candidate number `which`, from 1 on.
template <class ScaleEncoding = E4m3>
PDLQ_SHARED Scale candidate_scale(const Scheme& scheme, Ends ends, const Scale& plain, const Scale& whole,
                                  int which) {
  return scheme.recipe.element == Element::kInt4
             ? int4_scale(scheme.value_type(), scheme.recipe.affine != 0, ends, kInt4Shrink)
             : nvfp4_candidate<ScaleEncoding>(plain, whole, which);
}

PDLQ_SHARED Noise load_noise(const Job& job, const Segment& segment, bool is_transpose) {
  assume_global(job.seed);
  const Noise plain = {job.seed[0], job.seed[1] + job.seed_offset + static_cast<uint32_t>(2 * segment.index)};
  return is_transpose ? plain.of_transpose() : plain;
}

}  // namespace pdlq
