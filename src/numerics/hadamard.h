// TransformerEngine's Hadamard transform of 16 values, with its signs.
#pragma once

#include <array>

#include "numerics/bits.h"

namespace pdlq {

inline constexpr int kHadamardShift = 4;
inline constexpr int kHadamardRun = 1 << kHadamardShift;

PDLQ_SHARED constexpr float hadamard_weight(size_t index) {
  constexpr uint32_t kNegated = 0xD7E8;
  return (kNegated >> index & 1U) != 0 ? -0.25F : 0.25F;
}

PDLQ_SHARED void weigh_for_hadamard(std::array<float, kHadamardRun>& values) {
  PDLQ_UNROLL
  for (size_t i = 0; i < kHadamardRun; ++i) values[i] *= hadamard_weight(i);
  // A matrix product gives no negative zero. Nor does a sum or difference whose first term is none, and each
  // result is a chain of those from this value.
  values[0] += 0.0F;
}

// One stage, on the pairs that lie `distance` apart.
PDLQ_SHARED void add_and_subtract(std::array<float, kHadamardRun>& values, size_t distance) {
  PDLQ_UNROLL
  for (size_t i = 0; i < kHadamardRun; ++i) {
    if ((i & distance) != 0) continue;
    const float first = values[i];
    values[i] = first + values[i | distance];
    values[i | distance] = first - values[i | distance];
  }
}

// What is quantized is this result, rounded to bfloat16.
PDLQ_SHARED void hadamard(std::array<float, kHadamardRun>& values) {
  weigh_for_hadamard(values);
  PDLQ_UNROLL
  for (int stage = 0; stage < kHadamardShift; ++stage) add_and_subtract(values, size_t{1} << stage);
}

}  // namespace pdlq
