// Zeroes the words that later launches raise or count in.
#pragma once

#include "cuda/warp/tile.cuh"

namespace pdlq::cuda {

class Clear {
 public:
  // The next launch waits for this one to end, so its job is fetched before the sync.
  PDLQ_DEVICE explicit Clear(const Tile& tile)
      : job_(tile.job), threads_(tile.tiling.threads), segments_(computed_once(job_.segment_count)) {}

  PDLQ_DEVICE void run() const {
    zero(job_.whole.amax, segments_);
    zero(job_.whole.joint_amax, workspace_words(job_));
  }

 private:
  PDLQ_DEVICE void zero(Magnitude* words, int count) const {
    if (words == nullptr) return;
    assume_global(words);
#pragma unroll 1
    for (int i = thread_index(); i < count; i += threads_) words[i] = 0;
  }

  const Job& job_;
  int threads_;
  int segments_;
};

}  // namespace pdlq::cuda
