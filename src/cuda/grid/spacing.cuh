// Keeps the CTAs of a multiprocessor out of step. Otherwise they all load at once and then all compute, while
// memory rests. Nothing here changes a byte, so a wrong guess or a lost update costs only time.
#pragma once

#include "cuda/warp/device.cuh"
#include "schedule/table.h"

namespace pdlq::cuda {

PDLQ_DEVICE uint32_t cycle() { return static_cast<uint32_t>(clock()); }

PDLQ_DEVICE uint32_t multiprocessors() {
  uint32_t count = 0;
  asm("mov.u32 %0, %%nsmid;" : "=r"(count));
  return count;
}

// For a whole warp, as its first lane says.
PDLQ_DEVICE void pause(uint32_t since, uint32_t cycles) {
  // One long sleep may take twice as long as it is asked to.
  constexpr unsigned kNapNanoseconds = 40;
  while (agreed(cycle() - since < cycles ? 1 : 0) != 0) __nanosleep(kNapNanoseconds);
}

// The first CTAs start one after another, and later ones inherit their spacing. The GPU deals them to its
// multiprocessors in turn, and half of those are enough to keep memory busy at first. A meeting that is
// large enough for this mostly has a head start, and about as many more then find their input in L2.
// After a prologue the last of a single wave start first, since they lie on the multiprocessors with most
// to do.
PDLQ_DEVICE void stagger(const Header& header, bool has_prologue, bool meets) {
  const uint32_t prompt = multiprocessors() / (meets ? 1 : 2);
  const uint32_t place =
      has_prologue && gridDim.x <= header.resident ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  if (place >= prompt && place < header.resident) pause(cycle(), (place - prompt) * header.stagger);
}

// While a CTA waits for its amax, it may ask L2 for the tile that is so many CTAs later, unless this is zero.
PDLQ_DEVICE uint32_t lead_of(uint32_t resident) {
  forget(resident);  // or else every warp would work this out, before the meeting's loop
  const uint32_t lead = resident * tuning::kLeadPercent / 100;
  const uint32_t later = blockIdx.x + lead;
  return gridDim.x >= tuning::kLeastWavesForLead * resident && later >= resident && later < gridDim.x ? lead
                                                                                                      : 0;
}

// Books the multiprocessor's next turn for a CTA that has run for `life`, and gives the cycles until then.
PDLQ_DEVICE uint32_t book_turn(const Header& header, uint32_t now, uint32_t life) {
  constexpr uint32_t kLongestLife = 1 << 16;  // longer ones come of being preempted
  // Each multiprocessor has a line of the cache, since an atomic would queue behind its loads.
  static __device__ std::array<std::array<uint32_t, 32>, 256> turns;
  uint32_t own = 0;
  asm("mov.u32 %0, %%smid;" : "=r"(own));
  uint32_t* const booked = turns[own % turns.size()].data();

  uint32_t next = 0;
  asm volatile("ld.relaxed.cta.global.u32 %0, [%1];" : "=r"(next) : "l"(booked) : "memory");
  const uint32_t wait = next - now < kLongestLife ? next - now : 0;  // or else it is past
  if (wait > life) return 0;                                         // the CTA had no tile
  next =
      now + wait + min(life, kLongestLife) * tuning::kTurnPercent / 100 * multiprocessors() / header.resident;
  asm volatile("st.relaxed.cta.global.u32 [%0], %1;" ::"l"(booked), "r"(next) : "memory");
  return wait;
}

// CTAs that wait for one amax end together, which undoes their spacing. So each lingers until its turn to
// make room. A turn is a little shorter than a CTA's share of its own life, and so follows the launch's own
// pace.
PDLQ_DEVICE void await_turn(const Header& header, uint32_t birth) {
  if (gridDim.x < tuning::kLeastWavesForTurns * header.resident || blockIdx.x + header.resident >= gridDim.x)
    return;
  // Read again, since keeping it this long would take a register.
  uint32_t thread = 0;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  if (agreed(thread) != 0) return;
  const uint32_t now = cycle();
  pause(now, thread == 0 ? book_turn(header, now, now - birth) : 0);
}

}  // namespace pdlq::cuda
