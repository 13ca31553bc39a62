// An amax after SwiGLU skips the tiles that cannot raise it, and no others.
#include <cmath>

#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

using Ceiling = OnGpu;

struct Operands {
  float gate;
  float up;
};

// It has several waves of tiles, and they run backwards, so the first value is measured last.
Case all_but_the_first(std::int32_t type, Operands usual, Operands first) {
  constexpr std::int64_t kRows = 3000;
  constexpr std::int64_t kCols = 4096;
  constexpr Recipe kTwoPasses = {
      .format = PDLQ_FORMAT_INT8, .block = PDLQ_BLOCK_TENSOR, .prologue = PDLQ_PROLOGUE_SWIGLU};
  Case c = with_type(simple_case(kTwoPasses, kRows, kCols), type);
  c.amax = true;
  for (std::int64_t row = 0; row < kRows; ++row) {
    c.values.insert(c.values.end(), kCols, usual.gate);
    c.values.insert(c.values.end(), kCols, usual.up);
  }
  c.values[0] = first.gate;
  c.values[kCols] = first.up;
  return c;
}

void expect_exact(const std::vector<Case>& cases, const std::string& variant = "amax_swiglu") {
  const Group group(cases);
  EXPECT_EQ(Job(group, Backend::kCuda).describe().at(1).variant, variant);
  EXPECT_TRUE(gpu_equals_cpu(group, {{}}));
}

// The sigmoid of 32 is one.
TEST_F(Ceiling, AProductThatRoundsDownToTheAmaxStillRaisesIt) {
  for (const auto& [type, step] : {std::pair(PDLQ_TYPE_BF16, 0x1p-7F), std::pair(PDLQ_TYPE_FP16, 0x1p-10F)})
    expect_exact({all_but_the_first(type, {32, 1 + (2 * step)}, {32 * (1 + step), -1 - step})});
}

TEST_F(Ceiling, AProductThatUnderflowsStillRaisesIt) {
  expect_exact({all_but_the_first(PDLQ_TYPE_FP16, {0x1p-14F, 0x1p-14F}, {0x1p-13F, 0x1p-13F})});
}

TEST_F(Ceiling, AResultThatIsNotFiniteStillPoisons) {
  for (const Operands first : {Operands{INFINITY, 0}, Operands{0, NAN}, Operands{0x1p100F, 0x1p100F}})
    expect_exact({all_but_the_first(PDLQ_TYPE_BF16, {3, 5}, first)});
}

TEST_F(Ceiling, NanStillRaisesAnInfiniteAmax) {
  for (const Operands first : {Operands{-INFINITY, 1}, Operands{-100, INFINITY}})
    expect_exact({all_but_the_first(PDLQ_TYPE_BF16, {INFINITY, 1}, first)});
}

TEST_F(Ceiling, ALargerRelativeOrSegmentHidesNoAmax) {
  std::vector family = {all_but_the_first(PDLQ_TYPE_BF16, {1, 1}, {2, 2}),
                        all_but_the_first(PDLQ_TYPE_BF16, {9, 9}, {9, 9})};
  family[0].share_id = family[1].share_id = 1;
  expect_exact(family);

  Case split = all_but_the_first(PDLQ_TYPE_BF16, {1, 1}, {9, 9});
  split.split = Split::kOffsets;
  split.sizes = {1, 1, 2999, 3000};
  split.values.back() = 20;
  expect_exact({split}, "amax_swiglu_offsets");
}

}  // namespace
}  // namespace pdlq::test
