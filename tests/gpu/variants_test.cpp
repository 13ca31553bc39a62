// Each variant of the library's table is chosen by some call, and gives the CPU's bytes.
#include <map>
#include <set>

#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

// No call describes dequantizing, so its variants run here without being counted. Tickets, compact
// transposes, early casts and conveyors take too many values for this, and are in meeting_test.cpp or have
// their own files.
std::set<std::string> describable_variants() {
  std::set<std::string> names;
#define PDLQ_VARIANT(name, pass, ...) \
  if (std::string_view(#pass) != "kDequantize") names.insert(#name);
#include "../../src/schedule/variants.inc"
#undef PDLQ_VARIANT
  std::erase_if(names, [](const std::string& name) {
    return name.ends_with("tickets") || name.ends_with("compact") || name.ends_with("early") ||
           name.ends_with("conveyor");
  });
  return names;
}

struct Call {
  std::vector<Case> cases;
  std::int32_t schedule;
};

// One or two tensors, with some of everything that the choice of a variant depends on.
Call some_call(Random& random) {
  // Most variants are for these.
  static constexpr std::array<Recipe, 9> kUsual = {
      {{.block = PDLQ_BLOCK_1X128},
       {.block = PDLQ_BLOCK_1X128, .numerics = PDLQ_NUMERICS_DEEPGEMM},
       kPerTensor,
       {.block = PDLQ_BLOCK_ROW},
       {.format = PDLQ_FORMAT_INT8, .block = PDLQ_BLOCK_ROW},
       {.format = PDLQ_FORMAT_MXFP8},
       {.format = PDLQ_FORMAT_MXFP4},
       {.format = PDLQ_FORMAT_NVFP4},
       {.format = PDLQ_FORMAT_INT4}}};
  Recipe recipe = random.pick(kernel_recipes());
  if (random.one_in(2)) {
    const std::int32_t prologue = recipe.prologue;
    recipe = random.pick(kUsual);
    recipe.prologue = prologue;
  }
  if (random.one_in(2)) recipe = for_gemm(recipe);
  if (random.one_in(12)) recipe.nonfinite = PDLQ_NONFINITE_SATURATE;
  Recipe both = recipe;
  both.transposed = PDLQ_TRANSPOSED_ALSO;
  if (random.one_in(3) && is_valid(both)) recipe = both;
  const bool wide = (recipe.block == PDLQ_BLOCK_ROW || normalizes(recipe)) && random.one_in(3);
  const std::int64_t rows = wide ? 2 : random.pick(std::array{1, 3, 5, 21, 37, 131});
  const std::int64_t cols = wide ? random.pick(std::array{4128, 7168, 12320, 16384, 20000, 140000})
                                 : random.pick(std::array{96, 288, 1056});
  Case c = simple_case(recipe, rows, cols + (random.one_in(5) ? 2 : 0), random.next());
  c.decoded_type = c.type = random.one_in(2) ? PDLQ_TYPE_BF16 : random.pick(kTypes);
  c.fill = random.pick(std::array{Fill::kOrdinary, Fill::kOrdinary, Fill::kExtreme});
  if (normalizes(recipe)) {
    c.weight_type = random.one_in(4) ? random.pick(kTypes) : c.type;
    c.residual =
        random.pick(std::array{Residual::kNone, Residual::kNone, Residual::kInPlace, Residual::kSeparate});
  } else if (random.one_in(3)) {
    split_randomly(random, c, random.one_in(2) ? Split::kOffsets : Split::kCounts, 3);
  }
  if (has_whole_scale(recipe)) {
    c.amax = random.one_in(2);
    if (random.one_in(2) && !normalizes(recipe)) c.given_amax.assign(segments_of(c).size(), 2);
    if (random.one_in(3) && recipe.scale_rounding != PDLQ_ROUNDING_UP) {
      c.given_amax.clear();
      c.given_scale.assign(segments_of(c).size(), 0.01F);
    }
  }
  if (random.one_in(3)) add_further_options(random, c);
  return {{static_cast<std::size_t>(random.between(1, 2)), c},
          random.one_in(2) ? PDLQ_SCHEDULE_CHAIN : PDLQ_SCHEDULE_AUTO};
}

constexpr Recipe kNvfp4 = {.format = PDLQ_FORMAT_NVFP4};
constexpr Recipe kNoisy = {.format = PDLQ_FORMAT_NVFP4, .rounding = PDLQ_ROUND_STOCHASTIC};

std::vector<Case> hadamard_cases() {
  std::vector<Case> cases;
  const auto add = [&](const Recipe& recipe, std::int64_t rows, std::int64_t cols,
                       const std::vector<std::int32_t>& offsets = {}) -> Case& {
    Case& c = cases.emplace_back(simple_case(recipe, rows, cols, cases.size()));
    c.recipe.hadamard = 1;
    c.recipe.pad_rows = 16;
    c.split = offsets.empty() ? Split::kNone : Split::kOffsets;
    c.sizes = offsets;
    return c;
  };
  for (Recipe recipe : {kNvfp4, kNoisy}) {
    for (const std::int32_t transposed : {PDLQ_TRANSPOSED_ONLY, PDLQ_TRANSPOSED_ALSO}) {
      recipe.transposed = transposed;
      for (const std::int64_t cols : {288, 20'032}) {
        add(recipe, 131, cols);
        add(recipe, 131, cols, {1, 1, 130});
      }
    }
    add(for_gemm(recipe), 131, 4128).given_amax = {2};
    add(for_gemm(recipe), 131, 4128, {1, 700}).given_amax = {2, 2};
  }
  // These are too large for a meeting.
  constexpr Recipe kBoth = {.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO};
  add(kBoth, 21, 310'048);
  add(kBoth, 4100, 4128, {4090});
  return cases;
}

// Their transposed rows are whole sectors, which chance never gives.
std::vector<Case> aligned_shards() {
  std::vector<Case> cases;
  for (Recipe recipe :
       {Recipe{.block = PDLQ_BLOCK_1X128}, kPerTensor, {.format = PDLQ_FORMAT_MXFP8}, kNvfp4}) {
    recipe.transposed = PDLQ_TRANSPOSED_ALSO;
    for (const std::int32_t prologue : {PDLQ_PROLOGUE_NONE, PDLQ_PROLOGUE_SWIGLU}) {
      recipe.prologue = prologue;
      Case c = simple_case(for_gemm(recipe), 192, 288, cases.size());
      c.amax = has_whole_scale(recipe);
      cases.push_back(c);
      if (c.amax) cases.emplace_back(c).given_amax = {2};
    }
  }
  return cases;
}

// For the variants that take only millions of values, and those that chance seldom finds.
std::vector<Case> rare_cases() {
  std::vector<Case> cases = hadamard_cases();
  const auto add = [&](Recipe recipe, std::int32_t prologue, std::int64_t rows) -> Case& {
    recipe.prologue = prologue;
    return cases.emplace_back(simple_case(for_gemm(recipe), rows, 4128, cases.size()));
  };
  const auto add_split = [&](const Recipe& recipe, std::int32_t prologue) -> Case& {
    Case& c = add(recipe, prologue, 1031);
    c.split = Split::kOffsets;
    c.sizes = {1, 700, 700, 1020};
    return c;
  };
  constexpr Recipe kMxfp4 = {.format = PDLQ_FORMAT_MXFP4};
  constexpr Recipe kFp8Blocks = {.block = PDLQ_BLOCK_1X128};
  constexpr Recipe kFp8Rows = {.block = PDLQ_BLOCK_ROW};
  constexpr Recipe kInt8Rows = {.format = PDLQ_FORMAT_INT8, .block = PDLQ_BLOCK_ROW};
  for (const Recipe& recipe : {kMxfp4, kNvfp4, kFp8Rows, kInt8Rows, kFp8Blocks})
    add(recipe, PDLQ_PROLOGUE_RMSNORM, 2099).weight_type = PDLQ_TYPE_BF16;
  for (const Recipe& recipe : {kMxfp4, kNvfp4}) {
    add(recipe, PDLQ_PROLOGUE_RMSNORM, 311).weight_type = PDLQ_TYPE_BF16;
    cases.back().cols = 16'928;
  }
  for (const std::int32_t prologue : {PDLQ_PROLOGUE_NONE, PDLQ_PROLOGUE_SWIGLU}) {
    for (const Recipe& recipe : {kPerTensor, kMxfp4, kNvfp4}) add_split(recipe, prologue);
    add_split(kNvfp4, prologue).given_amax = {1, 2, 3, 4};
  }
  for (const Recipe& recipe : {kFp8Rows, kInt8Rows}) {
    add_split(recipe, PDLQ_PROLOGUE_SWIGLU).rows = 1301;
    add_split(recipe, PDLQ_PROLOGUE_SWIGLU).rows = 101;
  }
  for (const Recipe& recipe : {kPerTensor, Recipe{.format = PDLQ_FORMAT_MXFP8}, kMxfp4, kNvfp4, kFp8Blocks}) {
    Case& c = add_split(recipe, PDLQ_PROLOGUE_SWIGLU);
    c.rows = 201;
    if (has_whole_scale(recipe)) c.given_amax = {1, 2, 3, 4};
  }
  add_split(kPerTensor, PDLQ_PROLOGUE_SWIGLU).rows = 2101;
  for (const Recipe& recipe : {kFp8Rows, kInt8Rows}) add(recipe, PDLQ_PROLOGUE_SWIGLU, 113).cols = 37'888;
  add_split(kPerTensor, PDLQ_PROLOGUE_NONE).rows = 1101;
  add(kNoisy, PDLQ_PROLOGUE_NONE, 1031);
  add_split(kNoisy, PDLQ_PROLOGUE_NONE).rows = 1101;
  add_split(kNoisy, PDLQ_PROLOGUE_NONE).given_amax = {1, 2, 3, 4};
  add_split(kNoisy, PDLQ_PROLOGUE_NONE).given_amax = {1, 2, 3, 4};
  cases.back().rows = 101;
  constexpr std::int32_t kAlso = PDLQ_TRANSPOSED_ALSO;
  for (Recipe recipe : {kFp8Blocks, kPerTensor, Recipe{.format = PDLQ_FORMAT_MXFP8}}) {
    recipe.transposed = kAlso;
    recipe.rounding = PDLQ_ROUND_STOCHASTIC;
    add_split(recipe, PDLQ_PROLOGUE_NONE).rows = 101;
    if (!has_whole_scale(recipe)) continue;
    add_split(recipe, PDLQ_PROLOGUE_NONE).given_amax = {1, 2, 3, 4};
    cases.back().rows = 101;
    add(recipe, PDLQ_PROLOGUE_NONE, 101);
  }
  for (const std::int32_t format : {PDLQ_FORMAT_FP8, PDLQ_FORMAT_MXFP8}) {
    add({.format = format, .transposed = kAlso}, PDLQ_PROLOGUE_SWIGLU_BACKWARD, 2051).cols = 4096;
    Case& c = add_split({.format = format, .transposed = kAlso}, PDLQ_PROLOGUE_SWIGLU_BACKWARD);
    c.cols = 8192;
  }
  constexpr Recipe kGradient = {
      .format = PDLQ_FORMAT_FP8_E5M2, .block = PDLQ_BLOCK_TENSOR, .transposed = kAlso};
  add(kGradient, PDLQ_PROLOGUE_SWIGLU_BACKWARD, 131);
  add_split(kGradient, PDLQ_PROLOGUE_SWIGLU_BACKWARD).rows = 101;
  add_split(kGradient, PDLQ_PROLOGUE_SWIGLU_BACKWARD).given_amax = {1, 2, 3, 4};
  cases.back().rows = 101;
  for (const std::int32_t type : kTypes) add(kPerTensor, PDLQ_PROLOGUE_NONE, 1031).type = type;
  for (const std::int32_t type : kTypes) add(kNvfp4, PDLQ_PROLOGUE_NONE, 1031).type = type;
  for (const std::int32_t type : {PDLQ_TYPE_BF16, PDLQ_TYPE_FP16})
    add(kPerTensor, PDLQ_PROLOGUE_SWIGLU, 1061).type = type;
  add({.format = PDLQ_FORMAT_NVFP4, .transposed = kAlso}, PDLQ_PROLOGUE_NONE, 1031);
  for (const std::int32_t format : {PDLQ_FORMAT_MXFP8, PDLQ_FORMAT_NVFP4})
    add({.format = format, .transposed = kAlso}, PDLQ_PROLOGUE_NONE, 801);
  add({.format = PDLQ_FORMAT_NVFP4, .scale_search = 1}, PDLQ_PROLOGUE_NONE, 631);
  for (const std::int32_t prologue : {PDLQ_PROLOGUE_GEGLU, PDLQ_PROLOGUE_RELU2})
    add(kFp8Rows, prologue, 1301);
  for (const std::int32_t block : {PDLQ_BLOCK_1X128, PDLQ_BLOCK_ROW, PDLQ_BLOCK_TENSOR}) {
    for (const std::int64_t cols : {288, 1056, 4128}) {
      Case c = simple_case({.block = block, .prologue = PDLQ_PROLOGUE_RMSNORM}, 3, cols);
      c.residual = Residual::kInPlace;
      c.weight_type = PDLQ_TYPE_BF16;
      if (block == PDLQ_BLOCK_TENSOR) std::swap(c.given_scale, c.given_amax);
      cases.push_back(c);
      c.kept_type = PDLQ_TYPE_BF16;
      cases.push_back(c);
    }
  }
  for (const std::int32_t prologue : {PDLQ_PROLOGUE_NONE, PDLQ_PROLOGUE_SWIGLU}) {
    Case& c = add_split(kPerTensor, prologue);  // whose one segment is too large for a meeting
    c.rows = 4100;
    c.sizes = {4090};
  }
  add({.format = PDLQ_FORMAT_INT8, .block = PDLQ_BLOCK_ROW, .asymmetric = 1}, PDLQ_PROLOGUE_NONE, 2).cols =
      20'002;
  add({.format = PDLQ_FORMAT_NVFP4, .scale_search = 1}, PDLQ_PROLOGUE_NONE, 21);
  add_split({.format = PDLQ_FORMAT_FP8_E5M2, .block = PDLQ_BLOCK_TENSOR}, PDLQ_PROLOGUE_NONE).rows = 101;
  Recipe noisy_sides = kNoisy;
  noisy_sides.transposed = kAlso;
  add_split(noisy_sides, PDLQ_PROLOGUE_NONE).rows = 101;
  for (const Recipe& recipe : {kMxfp4, kNvfp4}) {
    Case& c = add(recipe, PDLQ_PROLOGUE_RMSNORM, 521);
    c.type = c.weight_type = PDLQ_TYPE_FP16;
  }
  Case& cached = cases.emplace_back(simple_case(kPerTensor, 5, 1056));
  cached.given_scale = {0.01F};
  cached.slots_type = PDLQ_TYPE_INT64;
  cached.pages = cached.page_rows = 3;
  return cases;
}

// A few calls for each variant.
std::map<std::string, std::vector<Call>> calls_by_variant() {
  constexpr std::size_t kEach = 3;
  std::map<std::string, std::vector<Call>> calls;
  const auto file = [&](const Call& call) {
    const Group group(call.cases);
    Job job(group, Backend::kCpu);
    job.options.schedule = call.schedule;
    for (const Launch& launch : job.describe()) {
      if (calls[launch.variant].size() < kEach) calls[launch.variant].push_back(call);
    }
  };
  Random random(31);
  for (int trial = 0; trial < 3'000; ++trial) file(some_call(random));
  for (const Case& c : rare_cases()) file({{c}, PDLQ_SCHEDULE_AUTO});
  for (const Case& c : aligned_shards()) file({{c}, PDLQ_SCHEDULE_AUTO});
  const std::size_t wanted = describable_variants().size();
  for (int trial = 0; trial < 50'000 && calls.size() < wanted; ++trial) file(some_call(random));
  return calls;
}

TEST(EachVariant, IsChosenBySomeCall) {
  const auto calls = calls_by_variant();
  for (const std::string& name : describable_variants()) EXPECT_TRUE(calls.contains(name)) << name;
}

// Small enough for compute-sanitizer.
using Sanitize = OnGpu;

TEST_F(Sanitize, EachVariantInExactBuffers) {
  for (const auto& [name, calls] : calls_by_variant()) {
    for (const Call& call : calls)
      EXPECT_TRUE(gpu_equals_cpu(Group(call.cases), {{.schedule = call.schedule}}, Placement::kExact))
          << name;
  }
}

}  // namespace
}  // namespace pdlq::test
