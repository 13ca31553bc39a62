// Counts the process's calls of operator new, the library's among them, and fails one on demand.
#pragma once

#include <atomic>
#include <cstdint>

namespace pdlq::test {

struct Heap {
  std::atomic<std::int64_t> live_blocks = 0;
  std::atomic<std::int64_t> bytes_requested = 0;
  std::atomic<std::int64_t> successes_before_failure = -1;  // negative: none is to fail
};

// It stays at zero under ThreadSanitizer, which needs its own operator new.
Heap& heap();

}  // namespace pdlq::test
