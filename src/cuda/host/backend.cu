// Picks each launch's kernel, and hands it its table.
#include "cuda/grid/tables.cuh"
#include "cuda/host/backend.h"
#include "cuda/host/runtime.h"
#include "cuda/launch.cuh"
#include "cuda/variants/entries.h"
#include "schedule/roles.h"

namespace pdlq::cuda {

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
      check(launch(entry_of(*next.kernel.variant, next.table), next, &table.header,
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
