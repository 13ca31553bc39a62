// One segment's words of a family's workspace, by which CTAs find its amax together and hand out its tiles.
//
// No fence is needed, and one would cost each tile several trips to L2. A tile raises a running maximum, and
// then adds to one word both a count of one and as much as it raised the maximum. Those rises sum to the
// amax, so one load tells whether all tiles are in and what they found.
#pragma once

#include "cuda/warp/reductions.cuh"

namespace pdlq::cuda {

class Counters {
 public:
  // Only another launch on the same words, which the caller must not make, can keep a wait going for this
  // many looks, which take seconds. It ends in a trap and not in a hang.
  static constexpr uint32_t kMostLooks = 1U << 22;
  static PDLQ_DEVICE void give_up() { __trap(); }

  // The tallies: of tiles that their own CTAs have measured, and of those that others have measured again.
  static constexpr int kArrivals = 0;
  static constexpr int kReports = 1;

  PDLQ_DEVICE Counters(const Job& job, int segment) : Counters(job, job.whole, segment) {}
  PDLQ_DEVICE Counters(const Job& job, const Whole& whole, int segment)
      : job_(job), whole_(whole), segment_(segment) {}

  // One thread's call is enough, here, in `raise` and in `add`.
  [[nodiscard]] PDLQ_DEVICE uint32_t take_ticket() const {
    uint32_t* tickets = whole_.joint_amax + job_.segment_count + segment_;
    assume_global(tickets);
    return atomicAdd(tickets, 1);
  }

  // A tally's running maximum.
  [[nodiscard]] PDLQ_DEVICE Magnitude highest(int tally) const {
    return load_latest(&tallies().highest[tally]);
  }

  // Raises a tally's running maximum, and gives what it was. Most tiles cannot raise one that was `seen` a
  // moment before, and so save a trip to L2.
  [[nodiscard]] PDLQ_DEVICE Magnitude raise(int tally, Magnitude amax, Magnitude seen = 0) const {
    return amax <= seen ? seen : atomicMax(&tallies().highest[tally], amax);
  }

  // Then counts the tile.
  PDLQ_DEVICE void add(int tally, Magnitude amax, Magnitude earlier) const {
    const uint64_t share = uint64_t{1} << 32 | (max(amax, earlier) - earlier);
    asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(&tallies().sums[tally]), "l"(share)
                 : "memory");
    // The caller's amax may be this word: see check_workspace_alias.
    if (amax > earlier) raise_amax(whole_.joint_amax, {.index = segment_}, amax);
  }

  // The tally's amax with the sign bit as its flag, or zero while it has fewer `tiles`.
  [[nodiscard]] PDLQ_DEVICE uint32_t look(int tally, uint32_t tiles) const {
    uint64_t sum = 0;
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(sum) : "l"(&tallies().sums[tally]) : "memory");
    return sum >> 32 < tiles ? 0 : static_cast<uint32_t>(sum) | kSignBit;
  }

 private:
  [[nodiscard]] PDLQ_DEVICE Tallies& tallies() const {
    Magnitude* words = whole_.joint_amax + 2 * job_.segment_count;
    auto* all =
        reinterpret_cast<Tallies*>(words + reinterpret_cast<uintptr_t>(words) / sizeof(Magnitude) % 2);
    compute_now(all);  // or else each word's own address would keep its registers
    assume_global(all);
    return all[segment_];
  }

  const Job& job_;
  const Whole& whole_;
  int segment_;
};

}  // namespace pdlq::cuda
