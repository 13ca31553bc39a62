// Correctly rounded division, in two forms that give the same bits.
#pragma once

#include <cmath>

#include "numerics/bits.h"

namespace pdlq {

struct AnyDivision {
  static PDLQ_SHARED float reciprocal(float value) { return 1.0F / value; }
  static PDLQ_SHARED float divide(float dividend, float divisor) { return dividend / divisor; }
};

// For operands and results that are normal. On the GPU these are the compiler's own sequences without their
// range checks, whose branches take longer than the rest.
#ifdef __CUDA_ARCH__
struct NormalDivision {
  // For 2^-126 <= value < 2^126. A finite value well above that gives zero, which `sigmoid` uses.
  static PDLQ_SHARED float reciprocal(float value) {
    float estimate = 0;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(value));
    return fmaf(estimate, fmaf(-value, estimate, 1.0F), estimate);
  }

  // For moderate operands.
  static PDLQ_SHARED float divide(float dividend, float divisor) {
    return divide(dividend, divisor, reciprocal(divisor));
  }
  static PDLQ_SHARED float divide(float dividend, float divisor, float inverse) {
    const float estimate = dividend * inverse;
    return fmaf(inverse, fmaf(-divisor, estimate, dividend), estimate);
  }

  // The square root of a moderate value.
  static PDLQ_SHARED float root(float value) {
    float inverse = 0;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(value));
    const float estimate = value * inverse;
    return fmaf(fmaf(-estimate, estimate, value), inverse * 0.5F, estimate);
  }
};
#else
using NormalDivision = AnyDivision;
#endif

PDLQ_RARE float rare_reciprocal(float value) { return AnyDivision::reciprocal(value); }

// From 2^-60 up to 2^60.
PDLQ_SHARED bool is_moderate(Magnitude size) {
  return size - ((kExponentBias - 60) << kMantissaBits) < uint32_t{120} << kMantissaBits;
}

}  // namespace pdlq
