// A group as an ordered list of kernel launches.
#pragma once

#include <span>
#include <vector>

#include "schedule/variant.h"

namespace pdlq {

// What planning needs to know of a GPU and its compiled kernels. The defaults are an H100's.
struct Gpu {
  int multiprocessors = 132;
  int shared_bytes_per_cta = 227 << 10;
  int shared_bytes_per_multiprocessor = 228 << 10;
  int spare_registers = 0;  // that its kernels may take beyond their variant's
  bool has_pdl = true;      // and clusters, which came with it
};

// What the driver takes of a CTA's shared memory.
inline constexpr int kDriverSharedBytes = 1 << 10;
// The most that it and a kernel's own variables take of a CTA's shared memory.
inline constexpr int kMostReservedSharedBytes = 8 << 10;

// What runs a launch.
struct Kernel {
  const Variant* variant = nullptr;
  Scheme scheme;
  Tiling tiling;    // the variant's, with this launch's threads
  int cluster = 1;  // in CTAs

  [[nodiscard]] Pass pass() const { return variant->pass; }
};

// One item's part in a launch: `copies` of its tensors, where the item's own is number 0 and its twins
// follow.
struct Member {
  uint32_t item;
  uint32_t first_copy = 0;
  uint32_t copies = 1;
  uint32_t ctas = 0;      // of each copy
  TileRange family = {};  // under Pass::kAmaxThenCast
};

struct Launch {
  Kernel kernel;
  TableForm table = TableForm::kSingle;
  size_t first_member = 0;
  uint32_t member_count = 0;
  uint32_t tensors = 0;
  uint32_t ctas = 0;      // the members' sum, or for a pair twice the larger
  uint32_t resident = 0;  // the CTAs that an idle GPU runs at once
  uint32_t lag = 0;       // under tickets, the further CTAs by which the casts trail the amaxes
  uint32_t fetchers = 0;  // of a clear: see head_start.h
  int shared_bytes = 0;
  Cache reads = Cache::kNormal;  // for patches
  uint8_t stagger = 0;           // the cycles between two CTAs, if any: see cuda/grid/spacing.cuh
  uint16_t guessers = 0;         // see cuda/grid/shares.cuh
  bool depends = false;  // touches memory that an earlier launch of the group touches, or the workspace

  // The CTAs that it starts. A conveyor's `ctas` count its tiles, of which each CTA takes many.
  [[nodiscard]] uint32_t grid() const {
    return kernel.tiling.conveys() ? at_most(ctas, resident) : at_least(ctas + lag, fetchers);
  }
};

struct Schedule {
  std::vector<Launch> launches;
  std::vector<Member> members;

  [[nodiscard]] std::span<const Member> members_of(const Launch& launch) const {
    return std::span(members).subspan(launch.first_member, launch.member_count);
  }
};

}  // namespace pdlq
