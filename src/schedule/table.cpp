#include "schedule/table.h"

#include <cstring>
#include <optional>
#include <utility>

#include "schedule/head_start.h"

namespace pdlq {
namespace {

template <class T>
void put(std::byte* at, const T& value) {
  std::memcpy(at, &value, sizeof value);
}

// A clear reads only these bytes of a job. Its jobs overlap in all the rest, so one launch clears five times
// as many. The first one starts with its HeadStart.
constexpr size_t kClearBegin = offsetof(Job, segment_count);
constexpr size_t kClearBytes = offsetof(Job, whole.amax) + sizeof(Magnitude*) - kClearBegin;
static_assert(offsetof(Job, whole.joint_amax) - kClearBegin < kClearBytes && kClearBytes % alignof(Job) == 0);
static_assert(sizeof(HeadStart) <= kClearBegin);

// The bytes from one job to the next.
size_t pitch_of(const Kernel& kernel) {
  return kernel.pass() == Pass::kClear ? kClearBytes : job_bytes(kernel.scheme);
}

void write_clears(const Group& group, const Schedule& schedule, const Launch& launch, std::byte* table) {
  const std::span<const Member> members = schedule.members_of(launch);
  std::byte* jobs = table + jobs_offset(members.size());
  put(jobs, head_start_of(group, schedule, launch));
  for (uint32_t index = 0; index < members.size(); ++index) {
    const auto* job = reinterpret_cast<const std::byte*>(&group.items[members[index].item].job);
    std::memcpy(jobs + index * kClearBytes + kClearBegin, job + kClearBegin, kClearBytes);
    put(table + index * sizeof index, index);
  }
  put(table + members.size() * sizeof(uint32_t), static_cast<uint32_t>(members.size()));
}

uint64_t reciprocal_for(const Kernel& kernel, const Job& job) {
  return reciprocal_of(items_across(kernel.tiling, kernel.scheme.recipe, job.cols));
}

Twins::Buffers buffers_of(const Item& item, uint32_t copy) {
  if (copy == 0) return {item.job.values, item.job.plain.codes, item.job.plain.scales};
  const TwinList::Twin twin = item.twins[copy - 1];
  return {job_pointer(twin.input), job_pointer(twin.codes), job_pointer(twin.scales)};
}

}  // namespace

size_t table_room(const Kernel& kernel, bool may_be_in_memory) {
  const TableForms forms = kernel.variant->tables;
  if (may_be_in_memory && forms.has(TableForm::kMemory)) return PDLQ_MAX_TENSORS;
  size_t largest = kTableCapacities.size() - 1;
  while (!forms.has(static_cast<TableForm>(largest))) --largest;
  if (largest == 0) return forms.has(TableForm::kPair) ? 2 : 1;
  // The first CTAs may end in a word of padding.
  return (kTableCapacities[largest] - table_bytes(kernel.scheme, 1)) / (pitch_of(kernel) + sizeof(uint32_t));
}

TableForm table_form(const Launch& launch, bool may_be_in_memory) {
  using enum TableForm;
  const TableForms forms = launch.kernel.variant->tables;
  const size_t bytes =
      jobs_offset(launch.tensors) + (launch.tensors - 1) * pitch_of(launch.kernel) + sizeof(Job);
  const bool is_small = forms.has(kSmall) && bytes <= tuning::kSmallTableBytes;
  if (launch.tensors == 1 && forms.has(kSingle) && (!is_small || launch.ctas <= tuning::kMostSingleCtas))
    return kSingle;
  if (launch.tensors == 2 && forms.has(kPair)) return kPair;
  if (is_small) return kSmall;
  if (may_be_in_memory && forms.has(kMemory)) return kMemory;
  if (forms.has(kTwins) && launch.member_count == 1 && launch.tensors <= tuning::kMostTwins) return kTwins;
  return forms.has(kMedium) && bytes <= tuning::kMediumTableBytes ? kMedium : kLarge;
}

Header header_of(const Launch& launch, uint32_t roles) {
  return {.roles = roles,
          .tensors = launch.tensors,
          .ctas = launch.ctas,
          .tensors_per_cta = static_cast<uint32_t>((uint64_t{launch.tensors} << 31) / launch.ctas),
          .jobs_offset = static_cast<uint32_t>(jobs_offset(launch.tensors)),
          .job_bytes = static_cast<uint32_t>(pitch_of(launch.kernel)),
          .lag = launch.lag,
          .resident = launch.resident,
          .shared_bytes = launch.shared_bytes,
          .scheme = launch.kernel.scheme,
          .reads = launch.reads,
          .stagger = launch.stagger,
          .guessers = launch.guessers};
}

void write_table(const Group& group, const Schedule& schedule, const Launch& launch, std::byte* table) {
  const Kernel& kernel = launch.kernel;
  if (kernel.pass() == Pass::kClear) return write_clears(group, schedule, launch, table);
  const bool holds = kernel.pass() == Pass::kAmaxThenCast;
  const size_t bytes = job_bytes(kernel.scheme);
  constexpr size_t kLeastBytes = offsetof(Job, transposed);

  std::byte* first_cta = table;
  std::byte* record = table + jobs_offset(launch.tensors);
  uint32_t ctas = 0;
  int32_t cols = -1;
  uint64_t reciprocal = 0;
  // The compiler would read anything but a copy again after each store of bytes.
  for (const Member member : schedule.members_of(launch)) {
    const Item& item = group.items[member.item];
    const TwinList twins = item.twins;
    if (std::exchange(cols, item.job.cols) != item.job.cols) reciprocal = reciprocal_for(kernel, item.job);
    for (uint32_t copy = member.first_copy; copy < member.first_copy + member.copies; ++copy) {
      // Constant sizes copy inline. The next job overwrites any excess, and the last has its full room.
      const auto copy_part = [&](size_t begin, size_t end) {
        if (bytes > begin)
          std::memcpy(record + begin, reinterpret_cast<const std::byte*>(&item.job) + begin, end - begin);
      };
      std::memcpy(record, &item.job, kLeastBytes);
      copy_part(kLeastBytes, kUsualJobBytes);
      copy_part(kUsualJobBytes, sizeof(Job));
      put(record + offsetof(Job, reciprocal), reciprocal);
      if (holds) put(record + offsetof(Job, family), member.family);
      if (copy != 0) {
        const TwinList::Twin twin = twins[copy - 1];
        put(record + offsetof(Job, values), twin.input);
        put(record + offsetof(Job, plain.codes), twin.codes);
        put(record + offsetof(Job, plain.scales), twin.scales);
      }
      put(first_cta, ctas);
      ctas += member.ctas;
      first_cta += sizeof ctas;
      record += bytes;
    }
  }
  put(first_cta, ctas);
}

void write_twins(const Group& group, const Schedule& schedule, const Launch& launch, Twins& twins) {
  const Member member = schedule.members_of(launch).front();
  const Item& item = group.items[member.item];
  twins.job = item.job;
  twins.job.reciprocal = reciprocal_for(launch.kernel, item.job);
  twins.ctas = member.ctas;
  twins.reciprocal = reciprocal_of(static_cast<int>(member.ctas));
  for (uint32_t index = 0; index < member.copies; ++index)
    twins.buffers[index] = buffers_of(item, member.first_copy + index);
}

void write_pair(const Group& group, const Schedule& schedule, const Launch& launch,
                std::array<Job, 2>& jobs) {
  for (size_t index = 0; Job& job : jobs) {
    job = group.items[schedule.members_of(launch)[index++].item].job;
    job.reciprocal = reciprocal_for(launch.kernel, job);
    // A cache's scale is given and written at one address, and a second store would end the kernel later.
    if (launch.kernel.tiling.is_static && job.plain.scales == job_pointer(job.whole.given))
      job.plain.scales = nullptr;
  }
}

PlanTables plan_tables(const Group& group, const Schedule& schedule) {
  PlanTables tables;
  const auto append = [&](const void* from, size_t size) {
    const auto* bytes = static_cast<const std::byte*>(from);
    tables.bytes.insert(tables.bytes.end(), bytes, bytes + size);
    return tables.bytes.size() - size;
  };
  std::vector<std::optional<uint32_t>> job_offsets(group.items.size());
  for (const Launch& launch : schedule.launches) {
    if (launch.table != TableForm::kMemory) {
      tables.links_of_launch.push_back(0);
      continue;
    }
    std::vector<Link> links = {{}};
    for (const Member& member : schedule.members_of(launch)) {
      const Item& item = group.items[member.item];
      std::optional<uint32_t>& offset = job_offsets[member.item];
      if (!offset) offset = static_cast<uint32_t>(append(&item.job, job_bytes(item.scheme)));
      if (launch.kernel.pass() == Pass::kAmaxThenCast)
        put(&tables.bytes[*offset + offsetof(Job, family)], member.family);
      links.back().job_offset = *offset;
      links.back().reciprocal = reciprocal_for(launch.kernel, item.job);
      links.push_back({.first_cta = links.back().first_cta + member.ctas});
    }
    tables.links_of_launch.push_back(append(links.data(), links.size() * sizeof(Link)));
  }
  // As in a parameter, the last job has its full room.
  if (!tables.bytes.empty()) tables.bytes.resize(tables.bytes.size() + sizeof(Job));
  return tables;
}

}  // namespace pdlq
