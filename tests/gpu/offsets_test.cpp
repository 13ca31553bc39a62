// The tuned kernels find each tile's segment, however many offsets there are and whatever they hold.
#include <algorithm>
#include <limits>

#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

// One of each kind of walk, and of each output whose place depends on the earlier segments.
std::vector<Recipe> walking_recipes() {
  constexpr std::int32_t kBoth = PDLQ_TRANSPOSED_ALSO;
  constexpr std::int32_t kSwiglu = PDLQ_PROLOGUE_SWIGLU;
  return {{.block = PDLQ_BLOCK_1X128},
          {.block = PDLQ_BLOCK_1X128, .prologue = kSwiglu},
          {.block = PDLQ_BLOCK_1X128, .transposed = kBoth},
          {.block = PDLQ_BLOCK_1X128, .transposed = kBoth, .pad_rows = 16},
          {.block = PDLQ_BLOCK_ROW},
          {.format = PDLQ_FORMAT_INT8, .block = PDLQ_BLOCK_ROW, .prologue = kSwiglu},
          {.block = PDLQ_BLOCK_TENSOR, .prologue = kSwiglu},
          {.block = PDLQ_BLOCK_TENSOR, .transposed = kBoth},
          {.format = PDLQ_FORMAT_MXFP8, .prologue = kSwiglu},
          {.format = PDLQ_FORMAT_MXFP8, .transposed = kBoth, .pad_rows = 32},
          {.format = PDLQ_FORMAT_MXFP4},
          {.format = PDLQ_FORMAT_NVFP4, .prologue = kSwiglu},
          {.format = PDLQ_FORMAT_NVFP4, .transposed = kBoth},
          {.format = PDLQ_FORMAT_NVFP4, .pad_rows = 16},
          {.format = PDLQ_FORMAT_NVFP4, .transposed = kBoth, .pad_rows = 16, .hadamard = 1},
          {.format = PDLQ_FORMAT_NVFP4, .rounding = PDLQ_ROUND_STOCHASTIC},
          {.format = PDLQ_FORMAT_NVFP4,
           .transposed = kBoth,
           .pad_rows = 16,
           .rounding = PDLQ_ROUND_STOCHASTIC,
           .hadamard = 1}};
}

Case split_case(Random& random, const Recipe& recipe, std::int64_t rows, std::int64_t segments) {
  Case c = simple_case(random.one_in(2) ? for_gemm(recipe) : recipe, rows, 288, random.next());
  c.split = Split::kOffsets;
  while (std::ssize(c.sizes) < segments)
    c.sizes.push_back(static_cast<std::int32_t>(random.between(0, rows)));
  std::ranges::sort(c.sizes);
  if (has_whole_scale(recipe) && random.one_in(2)) c.given_amax.assign(c.sizes.size(), 2);
  return c;
}

// Around each number at which a warp reads another round of offsets, or another warp takes a slice.
class Offsets : public OnGpu, public testing::WithParamInterface<std::int64_t> {};
INSTANTIATE_TEST_SUITE_P(, Offsets,
                         testing::Values(1, 31, 32, 33, 64, 65, 128, 129, 256, 257, 385, 512, 513, 1024,
                                         1025),
                         testing::PrintToStringParamName());

TEST_P(Offsets, InOrder) {
  Random random(static_cast<std::uint64_t>(GetParam()));
  for (const Recipe& recipe : walking_recipes()) {
    for (const std::int64_t rows : {7, 2100})
      ASSERT_TRUE(gpu_equals_cpu(Group({split_case(random, recipe, rows, GetParam())}), {{}}));
  }
}

// Swizzled scales lie after a sum over the earlier segments, and others do not.
TEST_P(Offsets, InEitherLayoutUnderADynamicScale) {
  Random random(static_cast<std::uint64_t>(GetParam()));
  for (const Recipe& recipe : walking_recipes()) {
    if (recipe.format != PDLQ_FORMAT_NVFP4) continue;
    Case c = split_case(random, recipe, 2100, GetParam());
    c.given_amax.clear();
    for (const std::int32_t layout : {PDLQ_LAYOUT_ROW_MAJOR, PDLQ_LAYOUT_SWIZZLED_128X4}) {
      c.recipe.layout = layout;
      ASSERT_TRUE(gpu_equals_cpu(Group({c}), {{}}));
    }
  }
}

// The warps that share a search each see only their own slice.
TEST_P(Offsets, ThatDecreaseOnlyFromOneRoundToTheNext) {
  Random random(static_cast<std::uint64_t>(GetParam()));
  const auto first = static_cast<std::size_t>((GetParam() - 1) / 128 * 128);
  for (const Recipe& recipe : walking_recipes()) {
    Case c = split_case(random, recipe, 1100, GetParam());
    c.sizes[first] /= 2;
    ASSERT_TRUE(gpu_equals_cpu(Group({c}), {{}}));
  }
}

TEST_P(Offsets, NegativeDecreasingOrOversized) {
  using Limits = std::numeric_limits<std::int32_t>;
  Random random(static_cast<std::uint64_t>(GetParam()));
  for (const Recipe& recipe : walking_recipes()) {
    for (const int faults : {1, 5}) {
      Case c = split_case(random, recipe, 1100, GetParam());
      for (int fault = 0; fault < faults; ++fault) {
        std::int32_t& size = c.sizes[random.next() % c.sizes.size()];
        size = random.pick(std::array{Limits::min(), -1, size / 2, size - 1, size + 300, Limits::max()});
      }
      ASSERT_TRUE(gpu_equals_cpu(Group({c}), {{}}));
    }
  }
}

}  // namespace
}  // namespace pdlq::test
