#ifdef __x86_64__
#include "cpu/x86/lanes.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

// The root of each `squared_error`, step by step.
PDLQ_AVX2 __m256 error(E2m1 /*encoding*/, __m256 values, __m256 multipliers, __m256 /*zeros*/) {
  const __m256 sizes = as_floats(as_bits(values * multipliers) & each32(~kSignBit));
  const __m256 binades = as_floats(as_bits(_mm256_max_ps(sizes, each(1))) & each32(kInfinityBits));
  const __m256 rounded =
      _mm256_fnmadd_ps(binades, each(0x1p22F), _mm256_fmadd_ps(binades, each(0x1p22F), sizes));
  return sizes - _mm256_min_ps(rounded, each(E2m1::kLargest));
}

PDLQ_AVX2 __m256 error(Int4 /*encoding*/, __m256 values, __m256 steps, __m256 zeros) {
  constexpr float kBias = Int4::kRounder + Int4::kZero;
  const __m256 scaled = values / steps;
  const __m256 clamped =
      _mm256_min_ps(_mm256_max_ps(scaled + zeros, each(Int4::kLeast)), each(Int4::kLargest));
  return scaled - ((clamped + kBias) - (zeros + kBias));
}

template <class Encoding, int kRows>
PDLQ_AVX2 __m256 sum_of_rows(const float* first, __m256 factors, __m256 zeros) {
  if constexpr (kRows == 1) {
    const __m256 root = error(Encoding{}, _mm256_load_ps(first), factors, zeros);
    return root * root;
  } else {
    return sum_of_rows<Encoding, kRows / 2>(first, factors, zeros) +
           sum_of_rows<Encoding, kRows / 2>(first + kRows / 2 * Columns<float>::kCount, factors, zeros);
  }
}

template <class Encoding>
[[gnu::flatten]] PDLQ_AVX2 void add_errors(const Columns<float>& columns, int count, const float* factors,
                                           const float* zeros, float* sums) {
  for (ptrdiff_t at = 0; at < count; at += 8) {
    _mm256_storeu_ps(sums + at,
                     sum_of_rows<Encoding, kLeastBlock>(columns[0] + at, _mm256_loadu_ps(factors + at),
                                                        _mm256_loadu_ps(zeros + at)));
  }
}

}  // namespace
}  // namespace x86

void X86::add_errors(Element element, const Columns<float>& columns, int count, const float* factors,
                     const float* zeros, float* sums) {
  (element == Element::kInt4 ? x86::add_errors<Int4> : x86::add_errors<E2m1>)(columns, count, factors, zeros,
                                                                              sums);
}

}  // namespace pdlq::cpu
#endif
