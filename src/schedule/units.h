// The variants compile in units, side by side. Those of a unit are alike, so that it can leave out the code
// that none of them runs: see cuda/warp/unit.cuh.
#pragma once

#include "schedule/variants.h"

namespace pdlq::variants {

// Any scheme with no prologue or transpose, and none of the rarer options.
inline constexpr Serves kLean =
    kAnything + none(&Recipe::prologue, &Recipe::transposed, &Recipe::saturates, &Recipe::stochastic,
                     &Recipe::hadamard, &Recipe::affine, &Recipe::searches, &Scheme::adds_residual,
                     &Scheme::unaligned, &Scheme::shapes_gate, &Scheme::kept_type);
inline constexpr Serves kToFp4 = to(Element::kE2m1);
inline constexpr Serves kToEither = to(Element::kE4m3, Element::kE5m2, Element::kE2m1);
inline constexpr Serves kWithinRows = none(&Shifts::row_shift);
inline constexpr Serves kNoSquares = one_of(&Shifts::row_shift, 0, kWholeShift);
inline constexpr Serves kOrSwigluOrNorm =
    one_of(&Recipe::prologue, Prologue::kNone, Prologue::kSwiglu, Prologue::kRmsnorm) + kOrResidual;

// A variant goes to the first unit that serves all that it does. The tests plant faults in the default
// recipe's. CMake reads the array's size.
inline constexpr std::array<Serves, 14> kUnits = {
    (kUsual + kDefault).completed(),
    kLean + kNoSquares + to(Element::kE4m3),
    kLean + kNoSquares + to(Element::kE4m3) + kOrSwiglu,
    kLean + kNoSquares + kToBytes + kOrSwigluOrNorm,
    kLean + kWithinRows + kToFp4,
    kLean + kWithinRows + kToFp4 + kOrSwigluOrNorm,
    kLean + kWithinRows + kToEither + kOrTransposed + kOrSwiglu,
    kLean + kToEither + kOrTransposed + kOrSwiglu,
    kLean + kWithinRows + kToEither + kOrTransposed + kOrStochastic + any(&Recipe::hadamard),
    kLean + kWithinRows + kOrAffine + any(&Recipe::searches),
    kLean + kOrAffine + kUnaligned,
    kLean + kOrE5m2 + kOrTransposed + any(&Recipe::prologue, &Scheme::shapes_gate) + kOrResidual + kOrKept,
    kLean + kOrTransposed + kOrSwigluOrNorm + kUnaligned + any(&Recipe::saturates),
    kAnything,
};
static_assert(kUnits.back().contains(kAnything));

// Indexed as kAll is.
inline constexpr auto kUnitOf = [] {
  std::array<size_t, kAll.size()> units{};
  for (size_t index = 0; index < kAll.size(); ++index) {
    while (!kUnits[units[index]].contains(kAll[index].serves)) ++units[index];
  }
  return units;
}();

}  // namespace pdlq::variants
