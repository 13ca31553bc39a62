// Prints the name of each variant that stages values in shared memory, and the least of that memory which the
// planner sets aside for the driver and the kernel's own variables.
#include <algorithm>
#include <iostream>

#include "schedule/choice.h"
#include "schedule/variants.h"

namespace pdlq {
namespace {

int least_reserve(const Variant& variant) {
  int least = INT32_MAX;
  for (const Segments segments : {Segments::kNone, Segments::kOffsets, Segments::kCounts}) {
    if (variant.takes(segments))
      least = std::min(least, reserved_shared_bytes({&variant, {.segments = segments}, variant.tiling}));
  }
  return least;
}

}  // namespace
}  // namespace pdlq

int main() {
  for (const pdlq::Variant& variant : pdlq::variants::kAll) {
    if (variant.tiling.stages()) std::cout << variant.name << ' ' << pdlq::least_reserve(variant) << '\n';
  }
}
