// Block `row` for any recipe without RMSNorm.
#include "cuda/bodies/rows.cuh"
#include "cuda/variants.cuh"

namespace pdlq::cuda {

Variants row_variants() {
  static const std::array kVariants = {
      each_tile<Rows<tuning::kRows>, 80, All<NoNorm, Untransposed, BlockIs<0, kWholeShift>>>(),
      over_segments<Rows<tuning::kRows>, 128, All<NoNorm, Untransposed, BlockIs<0, kWholeShift>>>(),
  };
  return kVariants;
}

}  // namespace pdlq::cuda
