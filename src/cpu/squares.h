// The loops over the columns of kSquare x kSquare values.
#pragma once

#include "cpu/run.h"
#include "cpu/stored.h"
#include "numerics/hadamard.h"

namespace pdlq::cpu {

// Compilers interleave a few rows in registers, which gives each column a strip to copy.
inline void transpose(Type type, const uint8_t* from, uint8_t* to) {
  const auto transpose_as = [=]<class Bits>(Bits) {
    constexpr ptrdiff_t kHeight = 8;
    alignas(64) std::array<Bits, kHeight * kSquare> strips;
    for (ptrdiff_t top = 0; top < kSquare; top += kHeight) {
      Bits* strip = strips.data();
      for (ptrdiff_t col = 0; col < kSquare; ++col) {
        PDLQ_UNROLL
        for (ptrdiff_t row = 0; row < kHeight; ++row)
          strip[col * kHeight + row] = read<Bits>(from, (top + row) * kSquare + col);
      }
      PDLQ_UNROLL
      for (ptrdiff_t col = 0; col < kSquare; ++col)
        std::memcpy(to + (col * kSquare + top) * ptrdiff_t{sizeof(Bits)}, strip + col * kHeight,
                    kHeight * sizeof(Bits));
    }
  };
  size_of(type) == 2 ? transpose_as(uint16_t{}) : transpose_as(uint32_t{});
}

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
