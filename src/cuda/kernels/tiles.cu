// Tiles for any recipe.
#include "cuda/bodies/tiles.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants tile_variants() {
  static const std::array kVariants = {
      each_tile<Tiles, 80, NoNorm>(),
      over_segments<Tiles, 128, NoNorm>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
