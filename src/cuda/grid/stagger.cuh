// The first CTAs of a launch would all load at once and then all compute, while memory rests. So those that
// share a multiprocessor start one after another, and later ones inherit their spacing.
#pragma once

#include "cuda/warp/device.cuh"
#include "schedule/table.h"

namespace pdlq::cuda {

// The GPU deals the first CTAs to its multiprocessors in turn. Where it does not, this costs only time.
PDLQ_DEVICE void stagger(const Header& header) {
  uint32_t multiprocessors = 0;
  asm("mov.u32 %0, %%nsmid;" : "=r"(multiprocessors));
  if (blockIdx.x < multiprocessors || blockIdx.x >= header.resident) return;
  const auto start = static_cast<uint32_t>(clock());
  const uint32_t cycles = blockIdx.x / multiprocessors *
                          (static_cast<uint32_t>(header.shared_bytes) / tuning::kStaggerBytesPerCycle);
  // One long sleep may take twice as long as it is asked to.
  constexpr unsigned kNapNanoseconds = 40;
  while (agreed(static_cast<uint32_t>(clock()) - start) < cycles) __nanosleep(kNapNanoseconds);
}

}  // namespace pdlq::cuda
