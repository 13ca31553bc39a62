// A dynamic whole-tensor scale in one launch.
#include "cuda/bodies/strips.cuh"
#include "cuda/bodies/tiles.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants tickets_variants() {
  static const std::array kVariants = {
      ticketed<Strips<tuning::kLongStrips>, 64, All<Fp8, ByTensor, Plain>>(),
      ticketed<Strips<tuning::kLongStrips, 2>, 64,
               All<Fp32, Propagates, ElementIs<E4m3>, FloatScales, ByTensor, Plain>>(),
      ticketed<Strips<tuning::kLongStrips, 2>, 64, All<Nvfp4, Plain>>(),
      ticketed<Strips<tuning::kLongStrips, 1>, 128, All<NoNorm, Untransposed>>(),
      ticketed<Tiles, 128, NoNorm>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
