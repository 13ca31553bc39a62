#ifdef __x86_64__
#include "cpu/x86/lanes.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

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

template <class Input, class Weight>
PDLQ_AVX2 void normalize_rows(const Blocks rows, const float* norms, const Operand weights, float* values) {
  const ptrdiff_t cols = weights.extent.cols;
  for (ptrdiff_t row = 0; row < rows.count; ++row, values += rows.width) {
    const uint8_t* from = rows.values + row * rows.width * Input::kSize;
    const float norm = norms[row];
    ptrdiff_t at = 0;
#pragma GCC unroll 2
    for (; at + 8 <= cols; at += 8)
      _mm256_storeu_ps(values + at, widened<Input>(from, at) * norm * widened<Weight>(weights.first, at));
    for (; at < rows.width; ++at)
      values[at] = at < cols ? normalize(Input::value(from, at), norm, Weight::value(weights.first, at)) : 0;
  }
}

}  // namespace
}  // namespace x86

void X86::normalize(const Blocks& rows, const float* norms, const Operand& weights, float* values) {
  with_type(rows.type, [&]<class Input>(Input) {
    with_type(weights.type, [&]<class Weight>(Weight) {
      x86::normalize_rows<Input, Weight>(rows, norms, weights, values);
    });
  });
}

}  // namespace pdlq::cpu
#endif
