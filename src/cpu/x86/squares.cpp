#ifdef __x86_64__
#include "cpu/x86/tile.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

PDLQ_AVX2 __m256 add_square(__m256 sums, __m256 values) { return _mm256_fmadd_ps(values, values, sums); }

// Each lane takes the one or two values of its word, in order.
template <class Input>
PDLQ_AVX2 __m256 add_word(__m256 sums, __m256i words) {
  if constexpr (Input::kSize == 4) {
    return add_square(sums, as_floats(words));
  } else if constexpr (std::same_as<Input, Stored<Type::kBf16>>) {
    return add_square(add_square(sums, as_floats(_mm256_slli_epi32(words, 16))),
                      as_floats(words & each32(0xFFFF0000)));
  } else {
    const __m256i evens_first = _mm256_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15,  //
                                                 0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i parted = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(words, evens_first), 0xD8);
    return add_square(add_square(sums, _mm256_cvtph_ps(low_half(parted))),
                      _mm256_cvtph_ps(high_half(parted)));
  }
}

// A block's terms are added in order, so each block has a lane, and the lanes are filled by turning tiles.
template <class Input>
[[gnu::flatten]] PDLQ_AVX2 void add_squares(const Blocks blocks, float* sums) {
  constexpr ptrdiff_t kBytes = kUnit * Input::kSize;
  for (ptrdiff_t block = 0; block < blocks.count; block += 8) {
    __m256 sum = _mm256_loadu_ps(sums + block);
    PDLQ_UNROLL
    for (ptrdiff_t left = 0; left < kBytes; left += kVectorBytes / 2) {
      const Tile<4> tile = load_turned<4>(blocks.values + block * kBytes + left, kBytes);
      PDLQ_UNROLL
      for (const __m256i words : tile.rows) sum = add_word<Input>(sum, words);
    }
    _mm256_storeu_ps(sums + block, sum);
  }
}

}  // namespace
}  // namespace x86

void X86::add_squares(const Blocks& blocks, float* sums) {
  with_type(blocks.type, [&]<class Input>(Input) { x86::add_squares<Input>(blocks, sums); });
}

}  // namespace pdlq::cpu
#endif
