#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include "common.h"
#include "gpu.h"

namespace pdlq::bench {
namespace {

constexpr unsigned kThreads = 256;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

cudaStream_t the_stream() {
  static cudaStream_t created = nullptr;
  if (created == nullptr) check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
  return created;
}

unsigned blocks_for(int64_t threads) { return static_cast<unsigned>((threads + kThreads - 1) / kThreads); }

__device__ int64_t thread_number() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

// Bell-shaped, as weights and activations are.
__global__ void write_random(void* to, int32_t type, int64_t count) {
  const int64_t index = thread_number();
  if (index >= count) return;
  uint64_t bits = static_cast<uint64_t>(index + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  float value = 0;
  for (int shift = 0; shift < 64; shift += 16)
    value += static_cast<float>(static_cast<int16_t>(bits >> shift)) / 32768;
  if (type == PDLQ_TYPE_BF16) static_cast<__nv_bfloat16*>(to)[index] = value;
  if (type == PDLQ_TYPE_FP16) static_cast<__half*>(to)[index] = value;
  if (type == PDLQ_TYPE_FP32) static_cast<float*>(to)[index] = value;
}

__device__ uint32_t narrow_pair(uint32_t pair) {
  return __nv_cvt_float2_to_fp8x2({__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000U)},
                                  __NV_SATFINITE, __NV_E4M3);
}

__device__ uint32_t narrow_four(uint32_t low, uint32_t high) {
  return narrow_pair(low) | narrow_pair(high) << 16;
}

__device__ uint32_t widen_pair(uint32_t codes) {
  const float2 wide = __half22float2(__nv_cvt_fp8x2_to_halfraw2(static_cast<uint16_t>(codes), __NV_E4M3));
  return __float_as_uint(wide.x) >> 16 | __float_as_uint(wide.y);
}

__device__ void to_fp8(const uint4* from, uint4* to, int64_t count) {
  const int64_t index = thread_number();
  if (index >= count) return;
  const uint4 a = from[2 * index];
  const uint4 b = from[2 * index + 1];
  to[index] = {narrow_four(a.x, a.y), narrow_four(a.z, a.w), narrow_four(b.x, b.y), narrow_four(b.z, b.w)};
}

__global__ void to_fp8_kernel(const uint4* from, uint4* to, int64_t count) { to_fp8(from, to, count); }

__global__ void chained_kernel(const uint4* from, uint4* to, int64_t count, [[maybe_unused]] bool first,
                               [[maybe_unused]] bool last) {
#if __CUDA_ARCH__ >= 900
  if (first) cudaGridDependencySynchronize();
  if (!last) cudaTriggerProgrammaticLaunchCompletion();
#endif
  to_fp8(from, to, count);
}

// Two runs a thread, to have as many bytes in flight as the other direction.
__global__ void from_fp8_kernel(const uint2* from, uint4* to, int64_t count) {
  if (thread_number() >= count) return;
  const int64_t index = thread_number() / warpSize * 2 * warpSize + thread_number() % warpSize;
  const uint2 a = from[index];
  const uint2 b = from[index + warpSize];
  to[index] = {widen_pair(a.x), widen_pair(a.x >> 16), widen_pair(a.y), widen_pair(a.y >> 16)};
  to[index + warpSize] = {widen_pair(b.x), widen_pair(b.x >> 16), widen_pair(b.y), widen_pair(b.y >> 16)};
}

}  // namespace

std::string start_gpu() {
  check(cudaFree(nullptr));
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0));
  return properties.name;
}

void* stream() { return the_stream(); }
void synchronize() { check(cudaStreamSynchronize(the_stream())); }

int64_t free_gpu_bytes() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return static_cast<int64_t>(free);
}

Memory gpu_memory(int64_t bytes) {
  void* memory = nullptr;
  if (cudaMalloc(&memory, static_cast<size_t>(bytes)) != cudaSuccess) {
    cudaGetLastError();
    throw std::bad_alloc();
  }
  return {static_cast<uint8_t*>(memory), cudaFree};
}

Memory pinned_memory(int64_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, static_cast<size_t>(bytes)));
  return {static_cast<uint8_t*>(memory), cudaFreeHost};
}

void copy(void* to, const void* from, int64_t bytes) {
  check(cudaMemcpyAsync(to, from, static_cast<size_t>(bytes), cudaMemcpyDefault, the_stream()));
  synchronize();
}

void fill(void* to, uint8_t byte, int64_t bytes) {
  check(cudaMemsetAsync(to, byte, static_cast<size_t>(bytes), the_stream()));
}

void fill_random(void* to, int32_t type, int64_t bytes) {
  const int64_t count = bytes / (type == PDLQ_TYPE_FP32 ? 4 : 2);
  write_random<<<blocks_for(count), kThreads, 0, the_stream()>>>(to, type, count);
  check(cudaGetLastError());
}

double graph_us(int calls, const std::function<void(int)>& call) {
  constexpr size_t kReplays = 7;
  constexpr double kWarmUpMicroseconds = 40e3;
  check(cudaStreamBeginCapture(the_stream(), cudaStreamCaptureModeGlobal));
  for (int index = 0; index < calls; ++index) call(index);
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(the_stream(), &graph));
  cudaGraphExec_t replay = nullptr;
  check(cudaGraphInstantiate(&replay, graph));
  // For some milliseconds after another workload, a replay can take a tenth longer.
  for (double warmed = 0; warmed < kWarmUpMicroseconds;) {
    warmed += wall_us([&] {
      check(cudaGraphLaunch(replay, the_stream()));
      synchronize();
    });
  }
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  const double microseconds = median_of(kReplays, [&] {
    check(cudaEventRecord(start, the_stream()));
    check(cudaGraphLaunch(replay, the_stream()));
    check(cudaEventRecord(stop, the_stream()));
    synchronize();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start, stop));
    return 1e3 * milliseconds / calls;
  });
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  return microseconds;
}

void bare_cast(void* bf16, void* fp8, int64_t values, bool narrows) {
  const int64_t threads = values / 512 * 32;
  if (narrows) {
    to_fp8_kernel<<<blocks_for(threads), kThreads, 0, the_stream()>>>(static_cast<uint4*>(bf16),
                                                                      static_cast<uint4*>(fp8), threads);
  } else {
    from_fp8_kernel<<<blocks_for(threads), kThreads, 0, the_stream()>>>(static_cast<uint2*>(fp8),
                                                                        static_cast<uint4*>(bf16), threads);
  }
  check(cudaGetLastError());
}

void chained_cast(void* bf16, void* fp8, int64_t values, int64_t launches) {
  const int64_t threads = values / launches / 512 * 32;
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {blocks_for(threads), kThreads, 0, the_stream(), &attribute, 1};
  for (int64_t part = 0; part < launches; ++part) {
    check(cudaLaunchKernelEx(&config, chained_kernel, static_cast<uint4*>(bf16) + 2 * part * threads,
                             static_cast<uint4*>(fp8) + part * threads, threads, part == 0,
                             part + 1 == launches));
  }
}

}  // namespace pdlq::bench
