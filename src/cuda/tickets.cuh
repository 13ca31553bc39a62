// The counters by which the blocks of one launch hand out tiles and wait for a family's amax.
#pragma once

#include "cuda/device.cuh"

namespace pdlq::cuda {

// They follow the family's one amax.
PDLQ_DEVICE uint32_t* counter(const Job& job, Counter which) {
  uint32_t* word = job.joint_amax + 1 + which;
  assume_global(word);
  return word;
}

// The whole block must call it, once.
PDLQ_DEVICE uint32_t take_ticket(const Job& first_job) {
  __shared__ uint32_t ticket;
  if (thread_index() == 0) ticket = atomicAdd(counter(first_job, kTicketsTaken), 1);
  __syncthreads();
  return ticket;
}

// For the thread that raised the amax.
PDLQ_DEVICE void count_tile(const Job& job) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter(job, kTilesDone)) : "memory");
}

PDLQ_DEVICE void wait_for_family(const Job& job) {
  constexpr unsigned kNapNanoseconds = 500;
  // A thread that spins must not hold up the one in its warp that counts.
  __syncwarp();
  for (uint32_t done = 0;; __nanosleep(kNapNanoseconds)) {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                 : "=r"(done)
                 : "l"(counter(job, kTilesDone))
                 : "memory");
    if (done >= job.family_tiles) return;
  }
}

}  // namespace pdlq::cuda
