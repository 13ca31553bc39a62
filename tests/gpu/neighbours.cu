#include "gpu/neighbours.h"

#include "support/backend.h"

namespace pdlq::test {
namespace {

// Few enough that all are resident, and leave room for the kernel that should not start early.
constexpr unsigned kBlocks = 32;
constexpr unsigned kThreads = 256;

__device__ void sync_with_previous() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

__device__ void trigger_next() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Takes the clock to be 2 GHz, which errs on the long side.
__device__ void sleep_for(int microseconds, const volatile int* released = nullptr) {
  const long long start = clock64();
  while (clock64() - start < 2000LL * microseconds && (released == nullptr || *released == 0)) {
  }
}

__device__ std::size_t thread_index() { return (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x; }
__device__ std::size_t thread_count() { return std::size_t{gridDim.x} * blockDim.x; }

// The loads bypass L1, and cannot be moved above a sync.
__device__ void copy_bytes(void* to, const void* from, std::size_t bytes) {
  const bool aligned =
      (reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % 16 == 0;
  const std::size_t words = aligned ? bytes / 16 : 0;
  for (std::size_t i = thread_index(); i < words; i += thread_count()) {
    static_cast<uint4*>(to)[i] = __ldcv(static_cast<const uint4*>(from) + i);
  }
  for (std::size_t i = (16 * words) + thread_index(); i < bytes; i += thread_count()) {
    static_cast<char*>(to)[i] = static_cast<const volatile char*>(from)[i];
  }
}

__global__ void sleeper(int microseconds, const volatile int* released) { sleep_for(microseconds, released); }

__global__ void litterer(int words) {
  extern __shared__ unsigned shared[];  // NOLINT(modernize-avoid-c-arrays): the launch sets its size
  for (unsigned i = threadIdx.x; i < static_cast<unsigned>(words); i += blockDim.x)
    static_cast<volatile unsigned*>(shared)[i] = ~0U;
}

__global__ void producer(void* to, const void* from, std::size_t bytes, int microseconds) {
  trigger_next();
  sleep_for(microseconds);
  copy_bytes(to, from, bytes);
}

__global__ void consumer(void* to, const void* from, std::size_t bytes, bool syncs) {
  if (syncs) sync_with_previous();
  copy_bytes(to, from, bytes);
}

__global__ void checker(uint4* actual, const uint4* expected, std::size_t words, std::uint32_t tag,
                        Verdict* verdict) {
  sync_with_previous();
  // From the end, where the last launch has only just written.
  for (std::size_t back = thread_index(); back < words; back += thread_count()) {
    const std::size_t i = words - 1 - back;
    const uint4 got = __ldcv(actual + i);
    const uint4 wanted = __ldcv(expected + i);
    actual[i] = make_uint4(~0U, ~0U, ~0U, ~0U);
    const unsigned long long low =
        (static_cast<unsigned long long>(got.y ^ wanted.y) << 32U) | (got.x ^ wanted.x);
    const unsigned long long high =
        (static_cast<unsigned long long>(got.w ^ wanted.w) << 32U) | (got.z ^ wanted.z);
    if ((low | high) == 0) continue;
    const int bit =
        low != 0 ? __ffsll(static_cast<long long>(low)) : 64 + __ffsll(static_cast<long long>(high));
    atomicMin(&verdict->first, (static_cast<unsigned long long>(tag) << 32U) | ((16 * i) + ((bit - 1) / 8)));
    atomicAdd(&verdict->words, 1ULL);
  }
}

template <class... Parameters, class... Arguments>
void launch(void* stream, Entry entry, dim3 blocks, dim3 threads, void (*kernel)(Parameters...),
            Arguments... arguments) {
  cudaLaunchAttribute attribute = {};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {blocks,     threads,
                                     0,          static_cast<cudaStream_t>(stream),
                                     &attribute, entry != Entry::kPlain && has_pdl() ? 1U : 0U};
  require_cuda(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace

bool has_pdl() {
  static const bool answer = [] {
    cudaFuncAttributes attributes = {};
    require_cuda(cudaFuncGetAttributes(&attributes, consumer));
    return attributes.ptxVersion >= 90;
  }();
  return answer;
}

void hold(void* stream, int microseconds, const volatile int* released) {
  launch(stream, Entry::kPlain, 1, 1, sleeper, microseconds, released);
}

void crowd(void* stream, int microseconds, int spared) {
  int multiprocessors = 0;
  require_cuda(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  launch(stream, Entry::kPlain, multiprocessors - spared, 1024, sleeper, microseconds, nullptr);
}

void litter(void* stream) {
  int multiprocessors = 0;
  int bytes = 0;
  require_cuda(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  require_cuda(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
  require_cuda(cudaFuncSetAttribute(litterer, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  litterer<<<multiprocessors, kThreads, bytes, static_cast<cudaStream_t>(stream)>>>(bytes / 4);
  require_cuda(cudaGetLastError());
}

void copy_late(void* stream, void* to, const void* from, std::size_t bytes, int microseconds) {
  launch(stream, Entry::kPlain, kBlocks, kThreads, producer, to, from, bytes, microseconds);
}

void copy_promptly(void* stream, Entry entry, void* to, const void* from, std::size_t bytes) {
  launch(stream, entry, kBlocks, kThreads, consumer, to, from, bytes, entry == Entry::kSyncs);
}

void check_and_poison(void* stream, void* actual, const void* expected, std::size_t bytes, std::uint32_t tag,
                      Verdict* verdict) {
  launch(stream, Entry::kSyncs, kBlocks, kThreads, checker, static_cast<uint4*>(actual),
         static_cast<const uint4*>(expected), bytes / 16, tag, verdict);
}

}  // namespace pdlq::test
