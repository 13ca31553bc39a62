// Whether any variant of the unit that is being compiled has an option. These come before the tests that
// guard much code.
//
// Narrowing drops the same code in the end. But the compiler sees that only after it has inlined all of a
// body for each kernel, which takes a third of its time. It does not look into a function first, so these
// must be constants that the test itself names.
#pragma once

#include "schedule/units.h"

namespace pdlq::cuda::unit {

#ifdef PDLQ_UNIT
inline constexpr Serves kServes = variants::kUnits[PDLQ_UNIT];
#else  // for a tool that reads one header alone
inline constexpr Serves kServes = kAnything;
#endif

constexpr bool has(auto field, auto value) {
  return (kServes.values_of(option_of(field)) >> static_cast<int>(value) & 1U) != 0;
}
constexpr bool uses(auto field) { return kServes.values_of(option_of(field)) != 1; }
constexpr bool has_prologue_that(bool PrologueTraits::* trait) {
  return (kServes.values_of(option_of(&Recipe::prologue)) & prologues_with(trait, true)) != 0;
}

template <Element kElement>
inline constexpr bool kEncodes = has(&Recipe::element, kElement);  // NOLINT(*-c-style-cast): there is none
inline constexpr bool kE2m1 = kEncodes<Element::kE2m1>;
inline constexpr bool kInt4 = kEncodes<Element::kInt4>;
inline constexpr bool kNibbles = kE2m1 || kInt4;
inline constexpr bool kBytes =
    kEncodes<Element::kE4m3> || kEncodes<Element::kE5m2> || kEncodes<Element::kInt8>;

template <Prologue kPrologue>
inline constexpr bool kApplies = has(&Recipe::prologue, kPrologue);  // NOLINT(*-c-style-cast): likewise
inline constexpr bool kAnyPrologue = uses(&Recipe::prologue);
inline constexpr bool kNormalizes = has_prologue_that(&PrologueTraits::normalizes);
inline constexpr bool kDifferentiates = has_prologue_that(&PrologueTraits::differentiates);
inline constexpr bool kShapesGate = uses(&Scheme::shapes_gate);
inline constexpr bool kKeeps = uses(&Scheme::kept_type);

inline constexpr bool kTallBlocks = uses(&Shifts::row_shift);
inline constexpr bool kSquareBlocks =
    has(&Shifts::row_shift, kChunkShift) || has(&Shifts::row_shift, kPatchShift);
inline constexpr bool kTransposes = uses(&Recipe::transposed);
inline constexpr bool kHadamard = uses(&Recipe::hadamard);
inline constexpr bool kStochastic = uses(&Recipe::stochastic);
inline constexpr bool kSaturates = uses(&Recipe::saturates);
inline constexpr bool kAffine = uses(&Recipe::affine);
inline constexpr bool kSearches = uses(&Recipe::searches);
inline constexpr bool kUnaligned = uses(&Scheme::unaligned);

}  // namespace pdlq::cuda::unit
