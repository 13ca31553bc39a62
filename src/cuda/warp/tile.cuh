// A CTA's piece of work, and a thread's place in it.
#pragma once

#include "cuda/warp/device.cuh"

namespace pdlq::cuda {

// What a body works on. Bodies copy it: a struct that points into itself cannot live in registers.
struct Tile {
  Scheme scheme;
  Tiling tiling;
  const Job& job;
  Segment segment;
  uint32_t index;  // among the segment's tiles
  uint32_t count;
  uint64_t reciprocal;
  int shared_bytes;
  Cache staging;                 // for values on their way to shared memory
  Cache cache = Cache::kNormal;  // for other values, and for codes

  // Whether each chunk of the input and of the plain codes is whole or absent, and on a vector's boundary.
  [[nodiscard]] PDLQ_DEVICE bool aligned() const { return scheme.unaligned == 0; }
  [[nodiscard]] PDLQ_DEVICE Extent extent() const { return {segment.rows, job.cols}; }
  [[nodiscard]] PDLQ_DEVICE Extent input_extent() const { return {segment.input_rows, job.cols}; }

  // The row and the position across it of an item in row-major order.
  [[nodiscard]] PDLQ_DEVICE int2 locate(std::unsigned_integral auto item) const {
    const uint32_t row = quotient(item, reciprocal);
    const auto across = static_cast<uint32_t>(items_across(tiling, scheme.recipe, job.cols));
    return {static_cast<int>(row), static_cast<int>(static_cast<uint32_t>(item) - row * across)};
  }
};

PDLQ_DEVICE OutputMap plain_map(const Tile& tile) { return plain_map(tile.scheme, tile.job, tile.segment); }
PDLQ_DEVICE OutputMap map_of(const Tile& tile, bool transposed) {
  return transposed ? transposed_map(tile.scheme, tile.job, tile.segment) : plain_map(tile);
}

// Up to a chunk of one row. Past the edge `count` is zero or less.
struct Spot {
  int row;
  int col;
  int count;

  static PDLQ_DEVICE Spot within(Extent extent, int row, int col, int most = kChunk) {
    return {row, col, row < extent.rows ? min(extent.cols - col, most) : 0};
  }
};

}  // namespace pdlq::cuda
