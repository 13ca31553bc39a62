// Which tile of its family a CTA of a meeting reads next, and why.
//
// Most read only their own. But of a family of patches that the GPU cannot hold, only the first are held.
// Their CTAs begin by scouting the others: they measure them and count them in. Those others' own CTAs are
// late, and count nothing.
#pragma once

#include "cuda/warp/device.cuh"
#include "schedule/tuning.h"

namespace pdlq::cuda {

// Stands for a CTA's own tile among the numbers of its family's, which are all under 2^30.
inline constexpr uint32_t kOwnTile = 1U << 31;

// A CTA's place in its family.
struct Rank {
  uint32_t own;
  uint32_t tiles;
  uint32_t resident;  // the CTAs that run at once
};

template <bool kMayScout>
class Errand {
 public:
  static PDLQ_DEVICE Errand first(const Rank& rank) {
    if (!kMayScout || rank.tiles <= rank.resident) [[likely]]
      return Errand(kOwnTile | kArrives);
    return rank.own < holders(rank) ? Errand(rank.own).after_scouting(rank) : Errand(kLate);
  }

  // For a tile that the meeting has ordered.
  PDLQ_DEVICE explicit Errand(uint32_t tile) : word_(tile) {}

  [[nodiscard]] PDLQ_DEVICE Errand after_scouting(const Rank& rank) const {
    const uint32_t next = number() + holders(rank);
    return Errand((next < rank.tiles ? next : kOwnTile) | kArrives);
  }

  [[nodiscard]] PDLQ_DEVICE bool is_own() const { return word_ >= kOwnTile; }
  [[nodiscard]] PDLQ_DEVICE bool arrives() const { return (word_ & kArrives) != 0; }
  [[nodiscard]] PDLQ_DEVICE bool scouts() const { return kMayScout && !is_own() && arrives(); }
  [[nodiscard]] PDLQ_DEVICE bool knows_amax() const { return word_ == kOwnTile; }

  // Of a tile that is not its own.
  [[nodiscard]] PDLQ_DEVICE uint32_t number() const { return kMayScout ? word_ & ~kArrives : word_; }

 private:
  static constexpr uint32_t kArrives = 1U << 30;
  static constexpr uint32_t kLate = kOwnTile + 1;

  static PDLQ_DEVICE uint32_t holders(const Rank& rank) {
    return (rank.resident * tuning::kHeldSixteenths + 15) / 16;
  }

  uint32_t word_;
};

}  // namespace pdlq::cuda
