// Reads the columns of a staged bfloat16 patch as float32, with no instruction to widen them.
//
// A transposing load joins two lines' values in each word. Here the first of the two is a line of zeros.
#pragma once

#include "cuda/stages/staging.cuh"

namespace pdlq::cuda {

// Lanes get their chunks as from Stage::column_chunk.
class WideColumns {
 public:
  PDLQ_DEVICE explicit WideColumns(const Stage& stage) : stage_(stage) {}

  // For one warp, a barrier before any `read`.
  static PDLQ_DEVICE void prepare() {
    const int lane = lane_index();
    *Place{zeros() + lane / kChunksPerLine * kPitch + lane % kChunksPerLine * kVectorBytes}.pointer() = {};
  }

  // The zeros take the banks that their lines would, which are those that the values leave free.
  [[nodiscard]] PDLQ_DEVICE Place place_of(int first_col) const {
    const int lane = lane_index();
    const int line = lane % 8 / 2 * kChunk + lane / 16 * 8 + (lane / 8 + lane + 1) % 2;
    const uint32_t address = stage_.place_of_chunk(line, first_col / kChunk).address();
    return {reads_values() ? address : zeros() + address % kBankBytes};
  }

  // By whole halves of the patch, and within an aligned run of 64 columns.
  [[nodiscard]] PDLQ_DEVICE Place moved(Place place, int down, int across) const {
    return stage_.moved({place.address() + down * (reads_values() ? kLineBytes : 0)}, 0, across);
  }

  static PDLQ_DEVICE Chunk<> read(Place place) {
    Raw<> raw;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const uint4 words = load_transposed(place.address() + i * kPitch);
      raw.words[2 * i] = words.x;
      raw.words[2 * i + 1] = words.y;
      raw.words[2 * i + kChunk / 2] = words.z;
      raw.words[2 * i + kChunk / 2 + 1] = words.w;
    }
    return {Type::kFp32, raw};
  }

 private:
  static constexpr int kLoads = 4;
  static constexpr int kLineBytes = kPatch * size_of(Type::kBf16);
  static constexpr int kPitch = 2 * kLineBytes;  // from one load to the next
  static constexpr int kBankBytes = 128;

  static PDLQ_DEVICE bool reads_values() { return lane_index() % 2 != 0; }

  static PDLQ_DEVICE uint32_t zeros() {
    alignas(kBankBytes) __shared__ std::array<uint8_t, (kLoads - 1) * kPitch + kBankBytes> bytes;
    return shared_address(bytes.data());
  }

  Stage stage_;
};

}  // namespace pdlq::cuda
