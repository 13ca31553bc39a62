// Tiles and rows specialized for FP8 from bf16.
#include "cuda/bodies/rows.cuh"
#include "cuda/bodies/tiles.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants tuned_staged_variants() {
  static const std::array kVariants = {
      each_tile<Tiles, 48,
                All<Bf16To<E4m3, Formula::kTe, kTileShift, kTileShift, Layout::kRowMajor4>, Plain>>(),
      each_tile<Tiles, 40, All<Fp8By128, NoPrologue>>(),
      each_tile<Rows<tuning::kRows>, 48,
                All<Bf16To<E4m3, Formula::kTe, 0, kWholeShift, Layout::kRowMajor>, Plain>, Pass::kCast,
                WithSingle>(),
      each_tile<Rows<tuning::kNormRows>, 64, All<Fp8By128, Rmsnorm, Untransposed>>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
