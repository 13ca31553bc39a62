// The cheap check that every call makes: for one buffer that is given twice, where that corrupts a result.
// Buffers that overlap but start apart are left to the exact check of overlaps.h.
#pragma once

#include "check/operands.h"

namespace pdlq {

// Whether `pointer` is that of a row before kEnd.
template <size_t kEnd = kOperands.size()>
[[gnu::always_inline]] inline bool is_bound(const void* pointer, const Job& job) {
  bool found = false;
  for_each_operand<kEnd>([&]<size_t kRow> { found = found || pointer == pointer_of(kOperands[kRow], job); });
  return found;
}

// Among the operands of one item. Needed only if two of them have one pointer.
[[gnu::cold]] void check_aliases(Operation operation, const Item& item);

// Between the two items of one tensor.
void check_aliases(Operation operation, const Item& plain, const Item& transposed);

// Refuses a given scale or amax that another tensor of the group overwrites.
void check_given_values(const Group& group);

// Refuses a workspace that is also an operand of a tensor that uses it.
void check_workspace_alias(const Group& group, const void* workspace);

}  // namespace pdlq
