// The loop over a run's pairs of values, which hands each pair the fields of its block's scale.
#pragma once

#include <algorithm>
#include <type_traits>

#include "cpu/run.h"

namespace pdlq::cpu {

// Calls `visit` with the width. A short loop of known length needs no prologue or remainder.
template <class Visitor>
void with_width(int width, Visitor visit) {
  if (width == 16) return visit(std::integral_constant<int, 16>{});
  if (width == 32) return visit(std::integral_constant<int, 32>{});
  if (width == kPiece) return visit(std::integral_constant<int, kPiece>{});
  visit(width);
}

// A field of each block, repeated for each of its pairs, so that narrow blocks fill whole vectors too.
template <class Field>
struct Spread {
  Spread(const Blocks& blocks, const Field* of_block) {
    constexpr int kStep = kLeastBlock / 2;
    Field* to = pairs.data();
    with_width(blocks.width, [&, count = blocks.count](auto width) {
      for (int block = 0; block < count; ++block) {
        const Field field = of_block[block];
        for (int step = 0; step < width / kLeastBlock; ++step, to += kStep) {
          PDLQ_UNROLL
          for (int i = 0; i < kStep; ++i) to[i] = field;
        }
      }
    });
    std::fill(to, pairs.data() + round_up(blocks.size(), kPieceShift) / 2, to[-1]);
  }

  alignas(64) std::array<Field, kRun / 2> pairs;
};

// Calls `visit(pair, field...)` to the end of the last piece, and `at_piece` before each piece.
template <class AtPiece, class Visitor, class... Field>
void for_each_pair(const Blocks& blocks, AtPiece at_piece, Visitor visit, const Field*... fields) {
  constexpr ptrdiff_t kPairs = kPiece / 2;
  const ptrdiff_t pairs = blocks.width / 2;
  const auto in_block = [&](ptrdiff_t block, Field... own) {
    for (ptrdiff_t first = block * pairs; first < (block + 1) * pairs; first += kPairs) {
      at_piece();
#pragma GCC unroll 2
      for (ptrdiff_t i = 0; i < kPairs; ++i) visit(first + i, own...);
    }
  };
  const auto in_run = [&](const Spread<Field>&... spread) {
    for (ptrdiff_t first = 0, end = blocks.size() / 2; first < end; first += kPairs) {
      at_piece();
#pragma GCC unroll 2
      for (ptrdiff_t i = 0; i < kPairs; ++i)
        visit(first + i, spread.pairs[static_cast<size_t>(first + i)]...);
    }
  };
  if (pairs % kPairs != 0) return in_run(Spread<Field>(blocks, fields)...);
  for (ptrdiff_t block = 0, count = blocks.count; block < count; ++block) in_block(block, fields[block]...);
}

}  // namespace pdlq::cpu
