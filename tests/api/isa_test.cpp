// The CPU backend's loops are compiled for several instruction sets. The other tests run the best of them.
#include <cstdlib>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

class LesserIsa : public testing::TestWithParam<std::string> {};

// Each is only worth a test where the processor has the next.
bool has_better_than([[maybe_unused]] const std::string& isa) {
#ifdef __x86_64__
  if (isa == "avx2") return __builtin_cpu_supports("avx512bw");
  return __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

TEST_P(LesserIsa, GivesTheSameBytesInEveryRecipe) {
  if (!has_better_than(GetParam())) GTEST_SKIP() << "this processor has no better instructions";
  setenv("PDLQ_CPU_ISA", GetParam().c_str(), 1);
  const Context lesser = make_context({});
  unsetenv("PDLQ_CPU_ISA");

  Random random(40);
  std::vector<Case> cases;
  for (const Recipe& recipe : all_recipes()) {
    if (!kSanitized || random.next() % 8 == 0) cases.push_back(random_case(random, recipe, 40));
  }
  const Group group(cases);
  Job job(group, Backend::kCpu);
  job.context = lesser.get();
  EXPECT_TRUE(same(group, job.run(), run_on_cpu(group)));
}

INSTANTIATE_TEST_SUITE_P(, LesserIsa, testing::Values("baseline", "avx2"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace pdlq::test
