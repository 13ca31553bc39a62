// What the hand-written loops share. They go by units of 16 values, so no unit spans two blocks.
#pragma once

#include <immintrin.h>

#include "cpu/stored.h"
#include "cpu/x86/primitives.h"

// Every processor with AVX2 has F16C.
#define PDLQ_AVX2 [[gnu::target("avx2,fma,f16c")]] inline

namespace pdlq::cpu::x86 {

inline constexpr ptrdiff_t kUnit = kLeastBlock;
inline constexpr ptrdiff_t kVectorBytes = sizeof(__m256i);

PDLQ_AVX2 __m256i load(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
PDLQ_AVX2 void store(void* to, __m256i vector) { _mm256_storeu_si256(static_cast<__m256i*>(to), vector); }
PDLQ_AVX2 void store(void* to, __m128i vector) { _mm_storeu_si128(static_cast<__m128i*>(to), vector); }
PDLQ_AVX2 __m128i low_half(__m256i vector) { return _mm256_castsi256_si128(vector); }
PDLQ_AVX2 __m128i high_half(__m256i vector) { return _mm256_extracti128_si256(vector, 1); }

PDLQ_AVX2 __m256i each8(uint32_t bits) { return _mm256_set1_epi8(static_cast<char>(bits)); }
PDLQ_AVX2 __m256i each16(uint32_t bits) { return _mm256_set1_epi16(static_cast<int16_t>(bits)); }
PDLQ_AVX2 __m256i each32(uint32_t bits) { return _mm256_set1_epi32(static_cast<int32_t>(bits)); }
PDLQ_AVX2 __m256 each(float value) { return _mm256_set1_ps(value); }
PDLQ_AVX2 __m256 as_floats(__m256i bits) { return _mm256_castsi256_ps(bits); }
PDLQ_AVX2 __m256i as_bits(__m256 values) { return _mm256_castps_si256(values); }

// Eight values.
template <class Input>
PDLQ_AVX2 __m256 widened(const uint8_t* values, ptrdiff_t index) {
  const uint8_t* from = values + index * Input::kSize;
  if constexpr (Input::kSize == 4) return as_floats(load(from));
  const __m128i words = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  if constexpr (std::same_as<Input, Stored<Type::kFp16>>) return _mm256_cvtph_ps(words);
  // A shuffle reaches only within a half, so both get all eight words.
  const __m256i to_tops = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908, -1, 0xB0A,
                                            -1, 0xD0C, -1, 0xF0E);
  return as_floats(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(words), to_tops));
}

struct Halves {
  __m256 first;
  __m256 second;
};

// Of a unit of 16-bit values.
template <class Input>
PDLQ_AVX2 Halves evens_and_odds(__m256i words) {
  if constexpr (std::same_as<Input, Stored<Type::kBf16>>) {
    return {as_floats(_mm256_slli_epi32(words, 16)), as_floats(words & each32(0xFFFF0000))};
  } else {
    const __m256i evens_first = _mm256_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15,  //
                                                 0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i parted = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(words, evens_first), 0xD8);
    return {_mm256_cvtph_ps(low_half(parted)), _mm256_cvtph_ps(high_half(parted))};
  }
}

// A NaN must have no bits in its low half.
PDLQ_AVX2 __m256i to_bfloat16(__m256 evens, __m256 odds) {
  const __m256i kept = _mm256_blend_epi16(_mm256_srli_epi32(as_bits(evens), 16), as_bits(odds), 0xAA);
  const __m256i dropped = _mm256_blend_epi16(as_bits(evens), _mm256_slli_epi32(as_bits(odds), 16), 0xAA);
  // The mean's top bit is the carry out of `narrow_number`'s sum.
  const __m256i mean = _mm256_avg_epu16(dropped, (kept & each16(1)) | each16(0x7FFE));
  return _mm256_add_epi16(kept, _mm256_srli_epi16(mean, 15));
}

}  // namespace pdlq::cpu::x86
