// How many CTAs a launch of a chosen kernel has, and how they start to read.
#pragma once

#include "model/group.h"
#include "schedule/choice.h"

namespace pdlq {

// `resident` is resident_ctas.
uint32_t ctas_for(const Kernel& kernel, const Item& item, uint32_t resident);

// What L2 should make of what patches read.
Cache cache_for(const Kernel& kernel, const Workload& workload);

// The CTAs that ask L2 for input on a guess, in a kernel that waits for sizes.
uint16_t guessers_for(const Kernel& kernel, const Item& item);

// The cycles after which each of its first CTAs follows the last, or 0.
uint8_t stagger_for(const Launch& launch, const Gpu& gpu, bool is_dynamic);

}  // namespace pdlq
