// Square blocks and the transpose.
#include "cuda/bodies/tiles.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants tiles_variants() {
  static const std::array kVariants = {
      each_tile<Tiles, 48, All<Fp8, BySquare, Plain>>(),
      each_tile<Tiles, 40, All<DefaultFp8, By128, NoPrologue>>(),
      each_tile<Tiles, 64, All<Fp8, By128, NoPrologue>>(),
      each_tile<Tiles, 80, NoNorm>(),
      over_segments<Tiles, 128, NoNorm>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
