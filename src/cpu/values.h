// Runs of unquantized values, between a tensor's memory and float32. The loops are plain, for the compiler
// to vectorize.
#pragma once

#include <algorithm>
#include <array>
#include <type_traits>

#include "core/job.h"
#include "numerics/prologue.h"

namespace pdlq::cpu {

// Calls `visit` with the type as a constant, and a zero of the integer that holds its bits.
template <class Visitor>
void with_type(Type type, Visitor visit) {
  if (type == Type::kBf16) return visit(std::integral_constant<Type, Type::kBf16>{}, uint16_t{});
  if (type == Type::kFp16) return visit(std::integral_constant<Type, Type::kFp16>{}, uint16_t{});
  visit(std::integral_constant<Type, Type::kFp32>{}, uint32_t{});
}

inline void load_values(Type type, const uint8_t* base, int64_t first, int count, float* values) {
  with_type(type, [&](auto constant, auto bits) {
    const uint8_t* from = base + first * size_of(constant);
    for (ptrdiff_t i = 0; i < count; ++i) {
      std::memcpy(&bits, from + i * size_of(constant), sizeof bits);
      values[i] = widen(constant, bits);
    }
  });
}

inline void store_values(Type type, uint8_t* base, int64_t first, int count, const float* values) {
  with_type(type, [&](auto constant, auto bits) {
    uint8_t* to = base + first * size_of(constant);
    for (ptrdiff_t i = 0; i < count; ++i) {
      bits = static_cast<decltype(bits)>(narrow(constant, values[i]));
      std::memcpy(to + i * size_of(constant), &bits, sizeof bits);
    }
  });
}

inline Magnitude amax_of(const float* values, int count) {
  Magnitude amax = 0;
  for (int i = 0; i < count; ++i) amax = at_least(amax, magnitude(values[i]));
  return amax;
}

// A tensor's values after its prologue. No call takes more than kMostValues.
class Source {
 public:
  static constexpr int kMostValues = 1024;

  Source(const Scheme& scheme, const Job& job, int first_row)
      : scheme_(scheme), job_(job), first_row_(first_row) {}

  // What to pass as `norm` for this row.
  [[nodiscard]] float norm_of(int row) {
    if (scheme_.recipe.prologue != Prologue::kRmsnorm) return 1;
    std::array<float, kPartialSums> sums{};
    std::array<float, kMostValues> values;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (int col = 0; col < job_.cols; col += kMostValues) {
      const int count = std::min(job_.cols - col, kMostValues);
      load_operands(row, col, count, values.data());
      std::fill(values.begin() + count, values.end(), 0.0F);
      float* partial = sums.data() + col / kSumRun % kPartialSums;
      for (size_t i = 0; i < kSumRun; ++i) {
        for (size_t run = 0; run < kMostValues / kSumRun; ++run)
          partial[run] = add_square(partial[run], values[run * kSumRun + i]);
      }
    }
    for (size_t left = kPartialSums / 2; left >= 1; left /= 2) {
      for (size_t i = 0; i < left; ++i) sums[i] = sums[2 * i] + sums[2 * i + 1];
    }
    return inverse_rms(sums[0], job_.cols, job_.epsilon);
  }

  // The residual may be updated in place, so only the last read of a value may write it back.
  enum class Read : bool { kEarly, kLast };

  void load(int row, int col, int count, float norm, Read read, float* values) {
    load_operands(row, col, count, values);
    if (scheme_.recipe.prologue != Prologue::kRmsnorm) return;
    if (read == Read::kLast && job_.residual != nullptr) {
      store_values(scheme_.type, job_.residual_out, row * job_.residual_out_stride + col, count, values);
    }
    if (job_.weight != nullptr) {
      load_values(job_.weight_type, job_.weight, col, count, second_.data());
    } else {
      std::fill_n(second_.begin(), count, 1.0F);
    }
    combine(values, count, [&](float value, float weight) { return normalize(value, norm, weight); });
  }

  // The amax of values that this source loaded. Under `saturate` it also turns their NaNs to zero.
  [[nodiscard]] Magnitude measure(float* values, int count) const {
    const Magnitude amax = amax_of(values, count);
    if (is_finite(amax) || scheme_.recipe.saturates == 0) return amax;
    Magnitude finite = 0;
    for (int i = 0; i < count; ++i) {
      finite = at_least(finite, finite_magnitude(values[i]));
      values[i] = nan_to_zero(values[i]);
    }
    return finite;
  }

 private:
  void load_operands(int row, int col, int count, float* values) {
    const int64_t first = (first_row_ + row) * job_.values_stride + col;
    load_values(scheme_.type, job_.values, first, count, values);
    if (scheme_.recipe.prologue == Prologue::kSwiglu) {
      load_values(scheme_.type, job_.values, first + job_.cols, count, second_.data());
      combine(values, count, [](float gate, float up) { return swiglu(gate, up); });
    } else if (job_.residual != nullptr) {
      load_values(scheme_.type, job_.residual, row * job_.residual_stride + col, count, second_.data());
      combine(values, count, [](float value, float residual) { return value + residual; });
    }
  }

  template <class Operator>
  void combine(float* values, int count, Operator apply) const {
    const float* second = second_.data();
    for (int i = 0; i < count; ++i) values[i] = apply(values[i], second[i]);
  }

  const Scheme& scheme_;
  const Job& job_;
  int first_row_;
  alignas(64) std::array<float, kMostValues> second_{};
};

}  // namespace pdlq::cpu
