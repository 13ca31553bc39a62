// Where a patch of float32 values waits for its cast. Each lane has a chunk of four lines, its quarters.
//
// The CTAs of a meeting mostly wait, so what limits them is how many fit on a multiprocessor. A compact
// tiling therefore keeps the third quarter in registers, and the stage has the fourth in its place.
#pragma once

#include "cuda/stages/staging.cuh"

namespace pdlq::cuda {

// A quarter goes by its distance down from the first.
template <Tiling kTiling>
class Quarters {
  static constexpr int kWarpLines = kWarp / kChunksPerLine;
  static_assert(kTiling.chunks == 4);

 public:
  // A warp's quarters are neighbours, unless each is to be a run of the stage.
  static constexpr int kApart = kTiling.is_compact ? kQuarter : kWarpLines;
  static constexpr int kLast = 3 * kApart;

  PDLQ_DEVICE Quarters(const Tile& tile, Raw<>& third) : stage_(tile), third_(third) {}

  // The first line of a warp, and this lane's.
  static PDLQ_DEVICE int top(int warp) {
    return warp * kWarpLines * (kTiling.is_compact ? 1 : kTiling.chunks);
  }
  static PDLQ_DEVICE int line() { return top(warp_index()) + lane_index() / kChunksPerLine; }

  static PDLQ_DEVICE bool is_in_registers(int down) { return kTiling.is_compact && down == 2 * kApart; }

  // Of one that is not.
  static PDLQ_DEVICE Line staged(int down) {
    return {line(), kTiling.is_compact && down == kLast ? down - kApart : down};
  }

  PDLQ_DEVICE void hold(const Raw<>& third) const { third_ = third; }

  [[nodiscard]] PDLQ_DEVICE Chunk<> kept(int down) const {
    return is_in_registers(down) ? Chunk<>{Type::kFp32, third_}
                                 : stage_.chunk(staged(down), Stage::lane_in_line());
  }

 private:
  Stage stage_;
  Raw<>& third_;
};

}  // namespace pdlq::cuda
