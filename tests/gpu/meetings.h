// Runs a meeting, on an idle GPU or beside another kernel, and compares its bytes with the CPU's.
#pragma once

#include "gpu/neighbours.h"
#include "support/fixtures.h"

namespace pdlq::test {

// The cases take a clear and one launch, whose variant it gives. That launch starts with whatever an earlier
// kernel has left in shared memory.
inline std::string expect_exact_meeting(const std::vector<Case>& cases, bool is_crowded = false,
                                        int spared = 0) {
  const Group group(cases);
  const Bytes expected = run_on_cpu(group);
  Job job(group, Backend::kCuda);
  const std::vector<Launch> launches = job.describe();
  EXPECT_TRUE(launches.size() == 2 && launches[1].pass == PDLQ_PASS_AMAX_THEN_CAST)
      << launches.back().variant;
  const Stream stream(Backend::kCuda);
  const Stream beside(Backend::kCuda);
  for (const Way& way : {Way{}, Way{.plan = true}}) {
    const auto call = job.prepare(way, stream);
    job.write(group.image());
    litter(stream.get());
    stream.wait();
    if (is_crowded) crowd(beside.get(), 20'000, spared);
    call();
    stream.wait();
    beside.wait();
    EXPECT_TRUE(same(group, job.read(), expected)) << name_of(way);
  }
  return launches.back().variant;
}

}  // namespace pdlq::test
