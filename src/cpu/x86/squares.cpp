#ifdef __x86_64__
#include "cpu/x86/tile.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

template <class Input>
[[gnu::flatten]] PDLQ_AVX2 void add_squares(const Blocks blocks, float* sums) {
  for (ptrdiff_t block = 0; block < blocks.count; block += TurnedUnits<Input>::kCount) {
    const TurnedUnits<Input> units(blocks, block);
    __m256 sum = _mm256_loadu_ps(sums + block);
    PDLQ_UNROLL
    for (const __m256 values : units.values) sum = _mm256_fmadd_ps(values, values, sum);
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
