// Memory would rest while a clear runs and the launch after it starts. So the clear also asks L2 for the
// first of that launch's input.
#pragma once

#include <array>

#include "model/group.h"
#include "schedule/launch.h"

namespace pdlq {

// The front of each of that launch's first tensors that has one, and then empty ones.
struct HeadStart {
  struct Front {
    const uint8_t* values;
    uint32_t bytes;
  };

  std::array<Front, 6> fronts;
};

// Gives the last clear of a schedule, if it has one, its shared memory and any fetchers.
void plan_head_start(const Group& group, const Gpu& gpu, Schedule& schedule);

// Of one of the schedule's launches.
HeadStart head_start_of(const Group& group, const Schedule& schedule, const Launch& clear);

}  // namespace pdlq
