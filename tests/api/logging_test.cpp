// The log and its levels.
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

// The messages of one context, one failure and one chain of three launches.
std::vector<std::pair<std::int32_t, std::string>> log_at(std::int32_t level, Backend backend) {
  const Group group(with_rows({4, 4, 4}));
  Job job(group, backend);
  std::vector<std::pair<std::int32_t, std::string>> messages;
  const pdlq_log_callback collect = [](std::int32_t of, const char* message, void* user) {
    static_cast<decltype(messages)*>(user)->emplace_back(of, message);
  };
  require(pdlq_set_log_callback(level, collect, &messages));
  make_context({});
  EXPECT_NO_THROW(job.run({.schedule = PDLQ_SCHEDULE_CHAIN}));
  job.tensors[2].rows = -1;
  EXPECT_NE(job.quantize(), PDLQ_OK);
  require(pdlq_set_log_callback(PDLQ_LOG_OFF, nullptr, nullptr));
  return messages;
}

PDLQ_SUITE_ON_EACH_BACKEND(Logging);

TEST_P(Logging, EachLevelAddsItsOwnMessages) {
  for (const std::int32_t level : {PDLQ_LOG_OFF, PDLQ_LOG_ERROR, PDLQ_LOG_INFO, PDLQ_LOG_DEBUG}) {
    std::array<int, 4> counts = {};
    for (const auto& [of, message] : log_at(level, backend())) {
      ++counts.at(static_cast<std::size_t>(of));
      if (of == PDLQ_LOG_ERROR) {
        EXPECT_NE(message.find(pdlq_last_error()), std::string::npos) << message;
      }
    }
    EXPECT_EQ(counts[PDLQ_LOG_ERROR], level >= PDLQ_LOG_ERROR ? 1 : 0);
    EXPECT_EQ(counts[PDLQ_LOG_INFO], level >= PDLQ_LOG_INFO ? 1 : 0);
    if (level < PDLQ_LOG_DEBUG || backend() == Backend::kCuda) {
      EXPECT_EQ(counts[PDLQ_LOG_DEBUG], level == PDLQ_LOG_DEBUG ? 3 : 0);
    }
  }
}

TEST(Log, AnUnknownLevelIsRefused) {
  EXPECT_TRUE(refused(pdlq_set_log_callback(4, nullptr, nullptr), {"level"}));
  EXPECT_TRUE(refused(pdlq_set_log_callback(-1, nullptr, nullptr), {"level"}));
}

}  // namespace
}  // namespace pdlq::test
