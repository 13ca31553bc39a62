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
      each_tile<Rows<tuning::kNormRows, 2>, 56, All<Fp8, Aligned, By128, Rmsnorm, ResidualIs<0>>>(),
      each_tile<Rows<tuning::kNormRows, 2>, 64, All<Fp8, Aligned, Rmsnorm, ResidualIs<0>>>(),
      each_tile<Rows<tuning::kNormRows, 2>, 80, All<Fp8, Aligned, Rmsnorm, ResidualIs<1>>>(),
      each_tile<Rows<tuning::kNormRows, 2>, 80, All<WideFp8, By128, Rmsnorm, ResidualIs<0>>>(),
      each_tile<Rows<tuning::kNormRows>, 80, All<SixteenBits, Propagates, Rmsnorm, ResidualIs<0>>>(),
      each_tile<Rows<tuning::kNormRows>, 128, Rmsnorm>(),
      each_tile<Bands, 128, Rmsnorm>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
