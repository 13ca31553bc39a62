// Finds the compiled kernels, and loads them into a CUDA context.
#include <atomic>
#include <future>

#include "cuda/host/backend.h"
#include "cuda/host/runtime.h"
#include "cuda/launch.cuh"
#include "cuda/variants/entries.h"
#include "schedule/units.h"

namespace pdlq::cuda {
namespace {

// Indexed as variants::kAll is.
const auto& all_entries() {
  static const auto kEntries = [] {
    std::array<Entries, variants::kAll.size()> entries{};
    [&]<size_t... kUnit>(std::index_sequence<kUnit...>) {
      (add_entries<kUnit>(entries), ...);
    }(std::make_index_sequence<variants::kUnits.size()>());
    return entries;
  }();
  return kEntries;
}

int attribute(cudaDeviceAttr which, int ordinal) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, ordinal), "reading a CUDA device's attributes");
  return value;
}

// Asking for them loads it.
cudaFuncAttributes attributes_of(const void* function) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, function),
        "loading the kernels (if none suits this GPU, build pdlquant again on this machine, or with "
        "PDLQ_CUDA_ARCHITECTURES=release)");
  return attributes;
}

void load_kernel(const void* function, const Tiling& tiling, Gpu& gpu) {
  if (function == nullptr) return;
  const cudaFuncAttributes attributes = attributes_of(function);
  gpu.has_pdl = gpu.has_pdl && has_pdl(attributes);
  gpu.spare_registers = spare_registers(attributes.ptxVersion);
  if (tiling.cut == Cut::kScalars || tiling.cut == Cut::kStrips || tiling.cut == Cut::kRows) return;
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             gpu.shared_bytes_per_cta - static_cast<int>(attributes.sharedSizeBytes)),
        "raising a kernel's limit on shared memory");
}

// A unit is a module of CUDA's, and threads that load different ones wait little for each other.
void touch_unit(size_t unit) {
  for (size_t index = 0; index < variants::kAll.size(); ++index) {
    if (variants::kUnitOf[index] != unit) continue;
    for (const void* function : all_entries()[index]) {
      if (function != nullptr) attributes_of(function);
    }
  }
}

// This saves about a quarter of the time. The helpers take only the primary context, since a green one may be
// current in only one thread.
void load_side_by_side(int ordinal) {
  touch_unit(0);  // which makes a context current
  const std::optional<uint64_t> context = current_context_id();
  if (!context || !has_primary_context(ordinal)) return;
  std::atomic<size_t> next = 1;
  const auto load = [&] {
    for (size_t unit = next++; unit < variants::kUnits.size(); unit = next++) touch_unit(unit);
  };
  // One that gets no thread never runs. What one fails to load is left to load_kernel.
  std::array<std::future<void>, 3> helpers;
  for (std::future<void>& helper : helpers) {
    helper = std::async([&] {
      const RelaxedCapture relaxed;
      if (cudaSetDevice(ordinal) == cudaSuccess && current_context_id() == context) load();
    });
  }
  load();
}

}  // namespace

const void* entry_of(const Variant& variant, TableForm form) {
  return all_entries()[static_cast<size_t>(&variant - variants::kAll.data())][static_cast<size_t>(form)];
}

Gpu load_kernels(int ordinal) {
  Gpu gpu = {
      .multiprocessors = attribute(cudaDevAttrMultiProcessorCount, ordinal),
      .shared_bytes_per_cta = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal),
      .shared_bytes_per_multiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, ordinal)};
  load_side_by_side(ordinal);
  for (size_t index = 0; index < variants::kAll.size(); ++index) {
    for (const void* function : all_entries()[index])
      load_kernel(function, variants::kAll[index].tiling, gpu);
  }
  return gpu;
}

}  // namespace pdlq::cuda
