// What each instruction set's stochastic rounding shares.
#pragma once

#include "cpu/run.h"
#include "numerics/noise.h"

namespace pdlq::cpu {

template <class Encoding>
inline constexpr bool kTakesNoise =
    Encoding::kElement == Element::kE4m3 || Encoding::kElement == Element::kE2m1;

// Where each kNoiseRun values of an area lie, to the end of its last piece.
struct Places {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the first `count` are read
  Places(const Area area, int pitch) {
    static_assert(kNoiseRun == kLeastBlock);
    const int across = pitch / kNoiseRun;
    // Exact within a run, and without a branch, so that it vectorizes for rows of any length.
    const int reciprocal = (1 << 16) / across + 1;
    const int runs = round_up(area.extent.rows * pitch, kPieceShift) / kNoiseRun;
    for (int run = 0; run < runs; ++run) {
      const int row = run * reciprocal >> 16;
      rows[static_cast<size_t>(run)] = area.row + at_most(row, area.extent.rows - 1);
      cols[static_cast<size_t>(run)] = area.col + (run - row * across) * kNoiseRun;
    }
    count = static_cast<size_t>(runs);
  }

  PerBlock<int> rows;
  PerBlock<int> cols;
  size_t count;
};

}  // namespace pdlq::cpu
