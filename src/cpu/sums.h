// Sums over blocks of kLeastBlock values, in the order that the numerics fix.
#pragma once

#include <algorithm>

#include "cpu/run.h"

namespace pdlq::cpu {

// A run, turned by words of 32 bits, since a 16-bit value then widens without leaving its lane.
template <class Input>
class Turned {
 public:
  template <class Primitives>
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the transpose fills it
  Turned(Primitives /*primitives*/, const Blocks& blocks) {
    const Extent extent = {round_up(blocks.size(), kPieceShift) / kLeastBlock, kLeastBlock / kPerWord};
    Primitives::transpose({Type::kFp32, blocks.values, kLeastBlock * Input::kSize, extent},
                          reinterpret_cast<uint8_t*>(words_.values.data()), Columns<uint32_t>::kCount);
  }

  [[nodiscard]] float value(ptrdiff_t row, ptrdiff_t column) const {
    const uint32_t word = words_[row / kPerWord][column];
    return Input::widened(kPerWord == 1 ? word : row % 2 == 0 ? word & 0xFFFFU : word >> 16);
  }

 private:
  static constexpr int kPerWord = 4 / Input::kSize;

  Columns<uint32_t> words_;
};

// Adds neighbour to neighbour until each of `count` sets of `width` terms, a power of two, is one sum.
inline void add_pairwise(float* terms, int count, int width, float* sums) {
  alignas(64) PerBlock<float> spare;
  const auto add_pairs = [](const float* __restrict from, float* __restrict to, ptrdiff_t pairs) {
    for (ptrdiff_t i = 0; i < pairs; ++i) to[i] = from[2 * i] + from[2 * i + 1];
  };
  for (float* to = spare.data(); width > 1; width /= 2, std::swap(terms, to))
    add_pairs(terms, to, ptrdiff_t{count} * width / 2);
  std::copy_n(terms, count, sums);
}

}  // namespace pdlq::cpu
