// A dynamic scale in one launch ends, however few of its CTAs run at once and whatever else the caller does.
#include <cmath>
#include <cstdlib>

#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

using Meeting = OnGpu;

constexpr Recipe kNoisy = {.format = PDLQ_FORMAT_NVFP4, .rounding = PDLQ_ROUND_STOCHASTIC};
constexpr Recipe kSearch = {.format = PDLQ_FORMAT_NVFP4, .scale_search = 1};
constexpr Recipe kHadamard = {
    .format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO, .pad_rows = 16, .hadamard = 1};

TEST_F(Meeting, AFamilyOfMoreTilesThanTheGpuHoldsStillTakesOneLaunch) {
  for (const Recipe& recipe :
       {kPerTensor, Recipe{.format = PDLQ_FORMAT_NVFP4},
        Recipe{.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO},
        Recipe{.block = PDLQ_BLOCK_TENSOR, .transposed = PDLQ_TRANSPOSED_ALSO}, kHadamard}) {
    Case split = simple_case(recipe, 9000, 4096);
    split.amax = true;
    split.split = Split::kOffsets;
    split.sizes = {5, 5, 5, 5, 5, 5, 5, 5, 8800, 8999};
    std::vector<Case> cases = {split};
    // A whole tensor that is too large for patches takes two launches, and these do not fill any.
    Case whole = simple_case(recipe, 70, 175'552);
    whole.amax = true;
    if (recipe.transposed != PDLQ_TRANSPOSED_ALSO) cases.insert(cases.end(), 2, whole);
    const Group group(cases);
    for (const Launch& launch : Job(group, Backend::kCuda).describe()) EXPECT_NE(launch.pass, PDLQ_PASS_AMAX);
    EXPECT_TRUE(gpu_equals_cpu(group, {{}, {.plan = true}}));
  }
}

// So most tiles raise the amax, and must give back the count that they wipe.
TEST_F(Meeting, TilesWhoseAmaxesRiseAreEachCountedOnce) {
  for (const Recipe& recipe : {kPerTensor, Recipe{.format = PDLQ_FORMAT_NVFP4}, kHadamard}) {
    for (const auto& [rows, cols] : {std::pair(96, 7168), std::pair(40, 131'072), std::pair(5000, 4096)}) {
      Case c = simple_case(recipe, rows, cols);
      c.amax = true;
      const auto count = static_cast<float>(rows * cols);
      for (int i = 0; i < rows * cols; ++i) c.values.push_back(std::exp2(40 * static_cast<float>(i) / count));
      const Group group({c});
      EXPECT_EQ(Job(group, Backend::kCuda).describe().back().pass, PDLQ_PASS_AMAX_THEN_CAST);
      EXPECT_TRUE(gpu_equals_cpu(group, std::vector<Way>(8)));
    }
  }
}

// Most recipes take tickets only for tensors that are too short to fill patches.
std::vector<Case> long_list(const Recipe& recipe, std::int32_t type, bool fills_patches = false) {
  const auto [rows, cols] = fills_patches ? std::pair(700, 2048) : std::pair(40, 24576);
  std::vector<Case> cases;
  for (std::int64_t t = 0; t < 48; ++t) {
    cases.push_back(with_type(simple_case(recipe, t == 7 ? 3 : rows + t, cols, cases.size()), type));
    cases.back().amax = t % 2 == 0;
    // The scale search meets only in families of up to 8 MiB.
    const bool is_shared = t % 20 == 1 && (recipe.scale_search == 0 || t < 40);
    cases.back().share_id = is_shared ? 5 : 0;
  }
  return cases;
}

void expect_one_launch_of(const std::string& variant, const std::vector<Case>& cases) {
  const Group group(cases);
  EXPECT_EQ(Job(group, Backend::kCuda).describe().back().variant, variant);
  EXPECT_TRUE(gpu_equals_cpu(group, {{}, {.plan = true}})) << variant;
}

TEST_F(Meeting, ALongListTakesTicketsInstead) {
  constexpr std::int32_t kBf16 = PDLQ_TYPE_BF16;
  expect_one_launch_of("fp8_tensor_tickets", long_list(kPerTensor, kBf16));
  constexpr Recipe kNvfp4 = {.format = PDLQ_FORMAT_NVFP4};
  expect_one_launch_of("nvfp4_tickets", long_list(for_gemm(kNvfp4), kBf16));
  expect_one_launch_of("nvfp4_fp32_tickets", long_list(kNvfp4, PDLQ_TYPE_FP32));
  expect_one_launch_of("nvfp4_search_tickets", long_list(kSearch, kBf16));
  expect_one_launch_of("nvfp4_more_tickets", long_list(kNoisy, kBf16));
}

TEST_F(Meeting, PatchesOfManyWavesTakeTurnsToEnd) {
  constexpr Recipe kPlain = {.format = PDLQ_FORMAT_NVFP4, .layout = PDLQ_LAYOUT_SWIZZLED_128X4};
  constexpr Recipe kBoth = {.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO};
  constexpr Recipe kSquare = {
      .format = PDLQ_FORMAT_NVFP4, .block = PDLQ_BLOCK_16X16, .transposed = PDLQ_TRANSPOSED_ALSO};
  expect_one_launch_of("fp8_tensor_staged", long_list(kPerTensor, PDLQ_TYPE_BF16, true));
  expect_one_launch_of("nvfp4_staged", long_list(kPlain, PDLQ_TYPE_BF16, true));
  expect_one_launch_of("nvfp4_staged", long_list({.format = PDLQ_FORMAT_NVFP4}, PDLQ_TYPE_BF16, true));
  expect_one_launch_of("nvfp4_fp32_staged", long_list(kPlain, PDLQ_TYPE_FP32, true));
  expect_one_launch_of("nvfp4_noisy_staged", long_list(kNoisy, PDLQ_TYPE_BF16, true));
  expect_one_launch_of("nvfp4_search_staged", long_list(kSearch, PDLQ_TYPE_BF16, true));
  expect_one_launch_of("nvfp4_search_staged", long_list(for_gemm(kSearch), PDLQ_TYPE_BF16, true));
  expect_one_launch_of("nvfp4_t_held", long_list(kBoth, PDLQ_TYPE_BF16, true));
  expect_one_launch_of("nvfp4_sides_held", long_list(kHadamard, PDLQ_TYPE_BF16, true));
  expect_one_launch_of("nvfp4_square_held", long_list(kSquare, PDLQ_TYPE_BF16, true));
  expect_one_launch_of("nvfp4_square_fp32_held", long_list(kSquare, PDLQ_TYPE_FP32, true));
}

TEST_F(Meeting, PatchesOfManyWavesLookAhead) {
  constexpr Recipe kGated = {
      .format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO, .prologue = PDLQ_PROLOGUE_SWIGLU};
  Case split = simple_case(kGated, 8000, 2080);  // a taller one would take a conveyor
  split.split = Split::kOffsets;
  for (std::int32_t end = 0; end <= 8000; end += 200) split.sizes.push_back(end);
  expect_one_launch_of("nvfp4_t_swiglu_segments_held", {split});
  std::vector<Case> list = long_list(kGated, PDLQ_TYPE_BF16, true);
  list.resize(16);  // a longer one would take a conveyor
  expect_one_launch_of("nvfp4_t_swiglu_held", list);
}

// The segments end in each quarter of a patch, and the last has more tiles than the GPU holds.
TEST_F(Meeting, ManyPatchesAfterSwigluWaitPartlyInRegisters) {
  for (const std::int32_t transposed : {PDLQ_TRANSPOSED_ALSO, PDLQ_TRANSPOSED_ONLY}) {
    const Recipe recipe = {
        .block = PDLQ_BLOCK_TENSOR, .transposed = transposed, .prologue = PDLQ_PROLOGUE_SWIGLU};
    std::vector<Case> list;
    for (std::int64_t rows = 1; rows < 900; rows += 29) list.push_back(simple_case(recipe, rows, 2064, rows));
    list[9].fill = Fill::kNonfinite;
    expect_one_launch_of("fp8_tensor_t_swiglu_compact", list);
    for (Case& c : list) c.recipe.pad_rows = 64;
    expect_one_launch_of("fp8_tensor_t_swiglu_compact", list);

    Case split = simple_case(recipe, 6200, 4112);
    split.amax = true;
    split.split = Split::kOffsets;
    split.sizes = {7, 7, 40, 105, 202, 330, 2000, 2256, 6199};
    expect_one_launch_of("fp8_tensor_t_swiglu_segments_compact", {split});
  }
}

// Its counts take eight bytes each, and its first word may be the first tensor's amax.
TEST_F(Meeting, AWorkspaceNeedsOnlyAWordsAlignmentAndStartsWithTheJointAmax) {
  for (std::vector<Case> cases : {held_group(kPerTensor), long_list(kPerTensor, PDLQ_TYPE_BF16)}) {
    cases[0].amax = false;
    cases[0].share_id = cases[2].share_id = 9;
    cases[2].values.assign(static_cast<std::size_t>(cases[2].rows * cases[2].cols), -0x1p40F);
    const Group group(cases);
    Job job(group, Backend::kCuda);
    const Memory memory = allocate(Backend::kCuda, job.options.workspace_bytes + sizeof(float));
    job.options.workspace = job.tensors[0].amax = reinterpret_cast<float*>(memory.get()) + 1;
    EXPECT_TRUE(same(group, job.run(), run_on_cpu(group)));
    float joint = 0;
    copy(Backend::kCuda, &joint, job.options.workspace, sizeof joint);
    EXPECT_EQ(joint, 0x1p40F);
  }
}

// Each run clears the words that the other counts in. The bytes are then anything, and a CTA may trap.
[[noreturn]] void run_one_plan_on_two_streams(const std::vector<Case>& cases) {
  const Group group(cases);
  const Job job(group, Backend::kCuda);
  Plan plan;
  require(job.create_plan(plan));
  const std::array streams = {Stream(Backend::kCuda), Stream(Backend::kCuda)};
  try {
    for (std::size_t run = 0; run < 400; ++run) {
      const pdlq_call_options options = {.stream = streams[run % 2].get()};
      require(pdlq_plan_run(plan.get(), &options, sizeof options));
    }
    for (const Stream& stream : streams) stream.wait();
  } catch (const std::exception& error) {
    std::puts(error.what());
    std::_Exit(std::string_view(error.what()).find("aunch") != std::string_view::npos ? 0 : 1);
  }
  std::_Exit(0);
}

TEST_F(Meeting, TwoRunsOfOnePlanAtOnceEndOrTrapAndNeverHang) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a new process, since a trap is the end of CUDA in it
  EXPECT_EXIT(run_one_plan_on_two_streams(held_group(kPerTensor)), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(run_one_plan_on_two_streams(long_list(kPerTensor, PDLQ_TYPE_BF16)), testing::ExitedWithCode(0),
              "");
}

}  // namespace
}  // namespace pdlq::test
