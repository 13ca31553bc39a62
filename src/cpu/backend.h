// Runs a checked group on the calling thread and a few more.
#pragma once

#include "model/group.h"

namespace pdlq::cpu {

// The instruction sets that the inner loops are compiled for. All give the same bytes.
enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512 };

Isa best_isa();

void run(const Group& group, int threads, Isa isa);

}  // namespace pdlq::cpu
