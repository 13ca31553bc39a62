// A kernel with the shape of the library's entry: sound as `kernel<Fault::none>`, and with one fault planted
// in each other instance. It is compiled and read, never run.
#include <cuda_pipeline.h>
#include <cuda_runtime.h>

enum class Fault {
  none,
  no_sync,
  one_thread_syncs,
  load_before_sync,
  atomic_before_sync,
  copy_before_sync,
  prefetch_before_sync,
  load_on_syncing_path_only,
  return_before_sync,
  trigger_before_sync,
  early_trigger_inverted,
  early_trigger_ignores_sync,
  no_fence,
  block_fence,
  fence_after_trigger,
  no_trigger,
  no_join,
  path_around_join,
  non_coherent_load,
  spill,
};

struct Parameters {
  const float* input;
  float* output;
  unsigned count;
  unsigned roles;
  bool sync, fence, trigger, join;
};

// The one trigger that may come first is that of a launch without a sync.
template <Fault fault>
__device__ void trigger_early(unsigned roles) {
  constexpr unsigned kSync = 2;
  constexpr unsigned kTrigger = 4;
  const unsigned mask = fault == Fault::early_trigger_ignores_sync ? kTrigger : kSync | kTrigger;
  if (((roles & mask) == kTrigger) != (fault == Fault::early_trigger_inverted))
    cudaTriggerProgrammaticLaunchCompletion();
}

template <Fault fault>
__device__ float before_sync(const Parameters& p, unsigned i, float* staged) {
  if (fault == Fault::atomic_before_sync) atomicAdd(p.output, 1.0F);
  if (fault == Fault::copy_before_sync) __pipeline_memcpy_async(staged, p.input + i, sizeof(float));
  if (fault == Fault::prefetch_before_sync) asm volatile("prefetch.global.L2 [%0];" ::"l"(p.input + i));
  if (fault == Fault::trigger_before_sync && p.trigger) cudaTriggerProgrammaticLaunchCompletion();
  return fault == Fault::load_before_sync ? *static_cast<const volatile float*>(p.input) : 1.0F;
}

template <Fault fault>
__device__ void after_sync(const Parameters& p) {
  const bool fences = p.fence && blockIdx.x == 0;
  if (fault == Fault::block_fence) {
    if (fences) __threadfence_block();
  } else if (fault != Fault::no_fence && fault != Fault::fence_after_trigger) {
    if (fences) __threadfence();
  }
  if (fault != Fault::no_trigger && p.trigger) cudaTriggerProgrammaticLaunchCompletion();
  if (fault == Fault::fence_after_trigger && fences) __threadfence();
}

template <Fault fault>
__device__ void body(const Parameters& p, unsigned i, float divisor) {
  constexpr unsigned kLive = fault == Fault::spill ? 96 : 2;  // the launch bounds leave 64 registers
  float values[kLive];
#pragma unroll
  for (unsigned k = 0; k < kLive; ++k) {
    values[k] = fault == Fault::non_coherent_load ? __ldg(p.input + i + k) : p.input[i + k];
  }
  __syncthreads();
  if (i >= p.count) return;
#pragma unroll
  for (unsigned k = 0; k < kLive; ++k) p.output[i + k] = values[k] / divisor;
}

template <Fault fault>
__global__ void __launch_bounds__(1024) kernel(const __grid_constant__ Parameters p) {
  __shared__ float staged;
  trigger_early<fault>(p.roles);
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (fault == Fault::return_before_sync && i >= p.count) return;
  const float early = before_sync<fault>(p, i, &staged);
  if (fault != Fault::no_sync && p.sync && (fault != Fault::one_thread_syncs || threadIdx.x == 0)) {
    if (fault == Fault::load_on_syncing_path_only) staged = *static_cast<const volatile float*>(p.input);
    cudaGridDependencySynchronize();
  }
  after_sync<fault>(p);
  body<fault>(p, i, early + staged);
  if (fault == Fault::path_around_join && p.count == 1) {
    atomicAdd(p.output, 1.0F);
    return;
  }
  if (fault != Fault::no_join && p.join && blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) {
    cudaGridDependencySynchronize();
  }
}

template <int index = 0>
void instantiate() {
  kernel<static_cast<Fault>(index)><<<1, 1>>>({});
  if constexpr (static_cast<Fault>(index) != Fault::spill) instantiate<index + 1>();
}
template void instantiate<>();
