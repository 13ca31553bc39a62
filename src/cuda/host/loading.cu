// Finds the compiled kernels, and loads them into a CUDA context.
#include <atomic>
#include <future>
#include <vector>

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
  const cudaFuncAttributes attributes = attributes_of(function);
  gpu.has_pdl = gpu.has_pdl && has_pdl(attributes);
  gpu.spare_registers = spare_registers(attributes.ptxVersion);
  if (!tiling.stages()) return;
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             gpu.shared_bytes_per_cta - static_cast<int>(attributes.sharedSizeBytes)),
        "raising a kernel's limit on shared memory");
}

// Calls `visit` with each of a unit's kernels, and its tiling.
template <class Visitor>
void for_each_kernel(size_t unit, const Visitor& visit) {
  for (size_t index = 0; index < variants::kAll.size(); ++index) {
    if (variants::kUnitOf[index] != unit) continue;
    for (const void* function : all_entries()[index]) {
      if (function != nullptr) visit(function, variants::kAll[index].tiling);
    }
  }
}

// A unit is a module of CUDA's. Threads can unpack and parse different ones side by side, which asking for a
// kernel's handle does. Only one at a time can load into a context, and the others would just slow it.
// The helpers take only the primary context, since a green one may be current in only one thread.
std::vector<std::future<void>> parse_ahead(int ordinal, std::atomic<size_t>& next_unit) {
  constexpr int kHelpers = 3;
  const std::optional<uint64_t> context = current_context_id();
  if (!context || !has_primary_context(ordinal)) return {};
  const auto parse = [=, &next_unit] {
    const RelaxedCapture relaxed;
    if (cudaSetDevice(ordinal) != cudaSuccess || current_context_id() != context) return;
    for (size_t unit = next_unit++; unit < variants::kUnits.size(); unit = next_unit++) {
      for_each_kernel(unit, [](const void* function, const Tiling& /*tiling*/) {
        cudaKernel_t handle = nullptr;
        cudaGetKernel(&handle, function);  // what fails here is left to load_kernel
      });
    }
  };
  std::vector<std::future<void>> helpers(kHelpers);
  for (std::future<void>& helper : helpers) helper = std::async(parse);  // one that gets no thread never runs
  return helpers;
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
  const auto load = [&](const void* function, const Tiling& tiling) { load_kernel(function, tiling, gpu); };
  for_each_kernel(0, load);  // which makes a context current
  std::atomic<size_t> next_unit = 1;
  const auto helpers = parse_ahead(ordinal, next_unit);
  for (size_t unit = 1; unit < variants::kUnits.size(); ++unit) for_each_kernel(unit, load);
  return gpu;
}

}  // namespace pdlq::cuda
