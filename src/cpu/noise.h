// What each instruction set's stochastic rounding shares.
#pragma once

#include "cpu/run.h"
#include "numerics/noise.h"

namespace pdlq::cpu {

template <class Encoding>
inline constexpr bool kTakesNoise =
    Encoding::kElement == Element::kE4m3 || Encoding::kElement == Element::kE2m1;

// Where each kNoiseRun values of an area lie, and some more up to a multiple of kStep.
struct Places {
  static constexpr int kStepShift = 4;
  static constexpr int kStep = 1 << kStepShift;

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the first `count` are read
  Places(const Area area, int pitch) {
    static_assert(kNoiseRun == kLeastBlock);
    const int runs = round_up(area.extent.rows * pitch / kNoiseRun, kStepShift);
    BlockOfUnit row_of(pitch);
    for (int run = 0; run < runs; ++run) {
      const auto row = static_cast<int>(row_of.next());
      rows[static_cast<size_t>(run)] = area.row + at_most(row, area.extent.rows - 1);
      cols[static_cast<size_t>(run)] = area.col + (run * kNoiseRun - row * pitch);
    }
    count = static_cast<size_t>(runs);
  }

  PerBlock<int> rows;
  PerBlock<int> cols;
  size_t count;
};

}  // namespace pdlq::cpu
