// Clearing, and the variants that serve any format under the commonest prologues.
#include "cuda/bodies/clear.cuh"
#include "cuda/bodies/long_rows.cuh"
#include "cuda/bodies/patches.cuh"
#include "cuda/bodies/strips.cuh"
#include "cuda/variants/compile.cuh"

namespace pdlq::cuda {

template void add_entries<Unit::kCommon>(std::span<Entries>);

}  // namespace pdlq::cuda
