#ifdef __x86_64__
#include "cpu/x86/lanes.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

// Each half of kHeight vectors is a square, which as many shuffles as halve it turn over.
template <int kSize>
PDLQ_AVX2 void transpose_tiles(const Operand from, uint8_t* to, int pitch) {
  constexpr ptrdiff_t kHeight = kVectorBytes / 2 / kSize;
  const ptrdiff_t stride = ptrdiff_t{pitch} * kSize;
  struct Tile {
    __m256i rows[kHeight];  // NOLINT(modernize-avoid-c-arrays): a template would drop the type's attributes
  };
  for (int top = 0; top < from.extent.rows; top += 2 * kHeight) {
    for (ptrdiff_t left = 0; left < from.extent.cols; left += kHeight) {
      const auto half = [&](int row) {
        return reinterpret_cast<const __m128i*>(from[top + row] + left * kSize);
      };
      Tile tile;
      PDLQ_UNROLL
      for (int row = 0; row < kHeight; ++row)
        tile.rows[row] = _mm256_loadu2_m128i(half(row + kHeight), half(row));
      PDLQ_UNROLL
      for (int round = 1; round < kHeight; round *= 2) {
        const Tile old = tile;
        PDLQ_UNROLL
        for (ptrdiff_t row = 0; row < kHeight / 2; ++row) {
          const __m256i upper = old.rows[row];
          const __m256i lower = old.rows[row + kHeight / 2];
          tile.rows[2 * row] =
              kSize == 2 ? _mm256_unpacklo_epi16(upper, lower) : _mm256_unpacklo_epi32(upper, lower);
          tile.rows[2 * row + 1] =
              kSize == 2 ? _mm256_unpackhi_epi16(upper, lower) : _mm256_unpackhi_epi32(upper, lower);
        }
      }
      uint8_t* corner = to + left * stride + ptrdiff_t{top} * kSize;
      PDLQ_UNROLL
      for (ptrdiff_t col = 0; col < kHeight; ++col) store(corner + col * stride, tile.rows[col]);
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
