// The table by which the GPU encodes pairs of bfloat16. A failure names each entry's right value.
#include <gtest/gtest.h>

#include <array>

#include "numerics/scale.h"

namespace pdlq {
namespace {

constexpr uint32_t kFractions = 128;  // of a bfloat16
constexpr uint32_t kCodes = 8;        // of an E4M3
constexpr std::array<uint8_t, size_t{kFractions} * kCodes> kSeconds = {
#include "cuda/stages/second_factors.inc"
};

float bf16_above(float first, uint32_t steps) { return from_bits(to_bits(first) + (steps << 16)); }

float to_bf16(float value) { return widen(Type::kBf16, narrow(Type::kBf16, value)); }

// Products of two bfloat16 are exact in float32.
bool gives_every_code(float second, uint32_t code, const Scale& global) {
  const float multiplier = nvfp4_multiplier<E4m3>(code, global);
  const float first = to_bf16(1 / (E4m3::decode(code) * from_bits(global.stored) * second));
  const float least = to_bf16(0.125F / multiplier);
  for (uint32_t steps = 0; steps < 6 * kFractions; ++steps) {
    const float value = bf16_above(least, steps);
    if (E2m1::encode(to_bf16(value * first) * second) != E2m1::encode(value * multiplier)) return false;
  }
  return true;
}

TEST(Factors, AreTheLeastThatGiveEveryValueItsCode) {
  for (uint32_t line = 0; line < kFractions; ++line) {
    const Scale global = whole_scale({.type = ScaleType::kE4m3}, bf16_above(1, line), false);
    for (uint32_t column = 0; column < kCodes; ++column) {
      uint32_t least = 0;
      while (least < kFractions && !gives_every_code(bf16_above(1, least), kCodes + column, global)) ++least;
      ASSERT_LT(least, kFractions) << line << ' ' << column;
      EXPECT_EQ(kSeconds[(line * kCodes) + column], least) << line << ' ' << column;
    }
  }
}

}  // namespace
}  // namespace pdlq
