// Looking inside: the launches and their roles.
#include <algorithm>
#include <cstdlib>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

constexpr std::uint32_t kOnly = PDLQ_ROLE_ATTRIBUTE | PDLQ_ROLE_SYNC;
constexpr std::uint32_t kFirst = kOnly | PDLQ_ROLE_TRIGGER | PDLQ_ROLE_FENCE;
constexpr std::uint32_t kLast = PDLQ_ROLE_ATTRIBUTE | PDLQ_ROLE_JOIN;
constexpr std::uint32_t kMiddle = kLast | PDLQ_ROLE_TRIGGER;

using Indices = std::vector<std::uint32_t>;
using Outline = std::vector<std::pair<Indices, std::uint32_t>>;

std::vector<Launch> describe(const std::vector<Case>& cases, const Way& way,
                             const pdlq_context* context = nullptr) {
  const Group group(cases);
  Job job(group, Backend::kCpu);
  if (context != nullptr) job.context = context;
  job.options.schedule = way.schedule;
  job.options.flags = way.flags;
  std::vector<Launch> launches = job.describe();
  EXPECT_TRUE(same(group, job.read(), group.image())) << "describing must run nothing";
  return launches;
}

Outline outline(const std::vector<Launch>& launches) {
  Outline result;
  for (const Launch& launch : launches) result.emplace_back(launch.tensors, launch.roles);
  return result;
}

Outline chain(const std::vector<std::int64_t>& rows, std::uint32_t flags = 0) {
  return outline(describe(with_rows(rows), {.schedule = PDLQ_SCHEDULE_CHAIN, .flags = flags}));
}

TEST(Describe, AChainSyncsFirstAndTriggersOnAllButTheLast) {
  EXPECT_EQ(chain({}), Outline{});
  EXPECT_EQ(chain({4}), (Outline{{{0}, kOnly}}));
  EXPECT_EQ(chain({4, 4}), (Outline{{{0}, kFirst}, {{1}, kLast}}));
  EXPECT_EQ(chain({4, 4, 4}), (Outline{{{0}, kFirst}, {{1}, kMiddle}, {{2}, kLast}}));
}

TEST(Describe, RolesMovePastEmptyTensors) {
  EXPECT_EQ(chain({0, 4, 0, 4, 0}), (Outline{{{1}, kFirst}, {{3}, kLast}}));
  EXPECT_EQ(chain({0, 4, 0}), (Outline{{{1}, kOnly}}));
  EXPECT_EQ(chain({0, 0}), Outline{});
}

TEST(Describe, FlagsControlBothEdges) {
  EXPECT_EQ(chain({4, 4}, PDLQ_FLAG_TRIGGER_LAST), (Outline{{{0}, kFirst}, {{1}, kMiddle}}));
  EXPECT_EQ(chain({4, 4}, PDLQ_FLAG_SKIP_SYNC), (Outline{{{0}, kMiddle}, {{1}, kLast}}));
  EXPECT_EQ(chain({4, 4}, PDLQ_FLAG_NO_PDL), (Outline{{{0}, 0}, {{1}, 0}}));
}

TEST(Describe, SerialLaunchesHaveNoRoles) {
  EXPECT_EQ(outline(describe(with_rows({4, 4}), {.schedule = PDLQ_SCHEDULE_SERIAL})),
            (Outline{{{0}, 0}, {{1}, 0}}));
}

TEST(Describe, FusingMakesALaunchForEachRecipe) {
  std::vector<Case> cases = with_rows({4, 9, 200, 1});
  cases[1].recipe = cases[3].recipe = {.format = PDLQ_FORMAT_MXFP4};
  EXPECT_EQ(outline(describe(cases, {.schedule = PDLQ_SCHEDULE_FUSED})),
            (Outline{{{0, 2}, kFirst}, {{1, 3}, kLast}}));
}

TEST(Describe, ACallThatUsesAWorkspaceSyncsEvenUnderSkipSync) {
  for (const std::int32_t schedule : {PDLQ_SCHEDULE_CHAIN, PDLQ_SCHEDULE_FUSED}) {
    const auto launches =
        describe({simple_case({}, 4, 128), simple_case({.block = PDLQ_BLOCK_TENSOR}, 4, 128)},
                 {.schedule = schedule, .flags = PDLQ_FLAG_SKIP_SYNC});
    ASSERT_GT(launches.size(), 1U);
    EXPECT_NE(launches[0].roles & PDLQ_ROLE_SYNC, 0U);
  }
}

TEST(Describe, EveryTensorIsCastOnceAndEveryLaunchIsOrdered) {
  Random random(16);
  for (int trial = 0; trial < 60; ++trial) {
    const std::vector<Case> cases = random_group(random, 10, 4);
    const auto launches =
        describe(cases, {.schedule = trial % 2 == 0 ? PDLQ_SCHEDULE_CHAIN : PDLQ_SCHEDULE_AUTO});
    std::vector<int> casts(cases.size());
    for (const Launch& launch : launches) {
      const std::uint32_t waits =
          &launch == &launches.front() ? PDLQ_ROLE_SYNC : PDLQ_ROLE_SYNC | PDLQ_ROLE_JOIN;
      EXPECT_NE(launch.roles & waits, 0U) << trial;
      EXPECT_EQ((launch.roles & PDLQ_ROLE_TRIGGER) == 0, &launch == &launches.back()) << trial;
      if (launch.pass != PDLQ_PASS_CAST && launch.pass != PDLQ_PASS_AMAX_THEN_CAST) continue;
      for (const std::uint32_t tensor : launch.tensors) ++casts.at(tensor);
    }
    for (std::size_t t = 0; t < cases.size(); ++t) {
      EXPECT_TRUE(casts[t] == 1 || (casts[t] == 0 && cases[t].rows == 0))
          << casts[t] << " casts of " << name_of(cases[t]);
    }
  }
}

TEST(Environment, PdlqPdlZeroTurnsPdlOffForAContext) {
  setenv("PDLQ_PDL", "0", 1);
  const Context context = make_context({});
  unsetenv("PDLQ_PDL");
  EXPECT_EQ(outline(describe(with_rows({4}), {}, context.get())), (Outline{{{0}, 0}}));
}

TEST(Environment, ASwitchThatIsNeitherZeroNorOneIsRefused) {
  setenv("PDLQ_CHECK", "true", 1);
  pdlq_context* context = nullptr;
  EXPECT_TRUE(refused(pdlq_context_create(nullptr, 0, &context), {"PDLQ_CHECK", "true"}));
  unsetenv("PDLQ_CHECK");
}

TEST(Environment, AnUnknownInstructionSetIsRefused) {
  setenv("PDLQ_CPU_ISA", "sse9", 1);
  pdlq_context* context = nullptr;
  EXPECT_TRUE(refused(pdlq_context_create(nullptr, 0, &context), {"PDLQ_CPU_ISA", "sse9", "avx2"}));
  unsetenv("PDLQ_CPU_ISA");
}

}  // namespace
}  // namespace pdlq::test
