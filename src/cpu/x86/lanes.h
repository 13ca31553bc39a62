// What the hand-written loops share. They go by units of 16 values, so no unit spans two blocks.
#pragma once

#include <immintrin.h>

#include <utility>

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

// Gives the block of each unit in turn, by a fraction that is exact within a run.
class BlockOfUnit {
 public:
  explicit BlockOfUnit(const Blocks& blocks)
      : step_(static_cast<uint32_t>(((kLeastBlock << kPoint) + blocks.width - 1) / blocks.width)) {}

  // The block of the first of so many.
  size_t next(size_t units = 1) { return std::exchange(at_, at_ + units * step_) >> kPoint; }

 private:
  static constexpr int kPoint = 16;

  size_t step_;
  size_t at_ = 0;
};

}  // namespace pdlq::cpu::x86
