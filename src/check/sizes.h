// The memory that an item's outputs cover.
#pragma once

#include "model/group.h"

namespace pdlq {

// `count` runs of `bytes` each, whose starts are `pitch` apart. Pages may repeat them.
struct Runs {
  int64_t count = 0;
  int64_t bytes = 0;
  int64_t pitch = 0;
  int64_t repeats = 1;
  int64_t repeat_pitch = 0;

  static Runs flat(int64_t bytes) { return {1, bytes, bytes}; }
  [[nodiscard]] int64_t span() const {
    return count == 0 || bytes == 0 ? 0 : (repeats - 1) * repeat_pitch + (count - 1) * pitch + bytes;
  }
};

struct OutputRuns {
  Runs codes;
  Runs scales;
};

OutputRuns plain_runs(const Item& item);
OutputRuns transposed_runs(const Item& item);
Runs zero_point_runs(const Item& item);

// For the items of one tensor.
pdlq_sizes output_sizes(const Group& group);

}  // namespace pdlq
