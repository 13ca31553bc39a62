// Whole-tensor scales: given, shared and dynamic; amax outputs; pdlq_amax_group.
#include <algorithm>
#include <cmath>
#include <limits>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EVERY_SCHEDULE(WholeScales);
PDLQ_SUITE_ON_EVERY_SCHEDULE(Amax);

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr std::array kOutputs = {kCodes, kScales, kTransposedCodes, kTransposedScales, kGlobalScale, kAmax};

std::vector<Recipe> dynamic_recipes() {
  return recipes_where([](const Recipe& r) { return has_whole_scale(r) && !normalizes(r); });
}

// Of each segment, without NaN and Inf.
std::vector<float> amaxes_of(const Case& c) {
  const std::vector<float> values = values_of(c);
  std::vector<float> amaxes;
  for (const Segment& segment : segments_of(c)) {
    float amax = 0;
    for (const float value : std::span(values.data() + (segment.first * c.cols),
                                       static_cast<std::size_t>(segment.rows * c.cols))) {
      if (std::isfinite(value)) amax = std::max(amax, std::abs(value));
    }
    amaxes.push_back(amax);
  }
  return amaxes;
}

void expect_same_outputs(const std::vector<Case>& cases, const Result& actual, const Result& expected) {
  for (std::size_t t = 0; t < cases.size(); ++t) {
    for (const Slot slot : kOutputs) {
      ASSERT_TRUE(actual.bytes(slot, t) == expected.bytes(slot, t))
          << "slot " << +slot << " of tensors[" << t << "]: " << name_of(cases[t]);
    }
  }
}

TEST_P(WholeScales, AGivenScaleDividesAndIsRepeatedInTheOutput) {
  const Result result = quantize(
      {{.recipe = kPerTensor, .cols = 3, .values = {1, -3, 1000}, .given_scale = {0.5}, .amax = true}});
  EXPECT_EQ(result.code_values(), (std::vector<float>{2, -6, 448}));
  EXPECT_EQ(result.floats(kScales), std::vector{0.5F});
  EXPECT_EQ(result.floats(kAmax), std::vector{1000.0F});
}

TEST_P(WholeScales, AGivenAmaxCountsByItsMagnitude) {
  const Result result =
      quantize({{.recipe = kPerTensor, .cols = 3, .values = {1, -3, 1000}, .given_amax = {-224}}});
  EXPECT_EQ(result.code_values(), (std::vector<float>{2, -6, 448}));
  EXPECT_EQ(result.floats(kScales), std::vector{0.5F});
}

TEST_P(WholeScales, UnderAGivenScaleNanStaysNanAndInfSaturates) {
  const std::vector<std::pair<std::int32_t, Bytes>> formats = {
      {PDLQ_FORMAT_FP8, {0x7F, 0x7F, 0x7E, 0xFE, 0}},
      {PDLQ_FORMAT_FP8_E5M2, {0x7F, 0x7F, 0x7B, 0xFB, 0}},
      {PDLQ_FORMAT_INT8, {0, 0, 0x7F, 0x81, 0}}};
  for (const auto& [format, codes] : formats) {
    for (const auto given : {&Case::given_scale, &Case::given_amax}) {
      Case c = {.recipe = {.format = format, .block = PDLQ_BLOCK_TENSOR},
                .cols = 5,
                .values = {kNan, -kNan, kInf, -kInf, 0}};
      c.*given = {1};
      EXPECT_EQ(quantize({c}).bytes(kCodes), codes) << name_of(c);
    }
  }
}

TEST_P(WholeScales, OutputsThatOnlyRepeatAGivenScaleMayBeNull) {
  for (const auto& [recipe, slot] :
       {std::pair{kPerTensor, kScales}, {{.format = PDLQ_FORMAT_NVFP4}, kGlobalScale}}) {
    const Group group({{.recipe = recipe, .rows = 5, .cols = 130, .given_scale = {0.125}}});
    Bytes expected = run_on_cpu(group);
    std::fill_n(expected.begin() + group.region(0, slot).offset, 4, kPrefill);
    Job job(group, backend());
    if (slot == kScales) job.tensors[0].scales = nullptr;
    job.tensors[0].global_scale = nullptr;
    EXPECT_TRUE(same(group, job.run(way()), expected));
  }
}

TEST_P(WholeScales, AnEmptyTensorWritesAmaxZeroAndItsScale) {
  const Case empty = {.recipe = kPerTensor, .rows = 0, .cols = 8, .amax = true};
  std::vector<Case> cases(4, empty);
  cases[1].given_scale = {3};
  cases[2].share_id = 5;
  cases[3] = {.recipe = kPerTensor, .values = {896}, .share_id = 5};
  const Result result = quantize(cases);
  for (std::size_t t = 0; t < 3; ++t) {
    EXPECT_EQ(result.floats(kAmax, t), std::vector{0.0F}) << t;
    EXPECT_EQ(result.floats(kScales, t), (std::vector{std::array{1.0F, 3.0F, 2.0F}[t]})) << t;
  }
}

// This is also what ranks do around an all-reduce.
TEST_P(WholeScales, SharingEqualsGivingTheJointAmax) {
  Random random = seeded(8);
  const std::vector<Recipe> recipes = dynamic_recipes();
  const std::array<std::int64_t, 6> ids = {
      1, -1, 2, (std::int64_t{1} << 32) + 1, 77, std::numeric_limits<std::int64_t>::min()};
  std::vector<Case> shared;
  for (std::size_t t = 0; t < 60; ++t) {
    const std::int64_t rows = random.between(0, 40);
    Case c = simple_case(random.pick(recipes), rows, random.between(1, 200), t);
    c.type = random.pick(kTypes);
    c.amax = true;
    c.recipe.nonfinite = t % 2 == 0 ? PDLQ_NONFINITE_PROPAGATE : PDLQ_NONFINITE_SATURATE;
    if (t % 3 == 0) split_randomly(random, c, random.one_in(2) ? Split::kOffsets : Split::kCounts, 4);
    shared.push_back(c);
  }
  const Result own(shared, GetParam(), Operation::kAmax);

  std::vector<Case> given = shared;
  for (std::size_t t = 0; t < shared.size(); ++t) {
    shared[t].share_id = ids[t % ids.size()];
    std::vector<float>& joint = given[t].given_amax = own.floats(kAmax, t);
    for (std::size_t other = t % ids.size(); other < shared.size(); other += ids.size()) {
      std::ranges::transform(joint, own.floats(kAmax, other), joint.begin(),
                             [](float a, float b) { return std::max(a, b); });
    }
  }
  expect_same_outputs(shared, quantize(shared), quantize(given));
}

TEST_P(WholeScales, ASharedAmaxReachesEveryLaunchOfALargeGroup) {
  std::vector<Case> cases(2500, {.recipe = kPerTensor, .cols = 2, .values = {1, -2}, .share_id = 1});
  cases.back().values = {896, 0};
  const Result result = quantize(cases);
  for (std::size_t t = 0; t < cases.size(); ++t) ASSERT_EQ(result.floats(kScales, t), std::vector{2.0F}) << t;
}

TEST_P(WholeScales, NanPoisonsEveryTensorThatSharesItsAmaxAndNoOther) {
  const Result result = quantize({{.recipe = kPerTensor, .values = {448}, .share_id = 1},
                                  {.recipe = kPerTensor, .values = {448}, .share_id = 2},
                                  {.recipe = kPerTensor, .values = {kNan}, .share_id = 1}});
  EXPECT_TRUE(std::isnan(result.floats(kScales, 0)[0]));
  EXPECT_EQ(result.bytes(kCodes, 0), Bytes{0});
  EXPECT_EQ(result.floats(kScales, 1), std::vector{1.0F});
}

TEST_P(WholeScales, OnlyDynamicOnesNeedAWorkspace) {
  const Group group({simple_case({}, 4, 128),
                     {.recipe = kPerTensor, .given_scale = {1}, .amax = true},
                     {.recipe = {.format = PDLQ_FORMAT_NVFP4}, .given_amax = {1}}});
  EXPECT_EQ(group.workspace().bytes, 0);
  EXPECT_TRUE(same(group, Job(group, backend()).run(way()), run_on_cpu(group)));
}

TEST_P(Amax, IsTheLargestMagnitudeAndNothingElseIsWritten) {
  Random random = seeded(9);
  const std::vector<Recipe> recipes =
      recipes_where([](const Recipe& r) { return r.prologue == PDLQ_PROLOGUE_NONE; });
  std::vector<Case> cases;
  for (int i = 0; i < 100; ++i) {
    Case c = for_amax(random_case(random, random.pick(recipes)));
    if (c.recipe.nonfinite == PDLQ_NONFINITE_PROPAGATE && c.fill == Fill::kNonfinite) c.fill = Fill::kExtreme;
    if (i % 20 == 0) c.rows = 0;
    c.recipe.hadamard = 0;
    cases.push_back(c);
  }
  const Group group(cases, Operation::kAmax);
  Bytes expected = group.image();
  for (std::size_t t = 0; t < cases.size(); ++t) {
    const std::vector<float> amaxes = amaxes_of(cases[t]);
    std::memcpy(expected.data() + group.region(t, kAmax).offset, amaxes.data(),
                amaxes.size() * sizeof(float));
  }
  EXPECT_TRUE(same(group, Job(group, backend()).run(way()), expected));
}

TEST_P(Amax, NeedsNoRecipeAndNoOtherOutput) {
  const Group group({{.rows = 2, .cols = 2, .values = {1, -7, 3, 0}, .amax = true}}, Operation::kAmax);
  Job job(group, backend());
  job.tensors[0].recipe = nullptr;
  job.tensors[0].codes = job.tensors[0].scales = nullptr;
  EXPECT_EQ(group.read<float>(job.run(way()), 0, kAmax), std::vector{7.0F});
}

TEST_P(Amax, IsNotFiniteWhereAnInputIsNot) {
  for (const Operation operation : {Operation::kAmax, Operation::kQuantize}) {
    const Result result({{.recipe = kPerTensor, .cols = 3, .values = {1, -kInf, 2}, .amax = true},
                         {.recipe = kPerTensor, .cols = 3, .values = {kInf, kNan, 2}, .amax = true}},
                        GetParam(), operation);
    EXPECT_FALSE(std::isfinite(result.floats(kAmax, 0)[0]));
    EXPECT_TRUE(std::isnan(result.floats(kAmax, 1)[0]));
  }
}

}  // namespace
}  // namespace pdlq::test
