// A kernel with the shape of the library's entry. Its first instances are sound, and each of the others has
// one fault planted in it. It is compiled and read, never run.
#include <cuda_pipeline.h>
#include <cuda_runtime.h>

enum class Fault {
  none,
  other_warps_exit,
  other_blocks_exit,
  copy_for_no_roles,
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
  copy_for_no_sync,
  copy_for_no_join,
  exit_on_data,
  exit_without_work,
  first_threads_exit,
  first_block_exits,
  late_blocks_exit,
  join_under_wrong_role,
  non_coherent_load,
  fused_clamp,
  guarded_sum,
  spill,
};

struct Parameters {
  const float* input;
  float* output;
  unsigned count;
  unsigned roles;
  bool sync, fence, trigger;
};

constexpr unsigned kSync = 2;
constexpr unsigned kTrigger = 4;
constexpr unsigned kJoin = 8;

// The one trigger that may come first is that of a launch without a sync.
template <Fault fault>
__device__ void trigger_early(unsigned roles) {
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
  if (fault == Fault::guarded_sum && p.count == 7)
    values[1] = __uint_as_float(__reduce_add_sync(~0U, __float_as_uint(values[0])));
  if (i >= p.count) return;
  if (fault == Fault::fused_clamp) {
    const int clamped = __vimin_s32_relu(__float_as_int(values[0]), static_cast<int>(p.count));
    values[1] = clamped == static_cast<int>(p.count) ? values[1] : __int_as_float(clamped);
  }
#pragma unroll
  for (unsigned k = 0; k < kLive; ++k) p.output[i + k] = values[k] / divisor;
}

// Thread 0 of the last block joins, so any other may leave early.
template <Fault fault>
__device__ bool exits_early(const Parameters& p, unsigned i) {
  if (fault == Fault::other_warps_exit) return threadIdx.x / 32 != 0 && i >= p.count;
  if (fault == Fault::other_blocks_exit) return blockIdx.x + 1 < gridDim.x && i >= p.count;
  if (fault == Fault::exit_on_data) return p.input[i] == 0;
  if (fault == Fault::exit_without_work) return i >= p.count;
  if (fault == Fault::first_threads_exit) return threadIdx.x < p.count;
  if (fault == Fault::first_block_exits) return blockIdx.x == 0;
  return fault == Fault::late_blocks_exit && blockIdx.x >= 132;
}

// Only a launch without any role may do its work apart from the sync and the join.
template <Fault fault>
__device__ bool takes_copy(unsigned roles) {
  if (fault == Fault::copy_for_no_roles) return roles == 0;
  if (fault == Fault::copy_for_no_join) return (roles & kJoin) == 0;
  return fault == Fault::copy_for_no_sync && (roles & kSync) == 0;
}

template <Fault fault>
__global__ void __launch_bounds__(1024) kernel(const __grid_constant__ Parameters p) {
  __shared__ float staged;
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (takes_copy<fault>(p.roles)) {
    atomicAdd(p.output + i, 1.0F);
    return;
  }
  trigger_early<fault>(p.roles);
  if (fault == Fault::return_before_sync && threadIdx.x >= 32) return;
  const float early = before_sync<fault>(p, i, &staged);
  if (fault != Fault::no_sync && p.sync && (fault != Fault::one_thread_syncs || threadIdx.x == 0)) {
    if (fault == Fault::load_on_syncing_path_only) staged = *static_cast<const volatile float*>(p.input);
    cudaGridDependencySynchronize();
  }
  after_sync<fault>(p);
  if (exits_early<fault>(p, i)) return;
  body<fault>(p, i, early + staged);
  if (fault == Fault::path_around_join && p.count == 1) {
    atomicAdd(p.output, 1.0F);
    return;
  }
  const bool joins = (p.roles & (fault == Fault::join_under_wrong_role ? kTrigger : kJoin)) != 0;
  if (fault != Fault::no_join && joins && blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) {
    cudaGridDependencySynchronize();
  }
}

template <int index = 0>
void instantiate() {
  kernel<static_cast<Fault>(index)><<<1, 1>>>({});
  if constexpr (static_cast<Fault>(index) != Fault::spill) instantiate<index + 1>();
}
template void instantiate<>();
