// Strips after SwiGLU.
#include "cuda/bodies/strips.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants swiglu_variants() {
  static const std::array kVariants = {
      each_tile<Strips<tuning::kStrips>, 40, All<DefaultFp8, By128, Swiglu>>(),
      each_tile<Strips<tuning::kStrips>, 64, All<Fp8, By128, Swiglu>>(),
      each_tile<Strips<tuning::kStrips>, 72, Swiglu>(),
      over_segments<Strips<tuning::kStrips>, 64, All<DefaultFp8, By128, Swiglu>, Pass::kCast, WithSingle>(),
      over_segments<Strips<tuning::kStrips>, 64, All<Fp8, Aligned, By128, Swiglu>, Pass::kCast, WithSingle>(),
      over_segments<Strips<tuning::kStrips>, 128, Swiglu>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
