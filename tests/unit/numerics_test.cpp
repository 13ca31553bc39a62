#include <gtest/gtest.h>

#include <random>

#include "check/formats.h"
#include "cpu/source.h"

namespace pdlq {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST(Swiglu, IsWithinItsBoundOfFloat64ForEveryKindOfGate) {
  constexpr float kUp = -1.37F;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 4099) {
    const float gate = from_bits(static_cast<uint32_t>(bits));
    if (!is_finite(magnitude(gate)) || gate > FLT_MAX / 2) continue;
    const double exact = gate / (1 + std::exp(-double{gate})) * kUp;
    // Below the gate limit the result is zero, where the true one is under 2^-118.
    const double slack = gate < -kGateLimit ? 0x1p-118 : FLT_TRUE_MIN * 2.0;
    ASSERT_NEAR(Swiglu::activate(gate, kUp), exact, std::abs(exact) * 0x1p-20 + slack) << gate;
  }
}

TEST(Swiglu, KeepsNonfiniteGatesNonfinite) {
  EXPECT_EQ(Swiglu::activate(kInfinity, 2), kInfinity);
  EXPECT_TRUE(is_nan(Swiglu::activate(-kInfinity, 2)));
  EXPECT_TRUE(is_nan(Swiglu::activate(from_bits(kNanBits), 2)));
}

TEST(Rmsnorm, IsWithinItsBoundOfFloat64) {
  for (const int cols : {1, 17, 576, 7168, 200000}) {
    std::mt19937 random(static_cast<uint32_t>(cols));
    std::normal_distribution<float> normal(0, 3);
    std::vector<float> input(static_cast<size_t>(cols));
    std::vector<float> weight(input.size());
    double squares = 0;
    for (size_t i = 0; i < input.size(); ++i) {
      input[i] = normal(random);
      weight[i] = normal(random);
      squares += double{input[i]} * input[i];
    }
    const Scheme scheme = {make_recipe({.prologue = PDLQ_PROLOGUE_RMSNORM}).recipe, Type::kFp32,
                           Segments::kNone, Type::kFp32};
    const Job job = {.values = reinterpret_cast<uint8_t*>(input.data()),
                     .rows = 1,
                     .cols = cols,
                     .weight = reinterpret_cast<uint8_t*>(weight.data()),
                     .epsilon = 1e-5F};
    std::vector<float> spare(cpu::kRun);
    cpu::Source source(cpu::loops_for(cpu::best_isa()), scheme, job, only_segment(scheme, job), spare.data());
    std::vector<float> values(cpu::kRun);
    const int count = std::min(cols, cpu::kRun);
    float norm = 0;
    source.find_norms(0, 1, &norm);
    source.fetch({0, 0, {1, count}}, round_up(count, cpu::kLeastBlockShift), &norm, cpu::Source::Read::kEarly,
                 values.data());
    for (size_t i = 0; i < static_cast<size_t>(count); ++i) {
      const double exact = input[i] / std::sqrt(squares / cols + job.epsilon) * weight[i];
      ASSERT_NEAR(values[i], exact, std::abs(exact) * (cols / 512.0 + 17) * 0x1p-24) << cols;
    }
  }
}

TEST(Divide, EqualsTheProcessorsDivision) {
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    const float scale = from_bits(to_bits(0x1p-43F) +
                                  static_cast<uint32_t>(random() % (to_bits(0x1p118F) - to_bits(0x1p-43F))));
    for (int trial = 0; trial < 1000; ++trial) {
      const float value =
          scale * from_bits(to_bits(0x1p-12F) + static_cast<uint32_t>(random() % (21U << kMantissaBits)));
      ASSERT_EQ(divide(value, {to_bits(scale), 1 / scale, false}), value / scale) << value << " / " << scale;
    }
  }
  const Scale three = {to_bits(3.0F), 1 / 3.0F, false};
  EXPECT_EQ(to_bits(divide(-0.0F, three)), kSignBit);
  EXPECT_EQ(divide(-kInfinity, three), -kInfinity);
}

TEST(Storage, EverySixteenBitValueSurvivesWideningAndNarrowing) {
  for (const Type type : {Type::kBf16, Type::kFp16}) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
      const float value = widen(type, bits);
      ASSERT_EQ(narrow(type, value), is_nan(value) ? 0x7FFFU : bits);
    }
  }
}

}  // namespace
}  // namespace pdlq
