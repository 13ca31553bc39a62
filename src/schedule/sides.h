// A tensor with a Hadamard transform is an item for each output, and each would read the input for itself.
#pragma once

#include "model/group.h"
#include "schedule/launch.h"

namespace pdlq {

// Gives the plain item's work to the transposed one, wherever a kernel can do both. The group is then fit
// only for make_schedule, so any workspace must be bound first.
void join_sides(Group& group, const Gpu& gpu);

}  // namespace pdlq
