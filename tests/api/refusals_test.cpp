// Bad arguments get a status and a message that names the cause, and nothing is written.
#include <bit>
#include <cstddef>
#include <cstring>
#include <limits>
#include <thread>

#include "support/fixtures.h"

#define FIELD_OF(type, name) \
  Field { #name, offsetof(type, name), sizeof(decltype(type::name)) }
#define TENSOR(name) FIELD_OF(pdlq_tensor, name)
#define QUANTIZED(name) FIELD_OF(pdlq_quantized, name)

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EACH_BACKEND(Refusals);

constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kLeast = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t kABuffer = -1001;  // stands for a valid address
constexpr std::int64_t kAnOddAddress = -1002;

struct Field {
  const char* name;
  std::size_t offset;
  std::size_t size;
};

struct Fault {
  Field field;
  std::vector<std::int64_t> values;
};

// Sets each fault in turn in the fourth of five descriptors, and makes the call.
template <class Descriptor>
void expect_refused(const Target& target, Case valid, std::vector<Descriptor> Job::* descriptors,
                    const std::function<pdlq_status(const Job&)>& call, const std::vector<Fault>& faults) {
  valid.decoded_type = PDLQ_TYPE_BF16;
  const Group group(std::vector<Case>(5, valid));
  Job job(group, target.backend);
  const Descriptor original = (job.*descriptors)[3];
  const auto buffer = reinterpret_cast<std::int64_t>(job.base());
  for (const auto& [field, values] : faults) {
    for (const std::int64_t value : values) {
      std::int64_t bits = value == kABuffer ? buffer : value;
      if (value == kAnOddAddress) bits = buffer + 1;
      (job.*descriptors)[3] = original;
      std::memcpy(reinterpret_cast<char*>(&(job.*descriptors)[3]) + field.offset, &bits, field.size);
      SCOPED_TRACE(std::string(field.name) + " = " + std::to_string(value) + " in " + name_of(valid));
      EXPECT_TRUE(refused(call(job), {"tensors[3]", field.name}));
      ASSERT_TRUE(same(group, job.read(), group.image()));
    }
  }
}

pdlq_status try_plan(const Job& job) {
  Plan plan;
  return job.create_plan(plan);
}

void expect_refused(const Target& target, const Case& valid, const std::vector<Fault>& faults) {
  expect_refused(target, valid, &Job::tensors, &Job::quantize, faults);
  expect_refused(target, valid, &Job::tensors, try_plan, faults);
}

const std::vector<Fault>& input_faults() {
  static const std::vector<Fault> faults = {
      {TENSOR(input), {0, kAnOddAddress}},
      {TENSOR(input_type), {0, 4, -1, (std::int64_t{1} << 32) + PDLQ_TYPE_BF16}},
      {TENSOR(rows), {-1, kLeast, PDLQ_MAX_EXTENT + 1, kMost}},
      {TENSOR(cols), {-1, kLeast, PDLQ_MAX_EXTENT + 1, kMost}},
      {TENSOR(input_stride), {100, 255, -256, kLeast, PDLQ_MAX_SPAN, (std::int64_t{1} << 62) + 256, kMost}}};
  return faults;
}

TEST_P(Refusals, ABadInput) { expect_refused(GetParam(), simple_case({}, 4, 256), input_faults()); }

TEST_P(Refusals, ABadOutput) {
  expect_refused(GetParam(), simple_case({.transposed = PDLQ_TRANSPOSED_ALSO}, 132, 256),
                 {{TENSOR(recipe), {0}},
                  {TENSOR(codes), {0}},
                  {TENSOR(codes_stride), {255, -256, PDLQ_MAX_SPAN, kMost}},
                  {TENSOR(scales), {0, kAnOddAddress}},
                  {TENSOR(scales_stride), {1, -2, PDLQ_MAX_EXTENT + 1, kMost}},
                  {TENSOR(transposed_codes), {0}},
                  {TENSOR(transposed_codes_stride), {131, -132, kMost}},
                  {TENSOR(transposed_scales), {0, kAnOddAddress}},
                  {TENSOR(transposed_scales_stride), {1, -2, kMost}}});
}

TEST_P(Refusals, AFieldThatTheRecipeHasNoUseFor) {
  std::vector<Fault> faults;
  for (const Field field :
       {TENSOR(transposed_codes), TENSOR(transposed_scales), TENSOR(global_scale), TENSOR(given_scale),
        TENSOR(given_amax), TENSOR(amax), TENSOR(residual), TENSOR(residual_out), TENSOR(weight)}) {
    faults.push_back({field, {kABuffer}});
  }
  for (const Field field :
       {TENSOR(transposed_codes_stride), TENSOR(transposed_scales_stride), TENSOR(share_id), TENSOR(segments),
        TENSOR(residual_stride), TENSOR(residual_out_stride), TENSOR(expected_rows)}) {
    faults.push_back({field, {512}});
  }
  faults.push_back({TENSOR(weight_type), {PDLQ_TYPE_FP32}});
  faults.push_back({TENSOR(epsilon), {std::bit_cast<std::int32_t>(1e-5F)}});
  expect_refused(GetParam(), simple_case({}, 4, 256), faults);

  expect_refused(GetParam(), simple_case({.transposed = PDLQ_TRANSPOSED_ONLY}, 4, 256),
                 {{TENSOR(codes), {kABuffer}}, {TENSOR(scales), {kABuffer}}, {TENSOR(codes_stride), {512}}});
  expect_refused(GetParam(),
                 simple_case({.format = PDLQ_FORMAT_MXFP8, .layout = PDLQ_LAYOUT_SWIZZLED_128X4}, 4, 256),
                 {{TENSOR(scales_stride), {512}}});
}

TEST_P(Refusals, ABadWholeTensorScale) {
  Case c = simple_case({.format = PDLQ_FORMAT_NVFP4}, 4, 256);
  expect_refused(GetParam(), c,
                 {{TENSOR(global_scale), {0, kAnOddAddress}},
                  {TENSOR(given_scale), {kAnOddAddress}},
                  {TENSOR(given_amax), {kAnOddAddress}},
                  {TENSOR(amax), {kAnOddAddress}}});
  c.given_scale = {1};
  expect_refused(GetParam(), c, {{TENSOR(given_amax), {kABuffer}}, {TENSOR(share_id), {1}}});
  expect_refused(GetParam(),
                 simple_case({.block = PDLQ_BLOCK_TENSOR, .scale_rounding = PDLQ_ROUNDING_UP}, 4, 256),
                 {{TENSOR(given_scale), {kABuffer}}, {TENSOR(global_scale), {kABuffer}}});
}

TEST_P(Refusals, BadSegments) {
  Case c = simple_case({.transposed = PDLQ_TRANSPOSED_ALSO}, 4, 256);
  c.split = Split::kCounts;
  c.sizes = {1, 2};
  expect_refused(GetParam(), c,
                 {{TENSOR(segments), {0, -1, 3, PDLQ_MAX_SEGMENTS + 1, kMost}},
                  {TENSOR(counts), {0, kAnOddAddress}},
                  {TENSOR(expected_rows), {-1, kMost}},
                  {TENSOR(offsets), {kABuffer}},
                  {TENSOR(scales_stride), {512}},
                  {TENSOR(transposed_codes_stride), {512}},
                  {TENSOR(transposed_scales_stride), {512}}});
}

TEST_P(Refusals, ASharedAmaxOverDifferentNumbersOfSegments) {
  const Case c = {.recipe = {.block = PDLQ_BLOCK_TENSOR},
                  .rows = 4,
                  .split = Split::kOffsets,
                  .sizes = {1, 2},
                  .share_id = 9};
  expect_refused(GetParam(), c, {{TENSOR(segments), {1}}});
}

TEST_P(Refusals, BadPrologueOperands) {
  expect_refused(GetParam(), simple_case({.prologue = PDLQ_PROLOGUE_SWIGLU}, 4, 128),
                 {{TENSOR(cols), {255}}});

  Case c = simple_case({.block = PDLQ_BLOCK_TENSOR, .prologue = PDLQ_PROLOGUE_RMSNORM}, 4, 256);
  c.residual = Residual::kSeparate;
  c.weight_type = PDLQ_TYPE_FP32;
  expect_refused(GetParam(), c,
                 {{TENSOR(residual), {0, kAnOddAddress}},
                  {TENSOR(residual_out), {kAnOddAddress}},
                  {TENSOR(residual_stride), {255, -256, kMost}},
                  {TENSOR(residual_out_stride), {255, -256, kMost}},
                  {TENSOR(weight), {kAnOddAddress}},
                  {TENSOR(weight_type), {4, -1}},
                  {TENSOR(epsilon), {std::bit_cast<std::int32_t>(-1.0F), 0x7FC00000, 0x7F800000}},
                  {TENSOR(given_amax), {0}},
                  {TENSOR(offsets), {kABuffer}}});
}

TEST_P(Refusals, ABadGateCapOrValuesOut) {
  constexpr std::int64_t kNan = 0x7FC00000;
  constexpr std::int64_t kNegative = std::bit_cast<std::int32_t>(-1.0F);
  constexpr std::int64_t kOne = std::bit_cast<std::int32_t>(1.0F);
  Case c = simple_case({.prologue = PDLQ_PROLOGUE_SWIGLU}, 4, 128);
  c.kept_type = PDLQ_TYPE_FP16;
  expect_refused(GetParam(), c,
                 {{TENSOR(limit), {kNan, kNegative}},
                  {TENSOR(alpha), {kNan}},
                  {TENSOR(beta), {kNan}},
                  {TENSOR(amax_cap), {kNan, kNegative}},
                  {TENSOR(values_out), {0, kAnOddAddress}},
                  {TENSOR(values_out_stride), {127, -128, kMost}},
                  {TENSOR(values_out_type), {PDLQ_TYPE_FP32, -1}}});
  expect_refused(GetParam(), simple_case({}, 4, 128),
                 {{TENSOR(limit), {kOne}},
                  {TENSOR(beta), {kOne}},
                  {TENSOR(values_out), {kABuffer}},
                  {TENSOR(sizes_out), {kABuffer}},
                  {TENSOR(zero_points), {kABuffer}},
                  {TENSOR(seed), {kABuffer}},
                  {TENSOR(seed_offset), {1}},
                  {TENSOR(grad), {kABuffer}},
                  {TENSOR(transposed_amax), {kABuffer}}});
}

TEST_P(Refusals, BadSlots) {
  Case c = simple_case({.format = PDLQ_FORMAT_INT4, .asymmetric = 1}, 4, 256);
  c.slots_type = PDLQ_TYPE_INT64;
  c.pages = c.page_rows = 3;
  expect_refused(GetParam(), c,
                 {{TENSOR(slots), {0, kAnOddAddress}},
                  {TENSOR(slots_type), {0, PDLQ_TYPE_FP32, 6}},
                  {TENSOR(slot_count), {-1, 10, PDLQ_MAX_EXTENT + 1}},
                  {TENSOR(page_rows), {-1, 2, kMost}},
                  {TENSOR(codes_page_stride), {383, -384, kMost}},
                  {TENSOR(scales_page_stride), {5, -6, kMost}},
                  {TENSOR(zero_points), {0, kAnOddAddress}}});
}

TEST_P(Refusals, BadOperandsOfTraining) {
  const Recipe recipe = {.format = PDLQ_FORMAT_NVFP4,
                         .transposed = PDLQ_TRANSPOSED_ALSO,
                         .prologue = PDLQ_PROLOGUE_SWIGLU_BACKWARD,
                         .rounding = PDLQ_ROUND_STOCHASTIC,
                         .hadamard = 1};
  expect_refused(GetParam(), simple_case(recipe, 16, 256),
                 {{TENSOR(rows), {15}},
                  {TENSOR(cols), {255}},
                  {TENSOR(seed), {0, kAnOddAddress}},
                  {TENSOR(grad), {0, kAnOddAddress}},
                  {TENSOR(grad_stride), {127, kMost}},
                  {TENSOR(global_scale), {0}},
                  {TENSOR(transposed_global_scale), {0, kAnOddAddress}},
                  {TENSOR(transposed_given_scale), {kAnOddAddress}}});
}

TEST_P(Refusals, ABadAmaxCall) {
  Case c = simple_case({.block = PDLQ_BLOCK_TENSOR}, 4, 256);
  c.amax = true;
  expect_refused(GetParam(), c, &Job::tensors, &Job::amax, input_faults());
  const auto rmsnorm = reinterpret_cast<std::int64_t>(handle_of({.prologue = PDLQ_PROLOGUE_RMSNORM}));
  expect_refused(GetParam(), c, &Job::tensors, &Job::amax,
                 {{TENSOR(amax), {0, kAnOddAddress}},
                  {TENSOR(given_scale), {kABuffer}},
                  {TENSOR(given_amax), {kABuffer}},
                  {TENSOR(share_id), {1}},
                  {TENSOR(recipe), {rmsnorm}}});
}

TEST_P(Refusals, ABadDequantizeCall) {
  expect_refused(GetParam(), simple_case({}, 4, 256), &Job::quantized, &Job::dequantize,
                 {{QUANTIZED(recipe), {0}},
                  {QUANTIZED(output), {0, kAnOddAddress}},
                  {QUANTIZED(output_type), {0, 4}},
                  {QUANTIZED(rows), {-1, kMost}},
                  {QUANTIZED(cols), {-1, kMost}},
                  {QUANTIZED(output_stride), {255, -256, kMost}},
                  {QUANTIZED(codes), {0}},
                  {QUANTIZED(codes_stride), {255, kMost}},
                  {QUANTIZED(scales), {0, kAnOddAddress}},
                  {QUANTIZED(scales_stride), {1, kMost}},
                  {QUANTIZED(global_scale), {kABuffer}},

                  {QUANTIZED(segments), {2}}});
  expect_refused(GetParam(), simple_case({.format = PDLQ_FORMAT_NVFP4}, 4, 256), &Job::quantized,
                 &Job::dequantize, {{QUANTIZED(global_scale), {0, kAnOddAddress}}});
}

TEST_P(Refusals, BadCallOptions) {
  const Group group({simple_case({}, 4, 256), simple_case({.block = PDLQ_BLOCK_TENSOR}, 4, 256)});
  Job job(group, backend());
  const pdlq_call_options valid = job.options;
  const auto call_with = [&](auto pdlq_call_options::* field, auto value) {
    job.options = valid;
    job.options.*field = value;
    return job.quantize();
  };
  EXPECT_TRUE(refused(call_with(&pdlq_call_options::schedule, 4), {"schedule"}));
  EXPECT_TRUE(refused(call_with(&pdlq_call_options::schedule, -1), {"schedule"}));
  EXPECT_TRUE(refused(call_with(&pdlq_call_options::flags, 16U), {"flags"}));
  EXPECT_TRUE(refused(call_with(&pdlq_call_options::workspace, nullptr), {"workspace"}));
  EXPECT_TRUE(refused(call_with(&pdlq_call_options::workspace, job.base() + 1), {"workspace"}));
  EXPECT_TRUE(
      refused(call_with(&pdlq_call_options::workspace_bytes, valid.workspace_bytes - 1), {"workspace"}));
  if (backend() == Backend::kCpu) {
    EXPECT_TRUE(refused(call_with(&pdlq_call_options::stream, job.base()), {"stream"}));
  }
  EXPECT_TRUE(same(group, job.read(), group.image()));
}

TEST_P(Refusals, MissingArguments) {
  const Group group({simple_case({}, 4, 256)});
  Job job(group, backend());
  const pdlq_tensor* t = job.tensors.data();
  EXPECT_TRUE(refused(pdlq_quantize_group(nullptr, t, 1, sizeof *t, nullptr, 0), {"context"}));
  EXPECT_TRUE(refused(pdlq_quantize_group(job.context, nullptr, 1, sizeof *t, nullptr, 0), {"tensors"}));
  EXPECT_TRUE(refused(pdlq_quantize_group(job.context, t, 1, sizeof *t - 1, nullptr, 0), {"size"}));
  EXPECT_TRUE(refused(pdlq_workspace_size(job.context, t, 1, sizeof *t, nullptr), {"bytes"}));
  EXPECT_TRUE(refused(pdlq_output_sizes(t, sizeof *t, nullptr, sizeof(pdlq_sizes)), {"sizes"}));
  EXPECT_TRUE(
      refused(pdlq_describe_group(job.context, t, 1, sizeof *t, nullptr, 0, nullptr, nullptr), {"visit"}));
  EXPECT_TRUE(refused(pdlq_plan_create(job.context, t, 1, sizeof *t, nullptr, 0, nullptr), {"plan"}));
  EXPECT_TRUE(refused(pdlq_plan_run(nullptr, nullptr, 0), {"plan"}));
  EXPECT_TRUE(refused(pdlq_context_create(nullptr, 0, nullptr), {"context"}));
  EXPECT_TRUE(refused(pdlq_recipe_create(nullptr, 0, nullptr), {"recipe"}));
  EXPECT_TRUE(refused(pdlq_device_count(nullptr), {"count"}));
  EXPECT_TRUE(same(group, job.read(), group.image()));
}

pdlq_status try_recipe(const Recipe& recipe) {
  auto* handle = reinterpret_cast<pdlq_recipe*>(1);
  const pdlq_status status = pdlq_recipe_create(&recipe, sizeof recipe, &handle);
  EXPECT_EQ(handle, nullptr);
  return status;
}

pdlq_status try_context(const pdlq_context_options& options) {
  auto* handle = reinterpret_cast<pdlq_context*>(1);
  const pdlq_status status = pdlq_context_create(&options, sizeof options, &handle);
  EXPECT_EQ(handle, nullptr);
  return status;
}

TEST(Recipes, AnUnknownOptionIsRefusedByName) {
  for (const std::int32_t bad : {-1, 1000}) {
    EXPECT_TRUE(refused(try_recipe({.format = bad}), {"format"}));
    EXPECT_TRUE(refused(try_recipe({.block = bad}), {"block"}));
    EXPECT_TRUE(refused(try_recipe({.numerics = bad}), {"numerics"}));
    EXPECT_TRUE(refused(try_recipe({.scale_rounding = bad}), {"scale_rounding"}));
    EXPECT_TRUE(refused(try_recipe({.layout = bad}), {"layout"}));
    EXPECT_TRUE(refused(try_recipe({.transposed = bad}), {"transposed"}));
    EXPECT_TRUE(refused(try_recipe({.nonfinite = bad}), {"nonfinite"}));
    EXPECT_TRUE(refused(try_recipe({.prologue = bad}), {"prologue"}));
    EXPECT_TRUE(refused(try_recipe({.pad_rows = bad}), {"pad_rows"}));
    EXPECT_TRUE(refused(try_recipe({.rounding = bad}), {"rounding"}));
    EXPECT_TRUE(refused(try_recipe({.hadamard = bad}), {"hadamard"}));
    EXPECT_TRUE(refused(try_recipe({.asymmetric = bad}), {"asymmetric"}));
    EXPECT_TRUE(refused(try_recipe({.scale_search = bad}), {"scale_search"}));
  }
  EXPECT_TRUE(refused(try_recipe({.format = count_of("format")}), {"format"}));
}

TEST(Recipes, APairingWithNoMeaningIsUnsupported) {
  const std::vector<std::pair<Recipe, std::string>> pairings = {
      {{.block = PDLQ_BLOCK_1X16}, "block"},
      {{.format = PDLQ_FORMAT_INT8, .rounding = PDLQ_ROUND_STOCHASTIC}, "rounding"},
      {{.format = PDLQ_FORMAT_NVFP4, .hadamard = 1}, "hadamard"},
      {{.asymmetric = 1}, "asymmetric"},
      {{.scale_search = 1}, "scale_search"},
      {{.format = PDLQ_FORMAT_NVFP4, .block = PDLQ_BLOCK_1X128}, "block"},
      {{.format = PDLQ_FORMAT_MXFP8, .numerics = PDLQ_NUMERICS_VLLM}, "numerics"},
      {{.block = PDLQ_BLOCK_ROW, .numerics = PDLQ_NUMERICS_DEEPGEMM}, "numerics"},
      {{.scale_rounding = PDLQ_ROUNDING_FLOOR}, "rounding"},
      {{.layout = PDLQ_LAYOUT_PACKED_UE8M0}, "layout"},
      {{.layout = PDLQ_LAYOUT_SWIZZLED_128X4}, "layout"},
      {{.block = PDLQ_BLOCK_ROW, .transposed = PDLQ_TRANSPOSED_ALSO}, "transposed"},
      {{.transposed = PDLQ_TRANSPOSED_ALSO, .prologue = PDLQ_PROLOGUE_RMSNORM}, "transposed"}};
  for (const auto& [recipe, word] : pairings) {
    EXPECT_TRUE(refused(try_recipe(recipe), {word}, PDLQ_ERROR_UNSUPPORTED)) << name_of(recipe);
  }
}

// The other tests discover their recipes, and would miss one that is wrongly refused.
TEST(Recipes, EveryFormatHasItsBlocks) {
  std::vector<int> blocks(static_cast<std::size_t>(count_of("format")));
  for (const Recipe& recipe : basic_recipes()) ++blocks[static_cast<std::size_t>(recipe.format)];
  std::vector<int> least = {6, 6, 6, 1, 1, 1, 2, 3};
  ASSERT_GE(blocks.size(), least.size());
  least.resize(blocks.size(), 1);
  for (std::size_t format = 0; format < blocks.size(); ++format)
    EXPECT_GE(blocks[format], least[format]) << format;
}

TEST(Contexts, ABadOptionIsRefusedByName) {
  EXPECT_TRUE(refused(try_context({.device_kind = 2}), {"device_kind"}));
  EXPECT_TRUE(refused(try_context({.device_ordinal = 1}), {"device_ordinal"}));
  EXPECT_TRUE(refused(try_context({.cpu_threads = -1}), {"cpu_threads"}));
  EXPECT_TRUE(refused(try_context({.cpu_threads = PDLQ_MAX_CPU_THREADS + 1}), {"cpu_threads"}));
  EXPECT_TRUE(refused(try_context({.device_kind = PDLQ_DEVICE_CUDA, .cpu_threads = 2}), {"cpu_threads"}));
}

TEST(Contexts, AMissingGpuIsNoDevice) {
  std::int32_t count = -1;
  ASSERT_EQ(pdlq_device_count(&count), PDLQ_OK);
  EXPECT_TRUE(refused(try_context({.device_kind = PDLQ_DEVICE_CUDA, .device_ordinal = count}), {"CUDA"},
                      PDLQ_ERROR_NO_DEVICE));
}

TEST(Errors, EachThreadKeepsItsOwnUntilItsNextFailure) {
  const pdlq_status status = try_recipe({.layout = -1});
  std::thread([] {
    EXPECT_STREQ(pdlq_last_error(), "");
    EXPECT_TRUE(refused(try_recipe({.format = -1}), {"format"}));
  }).join();
  make_context({});
  EXPECT_TRUE(refused(status, {"layout"}));
}

}  // namespace
}  // namespace pdlq::test
