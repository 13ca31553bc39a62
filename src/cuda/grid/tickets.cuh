// The counters by which the CTAs of a long launch hand out tiles and wait for a family's amax.
#pragma once

#include "cuda/grid/counters.cuh"

namespace pdlq::cuda {

// The whole CTA must call it, once.
PDLQ_DEVICE uint32_t take_ticket(const Job& first_job) {
  __shared__ uint32_t ticket;
  if (thread_index() == 0) {
    ticket = Counters(first_job, 0).take_ticket();
    if (ticket >= gridDim.x) Counters::give_up();
  }
  __syncthreads();
  return ticket;
}

// For every warp, so that none waits for the one that counts.
PDLQ_DEVICE Magnitude wait_for_amax(const Job& job) {
  constexpr unsigned kNapNanoseconds = 500;
  // A thread that spins must not hold up the one in its warp that counts.
  __syncwarp();
  return Counters(job, 0).await(job.family.count, kNapNanoseconds);
}

}  // namespace pdlq::cuda
