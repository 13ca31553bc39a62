#ifdef __x86_64__
#include "cpu/x86/tile.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

// Each returns the error that `squared_error` squares, for the trial's units from `first` on.
struct E2m1Error {
  static constexpr bool kTakesSizes = true;

  PDLQ_AVX2 E2m1Error(const Trial& trial, ptrdiff_t first)
      : multipliers(_mm256_loadu_ps(trial.factors + first)) {}

  // A tie is as far from either neighbour, so any rounder will do whose last place is the step. The size is
  // subtracted from it, since a sum could reach the next binade.
  [[nodiscard]] PDLQ_AVX2 __m256 operator()(__m256 values) const {
    const __m256 sizes = values * multipliers;
    const __m256 rounders = _mm256_max_ps(sizes, each(1.5F));
    const __m256 rounded =
        _mm256_fmsub_ps(rounders, each(0x1p22F), _mm256_fmsub_ps(rounders, each(0x1p22F), sizes));
    return sizes - _mm256_min_ps(rounded, each(E2m1::kLargest));
  }

  __m256 multipliers;
};

template <bool kHasZeros>
struct Int4Error {
  static constexpr bool kTakesSizes = false;

  PDLQ_AVX2 Int4Error(const Trial& trial, ptrdiff_t first)
      : steps(_mm256_loadu_ps(trial.factors + first)),
        zeros(kHasZeros ? _mm256_loadu_ps(trial.zeros + first) : __m256{}) {}

  [[nodiscard]] PDLQ_AVX2 __m256 operator()(__m256 values) const {
    const __m256 scaled = values / steps;
    const __m256 raised = _mm256_max_ps(kHasZeros ? scaled + zeros : scaled, each(Int4::kLeast));
    const __m256 codes = _mm256_round_ps(_mm256_min_ps(raised, each(Int4::kLargest)), _MM_FROUND_RINT);
    return scaled - (kHasZeros ? codes - zeros : codes);
  }

  __m256 steps;
  __m256 zeros;
};

template <int kCount, class Error>
PDLQ_AVX2 __m256 sum_of_squares(const Error& error, const __m256* values) {
  if constexpr (kCount == 1) {
    const __m256 root = error(*values);
    return root * root;
  } else {
    return sum_of_squares<kCount / 2>(error, values) + sum_of_squares<kCount / 2>(error, values + kCount / 2);
  }
}

template <class Error, class Input>
[[gnu::flatten]] PDLQ_AVX2 void add_errors(const Blocks blocks, bool saturates,
                                           std::span<const Trial> trials) {
  for (ptrdiff_t first = 0; first < blocks.size() / kUnit; first += TurnedUnits<Input>::kCount) {
    TurnedUnits<Input> units(blocks, first);
    if constexpr (Error::kTakesSizes) {
      PDLQ_UNROLL
      for (__m256& values : units.values) values = as_floats(as_bits(values) & each32(~kSignBit));
    }
    if (saturates) {
      PDLQ_UNROLL
      for (__m256& values : units.values)
        values = _mm256_and_ps(values, _mm256_cmp_ps(values, values, _CMP_ORD_Q));
    }
    for (const Trial& trial : trials)
      _mm256_storeu_ps(trial.errors + first, sum_of_squares<kUnit>(Error(trial, first), units.values));
  }
}

}  // namespace
}  // namespace x86

void X86::add_errors(const Recipe& recipe, const Blocks& blocks, std::span<const Trial> trials) {
  with_type(blocks.type, [&]<class Input>(Input) {
    const auto add = recipe.element != Element::kInt4 ? x86::add_errors<x86::E2m1Error, Input>
                     : recipe.affine != 0             ? x86::add_errors<x86::Int4Error<true>, Input>
                                                      : x86::add_errors<x86::Int4Error<false>, Input>;
    add(blocks, recipe.saturates != 0, trials);
  });
}

}  // namespace pdlq::cpu
#endif
