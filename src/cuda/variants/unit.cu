// The kernels of unit number PDLQ_UNIT.
#include "cuda/variants/compile.cuh"

namespace pdlq::cuda {

template void add_entries<PDLQ_UNIT>(std::span<Entries>);

}  // namespace pdlq::cuda
