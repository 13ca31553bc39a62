// Strips for any recipe.
#include "cuda/bodies/strips.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants strip_variants() {
  static const std::array kVariants = {
      each_tile<Strips<tuning::kStrips>, 48, All<SixteenBits, Plain>, Pass::kCast, WithSingle>(),
      each_tile<Strips<tuning::kStrips>, 56, All<Fp32, Plain>>(),
      each_tile<Strips<tuning::kDoubleStrips>, 72, All<SixteenBits, Plain>>(),
      each_tile<Strips<tuning::kDoubleStrips, 1>, 64, All<Fp32, Plain>>(),
      each_tile<Strips<tuning::kStrips>, 72, All<Swiglu, Untransposed>>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
