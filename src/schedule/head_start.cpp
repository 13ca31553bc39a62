#include "schedule/head_start.h"

#include <algorithm>

#include "schedule/choice.h"
#include "schedule/tuning.h"

namespace pdlq {
namespace {

// Under counts, or with wide gaps between the rows, most of its bytes would never be read.
int64_t useful_bytes(const Item& item) {
  const int64_t width = int64_t{item.job.cols} * item.scheme.recipe.input_width();
  const int rows = input_rows(item.scheme, item.job);
  if (item.scheme.segments == Segments::kCounts || rows == 0 || item.job.values_stride > 2 * width) return 0;
  return ((rows - 1) * item.job.values_stride + width) * size_of(item.scheme.type);
}

HeadStart fronts_of(const Group& group, std::span<const Member> members) {
  HeadStart start{};
  int64_t left = tuning::kHeadStartBytes;
  auto* front = start.fronts.begin();
  for (const Member& member : members) {
    const Item& item = group.items[member.item];
    const int64_t bytes = std::min(useful_bytes(item), left);
    if (bytes != 0) *front++ = {item.job.values, static_cast<uint32_t>(bytes)};
    left -= bytes;
    if (left == 0 || front == start.fronts.end()) break;
  }
  return start;
}

}  // namespace

void plan_head_start(const Group& group, const Gpu& gpu, Schedule& schedule) {
  const auto is_clear = [](const Launch& launch) { return launch.kernel.pass() == Pass::kClear; };
  const auto next = std::ranges::find_if_not(schedule.launches, is_clear);
  if (!gpu.has_pdl || next == schedule.launches.begin() || next == schedule.launches.end()) return;
  Launch& clear = next[-1];
  // A multiprocessor divides its memory between shared memory and L1 only while it is idle. Under another
  // split than theirs, the next launch's CTAs would crowd onto those that the clear leaves alone, and take
  // microseconds longer. The driver chooses the split that holds as many CTAs as can run.
  const int at_once = resident_threads(clear.kernel.variant->registers) / clear.kernel.tiling.threads;
  clear.shared_bytes = at_least(shared_bytes_in_use(*next, gpu) / at_once - kDriverSharedBytes, 0);

  // An amax comes to the front last, and would read it again.
  if (clear.table == TableForm::kMemory || next->kernel.pass() == Pass::kAmax) return;
  int64_t input = 0;
  for (const Member& member : schedule.members_of(*next)) input += useful_bytes(group.items[member.item]);
  if (input < tuning::kLeastHeadStartInput) return;
  uint32_t bytes = 0;
  for (const HeadStart::Front& front : fronts_of(group, schedule.members_of(*next)).fronts)
    bytes += front.bytes;
  // The few CTAs that would fetch a list of short tensors take longer than they save.
  if (bytes < tuning::kHeadStartBytes / 2) return;
  clear.fetchers = (bytes + tuning::kFetcherBytes - 1) / tuning::kFetcherBytes;
}

HeadStart head_start_of(const Group& group, const Schedule& schedule, const Launch& clear) {
  if (clear.fetchers == 0) return {};
  const Launch& next = schedule.launches[static_cast<size_t>(&clear - schedule.launches.data()) + 1];
  return fronts_of(group, schedule.members_of(next));
}

}  // namespace pdlq
