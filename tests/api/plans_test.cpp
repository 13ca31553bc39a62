// Plans: their bytes, their lifetime and their options.
#include <algorithm>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EVERY_SCHEDULE(Plans);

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

}  // namespace
}  // namespace pdlq::test
