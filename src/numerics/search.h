// The scale search. It tries a few scales for a block, the plain one first, and the earliest with the least
// error wins. An error is the block's sum of `squared_error`, added neighbour to neighbour, times its
// `error_weight`: measured near the codes' range, no square overflows. More candidates lower that error, but
// do not help a model.
#pragma once

#include "numerics/integers.h"

namespace pdlq {

PDLQ_SHARED constexpr int candidates_of(Element element) { return element == Element::kInt4 ? 2 : 4; }

// INT4's second candidate clips both ends of the block by this factor.
inline constexpr float kInt4Shrink = 29.0F / 32;

// Candidates 1 to 3 add 5, -1 and 4 to the E4M3 code, of which 4 and 5 put the amax near 4 in place of 6.
template <class Encoding>
PDLQ_SHARED Scale nvfp4_candidate(Scale plain, const Scale& global, int which) {
  if (plain.poisoned || plain.stored == 0) return plain;
  const int code = static_cast<int>(plain.stored) + (which == 1 ? 5 : which == 2 ? -1 : 4);
  plain.stored = static_cast<uint32_t>(at_most(at_least(code, 1), 0x7E));
  plain.multiplier = nvfp4_multiplier<Encoding>(plain.stored, global);
  return plain;
}

PDLQ_SHARED float squared_error(E2m1 /*encoding*/, float scaled, float /*zero*/) {
  // Subtracting a float whose last place is the step at this size does the rounding. A tie may go either way.
  const float size = fabsf(scaled);
  const float coarse = at_least(size, 1.5F);
  const float rounded = fmaf(coarse, 0x1p22F, fmaf(coarse, -0x1p22F, size));
  const float error = size - at_most(rounded, E2m1::kLargest);
  return error * error;
}

PDLQ_SHARED float squared_error(Int4 /*encoding*/, float scaled, float zero) {
  const float error = scaled - (Int4::biased(scaled + zero) - (zero + (Int4::kRounder + Int4::kZero)));
  return error * error;
}

template <class Encoding>
PDLQ_SHARED float error_weight(Element element, const Scale& candidate, const Scale& plain) {
  const float unit = element == Element::kInt4 ? from_bits(candidate.stored) / from_bits(plain.stored)
                                               : Encoding::decode(candidate.stored);
  return unit * unit;
}

}  // namespace pdlq
