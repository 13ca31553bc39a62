// What a kernel is told: a header, and a table of its tensors. In a parameter, the usual table holds their
// first CTAs and then their jobs.
#pragma once

#include <array>
#include <cstddef>

#include "model/group.h"
#include "schedule/launch.h"
#include "schedule/tuning.h"

namespace pdlq {

struct alignas(Job) Header {
  uint32_t roles;
  uint32_t tensors;
  uint32_t ctas;
  uint32_t tensors_per_cta;  // times 2^31, for a first guess at a CTA's tensor
  uint32_t jobs_offset;
  uint32_t job_bytes;
  uint32_t lag;
  uint32_t resident;
  int32_t shared_bytes;
  Scheme scheme;
  Cache reads;
  uint8_t stagger;
  uint16_t guessers;
};

// CUDA's limit on a kernel's parameters, less the header.
inline constexpr size_t kMostTableBytes = (32764 - sizeof(Header)) / alignof(Job) * alignof(Job);

inline constexpr size_t kUsualJobBytes = offsetof(Job, epsilon) + alignof(Job);

static_assert(offsetof(Job, plain_whole) + sizeof(Whole) == sizeof(Job), "new fields go before it");

// The front of a Job that the kernel uses.
constexpr size_t job_bytes(const Scheme& scheme) {
  const Recipe& recipe = scheme.recipe;
  if (has_both_sides(recipe)) return sizeof(Job);
  if (uses_end_of_job(scheme)) return offsetof(Job, plain_whole);
  if (recipe.normalizes()) return kUsualJobBytes;
  if (recipe.has_whole_scale()) return offsetof(Job, residual);
  if (scheme.segments != Segments::kNone) return offsetof(Job, whole);
  return recipe.writes_transposed() ? offsetof(Job, sizes) : offsetof(Job, transposed);
}

// The first CTAs end with the total.
constexpr size_t jobs_offset(size_t tensors) { return (tensors + 2) / 2 * 2 * sizeof(uint32_t); }

// The last job has its full room, so that a kernel may read any field of any job.
constexpr size_t table_bytes(const Scheme& scheme, size_t tensors) {
  return jobs_offset(tensors) + (tensors - 1) * job_bytes(scheme) + sizeof(Job);
}

// Of each form that is a list in the kernel's parameter, by its number.
inline constexpr std::array kTableCapacities = {table_bytes({}, 1), tuning::kSmallTableBytes,
                                                tuning::kMediumTableBytes, kMostTableBytes};

// The most tensors that one launch of the kernel takes.
size_t table_room(const Kernel& kernel, bool may_be_in_memory);

// The cheapest form that the launch's variant has, and that holds its tensors.
TableForm table_form(const Launch& launch, bool may_be_in_memory);

Header header_of(const Launch& launch, uint32_t roles);

// Fills table_bytes(...) bytes, aligned as a Job.
void write_table(const Group& group, const Schedule& schedule, const Launch& launch, std::byte* table);

// The table of a launch that has only twins needs their job just once, which makes it a third of the size.
struct Twins {
  struct Buffers {
    uint8_t* values;
    uint8_t* codes;
    uint8_t* scales;
  };

  Job job;
  uint32_t ctas;        // of each tensor
  uint64_t reciprocal;  // of those
  std::array<Buffers, tuning::kMostTwins> buffers;
};

void write_twins(const Group& group, const Schedule& schedule, const Launch& launch, Twins& twins);

// A pair's jobs, which are no twins, take the CTAs in turn. The smaller one leaves some of its own idle.
void write_pair(const Group& group, const Schedule& schedule, const Launch& launch, std::array<Job, 2>& jobs);

// A plan's table in device memory is a link for each tensor, and one more with the total of CTAs. The jobs
// lie apart, once for all of the plan's launches.
struct Link {
  uint32_t first_cta;
  uint32_t job_offset;
  uint64_t reciprocal;
};

struct PlanTables {
  std::vector<std::byte> bytes;
  std::vector<size_t>
      links_of_launch;  // offsets into `bytes`, as the links' own are; only for TableForm::kMemory
};

PlanTables plan_tables(const Group& group, const Schedule& schedule);

}  // namespace pdlq
