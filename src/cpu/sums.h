// Sums in the order that the numerics fix.
#pragma once

#include <algorithm>

#include "cpu/run.h"

namespace pdlq::cpu {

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
