// RMSNorm.
#include "cuda/bodies/bands.cuh"
#include "cuda/bodies/rows.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants norms_variants() {
  static const std::array kVariants = {
      each_tile<Rows<tuning::kNormRows, 2>, 56,
                All<DefaultFp8, By128, Rmsnorm, OneOf<&Scheme::weight_type, Type::kBf16>, ResidualIs<0>>>(),
      each_tile<Rows<tuning::kNormRows, 2>, 80,
                All<DefaultFp8, By128, Rmsnorm, OneOf<&Scheme::weight_type, Type::kBf16>, ResidualIs<1>>>(),
      each_tile<Rows<tuning::kNormRows>, 128, Rmsnorm>(),
      each_tile<Bands, 128, Rmsnorm>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
