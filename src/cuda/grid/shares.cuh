// What a CTA can tell of its work before the sizes are read. Under counts the slabs take the CTAs in turn,
// and so have equal shares. Under offsets the tensor is one slab.
#pragma once

#include "cuda/grid/sizes.cuh"
#include "schedule/tuning.h"

namespace pdlq::cuda {

class Share {
 public:
  // It comes before the sync, where its divisions and its reads of parameters cost nothing.
  PDLQ_DEVICE Share(const Tile& all, uint32_t guessers) : rank_(all.index) {
    if (all.scheme.segments == Segments::kCounts) {
      const auto slabs = static_cast<uint32_t>(all.job.segment_count);
      slab_ = all.index % slabs;
      rank_ = all.index / slabs;
      ctas_ = all.count / slabs;
    }
    if (guessers == 0) return;
    guess_ = first_rows(all, guessers);
    compute_now(guess_);
  }

  // Memory would idle until the sizes are read, so the last threads of the first `guessers` CTAs ask L2 for
  // what is likeliest to be live: the start of each slab.
  PDLQ_DEVICE void prefetch_first_rows() const {
    if (guess_ != nullptr) prefetch(guess_);
  }

  // Where no CTA has more than one tile, a warp finds it with no barrier. If no slab has more tiles than
  // CTAs, it even follows from its own slab's count. It then goes to `run`, if it exists. All CTAs give the
  // same answer.
  template <class Run>
  PDLQ_DEVICE bool try_to_run(const Tile& all, const Run& run) const {
    const Job& job = all.job;
    if (all.scheme.segments != Segments::kCounts || job.segment_count > kCountsAtOnce * kWarp) return false;
    Part own = {slab_, load_size(job, static_cast<int>(slab_)), rank_};
    const Counts counts = load_sizes<kCountsAtOnce>(job, 0, 0);
    if (__any_sync(kAllLanes, tile_of(all, {0, largest(counts)}).count > ctas_) && !deal(all, counts, own))
      return false;
    if (const Tile tile = tile_of(all, own); tile.index < tile.count) run(tile);
    return true;
  }

 private:
  static constexpr int kCountsAtOnce = 8;  // for a lane
  using Counts = std::array<int, kCountsAtOnce>;

  struct Part {
    uint32_t slab;
    int count;
    uint32_t tile = 0;  // of the slab's
  };

  static PDLQ_DEVICE Tile tile_of(Tile tile, const Part& part) {
    const Recipe& recipe = tile.scheme.recipe;
    tile.segment =
        slab_segment(recipe, tile.job, static_cast<int>(part.slab), clamp_size(tile.job, part.count));
    tile.index = part.tile;
    tile.count = tile_count(tile.tiling, recipe, tile.extent());
    return tile;
  }

  [[nodiscard]] PDLQ_DEVICE const uint8_t* first_rows(const Tile& all, uint32_t guessers) const {
    constexpr int kPiece = 128;
    const Job& job = all.job;
    const auto pieces = static_cast<uint32_t>(all.tiling.threads * tuning::kGuessBytesPerThread / kPiece);
    const auto own = static_cast<uint32_t>(all.tiling.threads - 1 - thread_index());
    const int64_t slab_bytes = job.slab_rows * job.values_stride * size_of(all.scheme.type);
    const uint32_t offset = (rank_ * pieces + own) * kPiece;
    const bool guesses = own < pieces && all.index < guessers && offset < slab_bytes;
    return guesses ? job.values + slab_ * slab_bytes + offset : nullptr;
  }

  // As if the slabs were one, which is quicker to find where they are many.
  static PDLQ_DEVICE uint32_t least_tiles(const Tile& all, const Counts& counts) {
    int rows = 0;
#pragma unroll
    for (const int count : counts) rows += clamp_size(all.job, count);
    rows = static_cast<int>(__reduce_add_sync(kAllLanes, rows));
    return tile_count(all.tiling, all.scheme.recipe, {rows, all.job.cols});
  }

  // Gives the CTAs the slabs' tiles in order. False if there are too many.
  static PDLQ_DEVICE bool deal(const Tile& all, const Counts& counts, Part& own) {
    if (all.job.segment_count > 2 * kWarp && least_tiles(all, counts) > all.count) return false;
    uint32_t total = 0;
    uint32_t tiles = 0;  // of this lane's slab, among the 32 with the CTA's tile
#pragma unroll
    for (int i = 0; i < kCountsAtOnce; ++i) {
      const int left = all.job.segment_count - i * kWarp;
      if (i != 0 && std::has_single_bit(static_cast<uint32_t>(i)) && left <= 0) break;
      const bool is_absent = all.scheme.recipe.has_whole_scale() && lane_index() >= left;
      const uint32_t these = is_absent ? 0 : tile_of(all, {0, counts[i]}).count;
      if (total <= all.index) {
        own = {static_cast<uint32_t>(i * kWarp), counts[i], all.index - total};
        tiles = these;
      }
      total += __reduce_add_sync(kAllLanes, these);
    }
    if (total > all.count) return false;
    const uint32_t start = running_sum(tiles) - tiles;
    const int lane = __popc(__ballot_sync(kAllLanes, start <= own.tile)) - 1;
    own = {own.slab + lane, __shfl_sync(kAllLanes, own.count, lane),
           all.index < total ? own.tile - __shfl_sync(kAllLanes, start, lane) : UINT32_MAX};
    return true;
  }

  const uint8_t* guess_ = nullptr;
  uint32_t slab_ = 0;
  uint32_t rank_;      // among the slab's CTAs
  uint32_t ctas_ = 0;  // that every slab has
};

}  // namespace pdlq::cuda
