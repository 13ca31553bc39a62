#include "schedule/roles.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "check/log.h"
#include "check/text.h"

namespace pdlq {
namespace {

// Launches follow the clears in two phases, those that measure and those that only cast. Within a phase, none
// needs another's results.
Pass phase_of(const Launch& launch) {
  return launch.kernel.pass() == Pass::kAmaxThenCast ? Pass::kAmax : launch.kernel.pass();
}

// The first of a phase to depend on the earlier ones waits for them, and its fence serves the rest.
bool waits_for_earlier(std::span<const Launch> launches, size_t index) {
  if (!launches[index].depends) return false;
  const auto earlier = launches.first(index) | std::views::reverse;
  const auto latest = std::ranges::find_if(earlier, &Launch::depends);
  return latest == earlier.end() || phase_of(*latest) != phase_of(launches[index]);
}

}  // namespace

uint32_t roles_of(std::span<const Launch> launches, size_t index, uint32_t flags) {
  if ((flags & PDLQ_FLAG_NO_PDL) != 0) return 0;
  const bool syncs = waits_for_earlier(launches, index) || (index == 0 && (flags & PDLQ_FLAG_SKIP_SYNC) == 0);
  const bool is_last = index + 1 == launches.size();

  uint32_t roles = PDLQ_ROLE_ATTRIBUTE | (syncs ? PDLQ_ROLE_SYNC : PDLQ_ROLE_JOIN);
  if (!is_last || (flags & PDLQ_FLAG_TRIGGER_LAST) != 0) roles |= PDLQ_ROLE_TRIGGER;
  if (syncs && !is_last && !waits_for_earlier(launches, index + 1)) roles |= PDLQ_ROLE_FENCE;
  return roles;
}

void log_launches(std::span<const Launch> launches, uint32_t flags) {
  if (!logs(PDLQ_LOG_DEBUG)) return;
  // Indexed by PDLQ_PASS_*, and by the bits of PDLQ_ROLE_*.
  constexpr std::array kPassNames = {"cast", "clear", "amax", "amax then cast", "dequantize"};
  constexpr std::array kRoleNames = {"attribute", "sync", "trigger", "join", "fence"};
  for (size_t index = 0; index < launches.size(); ++index) {
    const Launch& launch = launches[index];
    const uint32_t roles = roles_of(launches, index, flags);
    std::string line =
        formatted("launch {}: {} by {}, {} tensors, {} CTAs, roles:{}", index,
                  kPassNames[static_cast<size_t>(launch.kernel.pass())], launch.kernel.variant->name,
                  launch.tensors, launch.grid(), roles == 0 ? " none" : "");
    for (size_t bit = 0; bit < kRoleNames.size(); ++bit) {
      if ((roles >> bit & 1U) != 0) line.append(" ").append(kRoleNames[bit]);
    }
    log(PDLQ_LOG_DEBUG, line);
  }
}

}  // namespace pdlq
