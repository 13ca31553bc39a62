// A tensor's offsets or counts, as one warp reads and writes them.
#pragma once

#include <array>

#include "cuda/warp/reductions.cuh"

namespace pdlq::cuda {

// The compiler adds `further` at no cost.
PDLQ_DEVICE int load_size(const Job& job, int segment, int further = 0) {
  return load<int>(reinterpret_cast<const uint8_t*>(job.sizes + segment + further));
}

// Every kWarp-th from this lane's on. Those past the last are `absent`.
template <int kCount>
PDLQ_DEVICE std::array<int, kCount> load_sizes(const Job& job, int first, int absent) {
  const int own = first + lane_index();
  std::array<int, kCount> sizes;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    sizes[i] = i * kWarp < job.segment_count - own ? load_size(job, own, i * kWarp) : absent;
  return sizes;
}

template <size_t kCount>
PDLQ_DEVICE int largest(const std::array<int, kCount>& sizes) {
  int most = sizes[0];
#pragma unroll
  for (size_t i = 1; i < kCount; ++i) most = max(most, sizes[i]);
  return most;
}

// One warp does it, in the CTA that is likeliest to have no tile.
PDLQ_DEVICE void store_padded_sizes(const Tile& all) {
  const Job& job = all.job;
  const int pad_shift = all.scheme.recipe.pad_shift;
  if (pad_shift == 0 || job.sizes_out == nullptr || all.index + 1 != all.count || agreed_warp_index() != 0)
    return;
  int end = 0;
  int padded = 0;
#pragma unroll 1
  for (int first = 0; first < job.segment_count; first += kWarp) {
    const int size = clamp_size(job, load_sizes<1>(job, first, 0)[0]);
    if (all.scheme.segments == Segments::kOffsets) {
      const int earlier = __shfl_sync(kAllLanes, end, kWarp - 1);
      end = running_max(max(size, earlier));
      const int start = __shfl_up_sync(kAllLanes, end, 1);
      const int rows = end - (lane_index() == 0 ? earlier : start);
      padded = __shfl_sync(kAllLanes, padded, kWarp - 1) + running_sum(round_up(rows, pad_shift));
    } else {
      padded = round_up(size, pad_shift);
    }
    const int index = first + lane_index();
    if (index < job.segment_count) store(reinterpret_cast<uint8_t*>(job.sizes_out + index), padded);
  }
}

}  // namespace pdlq::cuda
