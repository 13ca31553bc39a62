// Dequantizing, for any recipe.
#include "cuda/bodies/decode.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants decode_variants() {
  static const std::array kVariants = {
      each_tile<Decode, 56, SixteenBits, Pass::kDequantize>(),
      each_tile<Decode, 56, Fp32, Pass::kDequantize>(),
      over_segments<Decode, 80, All<>, Pass::kDequantize>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
