// Writes a warp's 16 rows of transposed codes at any byte, as whole vectors but for each row's two ends.
//
// Two CTAs share the 32-byte sector at each end. L2 joins their parts for free only if they are few and come
// close together, from neighbouring multiprocessors. So each end is one store, and such a launch runs patches
// that lie above each other in one cluster.
#pragma once

#include "cuda/stages/staging.cuh"
#include "cuda/warp/cluster.cuh"

namespace pdlq::cuda {

class Realigner {
 public:
  static PDLQ_DEVICE bool is_needed(const OutputMap& map, int live_cols) {
    return splits_sectors(map.codes, map.codes_stride) || live_cols % kChunk != 0;
  }

  // For a whole CTA that needs none, after its stores. Just ending would free its cluster too, but
  // racecheck would then hang.
  static PDLQ_DEVICE void pass() { keep_step_with_cluster(); }

  // For the whole CTA, once it has read the stage, where the codes will wait. `row_bytes` is what a row of a
  // full patch takes.
  PDLQ_DEVICE explicit Realigner(int row_bytes)
      : lanes_(row_bytes / kVectorBytes),
        pitch_(row_bytes * 3 / 2),
        rows_(reinterpret_cast<uint8_t*>(staged_vectors) + warp_index() * kRows * pitch_) {
    __syncthreads();
    keep_step_with_cluster();
  }

  // A chunk's codes, in the first words.
  PDLQ_DEVICE void park(int row, int chunk, const uint4& words) const {
    uint8_t* to = rows_ + row * pitch_;
    if (lanes_ == kChunksPerLine) {
      reinterpret_cast<uint4*>(to)[chunk] = words;
    } else {
      reinterpret_cast<uint2*>(to)[chunk] = {words.x, words.y};
    }
  }

  // `corner` is the first row's first code.
  PDLQ_DEVICE void flush(uint8_t* corner, int64_t stride, Extent live_bytes) const {
    const uint32_t odd =
        (misalignment(corner, kVectorBytes) | static_cast<uint32_t>(stride) | live_bytes.cols) % kVectorBytes;
    __syncwarp();
    write_vectors(corner, stride, live_bytes, odd != 0 ? kSector : kVectorBytes);
    if (odd % sizeof(uint32_t) != 0) return write_ends<uint8_t>(corner, stride, live_bytes);
    if (odd != 0) write_ends<uint32_t>(corner, stride, live_bytes);
  }

 private:
  static constexpr int kRows = kChunk;

  static PDLQ_DEVICE int head_bytes(const uint8_t* row, int unit) {
    return -static_cast<int>(reinterpret_cast<uintptr_t>(row)) & (unit - 1);
  }

  PDLQ_DEVICE void write_vectors(uint8_t* corner, int64_t stride, Extent live, int unit) const {
    const int step = kWarp >> log2_of(lanes_);
    const int first = lane_index() >> log2_of(lanes_);
    const int own = (lane_index() & (lanes_ - 1)) * kVectorBytes;
    uint8_t* to = corner + first * stride + own;
    const uint8_t* from = rows_ + first * pitch_ + own;
#pragma unroll
    for (int row = 0; row < kRows; row += step, to += step * stride) {
      const int head = head_bytes(to - own, unit);
      const auto* words = reinterpret_cast<const uint32_t*>(from + row * pitch_ + (head & -4));
      const auto word = [&](int i) { return __funnelshift_r(words[i], words[i + 1], 8 * head); };
      const uint4 vector = {word(0), word(1), word(2), word(3)};
      if (first + row < live.rows && (own | (unit - 1)) + head < live.cols) store(to + head, vector);
    }
  }

  // A lane takes one piece of a row's head and tail together.
  template <class Piece>
  PDLQ_DEVICE void write_ends(uint8_t* corner, int64_t stride, Extent live) const {
    constexpr int kSize = sizeof(Piece);
    constexpr int kLanes = kSector / kSize;
    constexpr int kStep = kWarp / kLanes;
    const int first = lane_index() / kLanes;
    const uint8_t* from = rows_ + first * pitch_;
    // A full row's two ends add up to one sector, and a shorter row's to under two.
#pragma unroll 1
    for (int start = 0; start < (live.cols % kSector == 0 ? kSector : 2 * kSector); start += kSector) {
      const int end = start + lane_index() % kLanes * kSize;
      uint8_t* to = corner + first * stride;
#pragma unroll(4 / kSize)
      for (int row = 0; row < kRows; row += kStep, to += kStep * stride) {
        const int head = head_bytes(to, kSector);
        const auto at = static_cast<uint32_t>(end < head ? end : end + ((live.cols - head) & -kSector));
        if (first + row < live.rows && at < static_cast<uint32_t>(live.cols))
          store(to + at, *reinterpret_cast<const Piece*>(from + row * pitch_ + at));
      }
    }
  }

  int lanes_;  // the vectors of a full row
  int pitch_;  // keeps the rows that are parked together on different banks
  uint8_t* rows_;
};

}  // namespace pdlq::cuda
