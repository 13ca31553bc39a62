// Strips for any recipe, over segments.
#include "cuda/bodies/strips.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants segment_strip_variants() {
  static const std::array kVariants = {
      over_segments<Strips<tuning::kDoubleStrips>, 96, All<SixteenBits, Plain>>(),
      over_segments<Strips<tuning::kDoubleStrips, 1>, 96, All<Fp32, Plain>>(),
      over_segments<Strips<tuning::kStrips>, 80, All<Swiglu, Untransposed>>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
