// Picks each launch's kernel, and hands it its table.
#include <algorithm>

#include "cuda/grid/tables.cuh"
#include "cuda/host/backend.h"
#include "cuda/host/runtime.h"
#include "cuda/launch.cuh"
#include "cuda/variants/entries.h"
#include "schedule/roles.h"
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

void load_kernel(const void* function, const Tiling& tiling, Gpu& gpu) {
  if (function == nullptr) return;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, function),
        "loading the kernels (if none suits this GPU, build pdlquant again on this machine, or with "
        "PDLQ_CUDA_ARCHITECTURES=release)");
  gpu.has_pdl = gpu.has_pdl && has_pdl(attributes);
  gpu.spare_registers = spare_registers(attributes.ptxVersion);
  if (tiling.cut == Cut::kScalars || tiling.cut == Cut::kStrips || tiling.cut == Cut::kRows) return;
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             gpu.shared_bytes_per_cta - static_cast<int>(attributes.sharedSizeBytes)),
        "raising a kernel's limit on shared memory");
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
  for (size_t index = 0; index < variants::kAll.size(); ++index) {
    for (const void* function : all_entries()[index])
      load_kernel(function, variants::kAll[index].tiling, gpu);
  }
  return gpu;
}

void run(const Device& device, const Group& group, const Schedule& schedule, const Tables* tables,
         uint32_t flags, void* stream) {
  if (schedule.launches.empty()) return;
  log_launches(schedule.launches, flags);
  const DeviceScope scope(device.ordinal);
  // Every smaller table is a prefix of a larger one. Nothing reads the bytes that are left unset.
  SmallTable small;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::unique_ptr<LargeTable> large;
  for (size_t index = 0; index < schedule.launches.size(); ++index) {
    const Launch& next = schedule.launches[index];
    const Header header = header_of(next, roles_of(schedule.launches, index, flags));
    const auto start = [&](auto& table) {
      table.header = header;
      check(launch(entry_of(*next.kernel.variant, next.table), next.kernel, &table.header,
                   static_cast<cudaStream_t>(stream)),
            "launching a kernel on options.stream");
    };
    const auto start_list = [&](auto& table) {
      write_table(group, schedule, next, table.bytes.data());
      start(table);
    };
    switch (next.table) {
      case TableForm::kSingle:
      case TableForm::kSmall: start_list(small); break;
      case TableForm::kMedium:
      case TableForm::kLarge:
        if (large == nullptr) large = std::make_unique_for_overwrite<LargeTable>();
        start_list(*large);
        break;
      case TableForm::kTwins: {
        TwinTable table;  // NOLINT(cppcoreguidelines-pro-type-member-init)
        write_twins(group, schedule, next, table.twins);
        start(table);
        break;
      }
      case TableForm::kPair: {
        PairTable table;  // NOLINT(cppcoreguidelines-pro-type-member-init)
        write_pair(group, schedule, next, table.jobs);
        start(table);
        break;
      }
      case TableForm::kMemory: {
        const std::byte* bytes = tables->memory.get();
        MemoryTable table = {
            {}, bytes, reinterpret_cast<const Link*>(bytes + tables->links_of_launch[index])};
        start(table);
        break;
      }
    }
  }
}

}  // namespace pdlq::cuda
