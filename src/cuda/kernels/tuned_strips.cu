// Strips specialized for the other formats that engines run on bf16 activations.
#include "cuda/bodies/strips.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants tuned_strip_variants() {
  static const std::array kVariants = {
      each_tile<Strips<tuning::kStrips>, 32,
                All<Bf16To<E4m3, Formula::kMx, 0, 5, Layout::kSwizzled128x4>, Plain>>(),
      each_tile<Strips<tuning::kDoubleStrips>, 56,
                All<Bf16To<E2m1, Formula::kMx, 0, 5, Layout::kSwizzled128x4>, Plain>>(),
      each_tile<Strips<tuning::kDoubleStrips>, 56,
                All<Bf16To<E2m1, Formula::kNvfp4, 0, 4, Layout::kSwizzled128x4>, Plain>>(),
      each_tile<Strips<tuning::kStrips>, 40, All<Fp8By128, Swiglu, Untransposed>>(),
      over_segments<Strips<tuning::kStrips>, 64, All<Fp8By128, Swiglu, Untransposed>, Pass::kCast,
                    WithSingle>(),
      ticketed<Strips<tuning::kLongStrips>, 80,
               All<Bf16To<E4m3, Formula::kTe, kWholeShift, kWholeShift, Layout::kRowMajor>, Plain>>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
