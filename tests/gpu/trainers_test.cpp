// The options that trainers combine reach a tuned kernel, which gives the CPU's bytes.
#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

constexpr Recipe kFp8 = {.block = PDLQ_BLOCK_1X128};
constexpr Recipe kE5m2 = {.format = PDLQ_FORMAT_FP8_E5M2, .block = PDLQ_BLOCK_1X128};
constexpr Recipe kE5m2Tensor = {.format = PDLQ_FORMAT_FP8_E5M2, .block = PDLQ_BLOCK_TENSOR};
constexpr Recipe kMxfp8 = {.format = PDLQ_FORMAT_MXFP8};
constexpr Recipe kMxE5m2 = {.format = PDLQ_FORMAT_MXFP8_E5M2};
constexpr Recipe kMxfp4 = {.format = PDLQ_FORMAT_MXFP4};
constexpr Recipe kNvfp4 = {.format = PDLQ_FORMAT_NVFP4};

// Some recipes, and what they may come with.
struct Mix {
  std::vector<Recipe> recipes;
  std::int32_t type = PDLQ_TYPE_BF16;
  std::int32_t prologue = PDLQ_PROLOGUE_NONE;
  std::int32_t rounding = PDLQ_ROUND_NEAREST;
  bool takes_offsets = true;
  bool needs_transpose = true;
};

std::vector<Mix> mixes() {
  const std::vector all = {kFp8, kE5m2, kPerTensor, kE5m2Tensor, kMxfp8, kMxE5m2, kNvfp4};
  return {{.recipes = all},
          {.recipes = all, .type = PDLQ_TYPE_FP16},
          {.recipes = all, .type = PDLQ_TYPE_FP32, .takes_offsets = false},
          {.recipes = {kMxfp4}},
          {.recipes = {kFp8, kPerTensor, kMxfp8, kNvfp4}, .prologue = PDLQ_PROLOGUE_SWIGLU},
          {.recipes = {kFp8, kPerTensor, kE5m2Tensor, kMxfp8, kMxE5m2},
           .prologue = PDLQ_PROLOGUE_SWIGLU_BACKWARD,
           .needs_transpose = false},
          {.recipes = {kFp8, kPerTensor, kMxfp8, kMxfp4, kNvfp4},
           .rounding = PDLQ_ROUND_STOCHASTIC,
           .needs_transpose = false}};
}

// Its patches are mostly full, and end anywhere.
Case some_case(Random& random, const Recipe& recipe, std::int32_t type, bool has_offsets) {
  Case c = simple_case(recipe, random.between(1100, 1152), 32 * random.between(15, 16), random.next());
  c.type = type;
  c.fill = random.pick(std::array{Fill::kOrdinary, Fill::kExtreme, Fill::kNonfinite});
  if (has_offsets) {
    c.split = Split::kOffsets;
    c.sizes = {static_cast<std::int32_t>(random.between(0, 300)), static_cast<std::int32_t>(c.rows)};
  }
  c.amax = has_whole_scale(recipe) && random.one_in(2);
  return c;
}

// With and without each of the transpose, padding, offsets and a given amax.
std::vector<std::vector<Case>> groups_of(const Mix& mix) {
  Random random(41);
  std::vector<std::vector<Case>> groups;
  for (Recipe recipe : mix.recipes) {
    recipe.prologue = mix.prologue;
    recipe.rounding = mix.rounding;
    for (unsigned options = 0; options < 16; ++options) {
      const auto has = [=](int bit) { return (options >> bit & 1U) != 0; };
      if ((!has(0) && mix.needs_transpose) || (has(2) && !mix.takes_offsets)) continue;
      if (has(3) && !has_whole_scale(recipe)) continue;
      recipe.transposed = has(0) ? PDLQ_TRANSPOSED_ALSO : PDLQ_TRANSPOSED_NO;
      recipe.pad_rows = has(1) ? random.pick(std::array{16, 128}) : 0;
      const Recipe own = random.one_in(2) ? for_gemm(recipe) : recipe;
      std::vector<Case>& cases = groups.emplace_back();
      while (cases.size() < 2) {
        Case& c = cases.emplace_back(some_case(random, own, mix.type, has(2)));
        if (has(3)) c.given_amax.assign(segments_of(c).size(), 2);
      }
    }
  }
  return groups;
}

TEST(TrainersMixes, TakeNoGeneralKernelToCast) {
  for (const Mix& mix : mixes()) {
    for (const std::vector<Case>& cases : groups_of(mix)) {
      const Group group(cases);
      const std::string variant = Job(group, Backend::kCpu).describe().back().variant;
      EXPECT_FALSE(variant.starts_with("general") || variant.starts_with("common") ||
                   variant.ends_with("unaligned"))
          << variant << " for " << name_of(cases[0]);
    }
  }
}

class Trainers : public OnGpu, public testing::WithParamInterface<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(, Trainers, testing::Range(std::size_t{0}, mixes().size()),
                         testing::PrintToStringParamName());

TEST_P(Trainers, EachMixOfOptions) {
  for (const std::vector<Case>& cases : groups_of(mixes()[GetParam()]))
    ASSERT_TRUE(gpu_equals_cpu(Group(cases), {{}, {.plan = true}}, Placement::kExact));
}

using RaggedRows = OnGpu;

// The last pair of patches has only one.
TEST_F(RaggedRows, OfALargeTensorAfterSwigluOrWithNoise) {
  for (Recipe recipe : {Recipe{.prologue = PDLQ_PROLOGUE_SWIGLU},
                        {.format = PDLQ_FORMAT_MXFP8, .prologue = PDLQ_PROLOGUE_SWIGLU},
                        {.format = PDLQ_FORMAT_MXFP8, .rounding = PDLQ_ROUND_STOCHASTIC}}) {
    recipe.transposed = PDLQ_TRANSPOSED_ALSO;
    EXPECT_TRUE(gpu_equals_cpu(Group({simple_case(for_gemm(recipe), 4203, 4128)}), {{}}, Placement::kExact));
  }
}

using Gradients = OnGpu;

// Their lines lie a quarter of a patch apart, so a tensor or segment may end, and its padding start, in any.
TEST_F(Gradients, BothHalvesFromOneRead) {
  Random random(42);
  for (int trial = 0; trial < 12; ++trial) {
    Recipe recipe = trial % 2 == 0 ? kFp8 : kMxfp8;
    recipe.prologue = PDLQ_PROLOGUE_SWIGLU_BACKWARD;
    recipe.transposed = trial % 3;
    recipe.pad_rows = random.pick(std::array{0, 0, 16, 128});
    if (random.one_in(2)) recipe = for_gemm(recipe);
    std::vector<Case> cases = {simple_case(recipe, random.between(5500, 5600), 1536, random.next())};
    if (trial < 6) {
      for (std::int64_t rows = 1; rows < 140; rows += 9)
        cases.push_back(simple_case(recipe, rows, 256, rows));
      cases.back().fill = Fill::kNonfinite;
    } else {
      split_randomly(random, cases[0], Split::kOffsets, 9);
    }
    const Group group(cases);
    // This describes an H100. Other GPUs have no room for these variants.
    const std::string variant = Job(group, Backend::kCpu).describe().back().variant;
    EXPECT_TRUE(variant.find("gradients") != std::string::npos) << variant;
    EXPECT_TRUE(gpu_equals_cpu(group, {{}, {.plan = true}}, Placement::kExact));
  }
}

}  // namespace
}  // namespace pdlq::test
