#include "cpu/threads.h"

#include <sched.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>
#include <thread>

namespace pdlq::cpu {
namespace {

// Version 2 keeps both numbers in one file. No limit is "max" there, and -1 in version 1.
int64_t quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(folder + "/cpu.max") >> quota >> period;
  std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
  std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT_MAX;
}

}  // namespace

// Each line is "number:controllers:group". A container may see its own group as the top one, under any name.
int quota_of_threads(const std::string& root) {
  int64_t least = INT_MAX;
  const std::string mounts = root + "/sys/fs/cgroup/";
  std::ifstream lines(root + "/proc/self/cgroup");
  for (std::string number, controllers, group; std::getline(lines, number, ':') &&
                                               std::getline(lines, controllers, ':') &&
                                               std::getline(lines, group);) {
    const std::string top = mounts + controllers;
    for (size_t end = group.size(); end != std::string::npos; end = group.rfind('/')) {
      group.resize(end);
      least = std::min(least, quota_in(top + group));
    }
  }
  return static_cast<int>(least);
}

int available_threads() {
  cpu_set_t allowed;
  const int processors = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                             ? CPU_COUNT(&allowed)
                             : static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  return std::min(processors, quota_of_threads(""));
}

}  // namespace pdlq::cpu
