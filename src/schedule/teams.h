// The shape of a launch that holds each row in registers, or else a whole tensor.
#pragma once

#include "schedule/choice.h"

namespace pdlq {

// Gives the kernel the threads, and the cluster, that such a team needs. False if it cannot have so many.
bool hold_a_team(Kernel& kernel, const Workload& workload, const Gpu& gpu);

}  // namespace pdlq
