// CTAs that hold patch after patch give the CPU's bytes, however the families fall and however few of them
// run.
#include <cmath>

#include "gpu/meetings.h"
#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

constexpr Recipe kGated = {
    .format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO, .prologue = PDLQ_PROLOGUE_SWIGLU};

class Conveyor : public OnGpu {
 protected:
  static void expect_exact(const std::vector<Case>& cases, bool is_crowded = false) {
    const std::string variant = expect_exact_meeting(cases, is_crowded, 3);
    if (!variant.ends_with("conveyor")) GTEST_SKIP() << "This GPU has no room for one, and ran " << variant;
  }
};

// Their last patches end in every part of a warp's swatch.
std::vector<Case> uneven_list(const Recipe& recipe) {
  std::vector<Case> cases;
  for (std::int64_t rows = 1; rows < 900; rows += 29) {
    Case& c = cases.emplace_back(simple_case(recipe, rows, 2000 + (16 * (rows % 9)), rows));
    c.amax = rows % 2 == 0;
    c.share_id = rows % 7 == 0 ? 3 : 0;
  }
  cases[4].fill = Fill::kExtreme;
  cases[9].fill = Fill::kNonfinite;
  cases[11].transposed_codes = {.gap = 3, .shift = 1};
  cases[12].input.gap = 64;
  cases[13].values.assign(static_cast<std::size_t>(cases[13].rows * cases[13].cols), 0);
  return cases;
}

// The longest segment has more tiles than the GPU holds, and each of them raises its amax.
Case rising_segments(const Recipe& recipe, std::int64_t cols = 1072) {
  Case c = simple_case(recipe, 24'000, cols);
  c.amax = true;
  c.split = Split::kOffsets;
  c.sizes = {0, 7, 7, 40, 105, 3000, 3256, 21'001, 23'999};
  const auto count = static_cast<std::size_t>(c.rows * c.cols);
  for (std::size_t i = 0; i < count; ++i)
    c.values.push_back(static_cast<float>(1 + (i % 13)) *
                       std::exp2(12 * static_cast<float>(i) / static_cast<float>(count)));
  return c;
}

TEST_F(Conveyor, CastsAListOfUnevenTensors) {
  expect_exact(uneven_list(kGated));
  expect_exact(uneven_list(for_gemm(kGated)));
}

TEST_F(Conveyor, PadsRowsAndNeedsNoPlainOutput) {
  Recipe recipe = for_gemm(kGated);
  recipe.pad_rows = 16;
  expect_exact(uneven_list(recipe));
  expect_exact({rising_segments(recipe)});
  recipe.transposed = PDLQ_TRANSPOSED_ONLY;
  expect_exact(uneven_list(recipe));
}

TEST_F(Conveyor, ScoutsASegmentThatItCannotHold) { expect_exact({rising_segments(kGated)}); }

TEST_F(Conveyor, TakesLargeFamiliesWithoutAPrologue) {
  constexpr Recipe kPlain = {.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO};
  std::vector<Case> cases;
  for (const std::int64_t rows : {3001, 4500, 70, 4864})
    cases.push_back(simple_case(for_gemm(kPlain), rows, 3024, rows));
  cases[0].fill = Fill::kExtreme;
  cases[2].fill = Fill::kNonfinite;
  Case split = rising_segments(kPlain, 1424);
  split.sizes = {7, 7, 21'001, 23'999};
  for (const bool is_crowded : {false, true}) {
    expect_exact(cases, is_crowded);
    expect_exact({split}, is_crowded);
  }
}

// With a few multiprocessors left to it, each CTA scouts nearly all of a family.
TEST_F(Conveyor, NeedsOnlyAFewOfItsCtasToRun) {
  expect_exact(uneven_list(kGated), true);
  expect_exact({rising_segments(for_gemm(kGated))}, true);
}

}  // namespace
}  // namespace pdlq::test
