// The alignment that lets a tensor take the faster kernels.
#pragma once

#include "check/operands.h"

namespace pdlq {

// The bytes that the codes of kAlignment values take.
inline int code_alignment(const Recipe& recipe) { return code_bytes(recipe.element, kAlignment); }

// Whether each row has a multiple of kAlignment values and starts on as many bytes, and each row of plain
// codes starts on code_alignment. Its kernel then needs no code for part of a vector. Transposed rows may lie
// anywhere under any kernel.
inline bool is_aligned(const Item& item) {
  const int cols = item.job.cols;
  const Recipe& recipe = item.scheme.recipe;
  auto bits = static_cast<uintptr_t>(cols | (recipe.differentiates() ? cols / 2 : 0));
  auto code_bits = static_cast<uintptr_t>(item.job.pages.codes_stride);
  for_each_operand([&]<size_t kRow> {
    constexpr const Operand& kOperand = kOperands[kRow];
    constexpr Operand::Holds kHolds = kOperand.holds;
    if constexpr (kHolds == Operand::kValues || kHolds == Operand::kKeptValues ||
                  kHolds == Operand::kWeights ||
                  (kHolds == Operand::kCodes && kOperand.covers == Operand::kPlain)) {
      (kHolds == Operand::kCodes ? code_bits : bits) |=
          reinterpret_cast<uintptr_t>(pointer_of(kOperand, item.job)) |
          static_cast<uintptr_t>(pitch_of(kOperand, item));
    }
  });
  return bits % kAlignment == 0 && (code_bits & (code_alignment(recipe) - 1U)) == 0;
}

}  // namespace pdlq
