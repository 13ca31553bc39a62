// The GPU equals the CPU in every byte.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

using Parity = OnGpu;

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

INSTANTIATE_TEST_SUITE_P(, EveryRecipe, testing::Range(0, count_of("format")),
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

// Alone in its call, each takes its tuned kernel.
TEST_F(Parity, FurtherOptionsOnTidyTensors) {
  Random random(32);
  std::vector<Case> cases;
  while (cases.size() < 1500) {
    Recipe recipe = random.pick(kernel_recipes());
    if (random.one_in(2)) recipe.format = PDLQ_FORMAT_FP8;
    if (!is_valid(recipe)) continue;
    Case c = tidy_case(random, random.one_in(2) ? for_gemm(recipe) : recipe);
    if (normalizes(recipe)) c.weight_type = c.type;
    if (!has_whole_scale(recipe) && !normalizes(recipe) && random.one_in(3)) {
      c.rows = std::min<std::int64_t>(c.rows, 20);
      split_randomly(random, c, random.one_in(2) ? Split::kOffsets : Split::kCounts,
                     random.pick(std::array{1, 5, 70, 300}));
    }
    add_further_options(random, c);
    cases.push_back(c);
  }
  expect_equal_in_batches(cases, 1, {{}});
}

TEST_F(Parity, FurtherOptionsOnTensorsOfManyTiles) {
  Random random(33);
  std::vector<Case> cases;
  for (const Recipe& recipe : e4m3_and_e2m1_recipes()) {
    if (!random.one_in(3)) continue;
    Case c = simple_case(recipe, 1101, 2048, cases.size());
    if (normalizes(recipe)) c.weight_type = c.type;
    c.decoded_type = c.type;
    add_further_options(random, c);
    cases.push_back(c);
  }
  expect_equal_in_batches(cases, 1, {{}});
}

TEST_F(Parity, AlignedTensorsOfAnyWidth) {
  Random random(28);
  for (int trial = 0; trial < 4; ++trial) expect_equal_in_batches(aligned_cases(random), 1000, fused_ways());
}

TEST_F(Parity, OneUnalignedTensorAmongAlignedOnesOfItsShape) {
  Random random(29);
  for (const auto buffer : {&Case::input, &Case::codes}) {
    for (const Spacing spacing : {Spacing{.shift = 1}, Spacing{.shift = 2}, Spacing{.gap = 2}}) {
      std::vector<Case> cases;
      for (const Case& c : aligned_cases(random)) {
        cases.insert(cases.end(), 3, c);
        cases.end()[-random.between(1, 3)].*buffer = spacing;
      }
      expect_equal_in_batches(cases, 3000, {{}});
    }
  }
}

// Every other row of codes then starts 8 bytes into a vector.
TEST_F(Parity, FourBitRowsOfAnOddNumberOfChunks) {
  std::vector<Case> cases;
  std::vector<Recipe> recipes = kernel_recipes();
  recipes.push_back({.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO, .hadamard = 1});
  for (const Recipe& recipe : recipes) {
    if (!is_fp4(recipe)) continue;
    Case c = simple_case(for_gemm(recipe), 144, 720, cases.size());
    if (normalizes(recipe)) c.weight_type = c.type;
    cases.push_back(c);
    cases.back().codes.shift = 8;
    cases.push_back(c);
  }
  expect_equal_in_batches(cases, 1, {{}});
  expect_equal_in_batches(cases, 2, {{}});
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

// Tensors that differ only in their buffers share a job. Past 477 they take a second launch.
TEST_F(Parity, TwinsEachUseTheirOwnBuffers) {
  for (const std::size_t count : {2U, 40U, 256U, 257U, 600U}) {
    for (const std::int32_t layout : {PDLQ_LAYOUT_ROW_MAJOR, PDLQ_LAYOUT_COL_MAJOR_4}) {
      EXPECT_TRUE(gpu_equals_cpu(Group(twins({.layout = layout}, count, 3, 48)), fused_ways()));
      EXPECT_TRUE(gpu_equals_cpu(Group(twins({.layout = layout}, count, 5, 2064)), fused_ways()));
    }
  }
}

TEST_F(Parity, TensorsOfManyTiles) {
  std::vector<Case> cases;
  for (const Recipe& recipe : e4m3_and_e2m1_recipes()) {
    cases.push_back(simple_case(for_gemm(recipe), 700, 2880, cases.size()));
    cases.back().decoded_type = PDLQ_TYPE_BF16;
    if (!has_whole_scale(recipe) || recipe.prologue != PDLQ_PROLOGUE_NONE) continue;
    cases.push_back(cases.back());
    cases.back().given_scale = {0.125};
    cases.back().amax = true;
  }
  expect_equal_in_batches(cases, 4, {{}});
}

// CTAs stride over the live tiles, so these have more tiles than a wave has CTAs.
TEST_F(Parity, SegmentsOfManyTiles) {
  Random random(22);
  std::vector<Case> cases;
  for (const Recipe& recipe : e4m3_and_e2m1_recipes()) {
    if (recipe.prologue == PDLQ_PROLOGUE_RMSNORM) continue;
    Case many = simple_case(recipe, 3, 128, cases.size());
    split_randomly(random, many, Split::kCounts, 2000);
    if (random.one_in(2)) {
      many.split = Split::kOffsets;
      std::partial_sum(many.sizes.begin(), many.sizes.end(), many.sizes.begin());
    }
    cases.push_back(many);
    if (recipe.block != PDLQ_BLOCK_1X128 && recipe.block != PDLQ_BLOCK_1X16) continue;
    Case experts = simple_case(for_gemm(recipe), 1536, 4096, cases.size());
    experts.split = cases.size() % 4 < 2 ? Split::kCounts : Split::kOffsets;
    experts.sizes = {300, 0, 1301, 1500};
    experts.decoded_type = PDLQ_TYPE_BF16;
    cases.push_back(experts);
  }
  expect_equal_in_batches(cases, 4, {{}});
}

// A transposed row then starts and ends at every byte of a sector, and may lie within one.
TEST_F(Parity, TransposedRowsOfEveryShortLength) {
  std::vector<Case> cases;
  for (const std::int32_t format : {PDLQ_FORMAT_FP8, PDLQ_FORMAT_MXFP8, PDLQ_FORMAT_NVFP4}) {
    const Recipe recipe = for_gemm({.format = format, .transposed = PDLQ_TRANSPOSED_ALSO});
    for (std::int64_t rows = 1; rows <= 67; ++rows) {
      cases.push_back(simple_case(recipe, rows, 160, cases.size()));
      cases.push_back(simple_case(recipe, 256 - rows, 160, cases.size()));
    }
  }
  expect_equal_in_batches(cases, 67, {{}});
}

// Patches then go down bands of 8,192 rows, in clusters that may span tensors or segments.
TEST_F(Parity, TransposedRowsThatShareSectors) {
  std::vector<Case> cases;
  for (const std::int32_t format : {PDLQ_FORMAT_FP8, PDLQ_FORMAT_MXFP8, PDLQ_FORMAT_NVFP4}) {
    const Recipe recipe = for_gemm({.format = format, .transposed = PDLQ_TRANSPOSED_ALSO});
    for (const std::int64_t rows : {8192 + 129, 256, 16, 2 * 8192 + 48, 31, 8, 260, 392, 232})
      cases.push_back(simple_case(recipe, rows, 288, cases.size()));
    Case experts = simple_case(recipe, 10000, 288, cases.size());
    experts.split = Split::kOffsets;
    experts.sizes = {1, 129, 129, 8400, 8656, 9001};
    cases.push_back(experts);
  }
  expect_equal_in_batches(cases, 10, fused_ways());
}

TEST_F(Parity, RowsThatShareACta) {
  expect_equal_in_batches(long_rows({128, 144, 256, 272, 1024, 1041, 2048, 2064, 2880, 4095, 4112}), 1000,
                          {{}});
}

// Alone in its call, a tensor of a few rows may spread each over a cluster.
TEST_F(Parity, LoneTensorsOfAFewRows) {
  expect_equal_in_batches(
      long_rows({16, 1024, 2064, 4096, 4112, 7168, 8208, 12288, 16384, 16400, 65552, 131072}), 1, {{}});
}

// On either side of the widths at which a row takes a whole CTA, and then a cluster.
TEST_F(Parity, LoneTensorsThroughAResidualAndRmsNorm) {
  std::vector<Case> cases;
  for (const std::int32_t block : {PDLQ_BLOCK_1X128, PDLQ_BLOCK_TENSOR}) {
    for (const std::int64_t cols : {16, 144, 512, 528, 1040, 2048, 2064, 4080, 4096, 4112, 8192, 8208}) {
      // A wide row has a cluster of four CTAs, of two, or none.
      for (const auto& [rows, fill] : {std::pair(5, Fill::kOrdinary), std::pair(5, Fill::kExtreme),
                                       std::pair(50, Fill::kNonfinite), std::pair(99, Fill::kOrdinary)}) {
        Case c = simple_case(for_gemm({.block = block, .prologue = PDLQ_PROLOGUE_RMSNORM}), rows, cols,
                             cases.size());
        c.fill = fill;
        c.residual = fill == Fill::kOrdinary ? Residual::kInPlace : Residual::kSeparate;
        c.weight_type = PDLQ_TYPE_BF16;
        if (block == PDLQ_BLOCK_TENSOR) std::swap(c.given_scale, c.given_amax);
        cases.push_back(c);
        c.kept_type = PDLQ_TYPE_BF16;
        cases.push_back(c);
      }
    }
  }
  expect_equal_in_batches(cases, 1, {{}});
}

// An engine's empty batch comes with its usual buffers, and still gets its scale.
TEST_F(Parity, NoRowsThroughAResidualAndRmsNormTouchNoRow) {
  for (const std::int64_t cols : {4096, 7168}) {
    Case c = simple_case({.block = PDLQ_BLOCK_TENSOR, .prologue = PDLQ_PROLOGUE_RMSNORM}, 1, cols);
    c.residual = Residual::kInPlace;
    c.weight_type = PDLQ_TYPE_BF16;
    std::swap(c.given_scale, c.given_amax);
    const Group group({c});
    const auto run_empty = [&](Backend backend) {
      Job job(group, backend);
      job.tensors[0].rows = 0;
      return job.run();
    };
    EXPECT_TRUE(same(group, run_empty(Backend::kCuda), run_empty(Backend::kCpu)));
  }
}

TEST_F(Parity, LoneTensorsUnderADynamicScale) {
  std::vector<Case> cases;
  for (Recipe recipe : {kPerTensor, for_gemm(kNvfp4)}) {
    for (const std::int32_t prologue : {PDLQ_PROLOGUE_NONE, PDLQ_PROLOGUE_SWIGLU}) {
      recipe.prologue = prologue;
      for (const std::int64_t rows : {1, 2, 3, 5, 9, 17, 33, 64, 65, 300, 1100}) {
        cases.push_back(simple_case(recipe, rows, 2048, cases.size()));
        cases.back().amax = rows % 2 == 1;
        cases.back().fill = rows == 9 ? Fill::kNonfinite : Fill::kOrdinary;
      }
    }
  }
  expect_equal_in_batches(cases, 1, fused_ways());
}

TEST_F(Parity, DynamicScalesOfTensorsThatWaitInSharedMemory) {
  for (const std::int32_t type : kTypes) {
    Case whole = with_type(simple_case(kPerTensor, 1101, 4192), type);
    whole.amax = true;
    Case poisoned = whole;
    poisoned.fill = Fill::kNonfinite;
    Case split = whole;
    split.split = Split::kOffsets;
    split.sizes = {0, 1, 700, 1099};
    for (const std::vector<Case>& cases : {std::vector{whole}, {whole, poisoned}, {split}}) {
      if (type == PDLQ_TYPE_FP32 && cases[0].split == Split::kOffsets) continue;
      const Group group(cases);
      EXPECT_TRUE(Job(group, Backend::kCuda).describe().back().variant.ends_with("staged"));
      EXPECT_TRUE(gpu_equals_cpu(group, fused_ways()));
    }
  }
}

TEST_F(Parity, KeysAndValuesOfUnequalSizesUnderAnyStaticScale) {
  Random random(34);
  for (const float scale : {0.02F, -0.5F, 0.0F, 1e-30F, 1e-42F, 3e38F, INFINITY, NAN}) {
    std::vector<Case> cases;
    for (const std::int64_t rows : {random.between(1, 3), random.between(1, 70)}) {
      Case& c = cases.emplace_back(simple_case(kPerTensor, rows, 64 * random.between(1, 24), random.next()));
      c.fill = Fill::kNonfinite;
      c.given_scale = {scale};
      c.slots_type = PDLQ_TYPE_INT64;
      c.page_rows = random.pick(std::array{1, 3, 16});
      c.pages = 1 + (rows / c.page_rows);
      c.page_gap = c.page_rows == 3 ? 0 : random.pick(std::array{0, 64});
    }
    if (random.one_in(2)) std::swap(cases[0], cases[1]);
    const Group group(cases);
    EXPECT_EQ(Job(group, Backend::kCuda).describe().back().variant, "fp8_static_slots_brief");
    EXPECT_TRUE(gpu_equals_cpu(group, every_way(), Placement::kExact));
  }
}

TEST_F(Parity, BothSidesOfAHadamardRecipeFromOneRead) {
  Random random(35);
  for (int trial = 0; trial < 48; ++trial) {
    Recipe recipe = {.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO, .hadamard = 1};
    recipe.pad_rows = random.pick(std::array{16, 128});
    if (random.one_in(2)) recipe.rounding = PDLQ_ROUND_STOCHASTIC;
    if (random.one_in(2)) recipe = for_gemm(recipe);
    const bool splits = random.one_in(2);
    const bool is_large = trial % 8 != 4;
    std::vector<Case> cases;
    while (cases.size() < 3) {
      Case& c = cases.emplace_back(
          simple_case(recipe, random.between(1, 400), 32 * random.between(1, 20), random.next()));
      if (is_large && cases.size() == 2)
        c = simple_case(recipe, random.between(1300, 1400), 2080, random.next());
      c.fill = random.pick(std::array{Fill::kOrdinary, Fill::kExtreme, Fill::kNonfinite});
      c.amax = random.one_in(2);
      if (splits) split_randomly(random, c, Split::kOffsets, 5);
      if (trial % 4 == 1) c.given_amax.assign(segments_of(c).size(), 2);
      if (trial % 4 == 2) c.given_scale.assign(segments_of(c).size(), 0.01F);
      if (trial % 4 == 3) c.share_id = 1;
    }
    // This one shares the plain scale alone, which rules out a meeting.
    if (trial % 8 == 7) {
      cases.insert(cases.begin(), cases.back());
      cases.front().recipe.hadamard = 0;
    }
    const Group group(cases);
    const std::string variant = Job(group, Backend::kCuda).describe().back().variant;
    EXPECT_TRUE(variant.find("sides") != std::string::npos) << variant;
    EXPECT_EQ(variant.find("held") != std::string::npos, trial % 4 == 0 || (trial % 8 == 3 && !splits))
        << variant;
    EXPECT_TRUE(gpu_equals_cpu(group, every_way()));
    if (trial % 4 != 0) continue;
    std::ranges::transform(cases, cases.begin(), for_amax);
    EXPECT_TRUE(gpu_equals_cpu(Group(cases, Operation::kAmax), every_way()));
  }
}

// Only these are long enough for CTAs to prefetch later rows.
TEST_F(Parity, LongTensorsThroughRmsNorm) {
  std::vector<Case> cases;
  for (const std::int64_t cols : {5120, 6144, 7170, 20001}) {
    for (const Residual residual : {Residual::kNone, Residual::kInPlace}) {
      const Recipe recipe = {.block = cols == 5120 ? PDLQ_BLOCK_ROW : PDLQ_BLOCK_1X128,
                             .prologue = PDLQ_PROLOGUE_RMSNORM};
      cases.push_back(simple_case(recipe, (20 << 20) / cols, cols, cases.size()));
      cases.back().weight_type = PDLQ_TYPE_BF16;
      cases.back().residual = residual;
    }
  }
  expect_equal_in_batches(cases, 1, {{}});
}

// Their teams are of every size, from part of a warp to a whole CTA.
TEST_F(Parity, MillionsOfValuesThroughRmsNormInRowsThatLeaveThreadsIdle) {
  for (Recipe recipe : {Recipe{.block = PDLQ_BLOCK_1X128}, Recipe{.block = PDLQ_BLOCK_ROW},
                        Recipe{.format = PDLQ_FORMAT_INT8, .block = PDLQ_BLOCK_ROW},
                        for_gemm({.format = PDLQ_FORMAT_MXFP4}), for_gemm({.format = PDLQ_FORMAT_NVFP4})}) {
    recipe.prologue = PDLQ_PROLOGUE_RMSNORM;
    for (const std::int64_t cols : {160, 320, 640, 1152, 2304, 4608, 12288}) {
      Case c = simple_case(recipe, ((1 << 23) / cols) + 1, cols, cols);
      c.weight_type = PDLQ_TYPE_BF16;
      const Group group({c});
      EXPECT_TRUE(Job(group, Backend::kCuda).describe().back().variant.ends_with("norm_sparse")) << cols;
      EXPECT_TRUE(gpu_equals_cpu(group, {{}})) << cols;
    }
  }
}

// A row that would take 1,024 threads takes a cluster of smaller CTAs, however many rows there are.
TEST_F(Parity, WideRowsThatAreSomeMoreOrFewerThanTheMultiprocessors) {
  std::vector<Case> cases;
  for (const std::int64_t rows : {72, 160}) {
    for (const std::int32_t prologue : {PDLQ_PROLOGUE_NONE, PDLQ_PROLOGUE_SWIGLU, PDLQ_PROLOGUE_RMSNORM}) {
      Case& c = cases.emplace_back(
          simple_case({.block = PDLQ_BLOCK_ROW, .prologue = prologue}, rows, 12288, cases.size()));
      if (prologue != PDLQ_PROLOGUE_RMSNORM) continue;
      c.weight_type = PDLQ_TYPE_BF16;
      c.residual = Residual::kInPlace;
    }
  }
  expect_equal_in_batches(cases, 1, {{}});
}

// Their clusters then have no threads for the spans past a row's end. Each CTA also adds to the amax.
TEST_F(Parity, WideRowsThatEndInEachSpan) {
  std::vector<Case> cases;
  for (const std::int64_t cols : {8208, 12288, 16400, 20480, 24592, 36864}) {
    for (const std::int64_t rows : {3, 40, 150}) {
      cases.push_back(simple_case({.block = PDLQ_BLOCK_ROW}, rows, cols, cases.size()));
      cases.push_back(simple_case({.block = PDLQ_BLOCK_ROW, .prologue = PDLQ_PROLOGUE_SWIGLU}, rows, cols));
      for (const Recipe& recipe : {kPerTensor, for_gemm(kNvfp4)}) {
        Case c = simple_case(recipe, rows, cols, cases.size());
        c.recipe.prologue = PDLQ_PROLOGUE_RMSNORM;
        c.weight_type = PDLQ_TYPE_BF16;
        c.given_amax = {2};
        c.amax = true;
        cases.push_back(c);
      }
    }
  }
  expect_equal_in_batches(cases, 1, {{}});
}

// These have kernels of their own, whose teams sum short and long rows in other ways.
TEST_F(Parity, MillionsOfValuesThroughRmsNormToFp4) {
  std::vector<Case> cases;
  for (const std::int32_t format : {PDLQ_FORMAT_MXFP4, PDLQ_FORMAT_NVFP4}) {
    for (const std::int64_t cols : {96, 112, 1024, 2880, 3584, 7168, 16896}) {
      const Recipe recipe = {.format = format, .prologue = PDLQ_PROLOGUE_RMSNORM};
      cases.push_back(simple_case(for_gemm(recipe), ((1 << 24) / cols) + 1, cols, cases.size()));
      cases.back().weight_type = PDLQ_TYPE_BF16;
    }
  }
  expect_equal_in_batches(cases, 1, {{}});
}

TEST_F(Parity, RowsTooLongForSharedMemory) {
  expect_equal_in_batches(long_rows({4096, 7168, 8193, 28672, 28673, 57344, 57345, 200000, 200001, 200064}),
                          10, {{}, {.schedule = PDLQ_SCHEDULE_CHAIN}, {.plan = true}});
}

TEST_F(Parity, LongRowsOfUnequalWidthsThroughSwiglu) {
  for (const std::int32_t format : {PDLQ_FORMAT_FP8, PDLQ_FORMAT_INT8}) {
    const Recipe recipe = {.format = format, .block = PDLQ_BLOCK_ROW, .prologue = PDLQ_PROLOGUE_SWIGLU};
    const Group group(
        {simple_case(recipe, 64, 37'888), simple_case(recipe, 113, 18'944), simple_case(recipe, 33, 65'536)});
    EXPECT_TRUE(gpu_equals_cpu(group, {{}, {.schedule = PDLQ_SCHEDULE_CHAIN}, {.plan = true}}));
  }
}

TEST_F(Parity, DynamicScalesOfManyMidSizeTensors) {
  std::vector<Case> cases = held_group(kPerTensor);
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
  EXPECT_TRUE(gpu_equals_cpu(Group(held_group(kNvfp4)), fused_ways()));
  EXPECT_TRUE(gpu_equals_cpu(
      Group(held_group({.block = PDLQ_BLOCK_TENSOR, .transposed = PDLQ_TRANSPOSED_ALSO}, PDLQ_TYPE_FP32)),
      fused_ways()));
  EXPECT_TRUE(gpu_equals_cpu(
      Group(held_group(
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
  std::vector<Recipe> recipes = readable_recipes();
  for (const std::int32_t search : {0, 1}) {
    for (const std::int32_t asymmetric : {0, 1})
      recipes.push_back({.format = PDLQ_FORMAT_INT4, .asymmetric = asymmetric, .scale_search = search});
  }
  recipes.insert(recipes.end(), {{.format = PDLQ_FORMAT_INT8, .block = PDLQ_BLOCK_ROW, .asymmetric = 1},
                                 {.format = PDLQ_FORMAT_NVFP4, .scale_search = 1},
                                 {.format = PDLQ_FORMAT_NVFP4, .rounding = PDLQ_ROUND_STOCHASTIC},
                                 {.block = PDLQ_BLOCK_TENSOR, .rounding = PDLQ_ROUND_STOCHASTIC}});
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

// A GPU finds the sigmoid's zero in another way than the CPU. Each gate has a block to itself, whose scale
// keeps the bits of even a tiny result.
TEST_F(Parity, EveryGateAroundTheSigmoidsLimits) {
  for (const std::int32_t type : {PDLQ_TYPE_BF16, PDLQ_TYPE_FP16, PDLQ_TYPE_FP32}) {
    std::vector<float> rows;
    for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
      const float near_limit = (bits % 2 == 0 ? 1.0F : -1.0F) * (86 + (static_cast<float>(bits) / 0x4000));
      rows.insert(rows.end(), 16, type == PDLQ_TYPE_FP32 ? near_limit : from_bits(bits, type));
      rows.insert(rows.end(), 16, 0x1p15F);
    }
    std::vector<Case> cases;
    for (const std::int32_t prologue : {PDLQ_PROLOGUE_SWIGLU, PDLQ_PROLOGUE_SWIGLU_BACKWARD}) {
      cases.push_back(
          {.recipe = {.prologue = prologue}, .rows = 0x10000, .cols = 32, .type = type, .values = rows});
    }
    expect_equal_in_batches(cases, 1, {{}});
  }
}

// Where transposed rows split sectors, the patches of a gradient's two halves take turns.
TEST_F(Parity, GradientsOfEvenAndOddNumbersOfPatches) {
  constexpr Recipe kBackward = {.block = PDLQ_BLOCK_1X128,
                                .transposed = PDLQ_TRANSPOSED_ALSO,
                                .prologue = PDLQ_PROLOGUE_SWIGLU_BACKWARD};
  std::vector<Case> cases;
  for (const std::int64_t cols : {32, 256, 288, 512, 608, 1024})
    cases.push_back(simple_case(kBackward, 275, cols));
  expect_equal_in_batches(cases, 1, {{}});
}

// Their operands are asked for a line ahead, and the line that is due may be the last or have no values.
TEST_F(Parity, GatedPatchesThatEndInEachLineOfAWarp) {
  for (const std::int32_t prologue : {PDLQ_PROLOGUE_SWIGLU, PDLQ_PROLOGUE_SWIGLU_BACKWARD}) {
    const Recipe recipe = {
        .block = PDLQ_BLOCK_1X128, .transposed = PDLQ_TRANSPOSED_ALSO, .prologue = prologue};
    std::vector<Case> cases;
    for (std::int64_t rows = 129; rows <= 145; ++rows) {
      cases.push_back(simple_case(recipe, rows, 32 * (rows - 128), cases.size()));
      cases.back().input.gap = 8 * (rows % 3);
    }
    const Group group(cases);
    const std::string variant = Job(group, Backend::kCuda).describe().back().variant;
    EXPECT_EQ(variant, prologue == PDLQ_PROLOGUE_SWIGLU ? "fp8_128_t_swiglu" : "fp8_128_t_backward");
    EXPECT_TRUE(gpu_equals_cpu(group, {{}}, Placement::kExact));
  }
}

}  // namespace
}  // namespace pdlq::test
