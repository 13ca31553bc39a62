// The loops that read values as float32, apply a prologue, and write them back.
#pragma once

#include "cpu/stored.h"
#include "cpu/sums.h"

namespace pdlq::cpu {

// Asks L2 for a row's part of the square to the right. The processor's own prefetcher cannot follow so many
// rows. GCC drops the call of a function that only prefetches, so these two are always inlined.
template <class Input>
[[gnu::always_inline]] inline void fetch_next_square(const uint8_t* row) {
  constexpr uintptr_t kBytes = uintptr_t{kSquare} * Input::kSize;
  for (uintptr_t line = kBytes; line < 2 * kBytes; line += kLine)
    __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(row) + line), 0, 2);
}

// Only squares gain by it, and other rows of their pitch lose nothing.
template <class Input, class... Row>
[[gnu::always_inline]] inline void fetch_next_squares(int pitch, Row... rows) {
  if (pitch == kSquare) (fetch_next_square<Input>(rows), ...);
}

// Each value is `make` of those in its place in the operands, which are alike in type and extent.
template <class Make, class... More>
void combine(Make make, int pitch, float* __restrict values, const Operand first, const More... more) {
  with_type(first.type, [&]<class Input>(Input) {
    for (int row = 0; row < first.extent.rows; ++row, values += pitch) {
      fetch_next_squares<Input>(pitch, first[row], more[row]...);
      for (ptrdiff_t i = 0; i < first.extent.cols; ++i)
        values[i] = make(Input::value(first[row], i), Input::value(more[row], i)...);
      std::fill(values + first.extent.cols, values + pitch, 0.0F);
    }
  });
}

inline void load(const Operand& rows, int pitch, float* values) {
  combine([](float value) { return value; }, pitch, values, rows);
}

inline void store(const float* __restrict values, int pitch, const Rows<uint8_t>& rows) {
  with_type(rows.type, [&, rows]<class Output>(Output) {
    for (int row = 0; row < rows.extent.rows; ++row, values += pitch) {
      uint8_t* to = rows[row];
      for (ptrdiff_t i = 0; i < rows.extent.cols; ++i) Output::set(to, i, values[i]);
    }
  });
}

inline void activate(Prologue prologue, const Gate* gate, const Operand& first, const Operand& second,
                     int pitch, float* values) {
  with_prologue(prologue, [&]<class Policy>(Policy) {
    if constexpr (Policy::kTraits.activates) {
      const auto with = [&](const auto... shape) {
        combine([=](float x, float y) { return Policy::activate(x, y, shape...); }, pitch, values, first,
                second);
      };
      if constexpr (Policy::kTraits.takes_gate) {
        if (gate != nullptr) return with(*gate);
      }
      with();
    }
  });
}

inline void differentiate(Prologue prologue, bool of_second, const Operand& first, const Operand& second,
                          const Operand& grad, int pitch, float* values) {
  with_prologue(prologue, [&]<class Policy>(Policy) {
    if constexpr (Policy::kTraits.differentiates) {
      const auto of_half = [&](auto is_second) {
        combine([=](float x, float y, float dz) { return Policy::gradient(x, y, dz, is_second); }, pitch,
                values, first, second, grad);
      };
      of_second ? of_half(std::true_type{}) : of_half(std::false_type{});
    }
  });
}

inline void add(const Operand& first, const Operand& second, int pitch, float* values) {
  combine([](float x, float y) { return x + y; }, pitch, values, first, second);
}

inline void find_norms(const Job& job, float* sums, int rows, int width, float* __restrict norms) {
  add_pairwise(sums, rows, width, norms);
  for (int row = 0; row < rows; ++row) norms[row] = inverse_rms(norms[row], job.cols, job.epsilon);
}

}  // namespace pdlq::cpu
