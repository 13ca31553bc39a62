// Each launch's part in the chain of Programmatic Dependent Launches. docs/scheduler.md gives the reasons.
#pragma once

#include <string>

#include "schedule/launch.h"

namespace pdlq {

// `flags` are PDLQ_FLAG_*, and the result is PDLQ_ROLE_*.
uint32_t roles_of(std::span<const Launch> launches, size_t index, uint32_t flags);

// Logs each launch at the debug level.
void log_launches(std::span<const Launch> launches, uint32_t flags);

}  // namespace pdlq
