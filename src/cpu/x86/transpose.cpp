#ifdef __x86_64__
#include "cpu/x86/tile.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

template <int kSize>
[[gnu::flatten]] PDLQ_AVX2 void transpose_tiles(const Operand from, uint8_t* to, int pitch) {
  constexpr ptrdiff_t kSide = Tile<kSize>::kSide;
  const ptrdiff_t stride = ptrdiff_t{pitch} * kSize;
  for (int top = 0; top < from.extent.rows; top += 2 * kSide) {
    for (ptrdiff_t left = 0; left < from.extent.cols; left += kSide) {
      const Tile<kSize> tile = load_turned<kSize>(from[top] + left * kSize, from.stride);
      uint8_t* corner = to + left * stride + ptrdiff_t{top} * kSize;
      PDLQ_UNROLL
      for (ptrdiff_t col = 0; col < kSide; ++col) store(corner + col * stride, tile.rows[col]);
    }
  }
}

}  // namespace
}  // namespace x86

void X86::transpose(const Operand& from, uint8_t* to, int pitch) {
  size_of(from.type) == 2 ? x86::transpose_tiles<2>(from, to, pitch)
                          : x86::transpose_tiles<4>(from, to, pitch);
}

}  // namespace pdlq::cpu
#endif
