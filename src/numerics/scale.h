// From an amax to a scale, and from a value to the number that is encoded.
#pragma once

#include <cmath>

#include "numerics/division.h"
#include "numerics/element.h"
#include "numerics/storage.h"

namespace pdlq {

enum class ScaleType : int32_t { kFloat32, kE8m0, kE4m3 };

// Whose rule a scale follows. The last is for E8M0, and the peers' are for float32.
enum class Formula : int32_t { kTe, kVllmBlock, kVllmRow, kVllmTensor, kVllmInt8, kDeepGemm, kEven };

struct ScaleRule {
  ScaleType type;
  Formula formula;
  float largest;          // the element's largest value
  float inverse_largest;  // its reciprocal, rounded
  int32_t rounds_up;

  constexpr bool operator==(const ScaleRule&) const = default;

  [[nodiscard]] PDLQ_SHARED constexpr bool stores_float() const { return type == ScaleType::kFloat32; }
  // A power of two divides and multiplies alike.
  [[nodiscard]] PDLQ_SHARED constexpr bool divides() const {
    return (formula == Formula::kVllmBlock || formula == Formula::kVllmRow) && rounds_up == 0;
  }
};

// What a scale is found from, for some values. Each field merges by its integer maximum, in any order.
struct Statistic {
  Magnitude amax;
};

struct Scale {
  uint32_t stored;  // float32 bits, or an E8M0 or E4M3 byte
  float multiplier;
  bool poisoned;       // the codes are all zero
  Magnitude amax = 0;  // of a block under an E4M3 scale, which may be too small for it
  float zero = 0;      // the zero point, a whole number
};

// The biased exponent of the smallest power of two that is at least `value` and at least 2^-127.
PDLQ_SHARED uint32_t exponent_up(float value) {
  constexpr uint32_t kOneBinade = 1U << kMantissaBits;
  return to_bits(value) <= kOneBinade / 2 ? 0 : (to_bits(value) + kOneBinade - 1) >> kMantissaBits;
}

template <class Division>
PDLQ_SHARED Scale te_scale(float largest, bool rounds_up, float amax) {
  float multiplier = amax == 0 ? 1.0F : at_most(Division::divide(largest, amax), FLT_MAX);
  if (rounds_up) multiplier = from_bits(to_bits(multiplier) & kInfinityBits);
  return {to_bits(Division::reciprocal(multiplier)), multiplier, false};
}

// vLLM and DeepGEMM find the scale first, with their own floors, and the multiplier from it.
template <class Division>
PDLQ_SHARED Scale peer_scale(const ScaleRule& rule, float amax) {
  constexpr float kVllmFloor = 1e-10F;
  const bool deepgemm = rule.formula == Formula::kDeepGemm;
  if (rule.formula == Formula::kVllmBlock) amax = at_least(amax, kVllmFloor);
  float scale =
      deepgemm ? at_least(amax, 1e-4F) * rule.inverse_largest : Division::divide(amax, rule.largest);
  if (rule.formula == Formula::kVllmRow) scale = at_least(scale, 1.0F / (E4m3::kLargest * 512));
  if (rule.rounds_up != 0) scale = from_bits(exponent_up(at_least(scale, kVllmFloor)) << kMantissaBits);
  const bool from_amax = rule.largest == Int8::kLargest && rule.rounds_up == 0;
  return {to_bits(scale), from_amax ? Division::divide(rule.largest, amax) : Division::reciprocal(scale),
          false};
}

PDLQ_RARE Scale any_float_scale(ScaleRule rule, Magnitude amax) {
  Scale scale{};
  if (rule.formula != Formula::kTe) scale = peer_scale<AnyDivision>(rule, from_bits(amax));
  // TE's rule also stands in where a peer's would divide by zero or overflow.
  if (scale.stored == 0 || !is_finite(magnitude(scale.multiplier))) {
    scale = te_scale<AnyDivision>(rule.largest, rule.rounds_up != 0, from_bits(amax));
  }
  if (!is_finite(amax)) scale.stored = kNanBits;
  return scale;
}

PDLQ_SHARED Scale float_scale(const ScaleRule& rule, Magnitude amax) {
#ifdef __CUDA_ARCH__
  // Nearly every block needs none of the guards above.
  if (rule.formula == Formula::kTe) {
    if (is_moderate(amax) || amax == 0)
      return te_scale<NormalDivision>(rule.largest, rule.rounds_up != 0, from_bits(amax));
  } else if (is_moderate(amax)) {
    return peer_scale<NormalDivision>(rule, from_bits(amax));
  }
#endif
  const Scale scale = any_float_scale(rule, amax);
  return {scale.stored, scale.multiplier, !is_finite(amax)};
}

PDLQ_SHARED Scale mx_scale(const ScaleRule& rule, Magnitude amax) {
  const uint32_t headroom = (to_bits(rule.largest) >> kMantissaBits) - kExponentBias;
  const uint32_t carry = rule.formula == Formula::kEven ? 1U << (kMantissaBits - 2) : 0;
  const uint32_t exponent = rule.rounds_up != 0
                                ? exponent_up(from_bits(amax) * rule.inverse_largest)
                                : at_least((amax + carry) >> kMantissaBits, headroom) - headroom;
  const float multiplier = from_bits((2 * kExponentBias - exponent) << kMantissaBits);
  return {is_finite(amax) ? exponent : 0xFFU, multiplier, !is_finite(amax)};
}

// `Encoding` is E4M3, in whichever form the processor is fastest at.
template <class Encoding>
PDLQ_SHARED uint32_t nvfp4_code(Magnitude amax, const Scale& global) {
  return Encoding::encode(from_bits(amax) * (global.multiplier * (1.0F / E2m1::kLargest)));
}

template <class Encoding>
PDLQ_SHARED float nvfp4_multiplier(uint32_t code, const Scale& global, bool known_moderate = false) {
  const float step = Encoding::decode(code) * from_bits(global.stored);
  // A step of zero has a reciprocal of Inf or NaN, which end alike.
  const float inverse =
      known_moderate || is_moderate(global.stored) ? NormalDivision::reciprocal(step) : rare_reciprocal(step);
  return at_most(inverse, FLT_MAX);
}

// For a finite amax under a moderate global scale.
template <class Encoding>
PDLQ_SHARED Scale unguarded_nvfp4_scale(Magnitude amax, const Scale& global) {
  const uint32_t code = nvfp4_code<Encoding>(amax, global);
  return {code, nvfp4_multiplier<Encoding>(code, global, true), false, amax};
}

template <class Encoding>
PDLQ_SHARED Scale nvfp4_scale(Magnitude amax, const Scale& global) {
  const uint32_t code = nvfp4_code<Encoding>(amax, global);
  const float multiplier = nvfp4_multiplier<Encoding>(code, global);
  // The bits of a global scale say whether it is poisoned, so a kernel need keep no flag. With a test of
  // their own, GCC would not vectorize the CPU's loop.
  const bool poisoned = !is_finite(at_least(amax, global.stored));
  return {poisoned ? kFp8Nan : code, multiplier, poisoned, amax};
}

// The scale of one block. Only NVFP4 uses `global`.
template <class ScaleEncoding = E4m3>
PDLQ_SHARED Scale block_scale(const ScaleRule& rule, Statistic statistic, const Scale& global) {
  const Magnitude amax = statistic.amax;
  if (rule.stores_float()) return float_scale(rule, amax);
  return rule.type == ScaleType::kE8m0 ? mx_scale(rule, amax) : nvfp4_scale<ScaleEncoding>(amax, global);
}

PDLQ_RARE float saturated_reciprocal(float value) { return saturate(Type::kFp32, 1.0F / value); }

// The scale of block `tensor`, or NVFP4's global scale, from an amax or from the scale itself.
PDLQ_SHARED Scale whole_scale(const ScaleRule& rule, float value, bool is_scale) {
  if (is_scale) {
    float multiplier = NormalDivision::reciprocal(value);
    if (!is_moderate(to_bits(value))) multiplier = saturated_reciprocal(value);
    // E4M3 block scales are unsigned, so a negative global scale poisons too.
    return {to_bits(value), multiplier, !rule.stores_float() && to_bits(value) >= kInfinityBits};
  }
  if (rule.stores_float()) return float_scale(rule, magnitude(value));
  return float_scale({ScaleType::kFloat32, Formula::kTe, E4m3::kLargest * E2m1::kLargest, 0, 0},
                     magnitude(value));
}

// value / scale, correctly rounded, from the rounded reciprocal and one exact correction (Markstein). The
// bounds turn the remainder of an infinite quotient into one that leaves it infinite; they are not needed
// where only a value that poisons its block has one.
PDLQ_SHARED float divide(float value, const Scale& scale, bool may_be_infinite = true) {
  const float estimate = value * scale.multiplier;
  const float excess = fmaf(estimate, from_bits(scale.stored), -value);
  return fmaf(-(may_be_infinite ? clamp(excess, -FLT_MAX, FLT_MAX) : excess), scale.multiplier, estimate);
}

PDLQ_SHARED float decode_e8m0(uint32_t byte) {
  return from_bits(byte == 0xFFU ? kNanBits : at_least(byte << kMantissaBits, 1U << (kMantissaBits - 1)));
}

}  // namespace pdlq
