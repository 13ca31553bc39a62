// The default recipe on bf16.
#include "cuda/bodies/strips.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants default_variants() {
  static const std::array kVariants = {
      each_tile<Strips<tuning::kStrips>, 40, All<DefaultFp8, By128, Plain>, Pass::kCast, EveryTable>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
