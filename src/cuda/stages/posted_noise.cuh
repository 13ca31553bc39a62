// A segment's noise, with the generator's keys in shared memory.
//
// A cast that follows a meeting would otherwise start by waiting for the seed, and ptxas would work out all
// twenty keys again for each chunk.
#pragma once

#include "cuda/warp/tile.cuh"

namespace pdlq::cuda {

class PostedNoise {
 public:
  // For one warp, a barrier before any other call.
  static PDLQ_DEVICE void post(const Tile& tile) {
    const Noise noise = load_noise(tile.job, tile.segment, false);
    const auto round = static_cast<uint32_t>(lane_index());
    if (round < Noise::kRounds) posted().keys[round] = {noise.low_key(round), noise.high_key(round)};
    if (round == 0) posted().offset = noise.offset;
  }

  // Its seed is zero, since `at` takes its keys from here.
  static PDLQ_DEVICE Noise read() { return {0, posted().offset}; }

  static PDLQ_DEVICE uint32_t low_key(uint32_t round) { return posted().keys[round].x; }
  static PDLQ_DEVICE uint32_t high_key(uint32_t round) { return posted().keys[round].y; }

 private:
  struct alignas(uint4) Posted {
    std::array<uint2, Noise::kRounds> keys;
    uint64_t offset;
  };

  static PDLQ_DEVICE Posted& posted() {
    __shared__ Posted posted;
    return posted;
  }
};

}  // namespace pdlq::cuda
