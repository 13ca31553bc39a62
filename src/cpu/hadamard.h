// The loop of the Hadamard transform, which runs down the columns.
#pragma once

#include "cpu/prologues.h"
#include "numerics/hadamard.h"

namespace pdlq::cpu {

// It works on a copy whose rows are a constant apart, or their addresses would crowd the registers.
inline void transform_columns(const Operand& from, uint8_t* to) {
  const ptrdiff_t stride = ptrdiff_t{from.extent.cols} * size_of(Type::kBf16);
  alignas(64) std::array<float, size_t{kHadamardRun} * kSquare> values;
  for (int top = 0; top < from.extent.rows; top += kHadamardRun) {
    for (ptrdiff_t left = 0; left < from.extent.cols; left += kSquare) {
      const Extent part = {kHadamardRun, std::min(from.extent.cols - static_cast<int>(left), kSquare)};
      load({from.type, from[top] + left * size_of(from.type), from.stride, part}, kSquare, values.data());
      for (size_t col = 0; col < kSquare; ++col) {
        std::array<float, kHadamardRun> run;
        PDLQ_UNROLL
        for (size_t i = 0; i < run.size(); ++i) run[i] = values[i * kSquare + col];
        hadamard(run);
        PDLQ_UNROLL
        for (size_t i = 0; i < run.size(); ++i) values[i * kSquare + col] = run[i];
      }
      store(values.data(), kSquare,
            {Type::kBf16, to + top * stride + left * size_of(Type::kBf16), stride, part});
    }
  }
}

}  // namespace pdlq::cpu
