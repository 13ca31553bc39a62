// Ways to a tile under offsets that are quicker than a SegmentIndex, since they need no running total. In the
// first two each warp mostly reads the offsets by itself, so none waits for another.
#pragma once

#include "cuda/grid/sizes.cuh"

namespace pdlq::cuda {

// The sizes that a lane asks for at once.
inline constexpr int kSizesAtOnce = 16;

// Where segments_join, the rows up to the last offset are one segment.
class JoinedSegments {
 public:
  PDLQ_DEVICE explicit JoinedSegments(const Tile& all) : live_(all) {
    int end = 0;
#pragma unroll 1
    for (int first = 0; first < all.job.segment_count; first += kSizesAtOnce * kWarp)
      end = max(end, largest(load_sizes<kSizesAtOnce>(all.job, first, 0)));
    live_.segment.rows = live_.segment.input_rows = clamp_size(all.job, __reduce_max_sync(kAllLanes, end));
    live_.count = tile_count(all.tiling, all.scheme.recipe, live_.extent());
  }

  [[nodiscard]] PDLQ_DEVICE bool seek(uint32_t tile) const { return tile < live_.count; }

  [[nodiscard]] PDLQ_DEVICE Tile tile(uint32_t number) const {
    Tile tile = live_;
    tile.index = number;
    return tile;
  }

 private:
  Tile live_;
};

// For a CTA's only tile. Tiles are numbered as first_tile_at says, so each segment's own offset tells whether
// it comes before that tile.
//
// With kShares, the warps take a slice each of hundreds of offsets, and the whole CTA must call `seek`, once.
// That saves a brief call up to a sixth.
template <bool kShares = false>
class OffsetSearch {
 public:
  static constexpr int kMostThreads = 256;

  PDLQ_DEVICE explicit OffsetSearch(const Tile& all) : found_(all), recipe_(all.scheme.recipe) {}

  // False if the number is one of those that no tile has.
  PDLQ_DEVICE bool seek(uint32_t number) {
    const Job& job = found_.job;
    Passed own = kShares ? share(number) : pass<kSizesAtOnce, false>(number);
    if (__any_sync(kAllLanes, own.decreases)) [[unlikely]]
      own = pass<1, true>(number);
    const int index = total(own.segments);
    if (index >= job.segment_count) return false;

    const int start = __reduce_max_sync(kAllLanes, own.end);
    const int rows = max(clamp_size(job, load_size(job, index)) - start, 0);
    const bool pads = recipe_.pad_shift != 0;
    const int padded_rows = total(own.padded_rows, pads);
    const Footprint before = total(own.room);
    found_.segment = {index, pads ? padded_rows : start, round_up(rows, recipe_.pad_shift), before, start,
                      rows};
    found_.index = number - first_tile(index, start);
    found_.count = tile_count(found_.tiling, recipe_, found_.extent());
    return found_.index < found_.count;
  }

  [[nodiscard]] PDLQ_DEVICE Tile tile(uint32_t /*number*/) const { return found_; }

 private:
  // A lane's share of the segments before the tile's.
  struct Passed {
    int segments = 0;
    int end = 0;
    int padded_rows = 0;
    Footprint room;
    bool decreases = false;  // at any offset; the rest is then wrong
  };

  // A sum is made even if it is not needed: under a condition, ptxas 13.0 may give it another's predicate.
  static PDLQ_DEVICE int total(int each, bool is_needed = true) {
    return static_cast<int>(__reduce_add_sync(kAllLanes, is_needed ? each : 0));
  }

  [[nodiscard]] PDLQ_DEVICE Footprint total(const Footprint& each) const {
    return {total(each.scale_rows, !scales_are_one_matrix(found_.scheme)),
            total(each.transposed_scale_cols, recipe_.writes_transposed()),
            total(each.transposed_row_bytes, recipe_.writes_transposed())};
  }

  // If there are several slices, each of the first lanes gets all that one warp has passed.
  [[nodiscard]] PDLQ_DEVICE Passed share(uint32_t number) const {
    constexpr int kSlice = 4 * kWarp;
    using Words = std::array<uint32_t, sizeof(Passed) / 4>;
    __shared__ std::array<Words, kMostThreads / kWarp> of_warps;
    const int warps = found_.tiling.threads / kWarp;
    const bool has_several = found_.job.segment_count > kSlice;
    const Passed own =
        pass<kSlice / kWarp, false>(number, has_several ? agreed_warp_index() * kSlice : 0, warps * kSlice);
    if (!has_several) return own;
    of_warps[warp_index()] =
        std::bit_cast<Words>(Passed{total(own.segments), __reduce_max_sync(kAllLanes, own.end),
                                    total(own.padded_rows, recipe_.pad_shift != 0), total(own.room),
                                    __any_sync(kAllLanes, own.decreases) != 0});
    __syncthreads();
    return lane_index() < warps ? std::bit_cast<Passed>(of_warps[lane_index()]) : Passed{};
  }

  [[nodiscard]] PDLQ_DEVICE uint32_t first_tile(int segment, int row) const {
    return first_tile_at(found_.tiling, recipe_, {row, found_.job.cols}, segment);
  }

  // Over runs of kCount offsets for each lane. With kRepairs, an offset counts as the largest so far.
  template <int kCount, bool kRepairs>
  [[nodiscard]] PDLQ_DEVICE Passed pass(uint32_t number, int first = 0, int step = kCount * kWarp) const {
    const Job& job = found_.job;
    Passed own;
    int earlier = 0;  // this lane's last offset
#pragma unroll 1
    for (; first < job.segment_count; first += step) {
      const auto offsets = load_sizes<kCount>(job, first, job.slab_rows);
      if (kShares && !kRepairs && first != 0) earlier = clamp_size(job, load_size(job, first - 1));
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        // Steps between these tests overlap.
        if ((i == 2 || (i != 0 && i % 4 == 0)) && first + i * kWarp >= job.segment_count) break;
        int end = clamp_size(job, offsets[i]);
        if (kRepairs) end = running_max(max(end, __shfl_sync(kAllLanes, earlier, kWarp - 1)));
        const int start = __shfl_sync(kAllLanes, lane_index() == kWarp - 1 ? earlier : end, lane_index() - 1);
        earlier = end;
        own.decreases |= end < start;
        if (first_tile(first + i * kWarp + lane_index() + 1, end) > number) continue;
        const int rows = round_up(end - start, recipe_.pad_shift);
        own.segments += 1;
        own.end = end;
        own.padded_rows += rows;
        own.room.add(footprint(recipe_, rows));
      }
    }
    return own;
  }

  Tile found_;
  Recipe recipe_;
};

// The same by the first warp alone, for CTAs whose instructions are dearer than a barrier.
class PostedSearch {
 public:
  PDLQ_DEVICE explicit PostedSearch(const Tile& all) : found_(all) {}

  // The whole CTA must call it, once.
  PDLQ_DEVICE bool seek(uint32_t number) {
    alignas(uint4) __shared__ std::array<uint32_t, sizeof(Posted) / 4> posted;
    if (agreed_warp_index() == 0) {
      OffsetSearch<> search(found_);
      const bool exists = search.seek(number);
      const Tile own = search.tile(number);
      posted = std::bit_cast<decltype(posted)>(Posted{own.segment, own.index, exists ? own.count : 0});
    }
    __syncthreads();
    const auto own = std::bit_cast<Posted>(posted);
    found_.segment = own.segment;
    found_.index = own.index;
    found_.count = own.count;
    return own.count != 0;
  }

  [[nodiscard]] PDLQ_DEVICE Tile tile(uint32_t /*number*/) const { return found_; }

 private:
  struct Posted {
    Segment segment;
    uint32_t index;
    uint32_t count;
  };

  Tile found_;
};

}  // namespace pdlq::cuda
