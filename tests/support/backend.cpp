#include "support/backend.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>
#include <string>

#ifdef PDLQ_TEST_CUDA
#include <cuda_runtime_api.h>
#endif

namespace pdlq::test {
namespace {

Memory allocate_on_host(std::size_t bytes) {
  if (bytes < std::size_t{1} << 30) {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, bytes) != 0) throw std::bad_alloc();
    return {static_cast<std::uint8_t*>(memory), std::free};
  }
  void* pages =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  madvise(pages, bytes, MADV_HUGEPAGE);
  return {static_cast<std::uint8_t*>(pages), [bytes](void* start) { munmap(start, bytes); }};
}

}  // namespace

void require(pdlq_status status) {
  if (status != PDLQ_OK)
    throw std::runtime_error(std::string(pdlq_status_name(status)) + ": " + pdlq_last_error());
}

bool has_gpu() {
  std::int32_t count = 0;
  require(pdlq_device_count(&count));
  return count > 0;
}

Context make_context(const pdlq_context_options& options) {
  pdlq_context* context = nullptr;
  require(pdlq_context_create(&options, sizeof options, &context));
  return {context, pdlq_context_destroy};
}

const pdlq_context* context_of(Backend backend) {
  if (backend == Backend::kCpu) {
    static const Context cpu = make_context({});
    return cpu.get();
  }
  static const Context gpu = make_context({.device_kind = PDLQ_DEVICE_CUDA});
  return gpu.get();
}

Memory upload(Backend backend, std::span<const std::uint8_t> bytes) {
  Memory memory = allocate(backend, bytes.size());
  copy(backend, memory.get(), bytes.data(), bytes.size());
  return memory;
}

Bytes download(Backend backend, const void* from, std::size_t bytes) {
  Bytes result(bytes);
  copy(backend, result.data(), from, bytes);
  return result;
}

#ifdef PDLQ_TEST_CUDA

void require_cuda(int error) {
  if (error != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(static_cast<cudaError_t>(error)));
  }
}

Memory allocate(Backend backend, std::size_t bytes) {
  if (backend == Backend::kCpu) return allocate_on_host(bytes);
  void* memory = nullptr;
  const cudaError_t error = cudaMalloc(&memory, bytes);
  if (error == cudaErrorMemoryAllocation) throw std::bad_alloc();
  require_cuda(error);
  return {static_cast<std::uint8_t*>(memory), cudaFree};
}

void copy(Backend backend, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  if (backend == Backend::kCpu) {
    std::memcpy(to, from, bytes);
    return;
  }
  // A plain cudaMemcpy from pageable memory may return before the bytes have arrived.
  require_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread));
  require_cuda(cudaStreamSynchronize(cudaStreamPerThread));
}

void fill(Backend backend, void* to, std::uint8_t value, std::size_t bytes) {
  if (backend == Backend::kCpu) {
    std::memset(to, value, bytes);
    return;
  }
  require_cuda(cudaMemsetAsync(to, value, bytes, cudaStreamPerThread));
  require_cuda(cudaStreamSynchronize(cudaStreamPerThread));
}

Stream::Stream(Backend backend) {
  if (backend == Backend::kCpu) return;
  cudaStream_t stream = nullptr;
  require_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  handle_ = std::shared_ptr<CUstream_st>(stream, cudaStreamDestroy);
}

void Stream::wait() const {
  if (handle_) require_cuda(cudaStreamSynchronize(static_cast<cudaStream_t>(get())));
}

std::function<void()> Stream::capture(const std::function<void()>& work) const {
  if (!handle_) return work;
  auto* stream = static_cast<cudaStream_t>(get());
  cudaGraph_t graph = nullptr;
  require_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  try {
    work();
  } catch (...) {
    cudaStreamEndCapture(stream, &graph);  // An open capture would fail every later test.
    throw;
  }
  require_cuda(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t instance = nullptr;
  require_cuda(cudaGraphInstantiate(&instance, graph, 0));
  require_cuda(cudaGraphDestroy(graph));
  return [owned = std::shared_ptr<CUgraphExec_st>(instance, cudaGraphExecDestroy), stream] {
    require_cuda(cudaGraphLaunch(owned.get(), stream));
  };
}

#else  // has_gpu() is false, so only the CPU is ever asked for.

Memory allocate(Backend /*backend*/, std::size_t bytes) { return allocate_on_host(bytes); }

void copy(Backend /*backend*/, void* to, const void* from, std::size_t bytes) {
  if (bytes != 0) std::memcpy(to, from, bytes);
}

void fill(Backend /*backend*/, void* to, std::uint8_t value, std::size_t bytes) {
  std::memset(to, value, bytes);
}

Stream::Stream(Backend /*backend*/) {}
void Stream::wait() const {}
std::function<void()> Stream::capture(const std::function<void()>& work) const { return work; }

#endif

}  // namespace pdlq::test
