// How many threads a call should use unless told.
#pragma once

#include <string>

namespace pdlq::cpu {

// The processors' worth of time that this process's control groups allow, rounded up, or INT_MAX. `root` has
// proc and sys.
int quota_of_threads(const std::string& root);

// No more than it may run on, or has the time of: the kernel would stop them all for the rest of each period.
int available_threads();

}  // namespace pdlq::cpu
