// The forms of a kernel's parameter, and how a CTA finds its tensor in each.
#pragma once

#include <array>
#include <tuple>

#include "cuda/warp/tile.cuh"
#include "schedule/table.h"

namespace pdlq::cuda {

struct Found {
  const Job& job;
  uint32_t cta;  // within the job
  uint32_t ctas;
  uint64_t reciprocal;
  uint32_t tensor = 0;  // in a table that is searched
};

// Tries `tensor` first. For so many more `guesses` it goes as far as tensors of the average size would take
// it, and then halves the search.
template <class Table>
PDLQ_DEVICE Found find_from(const Table& table, uint32_t tensor, uint32_t cta, int guesses = 0) {
  if constexpr (requires { table.first_cta(tensor); }) {
    const auto tensors_in = [&](uint32_t ctas) { return __umulhi(2 * ctas, table.header.tensors_per_cta); };
    for (uint32_t low = 0, high = table.header.tensors;;) {
      const uint32_t first = table.first_cta(tensor);
      const uint32_t end = table.first_cta(tensor + 1);
      if (first <= cta && cta < end)
        return {table.job(tensor), cta - first, end - first, table.reciprocal(tensor), tensor};
      if (cta < first) {
        high = tensor;
        tensor = max(static_cast<int>(high - 1 - tensors_in(first - cta)), static_cast<int>(low));
      } else {
        low = tensor + 1;
        tensor = min(low + tensors_in(cta - end), high - 1);
      }
      if (guesses == 0) {
        tensor = (low + high) / 2;
      } else {
        --guesses;
      }
    }
  } else {
    return table.find(cta);
  }
}

// Where tensors are alike the first guess is right.
template <class Table>
PDLQ_DEVICE Found search(const Table& table, uint32_t cta, int guesses = 0) {
  return find_from(table, __umulhi(2 * cta + 1, table.header.tensors_per_cta), cta, guesses);
}

// A launch costs more the larger its parameter is, so there are several sizes.
template <size_t kBytes>
struct InlineTable {
  static constexpr bool kInMemory = false;

  Header header;
  alignas(Job) std::array<std::byte, kBytes> bytes;

  [[nodiscard]] PDLQ_DEVICE Found find(uint32_t cta) const { return search(*this, cta); }
  [[nodiscard]] PDLQ_DEVICE uint32_t first_cta(uint32_t tensor) const {
    return reinterpret_cast<const uint32_t*>(bytes.data())[tensor];
  }
  [[nodiscard]] PDLQ_DEVICE const Job& job(uint32_t tensor) const {
    return *reinterpret_cast<const Job*>(&bytes[header.jobs_offset + tensor * header.job_bytes]);
  }
  [[nodiscard]] PDLQ_DEVICE uint64_t reciprocal(uint32_t tensor) const { return job(tensor).reciprocal; }
};

// One job at a fixed address needs no search.
struct SingleTable {
  static constexpr bool kInMemory = false;

  Header header;
  alignas(Job) std::array<std::byte, jobs_offset(1)> first_ctas;
  Job only;

  [[nodiscard]] PDLQ_DEVICE Found find(uint32_t cta) const {
    return {only, cta, header.ctas, only.reciprocal};
  }
  [[nodiscard]] PDLQ_DEVICE const Job& job(uint32_t /*tensor*/) const { return only; }
  [[nodiscard]] PDLQ_DEVICE uint64_t reciprocal(uint32_t /*tensor*/) const { return only.reciprocal; }
};

struct TwinTable {
  static constexpr bool kInMemory = false;

  Header header;
  Twins twins;
};

// A CTA knows its job without a look at the table.
struct PairTable {
  static constexpr bool kInMemory = false;

  Header header;
  std::array<Job, 2> jobs;

  [[nodiscard]] PDLQ_DEVICE Found find(uint32_t cta) const {
    const Job& job = jobs[cta % 2];
    return {job, cta / 2, header.ctas / 2, job.reciprocal};
  }
};

struct MemoryTable {
  static constexpr bool kInMemory = true;

  Header header;
  const std::byte* bytes;
  const Link* links;

  [[nodiscard]] PDLQ_DEVICE Found find(uint32_t cta) const { return search(*this, cta); }
  [[nodiscard]] PDLQ_DEVICE uint32_t first_cta(uint32_t tensor) const { return links[tensor].first_cta; }
  [[nodiscard]] PDLQ_DEVICE const Job& job(uint32_t tensor) const {
    return *reinterpret_cast<const Job*>(bytes + links[tensor].job_offset);
  }
  [[nodiscard]] PDLQ_DEVICE uint64_t reciprocal(uint32_t tensor) const { return links[tensor].reciprocal; }
};

using SmallTable = InlineTable<tuning::kSmallTableBytes>;
using MediumTable = InlineTable<tuning::kMediumTableBytes>;
using LargeTable = InlineTable<kMostTableBytes>;

// In the order of TableForm.
using TableTypes =
    std::tuple<SingleTable, SmallTable, MediumTable, LargeTable, TwinTable, PairTable, MemoryTable>;
static_assert(std::tuple_size_v<TableTypes> == kTableForms);

}  // namespace pdlq::cuda
