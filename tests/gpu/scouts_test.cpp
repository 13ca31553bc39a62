// A family of patches that the GPU cannot hold takes one launch too, and its amax misses no tile.
#include "gpu/meetings.h"
#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

using Scouts = OnGpu;

constexpr Recipe kFp8 = {.block = PDLQ_BLOCK_TENSOR, .transposed = PDLQ_TRANSPOSED_ALSO};
constexpr Recipe kNvfp4 = {.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO};

constexpr Recipe after_swiglu(Recipe recipe) {
  recipe.prologue = PDLQ_PROLOGUE_SWIGLU;
  return recipe;
}

constexpr std::array kRecipes = {
    kFp8, kNvfp4, after_swiglu(kFp8), after_swiglu(kNvfp4),
    Recipe{.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO, .pad_rows = 16, .hadamard = 1}};

// A row of the input is then 8 KiB.
Case of_rows(const Recipe& recipe, std::int64_t rows) {
  Case c = simple_case(recipe, rows, recipe.prologue == PDLQ_PROLOGUE_SWIGLU ? 2048 : 4096, rows);
  c.amax = true;
  return c;
}

// Of 44 MiB, whose amax is in the tensor that is number `peak`.
std::vector<Case> family(const Recipe& recipe, std::size_t peak) {
  std::vector<Case> cases = {of_rows(recipe, 3001), of_rows(recipe, 2600)};
  Case row = of_rows(recipe, 1);
  row.values.assign(4096, 0x1p30F);
  cases.insert(cases.begin() + static_cast<std::ptrdiff_t>(peak), row);
  for (Case& c : cases) c.share_id = 1;
  return cases;
}

TEST_F(Scouts, FindAnAmaxInAnyPartOfAFamily) {
  for (const Recipe& recipe : kRecipes) {
    for (const std::size_t peak : {0U, 1U, 2U}) expect_exact_meeting(family(recipe, peak));
  }
}

TEST_F(Scouts, ServeALoneTensorWithoutATranspose) {
  for (const Recipe& recipe : {kPerTensor, Recipe{.format = PDLQ_FORMAT_NVFP4}}) {
    Case c = of_rows(recipe, 5003);
    c.values.assign(static_cast<std::size_t>(c.rows * c.cols), 3);
    c.values.back() = -5;
    expect_exact_meeting({c});
  }
}

// In the longest segment each takes several tiles.
TEST_F(Scouts, ServeSegmentsAmongOthersThatNeedNone) {
  for (const Recipe& recipe : kRecipes) {
    Case split = of_rows(recipe, 14'000);
    split.split = Split::kOffsets;
    split.sizes = {3300, 3300, 3305, 4000, 13'900, 13'999};
    expect_exact_meeting({split});
  }
}

// Not all the CTAs that hold tiles can then start.
TEST_F(Scouts, GiveWayToTicketsBesideAnotherKernel) {
  for (const Recipe& recipe : kRecipes) expect_exact_meeting(family(recipe, 2), true);
}

}  // namespace
}  // namespace pdlq::test
