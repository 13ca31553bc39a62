// The variants that serve every option.
#include "cuda/bodies/bands.cuh"
#include "cuda/bodies/long_rows.cuh"
#include "cuda/bodies/strips.cuh"
#include "cuda/variants/compile.cuh"

namespace pdlq::cuda {

template void add_entries<Unit::kGeneral>(std::span<Entries>);

}  // namespace pdlq::cuda
