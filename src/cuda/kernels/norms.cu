// RMSNorm for any recipe.
#include "cuda/bodies/bands.cuh"
#include "cuda/bodies/rows.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants norm_variants() {
  static const std::array kVariants = {
      each_tile<Rows<tuning::kNormRows>, 128, All<Rmsnorm, Untransposed>>(),
      each_tile<Bands, 128, All<Rmsnorm, Untransposed>>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
