// One segment's words of a family's workspace, by which CTAs find its amax together and hand out its tiles.
//
// No fence is needed, and one would cost each tile several trips to L2. A tally is one word, with an amax
// above a count, so one load tells whether all tiles are in and what they found. A tile raises that word and
// then adds one, and need not wait between the two. The few that do raise it wipe the count, and so give that
// back.
#pragma once

#include <bit>

#include "cuda/warp/reductions.cuh"

namespace pdlq::cuda {

struct Tally {
  uint32_t count;
  Magnitude amax;

  // The amax so far, with the sign bit as a flag that all `tiles` are in.
  [[nodiscard]] PDLQ_DEVICE uint32_t flagged(uint32_t tiles) const {
    return count < tiles ? amax : amax | kSignBit;
  }
};

PDLQ_DEVICE bool is_final(uint32_t flagged) { return flagged >= kSignBit; }

class Counters {
 public:
  // Only another launch on the same words, which the caller must not make, can keep a wait going for this
  // many looks, which take seconds. It ends in a trap and not in a hang.
  static constexpr uint32_t kMostLooks = 1U << 22;
  static PDLQ_DEVICE void give_up() { __trap(); }

  // The tallies: of tiles that their own CTAs or scouts have measured, and of those that impatient CTAs have
  // measured again.
  static constexpr int kArrivals = 0;
  static constexpr int kReports = 1;

  PDLQ_DEVICE Counters(const Job& job, int segment) : Counters(job, job.whole, segment) {}
  PDLQ_DEVICE Counters(const Job& job, const Whole& whole, int segment)
      : job_(job), whole_(whole), segment_(segment) {}

  // One thread's call is enough, here and in `arrive`.
  [[nodiscard]] PDLQ_DEVICE uint32_t take_ticket() const {
    uint32_t* tickets = whole_.joint_amax + job_.segment_count + segment_;
    assume_global(tickets);
    return atomicAdd(tickets, 1);
  }

  // Counts a tile in. With kReplies it gives the tally with a count of the others, and otherwise zeros. A
  // tile that cannot raise what was `seen` a moment before waits for nothing here.
  template <bool kReplies = false>
  PDLQ_DEVICE Tally arrive(int tally, Magnitude amax, Magnitude seen = 0) const {
    // A CTA has one row of threads. If ptxas knew that, it would first sum what a warp's lanes add.
    uint64_t* const word = word_of(tally) + threadIdx.y;
    const uint64_t raised = uint64_t{amax} << 32;
    uint64_t earlier = raised;
    if (amax > seen) earlier = raise(word, raised);
    uint64_t others = add<kReplies>(word, 1);
    if (earlier < raised) {
      const auto wiped = static_cast<uint32_t>(earlier);
      if (wiped != 0) others = add<kReplies>(word, wiped) + (wiped - 1);
      // The caller's amax may be this word: see check_workspace_alias.
      raise_amax(whole_.joint_amax, {.index = segment_}, amax);
    }
    return kReplies ? std::bit_cast<Tally>(others) : Tally{};
  }

  [[nodiscard]] PDLQ_DEVICE Tally look(int tally) const {
    uint64_t word = 0;
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(word_of(tally)) : "memory");
    return std::bit_cast<Tally>(word);
  }

  // The amax of so many arrivals, where running CTAs will make them all without a wait for this one.
  [[nodiscard]] PDLQ_DEVICE Magnitude await(uint32_t tiles, unsigned nap_nanoseconds) const {
    for (uint32_t looks = 0;; ++looks) {
      const Tally tally = look(kArrivals);
      if (tally.count >= tiles) return tally.amax;
      if (looks == kMostLooks) give_up();
      __nanosleep(nap_nanoseconds);
    }
  }

 private:
  // These give what the word was, if they ask for a reply.
  static PDLQ_DEVICE uint64_t raise(uint64_t* word, uint64_t value) {
    asm volatile("atom.relaxed.gpu.global.max.u64 %0, [%1], %0;" : "+l"(value) : "l"(word) : "memory");
    return value;
  }
  template <bool kReplies>
  static PDLQ_DEVICE uint64_t add(uint64_t* word, uint64_t value) {
    if constexpr (kReplies) {
      asm volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], %0;" : "+l"(value) : "l"(word) : "memory");
    } else {  // a reply costs time even if nobody reads it
      asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
    }
    return value;
  }

  [[nodiscard]] PDLQ_DEVICE uint64_t* word_of(int tally) const {
    Magnitude* words = whole_.joint_amax + 2 * job_.segment_count;
    auto* all =
        reinterpret_cast<uint64_t*>(words + reinterpret_cast<uintptr_t>(words) / sizeof(Magnitude) % 2);
    compute_now(all);  // or else each word's own address would keep its registers
    return all + kTallies * segment_ + tally;
  }

  const Job& job_;
  const Whole& whole_;
  int segment_;
};

}  // namespace pdlq::cuda
