// What a CTA can tell of its work before the sizes are read. Under counts the slabs take the CTAs in turn,
// and so have equal shares. Under offsets the tensor is one slab.
#pragma once

#include "cuda/grid/sizes.cuh"
#include "schedule/tuning.h"

namespace pdlq::cuda {

class Share {
 public:
  // It comes before the sync, where its divisions cost nothing.
  PDLQ_DEVICE explicit Share(const Tile& all) : rank_(all.index) {
    if (all.scheme.segments != Segments::kCounts) return;
    const auto slabs = static_cast<uint32_t>(all.job.segment_count);
    slab_ = all.index % slabs;
    rank_ = all.index / slabs;
    ctas_ = all.count / slabs;
  }

  // Memory would idle until the sizes are read, so the last threads of the first `guessers` CTAs ask L2 for
  // what is likeliest to be live: the start of each slab.
  PDLQ_DEVICE void prefetch_first_rows(const Tile& all, uint32_t guessers) const {
    constexpr int kPiece = 128;
    const Job& job = all.job;
    const auto pieces = static_cast<uint32_t>(all.tiling.threads * tuning::kGuessBytesPerThread / kPiece);
    const auto own = static_cast<uint32_t>(all.tiling.threads - 1 - thread_index());
    if (own >= pieces || all.index >= guessers) return;
    const int64_t slab_bytes = job.slab_rows * job.values_stride * size_of(all.scheme.type);
    const uint32_t offset = (rank_ * pieces + own) * kPiece;
    if (offset < slab_bytes) prefetch(job.values + slab_ * slab_bytes + offset);
  }

  // If no slab has more tiles than CTAs, this one's tile follows from its own slab's count, with no running
  // total and no barrier. It then goes to `run`, if it exists. All CTAs give the same answer.
  template <class Run>
  PDLQ_DEVICE bool try_to_run(const Tile& all, Run run) const {
    const Job& job = all.job;
    if (all.scheme.segments != Segments::kCounts || job.segment_count > kCountsAtOnce * kWarp) return false;
    const auto tile_under = [&](int count) {
      Tile tile = all;
      tile.segment = slab_segment(all.scheme.recipe, job, static_cast<int>(slab_), clamp_size(job, count));
      tile.index = rank_;
      tile.count = tile_count(all.tiling, all.scheme.recipe, tile.extent());
      return tile;
    };
    const int own = load<int>(reinterpret_cast<const uint8_t*>(job.sizes + slab_));
    int most = own;
#pragma unroll
    for (const int count : load_sizes<kCountsAtOnce>(job, 0, 0)) most = max(most, count);
    if (__any_sync(kAllLanes, tile_under(most).count > ctas_)) return false;
    if (const Tile tile = tile_under(own); tile.index < tile.count) run(tile);
    return true;
  }

 private:
  static constexpr int kCountsAtOnce = 8;  // for a lane

  uint32_t slab_ = 0;
  uint32_t rank_;      // among the slab's CTAs
  uint32_t ctas_ = 0;  // that every slab has
};

}  // namespace pdlq::cuda
