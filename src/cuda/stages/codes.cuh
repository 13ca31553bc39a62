// A chunk's codes: the encodings of numerics/element.h on packed words, with the GPU's own conversions where
// it has them.
#pragma once

#include "cuda/warp/values.cuh"

namespace pdlq::cuda {

template <size_t kCount>
using Words = std::array<uint32_t, kCount>;

// A chunk's codes, in the first words.
template <size_t kCount>
PDLQ_DEVICE uint4 as_vector(const Words<kCount>& words) {
  return {words[0], words[1], words[2 % kCount], words[3 % kCount]};
}

#if __CUDA_ARCH__ >= 890
inline constexpr bool kConvertsFp8 = true;
#else
inline constexpr bool kConvertsFp8 = false;
#endif

template <class Encoding>
inline constexpr bool kHasInstruction =
    kConvertsFp8 && (Encoding::kElement == Element::kE4m3 || Encoding::kElement == Element::kE5m2);

template <class Encoding>
PDLQ_DEVICE uint16_t encode_pair(float low, float high) {
  uint16_t pair = 0;
  if constexpr (!kHasInstruction<Encoding>) {
    pair = static_cast<uint16_t>(Encoding::encode(low) | Encoding::encode(high) << 8);
  } else if constexpr (Encoding::kElement == Element::kE4m3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  }
  return pair;
}

// The two codes at the low end of `codes`.
template <class Encoding>
PDLQ_DEVICE float2 decode_pair(uint32_t codes) {
  if constexpr (kHasInstruction<Encoding>) {
    uint32_t halves = 0;
    if constexpr (Encoding::kElement == Element::kE4m3) {
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16_t>(codes)));
    } else {
      asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16_t>(codes)));
    }
    return widen_fp16_pair(halves);
  } else {
    constexpr uint32_t kMask = (1U << Encoding::kBits) - 1;
    return {Encoding::decode(codes & kMask), Encoding::decode(codes >> Encoding::kBits & kMask)};
  }
}

// NVFP4's block scales.
struct ScaleEncoding {
  static PDLQ_DEVICE uint32_t encode(float value) { return encode_pair<E4m3>(value, 0); }
  static PDLQ_DEVICE float decode(uint32_t code) { return decode_pair<E4m3>(code).x; }
};

// For values that round to a code without clamping.
PDLQ_DEVICE uint32_t encode_int8_word(const float* values) {
  const auto code = [=](int i) { return to_bits(values[i] + Int8::kRounder); };
  return __byte_perm(__byte_perm(code(0), code(1), 0x40), __byte_perm(code(2), code(3), 0x40), 0x5410);
}

// Shifts in each nibble, from the last value to the first. Their bias is a constant that comes off at the
// end.
PDLQ_DEVICE uint32_t encode_int4_word(const float* values) {
  uint32_t word = 0;
  uint32_t bias = 0;
#pragma unroll
  for (int i = 7; i >= 0; --i) {
    word = word * 16 + to_bits(Int4::biased(values[i]));
    bias = bias * 16 + to_bits(Int4::kRounder);
  }
  return word - bias;
}

// For values that round to 16-bit integers, which are clamped two at a time.
PDLQ_DEVICE uint32_t encode_near_int4_word(const float* values) {
  const auto biased = [=](int i) { return to_bits(values[i] + (Int4::kRounder + Int4::kZero)); };
  uint32_t word = 0;
#pragma unroll
  for (int i = 3; i >= 0; --i)
    word = word * 16 + __vimin_s16x2_relu(__byte_perm(biased(i), biased(i + 4), 0x5410), 0x000F000F);
  return word;
}

// `in_range` says that no value is NaN, or over the largest code by more than a rounding error: for INT4, by
// more than a few times.
template <class Encoding, size_t kCount>
PDLQ_DEVICE auto encode_chunk(const std::array<float, kCount>& values, bool in_range) {
  constexpr int kPerWord = 32 / Encoding::kBits;
  Words<kCount / kPerWord> words;
#pragma unroll
  for (size_t i = 0; i < words.size(); ++i) {
    const float* own = &values[kPerWord * i];
    if constexpr (Encoding::kElement == Element::kInt4) {
      words[i] = in_range ? encode_near_int4_word(own) : encode_int4_word(own);
    } else if constexpr (Encoding::kBits == 8) {
      if (Encoding::kElement == Element::kInt8 && in_range) {
        words[i] = encode_int8_word(own);
        continue;
      }
      asm("mov.b32 %0, {%1, %2};"
          : "=r"(words[i])
          : "h"(encode_pair<Encoding>(own[0], own[1])), "h"(encode_pair<Encoding>(own[2], own[3])));
    } else {
      words[i] = 0;
#pragma unroll
      for (int k = 0; k < kPerWord; ++k) words[i] |= Encoding::encode(own[k]) << (k * Encoding::kBits);
    }
  }
  return words;
}

}  // namespace pdlq::cuda
