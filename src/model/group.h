// A checked group of tensors: what a call hands to the scheduler or the CPU.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "model/job.h"

namespace pdlq {

enum class Operation : uint8_t { kQuantize, kAmax, kDequantize };

// Descriptors in the caller's array, which are as far apart as the caller's version of pdlq_tensor is long.
class TwinList {
 public:
  struct Twin {
    const void* input;
    const void* codes;
    const void* scales;
  };

  TwinList() = default;
  TwinList(const std::byte* first, size_t count, size_t pitch)
      : first_(first), count_(static_cast<uint32_t>(count)), pitch_(static_cast<uint32_t>(pitch)) {}

  static Twin read(const std::byte* descriptor) {
    Twin twin{};
    std::memcpy(&twin.input, descriptor + offsetof(pdlq_tensor, input), sizeof twin.input);
    std::memcpy(&twin.codes, descriptor + offsetof(pdlq_tensor, codes), sizeof twin.codes);
    std::memcpy(&twin.scales, descriptor + offsetof(pdlq_tensor, scales), sizeof twin.scales);
    return twin;
  }

  [[nodiscard]] size_t size() const { return count_; }
  Twin operator[](size_t index) const { return read(first_ + index * pitch_); }

 private:
  const std::byte* first_ = nullptr;
  uint32_t count_ = 0;
  uint32_t pitch_ = 0;
};

struct Item {
  Scheme scheme;
  Job job;
  uint32_t tensor;  // its descriptor's index. One with a Hadamard transform gives an item for each output
  // A family is the tensors that share one dynamic amax, or one such tensor alone. This is the index of the
  // first of them.
  uint32_t family;
  bool dynamic;
  bool aligned;           // see is_aligned
  bool is_absorbed;       // the next item does all its work but the clearing: see schedule/sides.h
  int32_t expected_rows;  // under counts, or 0
  size_t workspace_word;
  // The descriptors that follow this one and differ only in input, codes and scales, as a layer's experts do.
  // Leaving them where they are saves most of a large call's host time.
  TwinList twins;

  [[nodiscard]] bool empty() const { return job.rows == 0 || job.cols == 0; }
};

struct Group {
  Operation operation;
  std::vector<Item> items;
  size_t workspace_bytes = 0;

  // Points each dynamic item at its family's words.
  void bind_workspace(void* workspace) {
    if (workspace_bytes == 0) return;
    for (Item& item : items) {
      if (!item.dynamic) continue;
      item.job.whole.joint_amax = static_cast<Magnitude*>(workspace) + item.workspace_word;
      item.job.whole.given = reinterpret_cast<const float*>(item.job.whole.joint_amax);
    }
  }
};

// The three steps that an item may need, in order. An empty one needs only those that write its scalars.
inline bool needs_clear(const Item& item) { return item.dynamic || item.job.whole.amax != nullptr; }

// The item that it absorbed may have had an amax cleared too.
inline bool waits_for_clear(const Item& item) {
  return needs_clear(item) || item.job.plain_whole.amax != nullptr;
}

inline bool needs_amax(Operation operation, const Item& item) {
  return !item.empty() && !item.is_absorbed &&
         (item.dynamic || (operation == Operation::kAmax && item.job.whole.amax != nullptr));
}

inline bool needs_cast(Operation operation, const Item& item) {
  if (operation == Operation::kAmax || item.is_absorbed) return false;
  if (!item.empty()) return true;
  const Job& job = item.job;
  if (job.sizes_out != nullptr) return true;
  const bool has_scales = job.plain.scales != nullptr || job.transposed.scales != nullptr;
  return operation == Operation::kQuantize &&
         (item.scheme.recipe.per_tensor() ? has_scales : job.whole.global_scale != nullptr);
}

}  // namespace pdlq
