#include "cpu/threads.h"

#include <gtest/gtest.h>

#include <climits>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

namespace pdlq::cpu {
namespace {

int quota_with(const std::map<std::string, std::string>& files) {
  std::string root = testing::TempDir() + "pdlq_quota_XXXXXX";
  if (mkdtemp(root.data()) == nullptr) throw std::runtime_error("no temporary folder");
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = std::filesystem::path(root) / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }
  const int quota = quota_of_threads(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(Quota, IsAContainersRoundedUp) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "250000 100000"}}), 3);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "1000 100000"}}), 1);
}

TEST(Quota, IsTheLeastOfAGroupAndThoseAboveIt) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/jobs/a:b/step"},
                        {"sys/fs/cgroup/jobs/cpu.max", "800000 100000"},
                        {"sys/fs/cgroup/jobs/a:b/cpu.max", "400000 100000"},
                        {"sys/fs/cgroup/jobs/a:b/step/cpu.max", "max 100000"},
                        {"sys/fs/cgroup/jobs/other/cpu.max", "100000 100000"}}),
            4);
}

TEST(Quota, IsFoundInVersionOneUnderTheHostsNameForTheGroup) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"}}),
            2);
}

TEST(Quota, MayBeAbsent) {
  EXPECT_EQ(quota_with({}), INT_MAX);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}), INT_MAX);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "4:cpu:/"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            INT_MAX);
}

}  // namespace
}  // namespace pdlq::cpu
