// The tuned kernels find each slab's tiles, whether or not they fit in its share of the CTAs.
#include <algorithm>
#include <limits>

#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

constexpr std::int64_t kCols = 2048;

std::vector<Recipe> masked_recipes() {
  constexpr std::int32_t kSwiglu = PDLQ_PROLOGUE_SWIGLU;
  return {{.block = PDLQ_BLOCK_1X128},
          {.block = PDLQ_BLOCK_1X128, .prologue = kSwiglu},
          {.block = PDLQ_BLOCK_1X128, .prologue = kSwiglu, .pad_rows = 4},
          {.block = PDLQ_BLOCK_ROW},
          {.format = PDLQ_FORMAT_INT8, .block = PDLQ_BLOCK_ROW, .prologue = kSwiglu},
          {.block = PDLQ_BLOCK_TENSOR, .prologue = kSwiglu},
          {.format = PDLQ_FORMAT_MXFP8},
          {.format = PDLQ_FORMAT_NVFP4, .prologue = kSwiglu}};
}

// Slabs of up to two live rows, but for one that has `count`.
Case slabs(Random& random, const Recipe& recipe, std::int64_t number, std::int64_t rows, std::int32_t count) {
  Case c = simple_case(for_gemm(recipe), number * rows, kCols, random.next());
  c.split = Split::kCounts;
  while (std::ssize(c.sizes) < number) c.sizes.push_back(static_cast<std::int32_t>(random.between(-1, 2)));
  (random.one_in(2) ? c.sizes.back() : c.sizes[random.next() % c.sizes.size()]) = count;
  if (has_whole_scale(recipe)) c.given_amax.assign(c.sizes.size(), 2);
  return c;
}

// Around each number at which a warp reads another round of counts.
class Counts : public OnGpu, public testing::WithParamInterface<std::int64_t> {};
INSTANTIATE_TEST_SUITE_P(, Counts, testing::Values(1, 32, 33, 65, 129, 256, 257),
                         testing::PrintToStringParamName());

TEST_P(Counts, OfWhichOneIsSmallOrFillsItsSlab) {
  Random random(static_cast<std::uint64_t>(GetParam()));
  const std::int64_t rows =
      4 * (1 + (750 / GetParam()));  // which is more than an H100 gives each slab CTAs for
  for (const Recipe& recipe : masked_recipes()) {
    for (const std::int32_t count : {3, std::numeric_limits<std::int32_t>::max()})
      ASSERT_TRUE(gpu_equals_cpu(Group({slabs(random, recipe, GetParam(), rows, count)}), {{}})) << count;
  }
}

// An H100 runs 1,056 CTAs of the kernel for SwiGLU, in which a row is a tile. Every third slab is empty.
TEST_P(Counts, ThatAreUnevenAndJustFitTheCtasOrJustDoNot) {
  Random random(static_cast<std::uint64_t>(GetParam()));
  const std::int64_t rows = 4 * (2 + (600 / GetParam()));
  const auto uneven = [&](const Recipe& recipe, int total) {
    Case c = slabs(random, recipe, GetParam(), rows, 0);
    std::ranges::fill(c.sizes, 0);
    while (total > 0) {
      const std::size_t slab = random.next() % c.sizes.size();
      if (slab % 3 == 1 || c.sizes[slab] == rows) continue;
      c.sizes[slab] += 1;
      total -= 1;
    }
    return Group({c});
  };
  for (const Recipe& recipe : masked_recipes()) {
    for (const int total : {300, 1056, 1057})
      ASSERT_TRUE(gpu_equals_cpu(uneven(recipe, total), {{}})) << total;
  }
}

TEST_P(Counts, ThatAddUpToFarMoreOrLessThanExpected) {
  Random random(static_cast<std::uint64_t>(GetParam()));
  const std::int64_t rows = 4 * (1 + (750 / GetParam()));
  for (const Recipe& recipe : masked_recipes()) {
    for (const std::int32_t count : {3, std::numeric_limits<std::int32_t>::max()}) {
      Case c = slabs(random, recipe, GetParam(), rows, count);
      if (count != 3) std::ranges::fill(c.sizes, count);
      for (const std::int64_t expected : {std::int64_t{1}, GetParam(), std::int64_t{PDLQ_MAX_EXTENT}}) {
        c.expected_rows = expected;
        ASSERT_TRUE(gpu_equals_cpu(Group({c}), {{}}));
      }
    }
  }
}

using Shares = OnGpu;

TEST_F(Shares, PadColumnsOfScalesOnlyBelowAFullSlab) {
  Random random(37);
  for (const Recipe& recipe : masked_recipes()) {
    if (recipe.pad_rows != 0) continue;
    Case c = slabs(random, recipe, 5, 131, 0);
    c.sizes = {130, 131, 0, 132, 74};
    EXPECT_TRUE(gpu_equals_cpu(Group({c}), {{}}));
  }
}

// A row is a tile here, and an H100 has four CTAs for each slab.
TEST_F(Shares, ThatOneSlabJustFitsOrJustDoesNot) {
  Random random(36);
  constexpr Recipe kRecipe = {.block = PDLQ_BLOCK_1X128, .prologue = PDLQ_PROLOGUE_SWIGLU};
  for (std::int32_t count = 2; count <= 8; ++count)
    ASSERT_TRUE(gpu_equals_cpu(Group({slabs(random, kRecipe, 256, 8, count)}), {{}})) << count;
}

}  // namespace
}  // namespace pdlq::test
