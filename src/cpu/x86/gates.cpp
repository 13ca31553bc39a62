#ifdef __x86_64__
#include "cpu/prologues.h"
#include "cpu/x86/lanes.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

constexpr ptrdiff_t kVectors = 4;

// NOLINTBEGIN(modernize-avoid-c-arrays): a template would drop the type's attributes

// Replaces each with its `sigmoid`. They go step by step together, since each step waits for the last.
PDLQ_AVX2 void sigmoids(__m256 (&xs)[kVectors]) {
  __m256 powers[kVectors];
  __m256 rests[kVectors];
  __m256 sums[kVectors];
  PDLQ_UNROLL
  for (ptrdiff_t i = 0; i < kVectors; ++i) {
    const __m256 limited = _mm256_min_ps(xs[i], each(kGateLimit));
    const __m256 biased = _mm256_fnmadd_ps(limited, each(Exp::kInverseLn2), each(Exp::kRounder));
    powers[i] = as_floats(_mm256_slli_epi32(as_bits(biased), kMantissaBits));
    rests[i] = _mm256_fmsub_ps(biased - Exp::kRounder, each(-Exp::kLn2), limited);
    sums[i] = each(Exp::kTerms[0]);
  }
  PDLQ_UNROLL
  for (const float term : std::span(Exp::kTerms).subspan<1>()) {
    PDLQ_UNROLL
    for (ptrdiff_t i = 0; i < kVectors; ++i) sums[i] = _mm256_fmadd_ps(sums[i], rests[i], each(term));
  }
  PDLQ_UNROLL
  for (ptrdiff_t i = 0; i < kVectors; ++i) {
    const __m256 is_shut = _mm256_cmp_ps(xs[i], each(-kGateLimit), _CMP_LT_OQ);
    xs[i] = _mm256_andnot_ps(is_shut, each(1) / _mm256_fmadd_ps(sums[i], powers[i], each(1)));
  }
}

// Each policy's `activate`, in two parts: the sigmoid's argument, and what is made of its result.
PDLQ_AVX2 __m256 argument(Swiglu /*policy*/, __m256 gates) { return gates; }
PDLQ_AVX2 __m256 argument(Geglu /*policy*/, __m256 gates) {
  return gates * _mm256_fmadd_ps(gates * gates, each(Geglu::kCubic), each(Geglu::kLinear));
}
PDLQ_AVX2 __m256 argument(Swiglu /*policy*/, __m256 gates, const Gate& shape) {
  return shape.alpha * _mm256_min_ps(each(shape.limit), gates);
}

PDLQ_AVX2 __m256 result(__m256 gates, __m256 open, __m256 ups) { return gates * open * ups; }
PDLQ_AVX2 __m256 result(__m256 gates, __m256 open, __m256 ups, const Gate& shape) {
  const __m256 limited = _mm256_max_ps(each(-shape.limit), _mm256_min_ps(each(shape.limit), ups));
  return _mm256_fmadd_ps(_mm256_min_ps(each(shape.limit), gates) * open, limited + shape.beta,
                         each(shape.beta < 0 ? 0.0F : -0.0F));
}

template <class Policy, class Input, class... Shape>
[[gnu::flatten]] PDLQ_AVX2 void open_rows(const Operand gates, const Operand ups, int pitch, float* values,
                                          const Shape... shape) {
  constexpr ptrdiff_t kStep = 8 * kVectors;
  for (int row = 0; row < gates.extent.rows; ++row, values += pitch) {
    fetch_next_squares<Input>(pitch, gates[row], ups[row]);
    for (ptrdiff_t at = 0; at < gates.extent.cols; at += kStep) {
      __m256 open[kVectors];
      PDLQ_UNROLL
      for (ptrdiff_t i = 0; i < kVectors; ++i)
        open[i] = argument(Policy{}, widened<Input>(gates[row], at + 8 * i), shape...);
      sigmoids(open);
      PDLQ_UNROLL
      for (ptrdiff_t i = 0; i < kVectors; ++i) {
        const ptrdiff_t own = at + 8 * i;
        _mm256_storeu_ps(values + own, result(widened<Input>(gates[row], own), open[i],
                                              widened<Input>(ups[row], own), shape...));
      }
    }
    std::fill(values + gates.extent.cols, values + pitch, 0.0F);
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace
}  // namespace x86

bool X86::open_gates(Prologue prologue, const Gate* gate, const Operand& first, const Operand& second,
                     int pitch, float* values) {
  if (first.extent.cols % (8 * x86::kVectors) != 0) return false;
  return with_type(first.type, [&]<class Input>(Input) {
    if (prologue == Prologue::kGeglu) {
      x86::open_rows<Geglu, Input>(first, second, pitch, values);
    } else if (prologue == Prologue::kSwiglu && gate == nullptr) {
      x86::open_rows<Swiglu, Input>(first, second, pitch, values);
    } else if (prologue == Prologue::kSwiglu) {
      x86::open_rows<Swiglu, Input>(first, second, pitch, values, *gate);
    }
    return prologue == Prologue::kGeglu || prologue == Prologue::kSwiglu;
  });
}

}  // namespace pdlq::cpu
#endif
