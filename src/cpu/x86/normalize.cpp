#ifdef __x86_64__
#include "cpu/x86/lanes.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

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
