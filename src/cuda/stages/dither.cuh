// The stochastic rounding of numerics/noise.h, by integer addition.
//
// Scaled so that an encoding's subnormals are a wider type's, a size has its code in its top bits and the
// fraction of a step below them. Adding the noise there carries into the code.
#pragma once

#include "cuda/stages/fp4.cuh"

namespace pdlq::cuda {

// The float32 sum of a size and its noise is inexact only under the first step, which it reaches from this
// far below. A larger size has no digit so small.
template <class Encoding>
inline constexpr float kReach = kSmallestStep<Encoding> * 0x1p-25F;

// Gives each value an E4M3 code's own value, or one beyond the largest.
template <size_t kCount>
PDLQ_DEVICE void dither_e4m3(std::array<float, kCount>& values, const Words<4>& noise, bool may_be_nan) {
  constexpr int kCodeShift = kMantissaBits - E4m3::kFractionBits;
  constexpr float kAligner = FLT_MIN / kSmallestNormal<E4m3>;
#pragma unroll
  for (size_t i = 0; i < kCount; ++i) {
    const float value = values[i];
    const uint32_t aligned = to_bits(__fmul_rz(__fadd_rz(value, copysignf(kReach<E4m3>, value)), kAligner));
    // A dot product picks the byte, shifts it and adds it in one instruction.
    const uint32_t weights = 1U << (kCodeShift - 8) << (i % 2 * 16);
    const uint32_t sum =
        i % 4 < 2 ? __dp2a_lo(weights, noise[i / 4], aligned) : __dp2a_hi(weights, noise[i / 4], aligned);
    const float cut = from_bits(sum >> kCodeShift << kCodeShift) * (1 / kAligner);
    values[i] = may_be_nan && value != value ? value : cut;
  }
}

// E2M1's codes fit in float16, with nine bits of a fraction, so two values take each step together.
class Fp4Dither {
 public:
  // As Fp4Encoder::encode, for sizes under 8.
  template <size_t kCount>
  static PDLQ_DEVICE auto encode(std::array<float, kCount> values, float multiplier, const Words<4>& noise) {
#pragma unroll
    for (float& value : values) value *= multiplier * kUnit;
    Words<kCount / kNibbles> words;
#pragma unroll
    for (size_t i = 0; i < words.size(); ++i) words[i] = encode_word(&values[kNibbles * i], &noise[2 * i]);
    return words;
  }

 private:
  static constexpr float kUnit = 0x1p-14F / kSmallestNormal<E2m1>;

  // The sums of every other one of four values, from number `first` on.
  static PDLQ_DEVICE uint32_t sums(const float* small, uint32_t noise, int first) {
    const auto size = [=](int i) { return __fadd_rz(fabsf(small[first + i]), kReach<E2m1> * kUnit); };
    uint32_t pair = 0;
    asm("cvt.rz.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(size(0)), "f"(size(2)));
    return pair + 2 * __byte_perm(noise, 0, first == 0 ? 0x4240 : 0x4341);
  }

  static PDLQ_DEVICE uint32_t encode_word(const float* small, const uint32_t* noise) {
    constexpr uint32_t kOdd = 0xF0F0F0F0;
    const auto top_bytes = [=](int first) {
      return __byte_perm(sums(small, noise[0], first), sums(small + 4, noise[1], first), 0x7531);
    };
    // A code of 8 is past the largest. Its complement steps back by an addition, which takes in the shift.
    const uint32_t complement = select_bits<true>(kOdd, top_bytes(1) << 3, top_bytes(0) >> 1);
    const uint32_t past = select_bits(complement, 0, 8 * kEachNibble);
    // Every size is zero in E4M3.
    const uint32_t signs = alternate_bytes<E4m3>(small + 1) + (alternate_bytes<E4m3>(small) >> 4);
    return signs | (~(complement + (past >> 3)) & 7 * kEachNibble);
  }
};

}  // namespace pdlq::cuda
