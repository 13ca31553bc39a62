// Writes a patch's rows of transposed codes at any byte, as whole vectors but for each row's two ends.
//
// Two CTAs share the 32-byte sector at each end. L2 joins their parts for free only if they are few and come
// close together, from neighbouring multiprocessors. So each end is one store, and such a launch runs patches
// that lie above each other in one cluster.
#pragma once

#include "cuda/stages/staging.cuh"
#include "cuda/warp/cluster.cuh"

namespace pdlq::cuda {

// For the first `threads` of a CTA. `row_bytes` is what a row of a full patch takes. A shard has fewer
// `rows`.
class ParkedRows {
 public:
  PDLQ_DEVICE ParkedRows(int threads, int row_bytes, int pitch, uint32_t address, int rows = kPatch)
      : threads_(threads), rows_(rows), lanes_(row_bytes / kVectorBytes), pitch_(pitch), parked_(address) {
    forget(parked_);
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

  // `corner` is the first row's first code.
  PDLQ_DEVICE void write(uint8_t* corner, int64_t stride, Extent live_bytes) const {
    const Rows rows = {corner, stride, live_bytes};
    const uint32_t odd =
        (misalignment(corner, kVectorBytes) | static_cast<uint32_t>(stride) | live_bytes.cols) % kVectorBytes;
    write_vectors(rows, odd != 0 ? kSector : kVectorBytes);
    if (odd % sizeof(uint16_t) != 0) {
      write_ends<uint8_t>(rows);
    } else if (odd % sizeof(uint32_t) != 0) {
      write_ends<uint16_t>(rows);
    } else if (odd != 0) {
      write_ends<uint32_t>(rows);
    }
  }

 private:
  // Rows this far apart start at the same byte of a sector, so a thread takes the same piece of each.
  static constexpr int kPeriod = kSector;

  struct Rows {
    uint8_t* corner;
    int64_t stride;
    Extent live;
  };

  // From row `first` on, with what `read` finds at each one's place in the stage.
  template <class Read>
  PDLQ_DEVICE void copy_down(const Rows& rows, int first, int step, uint8_t* to, bool exists,
                             const Read& read) const {
    const int live = exists ? rows.live.rows - first : 0;
#pragma unroll
    for (int down = 0; down < rows_; down += kPeriod) {
      if (down % step != 0) continue;
      const auto piece = read(parked_ + (first + down) * pitch_);
      compute_now(to);
      if (down < live) store(to, piece);
      to += step * rows.stride;
    }
  }

  PDLQ_DEVICE void write_vectors(const Rows& rows, int unit) const {
    const int first = thread_index() >> log2_of(lanes_);
    const int own = (thread_index() & (lanes_ - 1)) * kVectorBytes;
    uint8_t* row = rows.corner + first * rows.stride;
    const int head = -static_cast<int>(reinterpret_cast<uintptr_t>(row)) & (unit - 1);
    const bool exists = (own | (unit - 1)) + head < rows.live.cols;
    copy_down(rows, first, threads_ >> log2_of(lanes_), row + (own + head), exists, [&](uint32_t parked) {
      const auto* words = Place{parked + own + (head & -4)}.pointer<const uint32_t>();
      const auto word = [&](int i) { return __funnelshift_r(words[i], words[i + 1], 8 * head); };
      return uint4{word(0), word(1), word(2), word(3)};
    });
  }

  // A lane takes the piece that lies a fixed distance into a row's first 32 bytes, or else into its last, if
  // that is in an end sector. Only in a short patch can both be, so there each end has a pass of its own.
  template <class Piece>
  PDLQ_DEVICE void write_ends(const Rows& rows) const {
    constexpr int kLanes = kSector / sizeof(Piece);
    // Offsets into a sector are kept in a word's top bits, where they wrap by themselves.
    const auto in_sector = [](auto bytes) { return static_cast<uint32_t>(bytes) << 27; };
    const int step = threads_ / kLanes;
    const int inset = thread_index() % kLanes * static_cast<int>(sizeof(Piece));
    const int last = rows.live.cols - kSector + inset;
    const int passes = rows.live.cols % kSector != 0 ? 2 : 1;
#pragma unroll 1
    for (int pass = 1; pass <= passes; ++pass) {
      uint32_t least_head = pass == 1 && inset < rows.live.cols ? in_sector(inset) : UINT32_MAX;
      uint32_t least_tail = pass == passes && last >= 0 ? in_sector(~inset) : UINT32_MAX;
      forget(least_head);
      forget(least_tail);
      int first = thread_index() / kLanes;
      uint8_t* row = rows.corner + first * rows.stride;
#pragma unroll 1
      for (int done = 0; done < kPeriod; done += step, first += step, row += step * rows.stride) {
        const auto start = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(row));
        const bool in_head = in_sector(-start) > least_head;
        const bool in_tail = in_sector(start + rows.live.cols) > least_tail;
        const auto at = static_cast<uint32_t>(in_head ? inset : max(last, 0));
        copy_down(rows, first, kPeriod, row + at, in_head | in_tail,
                  [&](uint32_t parked) { return *Place{parked + at}.pointer<const Piece>(); });
      }
    }
  }

  int threads_;
  int rows_;
  int lanes_;  // the vectors of a full row
  int pitch_;  // keeps the rows that are parked together on different banks
  uint32_t parked_;
};

// Parks them in the stage.
class Realigner : public ParkedRows {
 public:
  static PDLQ_DEVICE bool is_needed(const OutputMap& map, int live_cols) {
    return splits_sectors(map.codes, map.codes_stride) || live_cols % kChunk != 0;
  }

  // For a whole CTA that needs none, after its stores. Just ending would free its cluster too, but
  // racecheck would then hang.
  static PDLQ_DEVICE void pass() { keep_step_with_cluster(); }

  // For the whole CTA, once it has read the stage.
  PDLQ_DEVICE Realigner(int threads, int row_bytes)
      : ParkedRows(threads, row_bytes, row_bytes * 3 / 2, shared_address(staged_vectors)) {
    __syncthreads();
    keep_step_with_cluster();
  }

  // For the whole CTA.
  PDLQ_DEVICE void flush(uint8_t* corner, int64_t stride, Extent live_bytes) const {
    __syncthreads();
    write(corner, stride, live_bytes);
  }
};

}  // namespace pdlq::cuda
