// Specializing without copying. A body reads its scheme at run time. A variant passes the scheme through
// a function that overwrites some fields with constants, which the compiler then folds; it serves exactly the
// schemes that this leaves unchanged.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/variant.h"
#include "cuda/walks.cuh"

namespace pdlq::cuda {

template <class... Facts>
struct Known {
  static PDLQ_SHARED Scheme fix(Scheme scheme) {
    (Facts::fix(scheme), ...);
    return scheme;
  }
};

// Facts that are themselves lists of facts.
template <class... Facts>
struct All {
  static PDLQ_SHARED void fix(Scheme& scheme) { (Facts::fix(scheme), ...); }
};

template <Type kType>
struct TypeIs {
  static PDLQ_SHARED void fix(Scheme& scheme) { scheme.type = kType; }
};

struct SixteenBits {
  static PDLQ_SHARED void fix(Scheme& scheme) {
    scheme.type = scheme.type == Type::kFp16 ? Type::kFp16 : Type::kBf16;
  }
};

template <Prologue kPrologue>
struct PrologueIs {
  static PDLQ_SHARED void fix(Scheme& scheme) { scheme.recipe.prologue = kPrologue; }
};

struct NoNorm {
  static PDLQ_SHARED void fix(Scheme& scheme) {
    scheme.recipe.prologue =
        scheme.recipe.prologue == Prologue::kSwiglu ? Prologue::kSwiglu : Prologue::kNone;
  }
};

template <Transposed kTransposed>
struct TransposedIs {
  static PDLQ_SHARED void fix(Scheme& scheme) { scheme.recipe.transposed = kTransposed; }
};

template <int kRowShift, int kColShift>
struct BlockIs {
  static PDLQ_SHARED void fix(Scheme& scheme) { scheme.recipe.block = {kRowShift, kColShift}; }
};

template <class Encoding, Formula kFormula>
struct FormatIs {
  static PDLQ_SHARED void fix(Scheme& scheme) {
    constexpr float kInverse = 1.0F / Encoding::kLargest;
    scheme.recipe.element = Encoding::kElement;
    scheme.recipe.rule = {kFormula, Encoding::kLargest, kInverse, scheme.recipe.rule.rounds_up};
  }
};

// Leaves two layouts.
template <Layout kOther>
struct RowMajorOr {
  static PDLQ_SHARED void fix(Scheme& scheme) {
    scheme.recipe.layout = scheme.recipe.layout == kOther ? kOther : Layout::kRowMajor;
  }
};

struct Propagates {
  static PDLQ_SHARED void fix(Scheme& scheme) { scheme.recipe.saturates = 0; }
};

struct Unsegmented {
  static PDLQ_SHARED void fix(Scheme& scheme) { scheme.segments = Segments::kNone; }
};

struct Segmented {
  static PDLQ_SHARED void fix(Scheme& scheme) {
    scheme.segments = scheme.segments == Segments::kCounts ? Segments::kCounts : Segments::kOffsets;
  }
};

using Fp32 = TypeIs<Type::kFp32>;
using NoPrologue = PrologueIs<Prologue::kNone>;
using Swiglu = PrologueIs<Prologue::kSwiglu>;
using Rmsnorm = PrologueIs<Prologue::kRmsnorm>;
using Untransposed = TransposedIs<Transposed::kNo>;
using Plain = All<NoPrologue, Untransposed>;

// The commonest input, in a format of the default numerics.
template <class Encoding, Formula kFormula, int kRowShift, int kColShift, Layout kLayout>
using Bf16To = All<TypeIs<Type::kBf16>, Propagates, FormatIs<Encoding, kFormula>,
                   BlockIs<kRowShift, kColShift>, RowMajorOr<kLayout>>;
using Fp8By128 = Bf16To<E4m3, Formula::kTe, 0, kTileShift, Layout::kColMajor4>;

// The tables that a variant has entries for, besides MemoryTable. Each entry is a kernel to compile, so only
// variants that are called on small tensors have them all.
template <class... Table>
struct TableList {};
using FewTables = TableList<SmallTable, LargeTable>;
using WithSingle = TableList<SingleTable, SmallTable, LargeTable>;
using EveryTable = TableList<SingleTable, SmallTable, MediumTable, LargeTable>;

template <template <class, class, class> class Walk, Pass kPass, class Body, int kRegisters, class Facts,
          class... Table>
Variant make_variant(TableList<Table...> /*tables*/) {
  return {kPass,
          Body::kTiling,
          kRegisters,
          Facts::fix,
          {Variant::Entry{Table::kCapacity, reinterpret_cast<const void*>(
                                                entry<Table, Walk<Body, Facts, Table>, kRegisters>)}...},
          reinterpret_cast<const void*>(entry<MemoryTable, Walk<Body, Facts, MemoryTable>, kRegisters>)};
}

// kRegisters sets how many blocks fit on a multiprocessor: the fewest that the variant needs without a spill.
template <class Body, int kRegisters, class Facts, Pass kPass = Pass::kCast, class Tables = FewTables>
Variant each_tile() {
  return make_variant<EachTile, kPass, Body, kRegisters, Known<Facts, Unsegmented>>(Tables{});
}

template <class Body, int kRegisters, class Facts, Pass kPass = Pass::kCast, class Tables = FewTables>
Variant over_segments() {
  return make_variant<OverSegments, kPass, Body, kRegisters, Known<Facts, Segmented>>(Tables{});
}

template <class Body, int kRegisters, class Facts>
Variant ticketed() {
  return make_variant<Ticketed, Pass::kAmaxThenCast, Body, kRegisters, Known<Facts, Unsegmented>>(
      FewTables{});
}

}  // namespace pdlq::cuda
