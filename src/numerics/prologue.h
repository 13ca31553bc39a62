// The steps that may come before quantizing, in float32, spelled out so that the CPU and the GPU agree in
// every bit.
#pragma once

#include <pdlquant/pdlquant.h>

#include <array>
#include <cmath>

#include "numerics/division.h"

namespace pdlq {

// Past this, exp leaves the range of NormalDivision, and the sigmoid is 0 or 1.
inline constexpr float kGateLimit = 87;

// exp(x) is 2^n * p(x - n ln 2), with a minimax polynomial p.
struct Exp {
  static constexpr float kLn2 = 0x1.62E430p-1F;
  static constexpr float kInverseLn2 = 0x1.715476p0F;
  // The low bits of its sum with n are the exponent of 2^n.
  static constexpr float kRounder = 0x1.8p23F + kExponentBias;
  // From the highest power down.
  static constexpr std::array kTerms = {0.008290283F, 0.041898098F, 0.16667637F,
                                        0.49999148F,  0.9999997F,   1.0F};
};

// For |x| <= kGateLimit + 1.
PDLQ_SHARED float one_plus_exp(float x) {
  constexpr std::array kTerms = Exp::kTerms;
  const float biased_n = fmaf(x, Exp::kInverseLn2, Exp::kRounder);
  const float r = fmaf(biased_n - Exp::kRounder, -Exp::kLn2, x);
  float p = kTerms[0];
  PDLQ_UNROLL
  for (size_t i = 1; i < kTerms.size(); ++i) p = fmaf(p, r, kTerms[i]);
  return fmaf(p, from_bits(to_bits(biased_n) << kMantissaBits), 1.0F);
}

// A gate is coarse unless it lies less than a half below -kGateLimit, so every bf16 is. Only the sign of so
// low a gate counts, and whether it is finite.
PDLQ_SHARED float coarsened(float gate) { return gate < -kGateLimit ? gate - 1 : gate; }

// With a relative error under 2^-20. Below -kGateLimit it is zero.
PDLQ_SHARED float sigmoid(float x, [[maybe_unused]] bool is_coarse = false) {
#if __CUDA_ARCH__ >= 860
  // The reciprocal is then flushed to zero wherever it should be, which saves two instructions.
  if (is_coarse) {
    asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(x) : "f"(kGateLimit + 1));
    return NormalDivision::reciprocal(one_plus_exp(-x));
  }
#endif
  const float value = NormalDivision::reciprocal(one_plus_exp(at_least(-x, -kGateLimit)));
  return x < -kGateLimit ? 0.0F : value;
}

// SwiGLU's numbers. Inf, 1 and -0 change no bit, not even of a zero.
struct Gate {
  float limit;
  float alpha;
  float beta;
};

// The order of a row's sum of squares: value i is added to partial sum (i / kSumRun) % kPartialSums, in
// column order; then neighbouring partial sums are added pairwise until one is left.
inline constexpr int kSumRun = 16;
inline constexpr int kPartialSums = 256;

PDLQ_SHARED float add_square(float sum, float value) { return fmaf(value, value, sum); }

PDLQ_RARE float any_inverse_rms(float sum_of_squares, int count, float epsilon) {
  return 1.0F / sqrtf(sum_of_squares / static_cast<float>(count) + epsilon);
}

// Only the GPU uses the count's reciprocal.
PDLQ_SHARED float inverse_rms(float sum_of_squares, int count, float epsilon,
                              [[maybe_unused]] float reciprocal) {
#ifdef __CUDA_ARCH__
  // One check stands in for those of all three steps.
  const float mean = NormalDivision::divide(sum_of_squares, static_cast<float>(count), reciprocal) + epsilon;
  if (is_moderate(to_bits(sum_of_squares)) && is_moderate(to_bits(mean)))
    return NormalDivision::reciprocal(NormalDivision::root(mean));
#endif
  return any_inverse_rms(sum_of_squares, count, epsilon);
}

PDLQ_SHARED float inverse_rms(float sum_of_squares, int count, float epsilon) {
  return inverse_rms(sum_of_squares, count, epsilon, NormalDivision::reciprocal(static_cast<float>(count)));
}

PDLQ_SHARED float normalize(float value, float inverse, float weight) { return value * inverse * weight; }

enum class Prologue : int32_t {
  kNone = PDLQ_PROLOGUE_NONE,
  kSwiglu = PDLQ_PROLOGUE_SWIGLU,
  kRmsnorm = PDLQ_PROLOGUE_RMSNORM,
  kGeglu = PDLQ_PROLOGUE_GEGLU,
  kRelu2 = PDLQ_PROLOGUE_RELU2,
  kSwigluBackward = PDLQ_PROLOGUE_SWIGLU_BACKWARD,
};
inline constexpr uint32_t kPrologues = 6;

struct PrologueTraits {
  int width = 1;  // the input's columns for each of the result's; with 2, a row is [first | second]
  // Its policy has `activate(first, second)`, which gives each value on its own, and +0 for zeros.
  bool activates = false;
  // It divides by a statistic of the row, and takes a weight, a residual and an epsilon.
  bool normalizes = false;
  bool takes_gate = false;  // and then `activate` with a Gate too
  // It takes a gradient, and its policy has `gradient(first, second, grad, of_second)` for each half of a
  // row.
  bool differentiates = false;
  // Its first operand goes into the sigmoid as it is, and its function may be told last that this is coarse.
  bool gains_if_coarse = false;
};

// Each prologue is a policy, with its row of traits.
struct NoPrologue {
  static constexpr Prologue kPrologue = Prologue::kNone;
  static constexpr PrologueTraits kTraits = {};
};

struct Swiglu {
  static constexpr Prologue kPrologue = Prologue::kSwiglu;
  static constexpr PrologueTraits kTraits = {
      .width = 2, .activates = true, .takes_gate = true, .gains_if_coarse = true};

  static PDLQ_SHARED float activate(float gate, float up, bool is_coarse = false) {
    return gate * sigmoid(gate, is_coarse) * up;
  }

  static PDLQ_SHARED float activate(float gate, float up, const Gate& shape) {
    float g = gate > shape.limit ? shape.limit : gate;
    float u = fabsf(up) > shape.limit ? copysignf(shape.limit, up) : up;
#if __CUDA_ARCH__ >= 860  // the same in an instruction each
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(g) : "f"(gate), "f"(shape.limit));
    asm("min.NaN.xorsign.abs.f32 %0, %1, %2;" : "=f"(u) : "f"(up), "f"(shape.limit));
#endif
    return fmaf(g * sigmoid(shape.alpha * g), u + shape.beta, shape.beta < 0 ? 0.0F : -0.0F);
  }
};

struct Geglu {
  static constexpr Prologue kPrologue = Prologue::kGeglu;
  static constexpr PrologueTraits kTraits = {.width = 2, .activates = true};

  static constexpr float kLinear = 1.5957691216F;
  static constexpr float kCubic = 0.07135481627F;

  // (1 + tanh(y)) / 2 is sigmoid(2 * y), for y = sqrt(2 / pi) * (x + 0.044715 * x^3).
  static PDLQ_SHARED float activate(float gate, float up) {
    return gate * sigmoid(gate * fmaf(gate * gate, kCubic, kLinear)) * up;
  }
};

struct Relu2 {
  static constexpr Prologue kPrologue = Prologue::kRelu2;
  static constexpr PrologueTraits kTraits = {.activates = true};
  static PDLQ_SHARED float activate(float x, float /*second*/) { return x < 0 ? 0 : x * x; }
};

struct SwigluBackward {
  static constexpr Prologue kPrologue = Prologue::kSwigluBackward;
  static constexpr PrologueTraits kTraits = {.differentiates = true, .gains_if_coarse = true};

  static PDLQ_SHARED float gradient(float gate, float up, float grad, bool of_up, bool is_coarse = false) {
    const float open = sigmoid(gate, is_coarse);
    return grad * (of_up ? gate * open : up * (open * fmaf(gate, 1 - open, 1.0F)));
  }
};

struct Rmsnorm {
  static constexpr Prologue kPrologue = Prologue::kRmsnorm;
  static constexpr PrologueTraits kTraits = {.normalizes = true};
};

// Calls `visit` with the policy as a type.
PDLQ_VISITS_ANYWHERE
template <class Visitor>
PDLQ_SHARED constexpr auto with_prologue(Prologue prologue, const Visitor& visit) {
  switch (prologue) {
    case Prologue::kNone: return visit(NoPrologue{});
    case Prologue::kSwiglu: return visit(Swiglu{});
    case Prologue::kRmsnorm: return visit(Rmsnorm{});
    case Prologue::kGeglu: return visit(Geglu{});
    case Prologue::kRelu2: return visit(Relu2{});
    case Prologue::kSwigluBackward: return visit(SwigluBackward{});
  }
  __builtin_unreachable();
}

// A bit for each prologue that has the trait.
template <class Trait>
constexpr uint32_t prologues_with(Trait PrologueTraits::* trait, Trait value) {
  uint32_t set = 0;
  for (uint32_t index = 0; index < kPrologues; ++index) {
    if (with_prologue(static_cast<Prologue>(index), [=]<class Policy>(Policy) {
          constexpr PrologueTraits kTraits = Policy::kTraits;
          return kTraits.*trait == value;
        }))
      set |= 1U << index;
  }
  return set;
}

// From sets of bits, since a kernel that serves every prologue would make a jump of each switch.
PDLQ_SHARED constexpr PrologueTraits traits_of(Prologue prologue) {
  const auto is_in = [=](uint32_t set) { return (set >> static_cast<int>(prologue) & 1U) != 0; };
  constexpr uint32_t kWide = prologues_with(&PrologueTraits::width, 2);
  constexpr uint32_t kActivates = prologues_with(&PrologueTraits::activates, true);
  constexpr uint32_t kNormalizes = prologues_with(&PrologueTraits::normalizes, true);
  constexpr uint32_t kTakesGate = prologues_with(&PrologueTraits::takes_gate, true);
  constexpr uint32_t kDifferentiates = prologues_with(&PrologueTraits::differentiates, true);
  constexpr uint32_t kGainsIfCoarse = prologues_with(&PrologueTraits::gains_if_coarse, true);
  return {is_in(kWide) ? 2 : 1, is_in(kActivates),      is_in(kNormalizes),
          is_in(kTakesGate),    is_in(kDifferentiates), is_in(kGainsIfCoarse)};
}

}  // namespace pdlq
