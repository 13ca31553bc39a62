// E2M1 codes in six instructions a value, on GPUs that cannot convert to them.
//
// A float32 under 2^-126 is a sign and a count of the smallest steps, so arithmetic down there rounds a size
// to an integer and keeps its sign. A code is such a count: four steps up to 2, rounded to even, then one for
// each of > 2.5, >= 3.5 and > 5.
#pragma once

#include "cuda/warp/values.cuh"

namespace pdlq::cuda {

class Fp4Encoder {
 public:
  // Gives the bytes of E2m1::encode(value * multiplier). `clamps` is for scales that often leave values over
  // the largest code.
  template <size_t kCount>
  static PDLQ_DEVICE auto encode(std::array<float, kCount> values, const Scale& scale, bool clamps,
                                 bool may_be_infinite) {
    float multiplier = scale.multiplier;
    const bool fits = clamps || from_bits(scale.amax) * multiplier < kMostUnclamped;
    if (scale.poisoned || may_be_infinite || !fits || multiplier < kLeastMultiplier) [[unlikely]] {
#pragma unroll
      for (float& value : values) value = scale.poisoned ? 0 : clamp(value * multiplier, E2m1::kLargest);
      multiplier = 1;
    }
    std::array<uint32_t, kCount / kPerWord> words;
#pragma unroll
    for (size_t i = 0; i < words.size(); ++i) {
      // Rotating leaves each sign just below its code, one nibble short of its place.
      uint32_t word = 0;
#pragma unroll
      for (int k = kPerWord - 1; k >= 0; --k) {
        const float small = values[kPerWord * i + k] * (multiplier * kUnit);
        word = rotated(word) + signed_code(clamps ? clamp(small, E2m1::kLargest * kUnit) : small);
      }
      asm("lop3.b32 %0, %1, %2, 0x88888888, 0xD8;" : "=r"(words[i]) : "r"(word), "r"(rotated(word)));
    }
    return words;
  }

 private:
  static constexpr int kPerWord = 32 / E2m1::kBits;
  // Values are scaled by this too, so that a step for each unit is a normal number with all its digits.
  static constexpr float kUnit = 0x1p-25F;
  static constexpr float kStep = 0x1p-149F / kUnit;
  static constexpr float kLeastMultiplier = FLT_MIN / kUnit;
  static constexpr float kMostUnclamped = 7;

  static PDLQ_DEVICE uint32_t rotated(uint32_t word) { return __funnelshift_l(word, word, E2m1::kBits); }

  static PDLQ_DEVICE float clamp(float value, float size) {
#if __CUDA_ARCH__ >= 860
    asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(value) : "f"(size));
    return value;
#else
    return copysignf(fminf(fabsf(value), size), value);
#endif
  }

  // The first slope is just under 1 / 2.5 and the second just over 1 / 3.5, which sends their ties to even.
  static PDLQ_DEVICE uint32_t signed_code(float small) {
    const float halves = clamp(small, 2 * kUnit) * (2 * kStep);
    return to_bits(
        __fmaf_rz(small, 0x1.24924Ap-2F * kStep, __fmaf_rz(small, 0x1.999998p-2F * kStep, halves)));
  }
};

}  // namespace pdlq::cuda
