// The loop of the Hadamard transform, which runs down the columns.
#pragma once

#include "cpu/loops.h"
#include "cpu/prologues.h"
#include "numerics/hadamard.h"

namespace pdlq::cpu {

// Transforms kHadamardRun rows, two columns at a time. GCC vectorizes it only if it unrolls all of
// `hadamard`, which it cannot do for a loop that doubles its counter.
template <class Input>
void transform_part(const Operand from, uint8_t* __restrict to) {
  using Output = Stored<Type::kBf16>;
  // A NaN keeps its bits through the sums, and set_finite_pair needs its low half to be zero.
  const auto cleaned = [](float value) {
    return !std::same_as<Input, Output> && is_nan(value) ? from_bits(kNanBits) : value;
  };
  for (ptrdiff_t pair = 0; pair < from.extent.cols / 2; ++pair) {
    std::array<float, kHadamardRun> lows;
    std::array<float, kHadamardRun> highs;
    PDLQ_UNROLL
    for (size_t row = 0; row < kHadamardRun; ++row) {
      const Pair both = Input::pair(from[static_cast<int>(row)], pair);
      lows[row] = cleaned(both.low);
      highs[row] = cleaned(both.high);
    }
    hadamard(lows);
    hadamard(highs);
    PDLQ_UNROLL
    for (size_t row = 0; row < kHadamardRun; ++row)
      Output::set_finite_pair(to + row * kTransformedStride, pair, lows[row], highs[row]);
  }
}

inline void transform_columns(const Operand& from, uint8_t* to) {
  with_type(from.type, [&, from]<class Input>(Input) {
    for (int top = 0; top < from.extent.rows; top += kHadamardRun) {
      for (int row = top; row < top + kHadamardRun; ++row) fetch_next_square<Input>(from[row]);
      transform_part<Input>({from.type, from[top], from.stride, from.extent}, to + top * kTransformedStride);
    }
  });
  const ptrdiff_t live = ptrdiff_t{from.extent.cols} * size_of(Type::kBf16);
  for (int row = 0; live < kTransformedStride && row < from.extent.rows; ++row)
    std::fill_n(to + row * kTransformedStride + live, kTransformedStride - live, 0);
}

}  // namespace pdlq::cpu
