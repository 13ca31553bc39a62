// A shard's values in shared memory, as float32. Gaps keep the lanes on different banks in either direction.
#pragma once

#include "cuda/stages/realigner.cuh"

namespace pdlq::cuda {

template <Tiling kTiling>
class ShardStage {
  static constexpr Extent kShape = shard_shape(kTiling);
  static constexpr int kBands = kShape.rows / kChunk;
  static constexpr int kLineWords = kShape.cols / kChunk * kShardChunkWords;
  static constexpr int kBandWords = kChunk * kLineWords + kWarp / kBands;
  static_assert(kBands * kBandWords * sizeof(float) == shard_value_bytes(kTiling));

 public:
  // The chunk of a row that starts there.
  static PDLQ_DEVICE void put(Extent at, const Chunk<>& chunk) {
    const Raw<> raw = Chunk<>::of(chunk.values()).raw;
    for_each_vector(Type::kFp32, [&](int i) { vectors(at)[i] = raw.vector(i); });
  }

  static PDLQ_DEVICE Chunk<> row(Extent at) {
    Chunk<> chunk = {Type::kFp32, {}};
    for_each_vector(Type::kFp32, [&](int i) { chunk.raw.set_vector(i, vectors(at)[i]); });
    return chunk;
  }

  // The chunk that goes down from there.
  static PDLQ_DEVICE Chunk<> column(Extent at) {
    Chunk<> chunk = {Type::kFp32, {}};
#pragma unroll
    for (int i = 0; i < kChunk; ++i) chunk.raw.words[i] = words(at)[i * kLineWords];
    return chunk;
  }

  // The gap after a chunk of a row has room for two pointers. They are volatile, so as to free their
  // registers.
  static PDLQ_DEVICE uint8_t* volatile* gap_after(Extent at) {
    return reinterpret_cast<uint8_t* volatile*>(words(at) + kChunk);
  }

  // For the transpose's codes, of which a row takes `row_bytes`.
  static PDLQ_DEVICE ParkedRows parked_rows(int row_bytes) {
    static_assert(kShape.rows == kPatch && kShape.cols == kSector, "more threads would read past its room");
    return {kTiling.threads, row_bytes, row_bytes * 3 / 2,
            shared_address(staged_vectors) + shard_value_bytes(kTiling), kShape.cols};
  }

 private:
  static PDLQ_DEVICE uint32_t* words(Extent at) {
    return reinterpret_cast<uint32_t*>(staged_vectors) + (at.rows >> kChunkShift) * kBandWords +
           (at.rows & (kChunk - 1)) * kLineWords + (at.cols >> kChunkShift) * kShardChunkWords +
           (at.cols & (kChunk - 1));
  }
  static PDLQ_DEVICE uint4* vectors(Extent at) { return reinterpret_cast<uint4*>(words(at)); }
};

}  // namespace pdlq::cuda
