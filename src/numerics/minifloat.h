// Magnitudes of any IEEE-like type narrower than float32, without branches so that loops vectorize.
#pragma once

#include "numerics/bits.h"

namespace pdlq {

template <int kMantissa, uint32_t kBias>
struct Minifloat {
  static constexpr int kDropped = kMantissaBits - kMantissa;
  static constexpr uint32_t kSmallestNormal = (kExponentBias + 1 - kBias) << kMantissaBits;

  // Rounds to nearest even. Adding a float whose last place is one step of the type does the rounding, and
  // leaves the number of steps in the sum's low bits.
  static PDLQ_SHARED uint32_t encode(Magnitude size) {
    const uint32_t binade = at_least(size & kInfinityBits, kSmallestNormal);
    const uint32_t rounder = binade + (uint32_t{kDropped} << kMantissaBits);
    const uint32_t steps = to_bits(from_bits(size) + from_bits(rounder)) - rounder;
    return steps + ((binade - kSmallestNormal) >> kDropped);
  }

  static PDLQ_SHARED float decode(uint32_t code) {
    return from_bits(code << kDropped) * from_bits((2 * kExponentBias - kBias) << kMantissaBits);
  }
};

}  // namespace pdlq
