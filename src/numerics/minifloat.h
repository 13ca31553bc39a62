// Magnitudes of any IEEE-like type narrower than float32, without branches so that loops vectorize.
#pragma once

#include "numerics/bits.h"

namespace pdlq {

template <int kMantissa, uint32_t kBias>
struct Minifloat {
  static constexpr int kDropped = kMantissaBits - kMantissa;
  static constexpr uint32_t kSmallestNormal = (kExponentBias + 1 - kBias) << kMantissaBits;

  // Rounds to nearest even a size that has a code, be it Inf's. Adding a float whose last place is one step
  // of the type does the rounding. The sum has the number of steps in its low bits, and the binade in its
  // high ones; the steps start from whatever makes the two wrap around to the code.
  static PDLQ_SHARED uint32_t encode(Magnitude size) {
    constexpr uint32_t kCodes = (2 * kBias + 2) << kMantissa;
    constexpr uint32_t kToRounder = uint32_t{kDropped} << kMantissaBits;
    constexpr uint32_t kFirstStep = kCodes - ((kSmallestNormal + kToRounder) >> kDropped) % kCodes;
    static_assert(kFirstStep + (2U << kMantissa) < 1U << kDropped, "the steps must stay in the low bits");
    const uint32_t binade = at_least(size & kInfinityBits, kSmallestNormal);
    const uint32_t sum = to_bits(from_bits(size) + from_bits(binade + kToRounder + kFirstStep));
    return (sum % (1U << kDropped) + (sum >> kDropped)) % kCodes;
  }

  static PDLQ_SHARED float decode(uint32_t code) {
#ifdef __CUDA_ARCH__
    return from_bits(code << kDropped) * from_bits((2 * kExponentBias - kBias) << kMantissaBits);
#else
    // Intel's processors leave a subnormal factor to microcode. A subnormal code, read as a normal one, is
    // halfway from its value to the smallest normal.
    const float as_normal = from_bits((code << kDropped) + kSmallestNormal - (1U << kMantissaBits));
    return at_most(as_normal + (as_normal - from_bits(kSmallestNormal)), as_normal);
#endif
  }
};

}  // namespace pdlq
