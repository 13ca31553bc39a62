// The GoogleTest side of the harness.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <ostream>
#include <string>
#include <vector>

#include "support/job.h"

#define PDLQ_SKIP_WITHOUT_GPU() \
  if (!::pdlq::test::has_gpu()) GTEST_SKIP() << "needs a CUDA device, and a build with the CUDA backend"

// Declare a suite whose tests run on each backend: under every schedule, or under the default alone.
#define PDLQ_SUITE_ON(suite, targets)                              \
  using suite = OnTarget; /* NOLINT(bugprone-macro-parentheses) */ \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(targets), testing::PrintToStringParamName())
#define PDLQ_SUITE_ON_EVERY_SCHEDULE(suite) PDLQ_SUITE_ON(suite, targets_under(kSchedules))
#define PDLQ_SUITE_ON_EACH_BACKEND(suite) PDLQ_SUITE_ON(suite, targets_under(std::span(kSchedules).first(1)))

namespace pdlq::test {

#ifdef __has_feature
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define PDLQ_TEST_SANITIZED
#endif
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define PDLQ_TEST_SANITIZED
#endif

#ifdef PDLQ_TEST_SANITIZED
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

struct Target {
  Backend backend;
  std::int32_t schedule;
};
std::ostream& operator<<(std::ostream& out, const Target& target);
std::vector<Target> targets_under(std::span<const std::int32_t> schedules);

testing::AssertionResult same(const Group& group, const Bytes& actual, const Bytes& expected);

// The call failed with this status, and its message holds each of the words.
testing::AssertionResult refused(pdlq_status status, std::initializer_list<std::string> words,
                                 pdlq_status expected = PDLQ_ERROR_INVALID_ARGUMENT);

// The GPU leaves the CPU's image, whichever way it runs the group.
testing::AssertionResult gpu_equals_cpu(const Group& group, const std::vector<Way>& ways = every_way(),
                                        Placement placement = Placement::kGuarded);

// The buffers of a group that has run.
class Result {
 public:
  Result(const std::vector<Case>& cases, Target target, Operation operation = Operation::kQuantize)
      : group_(cases, operation), image_(Job(group_, target.backend).run({.schedule = target.schedule})) {}

  [[nodiscard]] Bytes bytes(Slot slot, std::size_t tensor = 0) const {
    return group_.read(image_, tensor, slot);
  }
  [[nodiscard]] std::vector<float> floats(Slot slot, std::size_t tensor = 0) const {
    return group_.read<float>(image_, tensor, slot);
  }

  // Decoded by the header's formulas, from dense, row-major outputs without segments.
  [[nodiscard]] std::vector<float> code_values(std::size_t tensor = 0) const;
  [[nodiscard]] std::vector<float> scale_values(std::size_t tensor = 0) const;
  [[nodiscard]] std::vector<float> scale_of_each_value(std::size_t tensor = 0) const;
  [[nodiscard]] float global_scale(std::size_t tensor = 0) const;

  // A dense buffer of bf16, fp16 or fp32.
  [[nodiscard]] std::vector<float> widened(Slot slot, std::int32_t type, std::size_t tensor = 0) const;

 private:
  Group group_;
  Bytes image_;
};

class OnTarget : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  static Backend backend() { return GetParam().backend; }
  static Way way() { return {.schedule = GetParam().schedule}; }
  static Result quantize(const std::vector<Case>& cases) { return {cases, GetParam()}; }

  // The target leaves expected_image(), to the last guard byte.
  static testing::AssertionResult is_exact(const std::vector<Case>& cases,
                                           Placement placement = Placement::kGuarded);

  // Differs between schedules, so that together they cover more random cases.
  static Random seeded(std::uint64_t seed) {
    return Random((seed * 4) + static_cast<std::uint64_t>(way().schedule));
  }
};

class OnGpu : public testing::Test {
 protected:
  void SetUp() override { PDLQ_SKIP_WITHOUT_GPU(); }
};

}  // namespace pdlq::test
