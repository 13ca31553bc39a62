#include "schedule/table.h"

#include <cstring>

namespace pdlq {
namespace {

template <class T>
void put(std::byte* at, const T& value) {
  std::memcpy(at, &value, sizeof value);
}

}  // namespace

Header header_of(const Launch& launch, uint32_t roles) {
  return {.roles = roles,
          .tensors = launch.tensors,
          .blocks = launch.blocks,
          .tensors_per_block = static_cast<uint32_t>((uint64_t{launch.tensors} << 31) / launch.blocks),
          .jobs_offset = static_cast<uint32_t>(jobs_offset(launch.tensors)),
          .job_bytes = static_cast<uint32_t>(job_bytes(launch.kernel)),
          .lag = launch.lag,
          .shared_bytes = launch.shared_bytes,
          .scheme = launch.kernel.scheme};
}

void write_table(const Group& group, const Schedule& schedule, const Launch& launch, std::byte* table) {
  const Kernel& kernel = launch.kernel;
  const Tiling tiling = tiling_of(kernel.pass, kernel.scheme);
  const size_t bytes = job_bytes(kernel);
  constexpr size_t kLeastBytes = offsetof(Job, transposed);

  std::byte* first_block = table;
  std::byte* record = table + jobs_offset(launch.tensors);
  uint32_t blocks = 0;
  for (const Member& member : schedule.members_of(launch)) {
    const Item& item = group.items[member.item];
    const uint64_t reciprocal = reciprocal_of(items_across(tiling, kernel.scheme.recipe, item.job.cols));
    for (uint32_t copy = member.first_copy; copy < member.first_copy + member.copies; ++copy) {
      // A constant size lets the commonest case copy inline.
      std::memcpy(record, &item.job, kLeastBytes);
      if (bytes > kLeastBytes)
        std::memcpy(record + kLeastBytes, reinterpret_cast<const std::byte*>(&item.job) + kLeastBytes,
                    bytes - kLeastBytes);
      put(record + offsetof(Job, reciprocal), reciprocal);
      if (kernel.pass == Pass::kAmaxThenCast) put(record + offsetof(Job, family_tiles), member.family_tiles);
      if (copy != 0) {
        const pdlq_tensor& twin = item.twins[copy - 1];
        put(record + offsetof(Job, values), twin.input);
        put(record + offsetof(Job, plain.codes), twin.codes);
        put(record + offsetof(Job, plain.scales), twin.scales);
      }
      put(first_block, blocks);
      blocks += member.blocks;
      first_block += sizeof blocks;
      record += bytes;
    }
  }
  put(first_block, blocks);
}

}  // namespace pdlq
