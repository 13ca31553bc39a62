// Turns rows of schedule/variants.inc into kernels.
#pragma once

#include "cuda/bodies/bands.cuh"
#include "cuda/bodies/brief_norm.cuh"
#include "cuda/bodies/clear.cuh"
#include "cuda/bodies/compact_patches.cuh"
#include "cuda/bodies/decode.cuh"
#include "cuda/bodies/fed_patches.cuh"
#include "cuda/bodies/gradient_patches.cuh"
#include "cuda/bodies/long_rows.cuh"
#include "cuda/bodies/rows.cuh"
#include "cuda/bodies/shards.cuh"
#include "cuda/bodies/sides.cuh"
#include "cuda/grid/clearing.cuh"
#include "cuda/grid/conveyor.cuh"
#include "cuda/grid/holder.cuh"
#include "cuda/grid/spacing.cuh"
#include "cuda/grid/walks.cuh"
#include "cuda/launch.cuh"
#include "cuda/variants/entries.h"
#include "cuda/variants/narrow.cuh"
#include "schedule/units.h"

namespace pdlq::cuda {

template <Pass kPass, Tiling kTiling, bool kIsFed>
using PatchesFor = std::conditional_t<
    kIsFed, std::conditional_t<kTiling.both_halves, GradientPatches<kTiling>, FedPatches<kPass, kTiling>>,
    std::conditional_t<kTiling.both_sides, Sides<kPass, kTiling>,
                       std::conditional_t<kTiling.is_compact, CompactPatches<kTiling>, Patches<kTiling>>>>;

template <Pass kPass, Tiling kTiling, bool kIsFed>
using BodyFor = std::conditional_t<
    kPass == Pass::kDequantize, Decode<kTiling>,
    // In the order of Cut.
    std::tuple_element_t<
        static_cast<size_t>(kTiling.cut),
        std::tuple<
            Clear, Strips<kTiling>, std::conditional_t<kTiling.owns_rows, BriefNorm<kTiling>, Rows<kTiling>>,
            LongRows<kTiling>, PatchesFor<kPass, kTiling, kIsFed>, Bands<kTiling>, Shards<kPass, kTiling>>>>;

template <class Name>
struct Compiled {
  static constexpr Variant kVariant = variants::kAll[Name::kIndex];
  static constexpr Pass kPass = kVariant.pass;
  static constexpr Tiling kTiling = kVariant.tiling;
  static constexpr bool kStrides = kVariant.strides();
  static constexpr bool kIsFed = variants::kFeedable.contains(kVariant.serves);
  static constexpr bool kTriesShares = kVariant.tries_shares();
  // Elsewhere the loop for it may spill.
  static constexpr bool kCastsEarly = kTiling.casts_early && kSpareRegisters == 0;
  // A turn depends on the CTAs that run at once, which are known only where the registers are tuned. After an
  // activation or a transform turns gain nothing.
  static constexpr bool kTakesTurns = kPass == Pass::kAmaxThenCast &&
                                      (kTiling.cut == Cut::kPatches || kTiling.tickets) &&
                                      kVariant.serves.values_of(option_of(&Recipe::prologue)) == 1 &&
                                      !kTiling.both_sides && !kTiling.conveys() && kSpareRegisters == 0;
  static_assert(kTiling.chunk_shift == kChunkShift || kPass == Pass::kDequantize ||
                    kVariant.serves.values_of(option_of(&Scheme::unaligned)) == 1,
                "short chunks must be aligned");
  static_assert(kTiling.chunk_shift == kChunkShift ||
                    kVariant.serves.values_of(option_of(&Recipe::stochastic)) == 1 ||
                    kPass == Pass::kDequantize,
                "noise comes in whole chunks");
  static_assert(!kTiling.trims || (kTiling.clusters && kTiling.cut == Cut::kRows), "only rows have spans");
  static_assert(!kTiling.clusters || kVariant.serves.values_of(option_of(&Recipe::affine)) == 1,
                "a cluster merges no range");

  static_assert(kTiling.cut != Cut::kPatches || kTiling.chunks == tuning::kPatches.chunks ||
                    kTiling.conveys() ||
                    (kTiling.measures_ahead && kVariant.serves.values_of(option_of(&Recipe::prologue)) == 1),
                "PatchSide and Feed give a warp 16 rows");

  static_assert(!kTiling.measures_ahead || variants::kMeasurable.contains(kVariant.serves),
                "a block must be a chunk, whose amax is a bfloat16 or comes from a Feed");
  static_assert(!kTiling.measures_ahead ||
                    (kTiling.both_sides ? kPass == Pass::kAmaxThenCast
                                        : kVariant.serves.values_of(option_of(&Recipe::hadamard)) == 1),
                "a transform's amaxes come only from a meeting of both sides");
  static_assert(!kTiling.casts_early || (kPass == Pass::kAmaxThenCast && kTiling.measures_ahead &&
                                         kTiling.scouts() && !kTiling.both_sides && !kIsFed),
                "only Patches can cast their plain side twice");
  static_assert(!kTiling.widens_columns ||
                    (kTiling.measures_ahead && variants::kWidenable.contains(kVariant.serves)),
                "WideColumns reads a stage of bfloat16");
  static_assert(!kTiling.encodes_pairs ||
                    (kPass == Pass::kAmaxThenCast && (kTiling.measures_ahead || kTiling.conveys()) &&
                     variants::kPairable.contains(kVariant.serves)),
                "Factors need values that are bfloat16, and their own amax");
  static_assert(!kTiling.conveys() || kTiling.encodes_pairs != kIsFed, "Swatches of bfloat16 encode pairs");
  static_assert(!kTiling.stages_scales || variants::kStageable.contains(kVariant.serves),
                "ScaleStage holds a byte for each block of a row");
  static_assert(!kTiling.both_sides || kVariant.serves.values_of(option_of(&Recipe::prologue)) == 1,
                "the sides share no prologue");
  static_assert(!kTiling.measures_ahead || kPass == Pass::kAmaxThenCast ||
                    (!kIsFed && kVariant.serves.values_of(option_of(&Recipe::stochastic)) == 1),
                "only in a meeting does a barrier come between a Feed or PostedNoise and the cast");
  static_assert(!kTiling.is_compact ||
                    (kPass == Pass::kAmaxThenCast && !kTiling.stages_scales &&
                     (kIsFed ? variants::kCompactIfFed : variants::kCompactUnfed).contains(kVariant.serves)),
                "a compact stage holds float32, and only codes are read down its columns");
  static_assert(!kTiling.both_halves || (kPass == Pass::kCast && !kTiling.stages_scales &&
                                         variants::kHalvable.contains(kVariant.serves)),
                "neither ScaleStage nor Mirror has room for two patches");
  static_assert(!kTiling.conveys() ||
                    (kPass == Pass::kAmaxThenCast && variants::kConveyable.contains(kVariant.serves)),
                "Swatches cast NVFP4 with a transpose, and nothing more");
  static_assert(kTiling.cut != Cut::kShards ||
                    (kTiling.threads * kChunk == kPatch * kPatch ? variants::kWhollyShardable
                                                                 : variants::kShardable)
                        .contains(kVariant.serves),
                "Shards have aligned input, and whole blocks on either side");
  static_assert(!kTiling.owns_rows || variants::kBrieflyNormed.contains(kVariant.serves),
                "BriefNorm has only bfloat16 operands, and no block of a whole row");

  using Body =
      std::conditional_t<kTiling.conveys(), Swatches<kTiling.bays, kIsFed ? Type::kFp32 : Type::kBf16>,
                         BodyFor<kPass, kTiling, kIsFed>>;
  using Holder = cuda::Holder<Body>;
  template <class Table>
  using Work = std::conditional_t<kTiling.conveys(), Conveyor<Compiled, Table>,
                                  std::conditional_t<kVariant.walks_segments(), OverSegments<Compiled, Table>,
                                                     EachTile<Compiled, Table>>>;
  template <class Table>
  static constexpr Bounds kBounds{kTiling.most_threads,
                                  kVariant.registers + (Table::kInMemory ? kRegistersForJob : 0) +
                                      (kLanesReadJob<Compiled, Table> ? kRegistersForJob / 2 : 0)};
  // Whether `entry` has a second copy of the work. Only a pair's kernel is short enough to gain by it.
  template <class Table>
  static constexpr bool kCopiesForNoRoles = std::same_as<Table, PairTable>;

  static PDLQ_DEVICE Scheme scheme(const Header& header) {
    return narrowed<kVariant.serves>(header.scheme, std::make_index_sequence<kOptions>{});
  }

  // For waves of patches that go long without a load in flight: after a prologue, or in meetings.
  static PDLQ_DEVICE void start_in_turn(const Header& header) {
    if constexpr (kTiling.cut == Cut::kPatches && !kTiling.conveys()) {
      const bool has_prologue = combines(scheme(header));
      if ((kMeets<Compiled> || has_prologue) && header.stagger != 0)
        stagger(header, has_prologue, kMeets<Compiled>);
    }
  }

  static PDLQ_DEVICE uint32_t birth() { return kTakesTurns ? cycle() : 0; }

  static PDLQ_DEVICE void end_in_turn(const Header& header, uint32_t birth) {
    if constexpr (kTakesTurns) await_turn(header, birth);
  }

  static PDLQ_DEVICE Tiling tiling() {
    constexpr Tiling kDeclared = kTiling;
    Tiling launched = kDeclared;
    if (kDeclared.most_threads != kDeclared.threads) launched.threads = static_cast<int>(blockDim.x);
    __builtin_assume(launched.threads >= kDeclared.threads);
    return launched;
  }
};

template <class Name, size_t kForm>
const void* entry_if_wanted() {
  if constexpr (variants::kAll[Name::kIndex].tables.has(static_cast<TableForm>(kForm))) {
    return reinterpret_cast<const void*>(entry<Compiled<Name>, std::tuple_element_t<kForm, TableTypes>>);
  } else {
    return nullptr;
  }
}

template <bool kIsMember, class Name, size_t... kForm>
void add_variant(std::span<Entries> entries, std::index_sequence<kForm...> /*forms*/) {
  if constexpr (kIsMember) entries[Name::kIndex] = {entry_if_wanted<Name, kForm>()...};
}

template <size_t kUnit>
void add_entries(std::span<Entries> entries) {
#define PDLQ_VARIANT(name, ...)                                                    \
  add_variant<variants::kUnitOf[variants::name::kIndex] == kUnit, variants::name>( \
      entries, std::make_index_sequence<kTableForms>{});
#include "schedule/variants.inc"
#undef PDLQ_VARIANT
}

}  // namespace pdlq::cuda
