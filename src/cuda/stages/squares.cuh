// The statistic of each 16 x 16 square of a patch, from which its square blocks have their scales.
#pragma once

#include "cuda/stages/quantizer.cuh"

namespace pdlq::cuda {

class Squares {
 public:
  // For the whole CTA, whose warps each hold a row of squares. `own` is of a lane's chunks.
  static PDLQ_DEVICE void post(Statistic own) {
    own = Merge{}(own, exchange(own, kChunksPerLine));
    own = Merge{}(own, exchange(own, 2 * kChunksPerLine));
    if (lane_index() < kAcross) all()[warp_index() * kAcross + lane_index()] = own;
    __syncthreads();
  }

  static PDLQ_DEVICE Scale scale_at(const Quantizer& quantizer, int row, int col) {
    return quantizer.scale_for(all()[row * kAcross + col]);
  }

  // Nothing, unless the patch is one block. The whole warp must call it.
  static PDLQ_DEVICE Scale scale_of_patch(const Recipe& recipe, const Quantizer& quantizer) {
    if (!unit::kSquareBlocks || recipe.block.row_shift != kPatchShift) return {};
    return quantizer.scale_for(merge_warp(Merge{}(all()[lane_index()], all()[kWarp + lane_index()])));
  }

 private:
  static constexpr int kAcross = kPatch / kChunk;

  static PDLQ_DEVICE Statistic* all() {
    __shared__ std::array<Statistic, kAcross * kAcross> squares;
    return squares.data();
  }
};

}  // namespace pdlq::cuda
