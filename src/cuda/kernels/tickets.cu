// A dynamic whole-tensor scale in one launch, for any recipe.
#include "cuda/bodies/strips.cuh"
#include "cuda/bodies/tiles.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants ticket_variants() {
  static const std::array kVariants = {
      ticketed<Strips<tuning::kLongStrips, 2>, 80, All<SixteenBits, Plain>>(),
      ticketed<Strips<tuning::kLongStrips, 1>, 128, All<NoNorm, Untransposed>>(),
      ticketed<Tiles, 128, NoNorm>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
