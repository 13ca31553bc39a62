// Transposes a few values in registers.
#pragma once

#include "cpu/x86/lanes.h"

namespace pdlq::cpu::x86 {

// Two squares of values that have kSize bytes, one in each half of the vectors.
template <int kSize>
struct Tile {
  static constexpr ptrdiff_t kSide = kVectorBytes / 2 / kSize;

  __m256i rows[kSide];  // NOLINT(modernize-avoid-c-arrays): a template would drop the type's attributes
};

// Reads two squares, one below the other, and gives a vector for each of their columns.
template <int kSize>
PDLQ_AVX2 Tile<kSize> load_turned(const uint8_t* corner, ptrdiff_t stride) {
  constexpr ptrdiff_t kSide = Tile<kSize>::kSide;
  const auto half = [=](ptrdiff_t row) { return reinterpret_cast<const __m128i*>(corner + row * stride); };
  Tile<kSize> tile;
  PDLQ_UNROLL
  for (ptrdiff_t row = 0; row < kSide; ++row)
    tile.rows[row] = _mm256_loadu2_m128i(half(row + kSide), half(row));
  // As many shuffles as halve a square turn it over.
  PDLQ_UNROLL
  for (int round = 1; round < kSide; round *= 2) {
    const Tile<kSize> old = tile;
    PDLQ_UNROLL
    for (ptrdiff_t row = 0; row < kSide / 2; ++row) {
      const __m256i upper = old.rows[row];
      const __m256i lower = old.rows[row + kSide / 2];
      tile.rows[2 * row] =
          kSize == 2 ? _mm256_unpacklo_epi16(upper, lower) : _mm256_unpacklo_epi32(upper, lower);
      tile.rows[2 * row + 1] =
          kSize == 2 ? _mm256_unpackhi_epi16(upper, lower) : _mm256_unpackhi_epi32(upper, lower);
    }
  }
  return tile;
}

// Eight units, with a lane for each. Their sums are then taken in order, without crossing lanes.
template <class Input>
struct TurnedUnits {
  static constexpr ptrdiff_t kCount = 8;
  static constexpr ptrdiff_t kBytes = kUnit * Input::kSize;

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the loop fills them
  PDLQ_AVX2 TurnedUnits(const Blocks& blocks, ptrdiff_t first) {
    __m256* to = values;
    PDLQ_UNROLL
    for (ptrdiff_t left = 0; left < kBytes; left += kVectorBytes / 2) {
      const Tile<4> tile = load_turned<4>(blocks.values + first * kBytes + left, kBytes);
      PDLQ_UNROLL
      for (const __m256i words : tile.rows) {
        if constexpr (Input::kSize == 4) {
          *to++ = as_floats(words);
        } else {
          const Halves pair = evens_and_odds<Input>(words);
          *to++ = pair.first;
          *to++ = pair.second;
        }
      }
    }
  }

  __m256 values[kUnit];  // NOLINT(modernize-avoid-c-arrays): as in Tile
};

}  // namespace pdlq::cpu::x86
