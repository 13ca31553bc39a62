// Plans, and the overlap checks that they share with PDLQ_FLAG_CHECK.
#include <algorithm>
#include <cstdlib>
#include <set>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EVERY_SCHEDULE(Plans);
PDLQ_SUITE_ON_EACH_BACKEND(Overlaps);

TEST_P(Plans, GiveTheBytesOfACallOnEveryRun) {
  Random random = seeded(14);
  const Group group(random_group(random, 80, 60));
  const Bytes expected = run_on_cpu(group);
  Job job(group, backend());
  const Stream stream(backend());
  const auto run = job.prepare({.schedule = way().schedule, .plan = true}, stream);
  EXPECT_TRUE(same(group, job.read(), group.image())) << "creating a plan must not run it";
  for (int i = 0; i < 3; ++i) {
    job.write(group.image());
    run();
    stream.wait();
    EXPECT_TRUE(same(group, job.read(), expected)) << "run " << i;
  }
}

TEST_P(Plans, OutliveTheirContextRecipesAndDescriptors) {
  constexpr Recipe kRecipe = {.format = PDLQ_FORMAT_NVFP4};
  const Group group({simple_case(kRecipe, 20, 130), simple_case(kRecipe, 3, 64, 1)});
  Job job(group, backend());
  Plan plan;
  {
    const Context context =
        make_context({.device_kind = backend() == Backend::kCpu ? PDLQ_DEVICE_CPU : PDLQ_DEVICE_CUDA});
    pdlq_recipe* recipe = nullptr;
    require(pdlq_recipe_create(&kRecipe, sizeof kRecipe, &recipe));
    job.context = context.get();
    job.options.schedule = way().schedule;
    for (pdlq_tensor& tensor : job.tensors) tensor.recipe = recipe;
    EXPECT_EQ(job.create_plan(plan), PDLQ_OK);
    pdlq_recipe_destroy(recipe);
    std::ranges::fill(job.tensors, pdlq_tensor{});
  }
  const Stream stream(backend());
  const pdlq_call_options options = {.stream = stream.get()};
  require(pdlq_plan_run(plan.get(), &options, sizeof options));
  stream.wait();
  EXPECT_TRUE(same(group, job.read(), run_on_cpu(group)));
}

TEST_P(Plans, RefuseOptionsThatBelongToTheOtherStep) {
  const Group group({simple_case({}, 4, 128)});
  Job job(group, backend());
  const auto create = [&job](const pdlq_call_options& options) {
    auto* plan = reinterpret_cast<pdlq_plan*>(1);
    const pdlq_status status = pdlq_plan_create(job.context, job.tensors.data(), 1, sizeof(pdlq_tensor),
                                                &options, sizeof options, &plan);
    EXPECT_EQ(plan, nullptr);
    return status;
  };
  EXPECT_TRUE(refused(create({.stream = job.base()}), {"stream"}));
  EXPECT_TRUE(refused(create({.workspace = job.base(), .workspace_bytes = 4}), {"workspace"}));

  Plan plan;
  require(job.create_plan(plan));
  const auto run = [&plan](const pdlq_call_options& options) {
    return pdlq_plan_run(plan.get(), &options, sizeof options);
  };
  EXPECT_TRUE(refused(run({.schedule = PDLQ_SCHEDULE_CHAIN}), {"schedule"}));
  EXPECT_TRUE(refused(run({.workspace = job.base(), .workspace_bytes = 4}), {"workspace"}));
  EXPECT_TRUE(refused(run({.flags = 16}), {"flags"}));
  EXPECT_TRUE(same(group, job.read(), group.image()));
}

Addresses addresses_in(const Job& job, const Member& member) {
  Addresses at = {};
  for (std::size_t slot = 0; slot < kSlotCount; ++slot) {
    if (member.regions[slot].bytes > 0) at[slot] = job.base() + member.regions[slot].offset;
  }
  return at;
}

TEST_P(Overlaps, AnOutputOnTheLastWordOfAnyOtherBufferIsRefused) {
  const Group group({{.recipe = {.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO},
                      .rows = 4,
                      .cols = 16,
                      .split = Split::kCounts,
                      .sizes = {2, 2},
                      .given_scale = {1, 1},
                      .amax = true},
                     {.recipe = {.block = PDLQ_BLOCK_TENSOR, .prologue = PDLQ_PROLOGUE_RMSNORM},
                      .rows = 2,
                      .cols = 8,
                      .given_amax = {1},
                      .residual = Residual::kSeparate,
                      .weight_type = PDLQ_TYPE_BF16}});
  Job job(group, backend());
  job.options.flags = PDLQ_FLAG_CHECK;
  const std::vector<pdlq_tensor> valid = job.tensors;
  const std::vector<std::pair<std::size_t, Slot>> outputs = {
      {0, kCodes},       {0, kScales}, {0, kTransposedCodes}, {0, kTransposedScales},
      {0, kGlobalScale}, {0, kAmax},   {1, kResidualOut}};
  for (const auto& [tensor, output] : outputs) {
    for (std::size_t other = 0; other < 2 * kSlotCount; ++other) {
      const Region& victim = group.members()[other / kSlotCount].regions[other % kSlotCount];
      if (victim.bytes == 0 || &victim == &group.region(tensor, output)) continue;
      Addresses at = addresses_in(job, group.members()[tensor]);
      at[output] = job.base() + victim.offset + victim.bytes - 4;
      job.tensors = valid;
      job.tensors[tensor] = tensor_at(group.members()[tensor], at);
      SCOPED_TRACE("slot " + std::to_string(output) + " on " + group.locate(victim.offset));
      Plan plan;
      EXPECT_TRUE(refused(job.create_plan(plan), {"tensors[" + std::to_string(tensor) + "]"}));
      ASSERT_TRUE(refused(job.quantize(), {"tensors[" + std::to_string(other / kSlotCount) + "]"}));
    }
  }
  EXPECT_TRUE(same(group, job.read(), group.image()));
}

TEST_P(Overlaps, StridedOutputsAreRefusedExactlyWhenTheyShareAByte) {
  Random random(15);
  const Group group({simple_case({}, 4, 8), simple_case({}, 4, 8), simple_case({}, 1, 1024)});
  Job job(group, backend());
  job.tensors.pop_back();
  int accepted = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const std::int64_t common_stride = random.between(8, 24);
    std::set<std::int64_t> bytes;
    std::int64_t total = 0;
    std::string layout;
    for (pdlq_tensor& t : job.tensors) {
      const std::int64_t start = random.between(0, 40);
      t.codes = job.base() + group.region(2, kCodes).offset + start;
      t.rows = random.between(1, 4);
      t.cols = random.between(1, 8);
      t.codes_stride = trial % 2 == 0 ? common_stride : random.between(8, 24);
      for (std::int64_t i = 0; i < t.rows * t.cols; ++i)
        bytes.insert(start + (i / t.cols * t.codes_stride) + (i % t.cols));
      total += t.rows * t.cols;
      layout += " start, rows, cols, stride " +
                testing::PrintToString(std::array{start, t.rows, t.cols, t.codes_stride});
    }
    Plan plan;
    ASSERT_EQ(job.create_plan(plan), std::ssize(bytes) == total ? PDLQ_OK : PDLQ_ERROR_INVALID_ARGUMENT)
        << layout;
    accepted += plan ? 1 : 0;
  }
  EXPECT_GT(accepted, 200);
  EXPECT_LT(accepted, 1800);
}

TEST_P(Overlaps, SlicesOfOneBufferMayInterleaveAndInputsMayBeShared) {
  const Group group({simple_case({}, 6, 256)});
  Job job(group, backend());
  pdlq_tensor left = job.tensors[0];
  left.cols = 128;
  left.input_stride = left.codes_stride = 256;
  left.scales_stride = 2;
  pdlq_tensor right = left;
  right.input = static_cast<const std::uint16_t*>(left.input) + 128;
  right.codes = static_cast<std::uint8_t*>(left.codes) + 128;
  right.scales = static_cast<float*>(left.scales) + 1;
  const Memory spare = allocate(backend(), 4096);
  pdlq_tensor twin = job.tensors[0];
  twin.codes = spare.get();
  twin.scales = spare.get() + 1536;  // It touches the codes, and shares no byte.
  job.tensors = {left, twin, right};
  EXPECT_TRUE(same(group, job.run({.flags = PDLQ_FLAG_CHECK}), run_on_cpu(group)));
}

TEST_P(Overlaps, TheWorkspaceAndTheOtherCallsAreCheckedToo) {
  const Group group({{.recipe = {.block = PDLQ_BLOCK_TENSOR},
                      .rows = 4,
                      .cols = 128,
                      .amax = true,
                      .decoded_type = PDLQ_TYPE_BF16}});
  Job job(group, backend());
  job.options.flags = PDLQ_FLAG_CHECK;
  job.options.workspace = job.quantized[0].output = job.tensors[0].codes;
  EXPECT_TRUE(refused(job.quantize(), {"tensors[0]", "codes", "workspace"}));
  EXPECT_TRUE(refused(job.dequantize(), {"tensors[0]", "codes", "output"}));
  job.tensors[0].input = job.tensors[0].amax;
  EXPECT_TRUE(refused(job.amax(), {"tensors[0]", "input", "amax"}));
  EXPECT_TRUE(same(group, job.read(), group.image()));
}

TEST(Environment, PdlqCheckMakesEveryCallOfAContextCheck) {
  setenv("PDLQ_CHECK", "1", 1);
  const Context checking = make_context({});
  unsetenv("PDLQ_CHECK");
  const Group group({simple_case({}, 4, 128), simple_case({}, 4, 128)});
  Job job(group, Backend::kCpu);
  job.context = checking.get();
  job.tensors[1].codes = job.tensors[0].codes;
  EXPECT_TRUE(refused(job.quantize(), {"tensors[0]", "tensors[1]", "codes"}));
}

}  // namespace
}  // namespace pdlq::test
