// The forms of a kernel's parameter, and how a block finds its tensor in each.
#pragma once

#include <array>

#include "cuda/device.cuh"
#include "schedule/table.h"

namespace pdlq::cuda {

struct Found {
  const Job& job;
  uint32_t block;  // within the job
  uint32_t blocks;
};

// Where tensors are alike the first guess is right. Otherwise it halves the search.
PDLQ_DEVICE Found search(const Header& header, const std::byte* table, uint32_t block) {
  const auto* first_block = reinterpret_cast<const uint32_t*>(table);
  uint32_t tensor = __umulhi(2 * block + 1, header.tensors_per_block);
  for (uint32_t low = 0, high = header.tensors;; tensor = (low + high) / 2) {
    const uint32_t first = first_block[tensor];
    const uint32_t end = first_block[tensor + 1];
    if (first <= block && block < end) {
      return {*reinterpret_cast<const Job*>(table + header.jobs_offset + tensor * header.job_bytes),
              block - first, end - first};
    }
    if (block < first) {
      high = tensor;
    } else {
      low = tensor + 1;
    }
  }
}

// A launch costs more the larger its parameter is, so there are several sizes.
template <size_t kBytes>
struct InlineTable {
  static constexpr bool kInMemory = false;
  static constexpr size_t kCapacity = kBytes;

  Header header;
  alignas(Job) std::array<std::byte, kBytes> bytes;

  [[nodiscard]] PDLQ_DEVICE Found find(uint32_t block) const { return search(header, bytes.data(), block); }
};

// One job at a fixed address needs no search.
struct SingleTable {
  static constexpr bool kInMemory = false;
  static constexpr size_t kCapacity = jobs_offset(1) + sizeof(Job);

  Header header;
  alignas(Job) std::array<std::byte, jobs_offset(1)> first_blocks;
  Job job;

  [[nodiscard]] PDLQ_DEVICE Found find(uint32_t block) const { return {job, block, header.blocks}; }
};

struct MemoryTable {
  static constexpr bool kInMemory = true;

  Header header;
  const std::byte* bytes;

  [[nodiscard]] PDLQ_DEVICE Found find(uint32_t block) const {
    assume_global(bytes);
    return search(header, bytes, block);
  }
};

using SmallTable = InlineTable<tuning::kSmallTableBytes>;
using MediumTable = InlineTable<tuning::kMediumTableBytes>;
using LargeTable = InlineTable<kMostTableBytes>;

}  // namespace pdlq::cuda
