// The Hadamard transform of the columns of kSquare x kSquare values.
#pragma once

#include "cpu/run.h"
#include "numerics/hadamard.h"

namespace pdlq::cpu {

inline void transform_columns(float* values) {
  for (int top = 0; top < kSquare; top += kHadamardRun, values += ptrdiff_t{kHadamardRun} * kSquare) {
    for (size_t col = 0; col < kSquare; ++col) {
      std::array<float, kHadamardRun> run;
      PDLQ_UNROLL
      for (size_t i = 0; i < run.size(); ++i) run[i] = values[i * kSquare + col];
      hadamard(run);
      PDLQ_UNROLL
      for (size_t i = 0; i < run.size(); ++i) values[i * kSquare + col] = rounded_to(Type::kBf16, run[i]);
    }
  }
}

}  // namespace pdlq::cpu
