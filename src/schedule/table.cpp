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
          .member_count = launch.member_count,
          .blocks = launch.blocks,
          .members_per_block = static_cast<uint32_t>((uint64_t{launch.member_count} << 31) / launch.blocks),
          .jobs_offset = static_cast<uint32_t>(jobs_offset(launch.member_count)),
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
  std::byte* record = table + jobs_offset(launch.member_count);
  uint32_t blocks = 0;
  int cols = -1;
  uint64_t reciprocal = 0;
  for (const Member& member : schedule.members_of(launch)) {
    const Job& job = group.items[member.item].job;
    if (job.cols != cols) {
      cols = job.cols;
      reciprocal = reciprocal_of(items_across(tiling, kernel.scheme.recipe, cols));
    }
    // A constant size lets the commonest case copy inline.
    if (bytes == kLeastBytes) {
      std::memcpy(record, &job, kLeastBytes);
    } else {
      std::memcpy(record, &job, bytes);
    }
    put(record + offsetof(Job, reciprocal), reciprocal);
    if (kernel.pass == Pass::kAmaxThenCast) put(record + offsetof(Job, family_tiles), member.family_tiles);
    put(first_block, blocks);
    blocks += member.blocks;
    first_block += sizeof blocks;
    record += bytes;
  }
  put(first_block, blocks);
}

}  // namespace pdlq
