// The words in which variants.inc says what each variant serves, and that table as types and as an array.
#pragma once

#include "schedule/tilings.h"
#include "schedule/variant.h"

namespace pdlq::variants {

using namespace tuning;  // NOLINT(google-build-using-namespace): the table names its tilings
using enum Pass;

template <std::same_as<Type>... Value>
constexpr Serves from(Value... types) {
  return one_of(&Scheme::type, types...);
}
template <std::same_as<Element>... Value>
constexpr Serves to(Value... elements) {
  return one_of(&Recipe::element, elements...);
}
constexpr Serves by(int row_shift, int col_shift) {
  return one_of(&Shifts::row_shift, row_shift) + one_of(&Shifts::col_shift, col_shift);
}

// A variant takes aligned 16-bit input unless it says otherwise. The element decides the other two.
inline constexpr Serves kUsual =
    from(Type::kBf16, Type::kFp16) + any(&ScaleRule::largest, &ScaleRule::inverse_largest);
inline constexpr Serves kBf16 = from(Type::kBf16);
inline constexpr Serves kFp16 = from(Type::kFp16);
inline constexpr Serves kFp32 = from(Type::kFp32);
inline constexpr Serves kUnaligned = any(&Scheme::unaligned);

inline constexpr Serves kBy128 = by(0, kPatchShift);
inline constexpr Serves kByGroup = one_of(&Shifts::col_shift, 5, 6, kPatchShift);
inline constexpr Serves kBySquare = by(kPatchShift, kPatchShift);
inline constexpr Serves kByRow = by(0, kWholeShift);
inline constexpr Serves kByTensor = by(kWholeShift, kWholeShift);
inline constexpr Serves kBy16x16 = by(4, 4);
inline constexpr Serves kAnyBlock = any(&Shifts::row_shift, &Shifts::col_shift);

// Formats, each with every preset, rounding and layout that it has.
inline constexpr Serves kFloatScales = any(&ScaleRule::formula, &ScaleRule::rounds_up, &Recipe::layout);
inline constexpr Serves kFp8 = kFloatScales + to(Element::kE4m3);
inline constexpr Serves kFp8E5m2 =
    kFloatScales + to(Element::kE5m2) + one_of(&ScaleRule::formula, Formula::kTe);
inline constexpr Serves kInt8 =
    kFloatScales + to(Element::kInt8) + one_of(&ScaleRule::formula, Formula::kTe, Formula::kVllmInt8);
inline constexpr Serves kMx =
    one_of(&ScaleRule::type, ScaleType::kE8m0) + by(0, 5) + any(&ScaleRule::rounds_up, &Recipe::layout);
inline constexpr Serves kMxfp8 = kMx + to(Element::kE4m3);
inline constexpr Serves kMxfp4 = kMx + to(Element::kE2m1);
inline constexpr Serves kNvfp4 = one_of(&ScaleRule::type, ScaleType::kE4m3) + to(Element::kE2m1) + by(0, 4) +
                                 one_of(&Recipe::layout, Layout::kRowMajor, Layout::kSwizzled128x4);
inline constexpr Serves kRowMajor = one_of(&Recipe::layout, Layout::kRowMajor);
inline constexpr Serves kInt4 = to(Element::kInt4) + kByGroup + any(&Recipe::layout);
// What most callers run.
inline constexpr Serves kDefault = kBf16 + to(Element::kE4m3) + kBy128 + any(&ScaleRule::rounds_up) +
                                   one_of(&Recipe::layout, Layout::kRowMajor, Layout::kColMajor4);
inline constexpr Serves kDeepGemm = kDefault + one_of(&ScaleRule::formula, Formula::kDeepGemm) +
                                    one_of(&Recipe::layout, Layout::kColMajor4, Layout::kPackedUe8m0);

inline constexpr Serves kSwiglu = one_of(&Recipe::prologue, Prologue::kSwiglu);
inline constexpr Serves kNorm =
    one_of(&Recipe::prologue, Prologue::kRmsnorm) + one_of(&Scheme::weight_type, Type::kBf16, Type::kFp16);
inline constexpr Serves kOrSwiglu = one_of(&Recipe::prologue, Prologue::kNone, Prologue::kSwiglu);
inline constexpr Serves kOrResidual = any(&Scheme::adds_residual);
inline constexpr Serves kAddNorm = kNorm + one_of(&Scheme::adds_residual, 1);
inline constexpr Serves kAllBf16 = kBf16 + one_of(&Scheme::weight_type, Type::kBf16);
inline constexpr Serves kAllFp16 = kFp16 + one_of(&Scheme::weight_type, Type::kFp16);
inline constexpr Serves kAnyWeight = any(&Scheme::weight_type);
// Trainers use bf16 and no preset.
inline constexpr Serves kTransposed = one_of(&Recipe::transposed, Transposed::kAlso, Transposed::kOnly) +
                                      kBf16 + one_of(&ScaleRule::formula, Formula::kTe);
inline constexpr Serves kAnyPreset = any(&ScaleRule::formula);
inline constexpr Serves kOrTransposed = any(&Recipe::transposed);
inline constexpr Serves kSegments = one_of(&Scheme::segments, Segments::kOffsets, Segments::kCounts);
inline constexpr Serves kOffsets = one_of(&Scheme::segments, Segments::kOffsets);
inline constexpr Serves kCounts = one_of(&Scheme::segments, Segments::kCounts);

inline constexpr Serves kAnyType = from(Type::kBf16, Type::kFp16, Type::kFp32);
inline constexpr Serves kOrEven = one_of(&ScaleRule::formula, Formula::kTe, Formula::kEven);
inline constexpr Serves kAffine = one_of(&Recipe::affine, 1);
inline constexpr Serves kOrAffine = any(&Recipe::affine);
inline constexpr Serves kSearch = one_of(&Recipe::searches, 1);
inline constexpr Serves kStochastic = one_of(&Recipe::stochastic, 1);
inline constexpr Serves kOrStochastic = any(&Recipe::stochastic);
inline constexpr Serves kHadamard = one_of(&Recipe::hadamard, 1) + kBf16;
inline constexpr Serves kOnlyTransposed = one_of(&Recipe::transposed, Transposed::kOnly);
inline constexpr Serves kBothSides = kHadamard + one_of(&Recipe::transposed, Transposed::kAlso);
inline constexpr Serves kBackward = one_of(&Recipe::prologue, Prologue::kSwigluBackward);
inline constexpr Serves kOrPadded = any(&Recipe::pad_shift);
inline constexpr Serves kOrFp16 = from(Type::kBf16, Type::kFp16);
inline constexpr Serves kOrE5m2 = to(Element::kE4m3, Element::kE5m2);
inline constexpr Serves kPaddedT = kTransposed + kOrPadded;
inline constexpr Serves kBackwardT = kPaddedT + kOrTransposed + kBackward;
inline constexpr Serves kNoisyT = kPaddedT + kOrTransposed + kStochastic;
// A trainer's options that cost a few instructions each, and so share their variants.
inline constexpr Serves kMoreT = kPaddedT + kOrFp16 + kOrE5m2;
inline constexpr Serves kSlots = one_of(&Scheme::slots, Slots::kInt32, Slots::kInt64) + kRowMajor;
inline constexpr Serves kInt64Slots = kSlots + one_of(&Scheme::slots, Slots::kInt64);
// An engine's options that cost a few instructions each, and so share their variants.
inline constexpr Serves kMore = kOrPadded + any(&Scheme::caps_amax);
inline constexpr Serves kOrKept = any(&Scheme::kept_type);
inline constexpr Serves kActivation =
    one_of(&Recipe::prologue, Prologue::kSwiglu, Prologue::kGeglu, Prologue::kRelu2) +
    any(&Scheme::shapes_gate) + kOrKept + kMore;
inline constexpr Serves kGated = one_of(&Recipe::prologue, Prologue::kSwiglu, Prologue::kGeglu) +
                                 any(&Scheme::shapes_gate) + kMore + kBf16;
inline constexpr Serves kRelu2 = one_of(&Recipe::prologue, Prologue::kRelu2);
inline constexpr Serves kGate = kSwiglu + one_of(&Scheme::shapes_gate, 1) + kBf16;
inline constexpr Serves kRouterNorm = kAddNorm + kAllBf16 + one_of(&Scheme::kept_type, Type::kBf16);
inline constexpr Serves kNormAndMore = kNorm + kOrResidual + kOrKept + kMore;

// What a tiling that stages_scales may serve, one that measures_ahead, one that widens_columns, and one that
// encodes_pairs.
inline constexpr Serves kStageable =
    kAnything + one_of(&ScaleRule::type, ScaleType::kE4m3, ScaleType::kE8m0) + none(&Shifts::row_shift) +
    one_of(&Shifts::col_shift, 4, 5) + none(&Scheme::slots);
inline constexpr Serves kMeasurable = (kUsual + kNvfp4 + kBf16 + kOrTransposed + kOrSwiglu + kOrPadded +
                                       kOrStochastic + any(&Recipe::hadamard, &Scheme::segments))
                                          .completed();
inline constexpr Serves kWidenable = kMeasurable + none(&Recipe::prologue);
inline constexpr Serves kPairable = kWidenable + none(&Recipe::stochastic);
// Patches that serve no more than this have their operands fed to them.
inline constexpr Serves kFeedable =
    kAnything + one_of(&Recipe::prologue, Prologue::kSwiglu, Prologue::kSwigluBackward) + kBf16 +
    one_of(&Shifts::row_shift, 0, kWholeShift) +
    none(&Recipe::hadamard, &Scheme::unaligned, &Scheme::kept_type, &Scheme::slots);
// What a conveyor may serve, and a tiling that owns_rows.
inline constexpr Serves kConveyable =
    (kUsual + kNvfp4 + kPaddedT + kOrSwiglu + one_of(&Scheme::segments, Segments::kNone, Segments::kOffsets))
        .completed();
inline constexpr Serves kBrieflyNormed =
    (kUsual + kFp8 + kAddNorm + kAllBf16 + one_of(&Shifts::row_shift, 0, kWholeShift) +
     one_of(&Shifts::col_shift, kPatchShift, kWholeShift) +
     one_of(&Scheme::kept_type, Type::kAbsent, Type::kBf16))
        .completed();
// What any shards may serve, and those that are whole patches.
inline constexpr Serves kShardable =
    (kUsual + kFp8 + kTransposed + kOrSwiglu + to(Element::kE4m3, Element::kE5m2, Element::kE2m1) +
     any(&ScaleRule::type) + one_of(&Shifts::row_shift, 0, kWholeShift) +
     one_of(&Shifts::col_shift, 4, 5, kWholeShift))
        .completed();
inline constexpr Serves kWhollyShardable = kShardable + kBy128;
// What a tiling for both_halves may serve.
inline constexpr Serves kHalvable = kFeedable + kBackward + none(&Shifts::row_shift);
// What a compact tiling may serve, if it is fed and if not.
inline constexpr Serves kCompactIfFed = kFeedable + kByTensor + none(&Recipe::stochastic);
inline constexpr Serves kCompactUnfed =
    kAnything + kFp32 + one_of(&Shifts::row_shift, 0, kWholeShift) +
    none(&Recipe::prologue, &Recipe::transposed, &Scheme::unaligned, &Scheme::slots);

// Each format but INT4, from any type, however it lies.
inline constexpr Serves kCommon =
    kAnyType + to(Element::kE4m3, Element::kE5m2, Element::kInt8, Element::kE2m1) + kFloatScales + kAnyBlock +
    any(&ScaleRule::type, &Recipe::saturates) + kUnaligned;

// Every option but segments, which take a walk of their own.
inline constexpr Serves kGeneral = kAnything + one_of(&Scheme::segments, Segments::kNone);
// These narrow it to what one cut can meet, so that the rest is not compiled.
inline constexpr Serves kUntransposed = one_of(&Recipe::transposed, Transposed::kNo);
inline constexpr Serves kTransforms = kUntransposed + one_of(&Recipe::hadamard, 1);  // under the amax alone
inline constexpr Serves kNoSlots = one_of(&Scheme::slots, Slots::kNone);
inline constexpr Serves kToBytes = to(Element::kE4m3, Element::kE5m2, Element::kInt8);
inline constexpr Serves kSpansRows = to(Element::kE4m3, Element::kE5m2, Element::kInt8, Element::kE2m1) +
                                     none(&Recipe::affine, &Recipe::searches) + kNoSlots;
inline constexpr Serves kWholeRows =
    kByRow + kToBytes + one_of(&ScaleRule::type, ScaleType::kFloat32) + none(&Recipe::searches);
constexpr Serves prologues_that(bool normalize) {
  Serves serves;
  serves.values[option_of(&Recipe::prologue)] = prologues_with(&PrologueTraits::normalizes, normalize);
  return serves;
}
inline constexpr Serves kNoNorm = prologues_that(false) + none(&Scheme::adds_residual);
inline constexpr Serves kOnlyNorm = prologues_that(true) + kUntransposed + none(&Recipe::hadamard);

// Each form of table is a kernel to build and load, so a variant has only those that its callers need.
inline constexpr TableForms kOne(TableForm::kSingle);
inline constexpr TableForms kOneOrTwo(TableForm::kSingle, TableForm::kPair);
inline constexpr TableForms kFew(TableForm::kSmall);
inline constexpr TableForms kMany(TableForm::kSmall, TableForm::kLarge);
inline constexpr TableForms kPlans(TableForm::kSmall, TableForm::kLarge, TableForm::kMemory);
inline constexpr TableForms kOneOrPlans(TableForm::kSingle, TableForm::kLarge, TableForm::kMemory);
inline constexpr TableForms kLongList(TableForm::kLarge);
inline constexpr TableForms kLongLists(TableForm::kLarge, TableForm::kMemory);
inline constexpr TableForms kEveryForm(TableForm::kSingle, TableForm::kSmall, TableForm::kMedium,
                                       TableForm::kLarge, TableForm::kTwins, TableForm::kMemory);

enum class Index : size_t {
#define PDLQ_VARIANT(name, ...) name,
#include "schedule/variants.inc"
#undef PDLQ_VARIANT
  kEnd,
};

// If its type were deduced, nvcc would spell out megabytes of conditions for the host's compiler.
inline constexpr std::array<Variant, static_cast<size_t>(Index::kEnd)> kAll = {
#define PDLQ_VARIANT(name, pass, tiling, serves, tables, registers) \
  Variant{#name, pass, tiling, (kUsual + (serves)).completed(), tables, registers},
#include "schedule/variants.inc"
#undef PDLQ_VARIANT
};

// A type for each puts its name in its kernels', where a profiler shows it.
#define PDLQ_VARIANT(name, ...)                                      \
  struct name {                                                      \
    static constexpr auto kIndex = static_cast<size_t>(Index::name); \
  };
#include "schedule/variants.inc"
#undef PDLQ_VARIANT

}  // namespace pdlq::variants
