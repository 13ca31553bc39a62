// The GPU equals the CPU in every byte. The suite `Sanitize` is small enough for compute-sanitizer.
#include <algorithm>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

using Parity = OnGpu;
using Sanitize = OnGpu;

constexpr Recipe kPerTensor = {.block = PDLQ_BLOCK_TENSOR};
constexpr Recipe kNvfp4 = {.format = PDLQ_FORMAT_NVFP4};

// For groups too large to run every way. A plan's tables differ from a call's.
std::vector<Way> fused_ways() { return {{}, {.graph = true}, {.plan = true}}; }

// Reports the first few groups that differ, then gives up.
void expect_equal_in_batches(const std::vector<Case>& cases, std::ptrdiff_t batch,
                             const std::vector<Way>& ways, Operation operation = Operation::kQuantize) {
  int failures = 0;
  for (auto first = cases.begin(); first < cases.end() && failures < 3;) {
    const auto last = first + std::min(batch, cases.end() - first);
    const testing::AssertionResult equal = gpu_equals_cpu(Group({first, last}, operation), ways);
    EXPECT_TRUE(equal);
    failures += equal ? 0 : 1;
    first = last;
  }
}

Case with_type(Case c, std::int32_t type) {
  c.type = type;
  return c;
}

Case for_amax(Case c) {
  c.given_scale = c.given_amax = {};
  c.decoded_type = 0;
  c.amax = true;
  return c;
}

// A test for each format, so that one fault hides no other.
class EveryRecipe : public OnGpu, public testing::WithParamInterface<std::int32_t> {
 protected:
  static std::vector<Case> cases(std::int32_t seed, const std::function<Case(Random&, const Recipe&)>& make) {
    Random random(static_cast<std::uint64_t>((10 * GetParam()) + seed));
    std::vector<Case> made;
    for (const Recipe& recipe : all_recipes()) {
      if (recipe.format == GetParam()) made.push_back(make(random, recipe));
    }
    return made;
  }
};

INSTANTIATE_TEST_SUITE_P(, EveryRecipe, testing::Range<std::int32_t>(PDLQ_FORMAT_FP8, PDLQ_FORMAT_NVFP4 + 1),
                         [](const auto& format) { return name_of(Recipe{.format = format.param}); });

TEST_P(EveryRecipe, OnTidyBf16) {
  expect_equal_in_batches(cases(0, [](Random& random, const Recipe& r) { return tidy_case(random, r, 140); }),
                          64, every_way());
}

TEST_P(EveryRecipe, OnEachTypeInAnyShape) {
  for (const std::int32_t type : kTypes) {
    const auto make = [type](Random& random, const Recipe& r) {
      return with_type(random_case(random, r, 140), type);
    };
    expect_equal_in_batches(cases(type, make), 64, every_way());
  }
}

TEST_F(Parity, MixedGroups) {
  Random random(20);
  for (int trial = 0; trial < 12; ++trial) ASSERT_TRUE(gpu_equals_cpu(Group(random_group(random, 24, 600))));
}

TEST_F(Parity, AmaxAlone) {
  Random random(21);
  std::vector<Case> cases;
  while (cases.size() < 400) {
    const Recipe recipe = random.pick(all_recipes());
    if (recipe.prologue == PDLQ_PROLOGUE_RMSNORM) continue;
    cases.push_back(for_amax(random.one_in(4) ? tidy_case(random, recipe) : random_case(random, recipe)));
  }
  expect_equal_in_batches(cases, 100, every_way(), Operation::kAmax);
}

// Small tensors that can all share a launch: tidy bf16, or else ragged and of any one type and kind of split.
std::vector<Case> siblings(Random& random, const Recipe& recipe, std::size_t count, bool tidy) {
  const std::int32_t type = tidy ? PDLQ_TYPE_BF16 : random.pick(kTypes);
  const bool splits = !tidy && recipe.prologue != PDLQ_PROLOGUE_RMSNORM && random.one_in(2);
  const Split split = random.one_in(2) ? Split::kOffsets : Split::kCounts;
  std::vector<Case> cases;
  while (cases.size() < count) {
    Case c = with_type(tidy_case(random, recipe, random.one_in(count) ? 140 : 3), type);
    c.decoded_type = type;
    if (count > 40) c.cols = simple_case(recipe, 1, 128).cols;
    if (!tidy) c.cols = 2 * random.between(1, 70);
    if (splits) {
      c.given_scale = c.given_amax = {};
      split_randomly(random, c, split, 2);
    }
    cases.push_back(c);
  }
  return cases;
}

// Each size of kernel parameter has its own entry point, and large plans read their table from memory.
class GroupSize : public OnGpu, public testing::WithParamInterface<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(, GroupSize, testing::Values(1, 3, 12, 40, 100, 300, 2500),
                         testing::PrintToStringParamName());

TEST_P(GroupSize, EveryKernel) {
  Random random(GetParam());
  int failures = 0;
  for (const Recipe& recipe : kernel_recipes()) {
    if (GetParam() > 300 && recipe.format != PDLQ_FORMAT_FP8 && recipe.block != PDLQ_BLOCK_1X16) continue;
    if (GetParam() > 300 && recipe.prologue != PDLQ_PROLOGUE_NONE && recipe.block != PDLQ_BLOCK_1X128)
      continue;
    for (const bool tidy : {true, false}) {
      const testing::AssertionResult equal =
          gpu_equals_cpu(Group(siblings(random, recipe, GetParam(), tidy)), fused_ways());
      EXPECT_TRUE(equal);
      if (!equal && ++failures == 3) return;
    }
  }
}

// Many more tiles than one wave of blocks, with and without segments.
TEST_F(Parity, LargeTensors) {
  Random random(22);
  std::vector<Case> cases;
  for (const Recipe& recipe : kernel_recipes()) {
    if (recipe.format == PDLQ_FORMAT_FP8_E5M2 || recipe.format == PDLQ_FORMAT_MXFP8_E5M2 ||
        recipe.format == PDLQ_FORMAT_INT8)
      continue;
    Case c = simple_case(recipe, 700, 2880, cases.size());
    c.decoded_type = PDLQ_TYPE_BF16;
    cases.push_back(c);
    if (recipe.prologue == PDLQ_PROLOGUE_RMSNORM || recipe.block == PDLQ_BLOCK_1X64) continue;
    c = simple_case(recipe, 4, 128, cases.size());
    split_randomly(random, c, random.one_in(2) ? Split::kCounts : Split::kOffsets, 1500);
    c.rows = 6000;
    if (c.split == Split::kOffsets) std::ranges::generate(c.sizes, [end = 0]() mutable { return end += 3; });
    cases.push_back(c);
  }
  expect_equal_in_batches(cases, 4, {{}});
}

// Around the widths at which a row takes more threads, and then no longer fits in shared memory.
std::vector<Case> long_rows(const std::vector<std::int64_t>& widths) {
  Random random(23);
  std::vector<Case> cases;
  for (const Recipe& recipe : kernel_recipes()) {
    if (recipe.block != PDLQ_BLOCK_ROW && recipe.prologue != PDLQ_PROLOGUE_RMSNORM) continue;
    if (recipe.format != PDLQ_FORMAT_FP8 && !is_fp4(recipe)) continue;
    for (const std::int64_t cols : widths) {
      Case c = with_type(simple_case(recipe, 2, cols, cases.size()),
                         cols % 2 == 0 ? PDLQ_TYPE_BF16 : random.pick(kTypes));
      if (recipe.prologue == PDLQ_PROLOGUE_RMSNORM) {
        c.residual = std::array{Residual::kNone, Residual::kInPlace,
                                Residual::kSeparate}[(cases.size() + (cases.size() / 3)) % 3];
        c.weight_type = c.type;
      }
      cases.push_back(c);
    }
  }
  return cases;
}

TEST_F(Parity, RowsTooLongForSharedMemory) {
  expect_equal_in_batches(long_rows({4096, 7168, 8193, 28672, 28673, 57344, 57345, 200000, 200001, 200064}),
                          10, {{}, {.schedule = PDLQ_SCHEDULE_CHAIN}, {.plan = true}});
}

TEST_F(Parity, DynamicScalesOfManyMidSizeTensors) {
  std::vector<Case> cases = ticketed_group(kPerTensor);
  {
    const Group group(cases);
    EXPECT_EQ(Job(group, Backend::kCuda).describe().back().pass, PDLQ_PASS_AMAX_THEN_CAST);
    EXPECT_TRUE(gpu_equals_cpu(group));
  }
  for (const std::size_t t : {1U, 5U, 12U}) cases[t].share_id = 7;
  for (const std::size_t t : {2U, 3U}) cases[t].share_id = 8;
  EXPECT_TRUE(gpu_equals_cpu(Group(cases)));
  for (Case& c : cases) c.share_id = 1;  // Together they no longer fit in L2.
  EXPECT_TRUE(gpu_equals_cpu(Group(cases), fused_ways()));
}

TEST_F(Parity, DynamicScalesOfManyMidSizeTensorsUnderOtherKernels) {
  EXPECT_TRUE(gpu_equals_cpu(Group(ticketed_group(kNvfp4)), fused_ways()));
  EXPECT_TRUE(gpu_equals_cpu(
      Group(ticketed_group({.block = PDLQ_BLOCK_TENSOR, .transposed = PDLQ_TRANSPOSED_ALSO}, PDLQ_TYPE_FP32)),
      fused_ways()));
  EXPECT_TRUE(gpu_equals_cpu(
      Group(ticketed_group(
          {.format = PDLQ_FORMAT_NVFP4, .block = PDLQ_BLOCK_16X16, .prologue = PDLQ_PROLOGUE_SWIGLU},
          PDLQ_TYPE_FP16)),
      fused_ways()));
}

TEST_F(Parity, ADynamicScaleOfATensorLargerThanL2) {
  for (const Recipe& recipe : {kPerTensor, kNvfp4}) {
    EXPECT_TRUE(
        gpu_equals_cpu(Group({simple_case(recipe, 5501, 4096), simple_case(recipe, 3, 40)}), fused_ways()));
  }
}

// Every 16-bit value, once among its neighbours and once as the amax of a block of its own.
TEST_F(Parity, EveryBf16AndFp16Value) {
  const std::vector<Recipe> recipes = recipes_where([](const Recipe& r) {
    return r.layout == PDLQ_LAYOUT_ROW_MAJOR && r.transposed == PDLQ_TRANSPOSED_NO &&
           r.prologue == PDLQ_PROLOGUE_NONE;
  });
  for (const std::int32_t type : {PDLQ_TYPE_BF16, PDLQ_TYPE_FP16}) {
    std::vector<float> in_order;
    std::vector<float> as_amax;
    for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
      in_order.push_back(from_bits(bits, type));
      as_amax.insert(as_amax.end(), {in_order.back(), in_order.back() * -0.37F});
    }
    std::vector<Case> cases;
    for (const Recipe& recipe : recipes) {
      cases.push_back({.recipe = recipe,
                       .rows = 512,
                       .cols = 128,
                       .type = type,
                       .values = in_order,
                       .decoded_type = type});
      if (has_whole_scale(recipe)) cases.back().given_amax = {3};
      if (scales_span_rows(recipe)) continue;
      cases.push_back(cases.back());
      cases.back().rows = 0x10000;
      cases.back().cols = 2;
      cases.back().values = as_amax;
    }
    expect_equal_in_batches(cases, 16, {{}});
  }
}

TEST_F(Sanitize, EveryKernelInExactBuffers) {
  Random random(24);
  for (const Recipe& recipe : kernel_recipes()) {
    std::vector<Case> cases = {tidy_case(random, recipe, 20), simple_case(recipe, 131, 37)};
    cases[0].decoded_type = PDLQ_TYPE_BF16;
    cases.push_back(random_case(random, recipe, 20));
    if (recipe.prologue != PDLQ_PROLOGUE_RMSNORM) {
      for (const Split split : {Split::kOffsets, Split::kCounts}) {
        cases.push_back(simple_case(recipe, 5, 128));
        cases.back().decoded_type = random.pick(kTypes);
        split_randomly(random, cases.back(), split, random.pick(std::array{1, 3, 17}));
      }
    }
    ASSERT_TRUE(gpu_equals_cpu(Group(cases), {{}}, Placement::kExact));
  }
}

TEST_F(Sanitize, EveryLayoutAndTheAmaxInExactBuffers) {
  Random random(25);
  EXPECT_TRUE(gpu_equals_cpu(Group(random_group(random, 60, 20)), {{.schedule = PDLQ_SCHEDULE_CHAIN}},
                             Placement::kExact));
  std::vector<Case> cases;
  for (std::int32_t i = 0; i < 16; ++i)
    cases.push_back(for_amax(random_case(random, {.block = PDLQ_BLOCK_TENSOR, .prologue = i % 2}, 20)));
  EXPECT_TRUE(gpu_equals_cpu(Group(cases, Operation::kAmax), {{}}, Placement::kExact));
}

TEST_F(Sanitize, LongRowsInExactBuffers) {
  EXPECT_TRUE(gpu_equals_cpu(Group(long_rows({60001})), {{}}, Placement::kExact));
}

TEST_F(Sanitize, EverySizeOfTable) {
  Random random(26);
  for (const std::size_t count : {12U, 100U, 300U}) {
    for (const Recipe& recipe : {Recipe{.block = PDLQ_BLOCK_1X128}, kPerTensor}) {
      ASSERT_TRUE(gpu_equals_cpu(Group(siblings(random, recipe, count, true)), {{}, {.plan = true}}));
    }
  }
}

}  // namespace
}  // namespace pdlq::test
