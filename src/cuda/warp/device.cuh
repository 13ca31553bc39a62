// Threads' numbers, and the loads and hints that all device code shares.
#pragma once

#include "model/scaling.h"
#include "model/tiling.h"

#define PDLQ_DEVICE __device__ __forceinline__
// For a lambda too long to be inlined otherwise. Whatever it is handed would have to lie in memory.
#define PDLQ_INLINE __attribute__((always_inline))

namespace pdlq::cuda {

inline constexpr int kWarpShift = 5;
inline constexpr int kWarp = 1 << kWarpShift;
inline constexpr uint32_t kAllLanes = 0xFFFFFFFFU;

PDLQ_DEVICE int thread_index() {
  __builtin_assume(threadIdx.x < 1024);
  return static_cast<int>(threadIdx.x);
}
PDLQ_DEVICE int lane_index() { return thread_index() & (kWarp - 1); }
PDLQ_DEVICE int warp_index() { return thread_index() >> kWarpShift; }

// The first lane's value, which the compiler then knows that all lanes have. The whole warp must call it.
template <class T>
PDLQ_DEVICE T agreed(T value) {
  return __shfl_sync(kAllLanes, value, 0);
}
PDLQ_DEVICE int agreed_warp_index() { return agreed(warp_index()); }

// As __syncthreads so many times, for warps that may meet at different places in the code.
PDLQ_DEVICE void pass_barriers(int count) {
#pragma unroll 1
  for (; count != 0; --count) asm volatile("barrier.sync 0;" ::: "memory");
}

PDLQ_DEVICE uint32_t misalignment(const void* pointer, uint32_t alignment) {
  return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(pointer)) & (alignment - 1);
}

template <class T>
PDLQ_DEVICE T load(const uint8_t* from) {
  assume_global(from);
  return *reinterpret_cast<const T*>(from);
}

template <class T>
PDLQ_DEVICE void store(uint8_t* to, T value) {
  assume_global(to);
  *reinterpret_cast<T*>(to) = value;
}

// Of a word that other CTAs of the launch change.
PDLQ_DEVICE uint32_t load_latest(const uint32_t* from) {
  uint32_t word = 0;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

PDLQ_DEVICE uint64_t policy_for(Cache cache) {
  uint64_t policy = 0;
  if (cache == Cache::kEvictFirst) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  return policy;
}

PDLQ_DEVICE uint4 load_vector(const uint8_t* from, Cache cache) {
  if (cache == Cache::kNormal) return load<uint4>(from);
  uint4 vector;
  asm volatile("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(vector.x), "=r"(vector.y), "=r"(vector.z), "=r"(vector.w)
               : "l"(from), "l"(policy_for(cache)));
  return vector;
}

PDLQ_DEVICE void store_vector(uint8_t* to, uint4 vector, Cache cache) {
  if (cache == Cache::kNormal) return store(to, vector);
  asm volatile("st.global.L2::cache_hint.v4.u32 [%4], {%0, %1, %2, %3}, %5;" ::"r"(vector.x), "r"(vector.y),
               "r"(vector.z), "r"(vector.w), "l"(to), "l"(policy_for(cache))
               : "memory");
}

PDLQ_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

PDLQ_DEVICE void prefetch(const uint8_t* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

#if __CUDA_ARCH__ >= 900
inline constexpr bool kPrefetchesRuns = true;
#else
inline constexpr bool kPrefetchesRuns = false;
#endif

// The same for a run of bytes: by one thread if kPrefetchesRuns, or else by `threads`, each with its `rank`.
PDLQ_DEVICE void prefetch_run(const uint8_t* from, uint32_t bytes, int rank, int threads) {
  if constexpr (kPrefetchesRuns) {
    const uint32_t skipped = -misalignment(from, kAlignment) % kAlignment;
    if (bytes < skipped + kAlignment) return;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from + skipped),
                 "r"((bytes - skipped) / kAlignment * kAlignment));
  } else {
#pragma unroll 1
    for (uint32_t at = rank * kSector; at < bytes; at += threads * kSector) prefetch(from + at);
  }
}

// Has the address worked out here, while the thread would wait anyway, rather than where it is used.
// nvcc also forgets how it came about, so it keeps no terms of it in registers and copies no loop for them.
template <class T>
PDLQ_DEVICE void compute_now(T*& pointer) {
  asm volatile("" : "+l"(pointer));
}

// That binds only nvcc, and ptxas may still put the work off. Only a profiler sees this, but ptxas moves
// nothing across it.
PDLQ_DEVICE void keep_order() { asm volatile("pmevent 0;"); }

// Has what follows from `value` worked out again after this, where keeping it would take too many registers.
template <class Word>
PDLQ_DEVICE void forget(Word& value) {
  asm volatile("" : "+r"(value));
}

// The opposite, for a value that ptxas would work out later, or again in each round of a loop. The whole warp
// must call it.
template <class Word>
PDLQ_DEVICE Word computed_once(Word value) {
  return __shfl_sync(kAllLanes, value, lane_index());
}

// The limits on registers are tuned for sm_90. Other architectures get room to spare.
constexpr int spare_registers(int architecture) { return architecture == 90 ? 0 : 32; }

#ifdef __CUDA_ARCH__
inline constexpr int kSpareRegisters = spare_registers(__CUDA_ARCH__ / 10);
#else
inline constexpr int kSpareRegisters = 0;
#endif

// Given spare registers, nvcc may keep so much through a meeting's loop that it spills.
template <class Word>
PDLQ_DEVICE void forget_if_untuned(Word& value) {
  if constexpr (kSpareRegisters != 0) forget(value);
}

}  // namespace pdlq::cuda
