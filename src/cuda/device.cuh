// What all device code shares.
#pragma once

#include "core/placement.h"
#include "schedule/tiling.h"

#define PDLQ_DEVICE __device__ __forceinline__

namespace pdlq::cuda {

inline constexpr int kWarpShift = 5;
inline constexpr int kWarp = 1 << kWarpShift;
inline constexpr uint32_t kAllLanes = 0xFFFFFFFFU;

PDLQ_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
PDLQ_DEVICE int lane_index() { return thread_index() & (kWarp - 1); }
PDLQ_DEVICE int warp_index() { return thread_index() >> kWarpShift; }

PDLQ_DEVICE uint32_t misalignment(const void* pointer, uint32_t alignment) {
  return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(pointer)) & (alignment - 1);
}

template <class T>
PDLQ_DEVICE T load(const uint8_t* from) {
  assume_global(from);
  return *reinterpret_cast<const T*>(from);
}

template <class T>
PDLQ_DEVICE void store(uint8_t* to, T value) {
  assume_global(to);
  *reinterpret_cast<T*>(to) = value;
}

// Has the address worked out here, while the block would wait anyway, rather than where it is used.
template <class T>
PDLQ_DEVICE void compute_now(T*& pointer) {
  asm volatile("" : "+l"(pointer));
}

// The tile that a body works on. Bodies copy it: a struct that points into itself cannot live in registers.
struct Place {
  Scheme scheme;
  const Job& job;
  Segment segment;
  uint32_t tile;  // within the segment
  int shared_bytes;
  bool amax_pending = false;  // other blocks of this launch may still be measuring the tensor

  // The row and the position across it of an item in row-major order.
  [[nodiscard]] PDLQ_DEVICE int2 locate(const Tiling& tiling, uint64_t item) const {
    const auto row = static_cast<uint32_t>(__umul64hi(2 * item, job.reciprocal));
    const auto across = static_cast<uint32_t>(items_across(tiling, scheme.recipe, job.cols));
    return {static_cast<int>(row), static_cast<int>(static_cast<uint32_t>(item) - row * across)};
  }
};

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
