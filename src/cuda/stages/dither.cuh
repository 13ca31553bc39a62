// The stochastic rounding of numerics/noise.h, by integer addition.
//
// Scaled so that an encoding's subnormals are float32's, a size has its code in its top bits and the fraction
// of a step below them. Adding the noise there carries into the code.
#pragma once

#include "cuda/stages/codes.cuh"

namespace pdlq::cuda {

template <class Encoding>
class Dither {
 public:
  // Gives each value a code's own value, or one beyond the largest.
  template <size_t kCount>
  static PDLQ_DEVICE void round(std::array<float, kCount>& values, const Words<4>& noise, bool may_be_nan) {
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) {
      const float cut = from_bits(carried(values[i], noise, i) >> kCodeShift << kCodeShift) * (1 / kAligner);
      values[i] = may_be_nan && values[i] != values[i] ? values[i] : cut;
    }
  }

  // For codes of four bits, which have no NaN.
  template <size_t kCount>
  static PDLQ_DEVICE Words<kCount / 8> encode(const std::array<float, kCount>& values,
                                              const Words<4>& noise) {
    Words<kCount / 8> words{};
#pragma unroll
    for (int i = kCount - 1; i >= 0; --i) {
      const uint32_t size = carried(fminf(fabsf(values[i]), Encoding::kLargest), noise, i, false);
      words[i / 8] = __funnelshift_l(to_bits(values[i]), words[i / 8], 1);
      words[i / 8] = __funnelshift_l(size << (29 - kCodeShift), words[i / 8], 3);
    }
    return words;
  }

 private:
  static constexpr int kCodeShift = kMantissaBits - Encoding::kFractionBits;
  static constexpr float kSmallestNormal = std::bit_cast<float>(Encoding::kSmallestNormal);
  static constexpr float kAligner = FLT_MIN / kSmallestNormal;
  // The float32 sum of a size and its noise is inexact only under the first step, which it reaches from this
  // far below. A larger size has no digit so small.
  static constexpr float kReach = kSmallestNormal / (1 << Encoding::kFractionBits) * 0x1p-25F;

  static PDLQ_DEVICE uint32_t carried(float value, const Words<4>& noise, size_t i, bool is_signed = true) {
    const float reach = is_signed ? copysignf(kReach, value) : kReach;
    const uint32_t aligned = to_bits(__fmul_rz(__fadd_rz(value, reach), kAligner));
    // A dot product picks the byte, shifts it and adds it in one instruction.
    const uint32_t weights = 1U << (kCodeShift - 8) << (i % 2 * 16);
    return i % 4 < 2 ? __dp2a_lo(weights, noise[i / 4], aligned) : __dp2a_hi(weights, noise[i / 4], aligned);
  }
};

}  // namespace pdlq::cuda
