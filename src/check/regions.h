// Every buffer that a group touches, for the checks that need addresses.
#pragma once

#include <string>
#include <vector>

#include "check/sizes.h"

namespace pdlq {

struct Operand;

struct Region {
  static constexpr uint32_t kCallOptions = UINT32_MAX;

  uint32_t tensor;  // or kCallOptions
  const char* field;
  const void* pointer;
  Runs runs;
  bool written;

  [[nodiscard]] bool empty() const { return pointer == nullptr || runs.span() == 0; }
  [[nodiscard]] uintptr_t begin() const { return reinterpret_cast<uintptr_t>(pointer); }
  [[nodiscard]] uintptr_t end() const { return begin() + static_cast<uintptr_t>(runs.span()); }
  [[nodiscard]] std::string name() const;
};

Region region_of(const Operand& operand, Operation operation, const Item& item);

Region workspace_region(const Group& group, const void* workspace);

// Leaves out the empty ones, and gives each repeat as one of its own. The group has no twins.
std::vector<Region> regions_of(const Group& group, const void* workspace);

[[noreturn]] void refuse_overlap(const Region& one, const Region& other);

}  // namespace pdlq
