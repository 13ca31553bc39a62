// Compiles a body for the schemes that agree with some facts.
#pragma once

#include "cuda/facts.cuh"
#include "cuda/launch.cuh"
#include "cuda/variant.h"
#include "cuda/walks.cuh"

namespace pdlq::cuda {

// The tables that a variant has entries for, besides MemoryTable. Each entry is a kernel to compile, so only
// variants that are called on small tensors have them all.
template <class... Table>
struct TableList {};
using FewTables = TableList<SmallTable, LargeTable>;
using WithSingle = TableList<SingleTable, SmallTable, LargeTable>;
using EveryTable = TableList<SingleTable, SmallTable, MediumTable, LargeTable>;

// A job in memory is read into registers, where a parameter is used in place.
inline constexpr int kRegistersForJob = 16;

template <template <class, class, class> class Walk, Pass kPass, class Body, int kRegisters, class Facts,
          class... Table>
Variant make_variant(TableList<Table...> /*tables*/) {
  constexpr int kThreads = Body::kTiling.threads;
  return {kPass,
          Body::kTiling,
          kRegisters,
          with_facts<Facts>,
          {Variant::Entry{Table::kCapacity,
                          reinterpret_cast<const void*>(
                              entry<Table, Walk<Body, Facts, Table>, kThreads, kRegisters>)}...},
          reinterpret_cast<const void*>(
              entry<MemoryTable, Walk<Body, Facts, MemoryTable>, kThreads, kRegisters + kRegistersForJob>)};
}

// kRegisters sets how many blocks fit on a multiprocessor, and so must be enough to avoid a spill.
template <class Body, int kRegisters, class Facts, Pass kPass = Pass::kCast, class Tables = FewTables>
Variant each_tile() {
  return make_variant<EachTile, kPass, Body, kRegisters, All<Facts, Unsegmented>>(Tables{});
}

template <class Body, int kRegisters, class Facts, Pass kPass = Pass::kCast, class Tables = FewTables>
Variant over_segments() {
  return make_variant<OverSegments, kPass, Body, kRegisters, All<Facts, Segmented>>(Tables{});
}

template <class Body, int kRegisters, class Facts>
Variant ticketed() {
  return make_variant<Ticketed, Pass::kAmaxThenCast, Body, kRegisters, All<Facts, Unsegmented>>(FewTables{});
}

}  // namespace pdlq::cuda
