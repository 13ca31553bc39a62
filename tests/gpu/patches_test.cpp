// The tuned kernels whose patches gather their scales, know their amaxes ahead or are fed, on any values and
// in any buffers.
#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

constexpr std::int32_t kAlso = PDLQ_TRANSPOSED_ALSO;
constexpr std::int32_t kNoisy = PDLQ_ROUND_STOCHASTIC;
constexpr std::array<Recipe, 10> kRecipes = {
    {{.format = PDLQ_FORMAT_MXFP8, .transposed = kAlso},
     {.format = PDLQ_FORMAT_MXFP8, .transposed = kAlso, .prologue = PDLQ_PROLOGUE_SWIGLU},
     {.format = PDLQ_FORMAT_MXFP8, .transposed = kAlso, .pad_rows = 32, .rounding = kNoisy},
     {.format = PDLQ_FORMAT_NVFP4},
     {.format = PDLQ_FORMAT_NVFP4, .rounding = kNoisy},
     {.format = PDLQ_FORMAT_NVFP4, .pad_rows = 16, .rounding = kNoisy},
     {.format = PDLQ_FORMAT_NVFP4, .transposed = kAlso},
     {.format = PDLQ_FORMAT_NVFP4, .transposed = kAlso, .prologue = PDLQ_PROLOGUE_SWIGLU},
     {.format = PDLQ_FORMAT_NVFP4, .transposed = kAlso, .pad_rows = 16, .hadamard = 1},
     {.format = PDLQ_FORMAT_NVFP4, .transposed = kAlso, .pad_rows = 16, .rounding = kNoisy, .hadamard = 1}}};

// Enough values for patches, and too many for shards. The last patches end anywhere.
Case some_patches(Random& random, const Recipe& recipe, Fill fill) {
  Case c = simple_case(recipe, random.between(1024, 1152), 32 * random.between(161, 165), random.next());
  c.fill = fill;
  if (random.one_in(2)) c.rows &= -16;
  if (random.one_in(2)) c.scales = {.gap = random.between(0, 3), .shift = random.between(1, 15)};
  if (random.one_in(3)) split_randomly(random, c, Split::kOffsets, 4);
  if (has_whole_scale(recipe)) {
    c.amax = random.one_in(2);
    if (random.one_in(3))
      c.given_amax.assign(segments_of(c).size(), random.pick(std::array{1e-30F, 2.0F, 1e30F}));
  }
  return c;
}

class Patches : public OnGpu, public testing::WithParamInterface<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(, Patches, testing::Range(std::size_t{0}, kRecipes.size()),
                         testing::PrintToStringParamName());

TEST_P(Patches, AloneAndInAList) {
  Random random(GetParam());
  Recipe recipe = kRecipes[GetParam()];
  for (const std::int32_t layout :
       {PDLQ_LAYOUT_ROW_MAJOR, PDLQ_LAYOUT_SWIZZLED_128X4, PDLQ_LAYOUT_PACKED_UE8M0}) {
    recipe.layout = layout;
    if (layout == PDLQ_LAYOUT_PACKED_UE8M0 && recipe.format == PDLQ_FORMAT_NVFP4) continue;
    for (const Fill fill : {Fill::kOrdinary, Fill::kExtreme, Fill::kNonfinite}) {
      std::vector<Case> cases;
      while (cases.size() < 3) cases.push_back(some_patches(random, recipe, fill));
      ASSERT_TRUE(gpu_equals_cpu(Group({cases[0]}), {{}}, Placement::kExact));
      ASSERT_TRUE(gpu_equals_cpu(Group(cases), {{}, {.plan = true}}));
    }
  }
}

using FedPatches = OnGpu;

// Their plain codes go out line by line, so a tensor may end, and its padding start, at any line.
TEST_F(FedPatches, OfEveryHeight) {
  constexpr std::int32_t kSwiglu = PDLQ_PROLOGUE_SWIGLU;
  for (Recipe recipe :
       std::initializer_list<Recipe>{{.prologue = kSwiglu},
                                     {.block = PDLQ_BLOCK_TENSOR, .prologue = kSwiglu},
                                     {.format = PDLQ_FORMAT_MXFP8, .prologue = kSwiglu},
                                     {.format = PDLQ_FORMAT_NVFP4, .prologue = kSwiglu},
                                     {.prologue = kSwiglu, .pad_rows = 32},
                                     {.prologue = PDLQ_PROLOGUE_SWIGLU_BACKWARD, .pad_rows = 32}}) {
    for (const std::int32_t transposed : {kAlso, std::int32_t{PDLQ_TRANSPOSED_ONLY}}) {
      recipe.transposed = transposed;
      std::vector<Case> cases;
      for (std::int64_t rows = 1; rows < 140; rows += 3) {
        Case& c = cases.emplace_back(simple_case(for_gemm(recipe), rows, 160, cases.size()));
        c.amax = has_whole_scale(recipe);
        if (c.amax) c.given_amax = {2};
      }
      EXPECT_TRUE(gpu_equals_cpu(Group(cases), {{}}, Placement::kExact));
    }
  }
}

using Transform = OnGpu;

// Without padding, a segment's transposed rows start at any byte and end within a chunk.
TEST_F(Transform, OfSegmentsOfAnyHeight) {
  for (Recipe recipe : {kRecipes[8], kRecipes[9]}) {
    recipe.pad_rows = 0;
    Case c = simple_case(recipe, 700, 288);
    c.split = Split::kOffsets;
    c.sizes = {1, 16, 32, 63, 199, 343, 700};
    const Group group({c});
    EXPECT_TRUE(Job(group, Backend::kCuda).describe().back().variant.ends_with("sides_segments_held"));
    EXPECT_TRUE(gpu_equals_cpu(group, {{}}, Placement::kExact));
  }
}

// The plain codes stay aligned, so this is still a meeting of both sides.
TEST_F(Transform, IntoTransposedRowsAtAnyByte) {
  for (const std::int64_t rows : {48, 11'000}) {
    for (const Spacing spacing : {Spacing{.gap = 3}, {.shift = 4}}) {
      Case c = simple_case(kRecipes[9], rows, 288);
      c.transposed_codes = spacing;
      const Group group({c});
      EXPECT_TRUE(Job(group, Backend::kCuda).describe().back().variant.starts_with("nvfp4_noisy_sides_held"));
      EXPECT_TRUE(gpu_equals_cpu(group, {{}}, Placement::kExact));
    }
  }
}

// The estimate of its amax leaves the weights for last, and so may overflow where the transform does not.
TEST_F(Transform, OfTheLeastAndLargestValues) {
  Random random(36);
  for (const float size : {0x1p-133F, 0x1p-128F, 0x1p124F, 0x1p126F}) {
    for (const auto& [recipe, rows] :
         {std::pair(kRecipes[8], 48), {kRecipes[8], 12'400}, {kRecipes[9], 12'400}}) {
      Case c = simple_case(recipe, rows, 256);
      c.amax = true;
      while (std::ssize(c.values) < c.rows * c.cols)
        c.values.push_back(size * static_cast<float>(random.between(-1, 1)));
      EXPECT_TRUE(gpu_equals_cpu(Group({c}), {{}, {.plan = true}})) << size;
    }
  }
}

}  // namespace
}  // namespace pdlq::test
