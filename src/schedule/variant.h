// A variant is a kernel body compiled for a set of schemes, with a kernel for each of its forms of table.
#pragma once

#include "model/tiling.h"
#include "schedule/serves.h"

namespace pdlq {

// The forms in which a launch is told its tensors.
enum class TableForm : uint8_t {
  kSingle,  // one job; this and the next three are in the kernel's parameter, smallest first
  kSmall,
  kMedium,
  kLarge,
  kTwins,   // one job, with many tensors' buffers
  kPair,    // two jobs, such as K and V
  kMemory,  // a plan's, in device memory
};
inline constexpr size_t kTableForms = 7;

struct TableForms {
  template <std::same_as<TableForm>... Form>
  constexpr explicit TableForms(Form... forms) : bits(((1U << static_cast<int>(forms)) | ...)) {}

  [[nodiscard]] constexpr bool has(TableForm form) const {
    return (bits >> static_cast<int>(form) & 1U) != 0;
  }

  uint32_t bits;
};

struct Variant {
  const char* name;
  Pass pass;
  Tiling tiling;
  Serves serves;
  TableForms tables;  // a group that overflows the largest takes several launches
  int registers;      // sets how many CTAs fit on a multiprocessor, and must be enough to avoid a spill

  [[nodiscard]] constexpr bool takes(Segments segments) const {
    constexpr size_t kOption = option_of(&Scheme::segments);
    return (serves.values_of(kOption) >> static_cast<int>(segments) & 1U) != 0;
  }

  [[nodiscard]] constexpr bool walks_segments() const {
    constexpr size_t kOption = option_of(&Scheme::segments);
    return serves.values_of(kOption) != 1;
  }

  // Most slabs' rows are dead, so under counts each CTA takes tile after tile. So it does where segments are
  // joined. Any other variant for offsets alone has a CTA for each tile that there may be, which keeps tiles
  // in order and multiprocessors evenly loaded.
  [[nodiscard]] constexpr bool strides() const { return tiling.joins_segments || takes(Segments::kCounts); }

  [[nodiscard]] constexpr bool tries_shares() const {
    return tiling.tries_shares && !tiling.is_rolled && takes(Segments::kCounts);
  }
};

// A job in memory is read into registers, where a parameter is used in place.
inline constexpr int kRegistersForJob = 16;

// The threads that a multiprocessor has registers for. Each of its four quarters holds whole warps.
constexpr int resident_threads(int registers) { return at_most(512 / registers * 128, 2048); }

}  // namespace pdlq
