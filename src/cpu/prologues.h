// The loops that read values as float32, apply a prologue, and write them back.
#pragma once

#include "cpu/stored.h"
#include "cpu/sums.h"

namespace pdlq::cpu {

inline void load(const Rows<const uint8_t>& rows, int pitch, float* __restrict values) {
  with_type(rows.type, [&, rows]<class Input>(Input) {
    for (int row = 0; row < rows.extent.rows; ++row, values += pitch) {
      const uint8_t* from = rows[row];
      for (ptrdiff_t i = 0; i < rows.extent.cols; ++i) values[i] = Input::value(from, i);
      std::fill(values + rows.extent.cols, values + pitch, 0.0F);
    }
  });
}

inline void store(const float* __restrict values, int pitch, const Rows<uint8_t>& rows) {
  with_type(rows.type, [&, rows]<class Output>(Output) {
    for (int row = 0; row < rows.extent.rows; ++row, values += pitch) {
      uint8_t* to = rows[row];
      for (ptrdiff_t i = 0; i < rows.extent.cols; ++i) Output::set(to, i, values[i]);
    }
  });
}

inline void activate(Prologue prologue, const Gate* gate, float* values, const float* second, int count) {
  with_prologue(prologue, [=]<class Policy>(Policy) {
    if constexpr (Policy::kTraits.takes_gate) {
      if (gate != nullptr) {
        const Gate shape = *gate;
        for (int i = 0; i < count; ++i) values[i] = Policy::activate(values[i], second[i], shape);
        return;
      }
    }
    if constexpr (Policy::kTraits.activates) {
      for (int i = 0; i < count; ++i) values[i] = Policy::activate(values[i], second[i]);
    }
  });
}

inline void differentiate(Prologue prologue, bool of_second, float* values, const float* second,
                          const float* grad, int count) {
  with_prologue(prologue, [=]<class Policy>(Policy) {
    if constexpr (Policy::kTraits.differentiates) {
      for (int i = 0; i < count; ++i) values[i] = Policy::gradient(values[i], second[i], grad[i], of_second);
    }
  });
}

inline void add(float* values, const float* second, int count) {
  for (int i = 0; i < count; ++i) values[i] += second[i];
}

template <class Primitives>
void add_squares(const Blocks& blocks, float* __restrict sums) {
  static_assert(kSumRun == kLeastBlock);
  with_type(blocks.type, [&, count = blocks.count]<class Input>(Input) {
    Columns<typename Input::Bits> columns;
    turn<Primitives>(blocks, columns);
    for (ptrdiff_t block = 0; block < count; ++block) {
      float sum = sums[block];
      PDLQ_UNROLL
      for (ptrdiff_t i = 0; i < kSumRun; ++i) sum = add_square(sum, Input::widened(columns[i][block]));
      sums[block] = sum;
    }
  });
}

inline void find_norms(const Job& job, float* sums, int rows, int width, float* __restrict norms) {
  add_pairwise(sums, rows, width, norms);
  for (int row = 0; row < rows; ++row) norms[row] = inverse_rms(norms[row], job.cols, job.epsilon);
}

inline void normalize_rows(const Blocks& rows, const float* norms, const Rows<const uint8_t>& weights,
                           float* __restrict values) {
  with_type(rows.type, [&, rows, weights]<class Input>(Input) {
    with_type(weights.type, [&]<class Weight>(Weight) {
      for (ptrdiff_t row = 0; row < rows.count; ++row, values += rows.width) {
        const uint8_t* from = rows.values + row * rows.width * Input::kSize;
        const float norm = norms[row];
        for (ptrdiff_t i = 0; i < weights.extent.cols; ++i)
          values[i] = normalize(Input::value(from, i), norm, Weight::value(weights.first, i));
        std::fill(values + weights.extent.cols, values + rows.width, 0.0F);
      }
    });
  });
}

}  // namespace pdlq::cpu
