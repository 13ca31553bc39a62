// Device memory: allocating it, and telling whose a pointer is.
#include "check/error.h"
#include "check/text.h"
#include "cuda/host/backend.h"
#include "cuda/host/runtime.h"

namespace pdlq::cuda {
namespace {

bool reaches(const Device& device, const void* pointer) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "looking up a pointer");
  if (attributes.type == cudaMemoryTypeDevice) return attributes.device == device.ordinal;
  return attributes.type != cudaMemoryTypeUnregistered && attributes.devicePointer == pointer;
}

[[noreturn]] void refuse(const Region& region, const std::string& memory) {
  throw Error(PDLQ_ERROR_INVALID_ARGUMENT, formatted("{} is {}; its {} bytes must be {}", region.name(),
                                                     region.pointer, region.runs.span(), memory));
}

}  // namespace

void check_reachable(const Device* device, std::span<const Region> regions) {
  if (device == nullptr) {
    if (!driver_is_loaded()) return;
    for (const Region& region : regions) {
      if (is_device_memory(region.pointer)) refuse(region, "host memory on a CPU context");
    }
    return;
  }
  const DeviceScope scope(device->ordinal);
  for (const Region& region : regions) {
    const void* last = static_cast<const std::byte*>(region.pointer) + region.runs.span() - 1;
    if (!reaches(*device, region.pointer) || !reaches(*device, last)) {
      refuse(region, formatted("memory of CUDA device {}, or else managed or pinned", device->ordinal));
    }
  }
}

Memory allocate(const Device& device, size_t bytes) {
  if (bytes == 0) return nullptr;
  const DeviceScope scope(device.ordinal);
  const RelaxedCapture relaxed;
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocating a plan's device memory");
  return {
      static_cast<std::byte*>(memory), [ordinal = device.ordinal](std::byte* pointer) {
        try {
          const DeviceScope owner(ordinal);
          const RelaxedCapture also_relaxed;
          check(cudaFree(pointer), "freeing a plan's device memory");
        } catch (...) {  // NOLINT(bugprone-empty-catch): CUDA has failed or shut down, and the memory with it
        }
      }};
}

// On a stream of its own, so as to wait for nobody's work.
Memory upload(const Device& device, std::span<const std::byte> bytes) {
  Memory memory = allocate(device, bytes.size());
  if (bytes.empty()) return memory;
  const DeviceScope scope(device.ordinal);
  const RelaxedCapture relaxed;
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  const std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> owner(stream, cudaStreamDestroy);
  check(cudaMemcpyAsync(memory.get(), bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream),
        "uploading a plan's tables");
  check(cudaStreamSynchronize(stream), "uploading a plan's tables");
  return memory;
}

}  // namespace pdlq::cuda
