// Writes a warp's rows of transposed codes at any byte, as whole vectors but for each row's two ends.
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

  // For the whole CTA, once it has read the stage, where the codes will wait. A warp has `rows`, and
  // `row_bytes` is what a row of a full patch takes.
  PDLQ_DEVICE Realigner(int rows, int row_bytes)
      : count_(rows),
        lanes_(row_bytes / kVectorBytes),
        pitch_(row_bytes * 3 / 2),
        parked_(shared_address(staged_vectors) + warp_index() * rows * pitch_) {
    forget(parked_);
    __syncthreads();
    keep_step_with_cluster();
  }

  // A chunk's codes, in the first words.
  PDLQ_DEVICE void park(int row, int chunk, const uint4& words) const {
    const Place to = {parked_ + row * pitch_};
    if (lanes_ == kChunksPerLine) {
      to.pointer<uint4>()[chunk] = words;
    } else {
      to.pointer<uint2>()[chunk] = {words.x, words.y};
    }
  }

  // `corner` is the first row's first code. If `in_bands`, the live rows are a multiple of kBand.
  PDLQ_DEVICE void flush(uint8_t* corner, int64_t stride, Extent live_bytes, bool in_bands) const {
    const uint32_t odd =
        (misalignment(corner, kVectorBytes) | static_cast<uint32_t>(stride) | live_bytes.cols) % kVectorBytes;
    __syncwarp();
#pragma unroll 1
    for (int top = 0; top < count_; top += kBand) {
      if (top >= live_bytes.rows) return;
      const Band band = {corner + top * stride,
                         stride,
                         parked_ + top * pitch_,
                         {in_bands ? kBand : live_bytes.rows - top, live_bytes.cols}};
      write_vectors(band, odd != 0 ? kSector : kVectorBytes);
      if (odd % sizeof(uint32_t) != 0) {
        write_ends<uint8_t>(band);
      } else if (odd != 0) {
        write_ends<uint32_t>(band);
      }
    }
  }

 private:
  static constexpr int kBand = kChunk;

  // Rows that are written together.
  struct Band {
    uint8_t* corner;
    int64_t stride;
    uint32_t parked;
    Extent live;
  };

  PDLQ_DEVICE void write_vectors(const Band& band, int unit) const {
    const int step = kWarp >> log2_of(lanes_);
    const int first = lane_index() >> log2_of(lanes_);
    const int own = (lane_index() & (lanes_ - 1)) * kVectorBytes;
    uint8_t* to = band.corner + first * band.stride + own;
    const uint32_t from = band.parked + first * pitch_ + own;
#pragma unroll
    for (int row = 0; row < kBand; row += step, to += step * band.stride) {
      const int head = (own - static_cast<int>(reinterpret_cast<uintptr_t>(to))) & (unit - 1);
      const auto* words = Place{from + (head & -4) + row * pitch_}.pointer<const uint32_t>();
      const auto word = [&](int i) { return __funnelshift_r(words[i], words[i + 1], 8 * head); };
      const uint4 vector = {word(0), word(1), word(2), word(3)};
      if (first + row < band.live.rows && (own | (unit - 1)) + head < band.live.cols)
        store(to + head, vector);
    }
  }

  // A lane takes the pieces that lie a fixed distance from a row's two ends, if they are in its end sectors.
  template <class Piece>
  PDLQ_DEVICE void write_ends(const Band& band) const {
    constexpr int kSize = sizeof(Piece);
    constexpr int kLanes = kSector / kSize;
    constexpr int kStep = kWarp / kLanes;
    // Offsets into a sector are kept in a word's top bits, where they wrap by themselves.
    const auto in_sector = [](auto bytes) { return static_cast<uint32_t>(bytes) << 27; };
    const int first = lane_index() / kLanes;
    const int inset = lane_index() % kLanes * kSize;
    const uint32_t least = inset < band.live.cols ? in_sector(inset) : UINT32_MAX;
    const int last = max(band.live.cols - kSize - inset, 0);
    uint8_t* row = band.corner + first * band.stride;
    uint8_t* to_head = row + inset;
    uint8_t* to_tail = row + last;
    uint32_t head = in_sector(-reinterpret_cast<uintptr_t>(row));
    uint32_t tail = in_sector(reinterpret_cast<uintptr_t>(row) + band.live.cols);
    const uint32_t from = band.parked + first * pitch_;
#pragma unroll 4
    for (int down = 0; down < kBand; down += kStep) {
      const bool exists = first + down < band.live.rows;
      const auto copy = [&](uint8_t*& to, uint32_t parked, uint32_t bytes) {
        const Piece piece = *Place{parked + down * pitch_}.pointer<const Piece>();
        compute_now(to);
        if (exists && bytes > least) store(to, piece);
        to += kStep * band.stride;
      };
      copy(to_head, from + inset, head);
      copy(to_tail, from + last, tail);
      head -= in_sector(kStep * band.stride);
      tail += in_sector(kStep * band.stride);
    }
  }

  int count_;        // of the warp's rows
  int lanes_;        // the vectors of a full row
  int pitch_;        // keeps the rows that are parked together on different banks
  uint32_t parked_;  // the address of the first row
};

}  // namespace pdlq::cuda
