// Finds the segments of tile after tile from sizes in device memory.
#pragma once

#include <array>

#include "cuda/grid/sizes.cuh"
#include "schedule/tuning.h"

namespace pdlq::cuda {

// A few warps read a batch of sizes at once, and list in shared memory where each segment starts. A tile's
// segment is then two looks away. It moves only forwards, so the number of segments has no limit. The whole
// CTA must make each call.
class SegmentIndex {
 public:
  PDLQ_DEVICE explicit SegmentIndex(const Tile& all) : all_(all) {}

  // Moves to the batch that holds `tile`, which must not decrease. False if there is none.
  PDLQ_DEVICE bool seek(uint32_t tile) {
    while (tile >= end_of_batch_) {
      if (first_index_ + kBatch >= all_.job.segment_count) return false;
      uint32_t first_row = 0;
      if (first_index_ >= 0) {
        first_row = ends<kRows>()[kBatch - 1];
        __syncthreads();
      }
      first_index_ += kBatch;
      const int warp = agreed_warp_index();
      if (lists(warp, kTiles) || lists(warp, kScaleRows) || lists(warp, kTransposedScaleCols) ||
          lists(warp, kTransposedBytes) || lists(warp, kPaddedRows)) {
        if (per_lane() == kFew) list_batch<kFew>(warp, first_row);
        if (per_lane() == kSome) list_batch<kSome>(warp, first_row);
        if (per_lane() == kMany) list_batch<kMany>(warp, first_row);
      }
      __syncthreads();
      end_of_batch_ = ends<kTiles>()[per_lane() * kWarp - 1];
    }
    return true;
  }

  // Up to the end of the batch.
  [[nodiscard]] PDLQ_DEVICE uint32_t tiles() const { return end_of_batch_; }

  [[nodiscard]] PDLQ_DEVICE Tile tile(uint32_t number) const {
    const auto passed = [&](int entry) {
      return __popc(__ballot_sync(kAllLanes, ends<kTiles>()[entry] <= number));
    };
    const int each = per_lane();
    int own = passed(lane_index() * each + each - 1) * each;
    own += passed(own + (lane_index() & (each - 1))) * each / kWarp;

    Tile tile = all_;
    tile.index = number - ends<kTiles>()[own - 1];
    tile.count = ends<kTiles>()[own] - ends<kTiles>()[own - 1];
    const auto end = static_cast<int>(ends<kRows>()[own]);
    const int first_row = before<kRows>(own);
    tile.segment = has_offsets() ? Segment{first_index_ + own,
                                           needs(kPaddedRows) ? before<kPaddedRows>(own) : first_row,
                                           padded_rows(end - first_row),
                                           {before<kScaleRows>(own), before<kTransposedScaleCols>(own),
                                            before<kTransposedBytes>(own)},
                                           first_row,
                                           end - first_row}
                                 : slab_segment(all_.scheme.recipe, all_.job, first_index_ + own, end);
    return tile;
  }

 private:
  // The segments that a lane lists. The CTA waits for it, so it has no more than it needs.
  static constexpr int kFew = 2;
  static constexpr int kSome = 4;
  static constexpr int kMany = 8;
  static constexpr int kBatch = kMany * kWarp;
  static_assert(kBatch >= tuning::kMostConveyedSegments);

  template <size_t kEach>
  using Own = std::array<uint32_t, kEach>;

  // Each list has where each segment of the batch ends, and at -1 where the batch starts. Under counts, kRows
  // has each segment's own rows.
  enum List : uint8_t { kRows, kTiles, kScaleRows, kTransposedScaleCols, kTransposedBytes, kPaddedRows };

  template <List kList>
  static PDLQ_DEVICE uint32_t* ends() {
    __shared__ std::array<uint4, 1 + kBatch / 4> list;
    return reinterpret_cast<uint32_t*>(&list[1]);
  }

  // The middle size pays for its code only where a call may be brief, as one with patches never is.
  [[nodiscard]] PDLQ_DEVICE int per_lane() const {
    const int count = all_.job.segment_count;
    if (count <= kFew * kWarp) return kFew;
    return all_.tiling.cut != Cut::kPatches && count - first_index_ <= kSome * kWarp ? kSome : kMany;
  }
  [[nodiscard]] PDLQ_DEVICE bool has_offsets() const { return all_.scheme.segments == Segments::kOffsets; }

  [[nodiscard]] PDLQ_DEVICE int padded_rows(int rows) const {
    return round_up(rows, all_.scheme.recipe.pad_shift);
  }

  [[nodiscard]] PDLQ_DEVICE bool needs(List list) const {
    if (list == kRows || list == kTiles) return true;
    if (list == kPaddedRows) return has_offsets() && all_.scheme.recipe.pad_shift != 0;
    return has_offsets() && (list == kScaleRows ? !scales_are_one_matrix(all_.scheme)
                                                : all_.scheme.recipe.writes_transposed());
  }

  // The CTA waits for the lists, so each sum has a warp of its own where there are enough.
  [[nodiscard]] PDLQ_DEVICE bool lists(int warp, List list) const {
    return needs(list) && warp == ((list - kTiles) & (all_.tiling.threads / kWarp - 1));
  }

  template <List kList>
  [[nodiscard]] PDLQ_DEVICE int before(int entry) const {
    return needs(kList) ? static_cast<int>(ends<kList>()[entry - 1]) : 0;
  }

  template <List kList, size_t kEach>
  static PDLQ_DEVICE void publish(const Own<kEach>& own, uint32_t carried) {
    if (lane_index() == 0) ends<kList>()[-1] = carried;
    auto* to = reinterpret_cast<uint2*>(ends<kList>() + lane_index() * kEach);
#pragma unroll
    for (size_t i = 0; i < kEach; i += 2) to[i / 2] = {own[i], own[i + 1]};
  }

  // Makes `own` a running total, from `carried` on, and returns what comes before this lane's. The total of
  // offsets is their maximum, which keeps them from decreasing.
  template <List kList, size_t kEach>
  static PDLQ_DEVICE uint32_t scan(Own<kEach>& own, uint32_t carried) {
    const auto combine = [](uint32_t a, uint32_t b) { return kList == kRows ? max(a, b) : a + b; };
#pragma unroll
    for (size_t i = 1; i < kEach; ++i) own[i] = combine(own[i - 1], own[i]);
    uint32_t earlier = __shfl_up_sync(kAllLanes, own.back(), 1);
    if (lane_index() == 0) earlier = carried;
    earlier = kList == kRows ? running_max(earlier) : running_sum(earlier);
#pragma unroll
    for (uint32_t& value : own) value = combine(earlier, value);
    return earlier;
  }

  // Lists the sum of what `measure` gives for each segment's rows.
  template <List kList, size_t kEach, class Measure>
  PDLQ_DEVICE void list_sums(int warp, const Own<kEach>& rows, int existing, const Measure& measure) const {
    if (!lists(warp, kList)) return;
    const uint32_t carried = kEach == kFew || first_index_ == 0 ? 0 : ends<kList>()[kBatch - 1];
    Own<kEach> own;
#pragma unroll
    for (int i = 0; i < static_cast<int>(kEach); ++i) {
      // One that does not exist has no rows, which take room only beside a whole-tensor scale.
      own[i] = static_cast<uint32_t>(measure(padded_rows(static_cast<int>(rows[i]))));
      if (all_.scheme.recipe.has_whole_scale() && i >= existing) own[i] = 0;
    }
    scan<kList>(own, carried);
    __syncwarp();
    publish<kList>(own, carried);
  }

  template <int kEach>
  PDLQ_DEVICE void list_batch(int warp, uint32_t first_row) const {
    const Job& job = all_.job;
    const Recipe& recipe = all_.scheme.recipe;
    const int first = first_index_ + lane_index() * kEach;
    const int existing = job.segment_count - first;
    Own<kEach> rows;
#pragma unroll
    for (int i = 0; i < kEach; ++i) rows[i] = i < existing ? load_size(job, first, i) : 0;
#pragma unroll
    for (uint32_t& size : rows) size = clamp_size(job, static_cast<int>(size));
    const uint32_t start = has_offsets() ? scan<kRows>(rows, first_row) : 0;
    if (warp == 0) publish<kRows>(rows, first_row);
    if (has_offsets()) {
#pragma unroll
      for (int i = kEach - 1; i >= 0; --i) rows[i] -= i == 0 ? start : rows[i - 1];
    }
    list_sums<kTiles>(warp, rows, existing,
                      [&](int count) { return tile_count(all_.tiling, recipe, {count, job.cols}); });
    list_sums<kScaleRows>(warp, rows, existing,
                          [&](int count) { return footprint(recipe, count).scale_rows; });
    if constexpr (unit::kTransposes) {
      list_sums<kTransposedScaleCols>(
          warp, rows, existing, [&](int count) { return footprint(recipe, count).transposed_scale_cols; });
      list_sums<kTransposedBytes>(warp, rows, existing,
                                  [&](int count) { return footprint(recipe, count).transposed_row_bytes; });
    }
    list_sums<kPaddedRows>(warp, rows, existing, [](int count) { return count; });
  }

  const Tile& all_;
  int first_index_ = -kBatch;  // of the batch's first segment
  uint32_t end_of_batch_ = 0;  // in tiles
};

}  // namespace pdlq::cuda
