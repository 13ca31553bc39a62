// The scales of INT4, and zero points. Both follow a block's ends, and not only its amax.
#pragma once

#include "numerics/scale.h"

namespace pdlq {

// The largest of some values, and the largest of their negatives, as keys that order as the values do. Like a
// Statistic it merges by integer maximum, starts from zero and loses no NaN.
struct Range {
  uint32_t high;
  uint32_t low;

  static PDLQ_SHARED uint32_t key_of(float value) {
    return to_bits(value) ^ (static_cast<uint32_t>(static_cast<int32_t>(to_bits(value)) >> 31) | kSignBit);
  }
  static PDLQ_SHARED float value_of(uint32_t key) {
    return from_bits((key & kSignBit) != 0 ? key ^ kSignBit : ~key);
  }
};

// Of a block's values. Under a symmetric rule they are its amax and zero.
struct Ends {
  float high;
  float low;

  PDLQ_SHARED Ends(Statistic statistic) : high(from_bits(statistic.amax)), low(0) {}
  PDLQ_SHARED Ends(Range range) : high(Range::value_of(range.high)), low(Range::value_of(~range.low)) {}

  [[nodiscard]] PDLQ_SHARED Magnitude amax() const { return at_least(magnitude(high), magnitude(low)); }
};

// llm-compressor's rule, in which each step is rounded to the input's type. Values are divided by the scale,
// so it has no multiplier. `shrink` is a factor on the ends.
PDLQ_SHARED Scale int4_scale(Type type, bool has_zero, Ends ends, float shrink = 1) {
  if (!is_finite(ends.amax())) return {kNanBits, 0, true};
  const auto rounded = [=](float value) { return nearest_in(type, value); };
  const float high = at_least(ends.high, 0.0F) * shrink;
  const float low = at_most(ends.low, 0.0F) * shrink;
  const float step = has_zero ? rounded(rounded(high - low) / 15) : rounded(high / 7.5F);
  const float epsilon = type == Type::kBf16 ? 0x1p-7F : type == Type::kFp16 ? 0x1p-10F : FLT_EPSILON;
  Scale scale = {to_bits(step == 0 ? epsilon : step), 0, false};
  if (has_zero && (step != 0 || low != 0))
    scale.zero = Int4::decode(Int4::encode(rounded(Int4::kLeast - rounded(low / step))));
  return scale;
}

// vLLM's rule. The range need not hold zero, so the zero point may lie far outside the codes. Where that rule
// would fail, as on a constant row, the symmetric one stands in.
PDLQ_SHARED Scale affine_int8_scale(const ScaleRule& rule, Ends ends) {
  const float step = (ends.high - ends.low) / 255;
  const float multiplier = 1.0F / step;
  const float zero = rintf(-128 - ends.low / step);
  if (is_finite(magnitude(step)) && is_finite(magnitude(multiplier)) && fabsf(zero) < 0x1p30F)
    return {to_bits(step), multiplier, false, 0, zero};
  return float_scale(rule, ends.amax());
}

// The code of a scaled value, as a float. The sum is exact wherever it is in range.
PDLQ_SHARED float affine_int8_code(float scaled, float zero) {
  return clamp(rintf(scaled) + zero, -128, Int8::kLargest);
}

}  // namespace pdlq
