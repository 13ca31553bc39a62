// What each instruction set's stochastic rounding shares.
#pragma once

#include "cpu/run.h"
#include "numerics/noise.h"

namespace pdlq::cpu {

template <class Encoding>
inline constexpr bool kTakesNoise =
    Encoding::kElement == Element::kE4m3 || Encoding::kElement == Element::kE2m1;

// Stochastic rounding counts a size in 256ths of a step, so that a byte of noise adds as it is.
template <class Encoding>
inline constexpr uint32_t kNoisyBinade = 256 << Encoding::kFractionBits;

// Where each unit of an area lies, and some more up to a multiple of kStep.
struct Places {
  static constexpr int kStepShift = 4;
  static constexpr int kStep = 1 << kStepShift;

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the first `count` are read
  Places(const Area area, int pitch) {
    static_assert(kNoiseRun == kLeastBlock);
    const int units = round_up(area.extent.rows * pitch / kNoiseRun, kStepShift);
    BlockOfUnit row_of(pitch);
    for (int unit = 0; unit < units; ++unit) {
      const auto row = static_cast<int>(row_of.next());
      rows[static_cast<size_t>(unit)] = area.row + at_most(row, area.extent.rows - 1);
      cols[static_cast<size_t>(unit)] = area.col + (unit * kNoiseRun - row * pitch);
    }
    count = static_cast<size_t>(units);
  }

  PerBlock<int> rows;
  PerBlock<int> cols;
  size_t count;
};

}  // namespace pdlq::cpu
