// The only kernel entry, launch call and PDL code in the library. docs/scheduler.md explains each role.
//
// No kernel uses __restrict__ or a non-coherent load: ptxas moves such loads above the sync.
#pragma once

#include <cuda_runtime.h>

#include <concepts>

#include "cuda/warp/device.cuh"
#include "schedule/table.h"

namespace pdlq::cuda {

// A CTA's work. Constructing it reads nothing but the table, and writes no global memory.
template <class Work, class Table, class Holder>
concept CtaWork = std::constructible_from<Work, const Table&, Holder&> && requires(Work work) { work.run(); };

__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Without a sync nothing has to come before the trigger, and the next launch is waiting for it. Triggering
// again in `enter` does nothing.
__device__ __forceinline__ void trigger_unless_syncing(uint32_t roles) {
  if ((roles & (PDLQ_ROLE_SYNC | PDLQ_ROLE_TRIGGER)) != PDLQ_ROLE_TRIGGER) return;
  let_next_kernel_start();
  // Otherwise reads of the cold parameter come before the trigger, and a chain takes up to 8% longer.
  keep_order();
}

// A sync holds only its own thread, so every thread syncs. The next kernel starts when every CTA has
// triggered, so one CTA's fence comes before all of it.
__device__ __forceinline__ void enter(uint32_t roles) {
  if ((roles & PDLQ_ROLE_SYNC) != 0) wait_for_previous_kernel();
  if ((roles & PDLQ_ROLE_FENCE) != 0 && blockIdx.x == 0) __threadfence();
  if ((roles & PDLQ_ROLE_TRIGGER) != 0) let_next_kernel_start();
}

__device__ __forceinline__ void leave(uint32_t roles) {
  if ((roles & PDLQ_ROLE_JOIN) != 0 && blockIdx.x + 1 == gridDim.x && threadIdx.x == 0)
    wait_for_previous_kernel();
}

// Launch bounds that admit CTAs of `most_threads`, and come as near as they can to a limit of `registers`.
struct Bounds {
  constexpr Bounds(int most_threads, int registers)
      : ctas(at_least(resident_threads(registers + kSpareRegisters) / most_threads, 1)),
        threads(at_least(at_most(resident_threads(registers + kSpareRegisters) / ctas / 32 * 32, 1024),
                         most_threads)) {}

  int ctas;
  int threads;
};

// `Compiled` has the work and the bounds of one variant, for each form of table.
template <class Compiled, class Table>
__global__ void __launch_bounds__(Compiled::template kBounds<Table>.threads,
                                  Compiled::template kBounds<Table>.ctas)
    entry(const __grid_constant__ Table table) {
  using Work = Compiled::template Work<Table>;
  typename Compiled::Holder holder;
  static_assert(CtaWork<Work, Table, decltype(holder)>);
  // With no branch to divide its first steps, this copy asks for all of its parameters at once.
  if constexpr (Compiled::template kCopiesForNoRoles<Table>) {
    if (table.header.roles == 0) return Work(table, holder).run();
  }
  if constexpr (Compiled::kTiling.triggers_first) trigger_unless_syncing(table.header.roles);
  if constexpr (Table::kInMemory) enter(table.header.roles);
  Work work(table, holder);
  if constexpr (!Table::kInMemory) enter(table.header.roles);
  // A launch that joins starts while another is running, so its CTAs are not in step.
  if ((table.header.roles & PDLQ_ROLE_JOIN) == 0) Compiled::start_in_turn(table.header);
  const uint32_t birth = Compiled::birth();
  work.run();
  Compiled::end_in_turn(table.header, birth);
  leave(table.header.roles);
}

// `table` is the parameter of an `entry`, and starts with its header.
inline cudaError_t launch(const void* function, const Launch& planned, Header* table, cudaStream_t stream) {
  const Kernel& kernel = planned.kernel;
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if ((table->roles & PDLQ_ROLE_ATTRIBUTE) != 0) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (kernel.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(kernel.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config = {.gridDim = dim3(planned.grid()),
                                     .blockDim = dim3(static_cast<unsigned>(kernel.tiling.threads)),
                                     .dynamicSmemBytes = static_cast<size_t>(table->shared_bytes),
                                     .stream = stream,
                                     .attrs = attributes.data(),
                                     .numAttrs = count};
  void* argument = table;
  return cudaLaunchKernelExC(&config, function, &argument);
}

// Older PTX has no sync in it, even when it is compiled at run time for a GPU that has.
inline bool has_pdl(const cudaFuncAttributes& kernel) { return kernel.ptxVersion >= 90; }

}  // namespace pdlq::cuda
