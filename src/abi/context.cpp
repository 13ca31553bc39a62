#include "abi/context.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "check/aliases.h"
#include "check/fields.h"
#include "check/log.h"
#include "check/overlaps.h"
#include "check/text.h"
#include "cpu/threads.h"
#include "cuda/host/device.h"
#include "schedule/sides.h"

namespace {

using pdlq::Fields;

constexpr uint32_t kKnownFlags =
    PDLQ_FLAG_NO_PDL | PDLQ_FLAG_TRIGGER_LAST | PDLQ_FLAG_SKIP_SYNC | PDLQ_FLAG_CHECK;

constexpr std::array<std::string_view, 3> kIsaNames = {"baseline", "avx2", "avx512"};

std::string_view from_environment(const char* name) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets it
  return text != nullptr ? text : "";
}

pdlq::cpu::Isa allowed_isa() {
  const std::string_view value = from_environment("PDLQ_CPU_ISA");
  const auto most =
      std::ranges::find(kIsaNames, value.empty() ? kIsaNames.back() : value) - kIsaNames.begin();
  if (most == std::ssize(kIsaNames))
    Fields("").refuse_text("PDLQ_CPU_ISA", value, "baseline, avx2 or avx512");
  return std::min(static_cast<pdlq::cpu::Isa>(most), pdlq::cpu::best_isa());
}

bool switch_from_environment(const char* name, bool by_default) {
  const std::string_view value = from_environment(name);
  if (value.empty()) return by_default;
  if (value != "0" && value != "1") Fields("").refuse_text(name, value, "0 or 1");
  return value == "1";
}

}  // namespace

pdlq_context::pdlq_context(const pdlq_context_options& options) {
  const Fields fields("options");
  if (options.device_kind == PDLQ_DEVICE_CPU) {
    fields.unused("device_ordinal", options.device_ordinal, "for the CPU");
    fields.in_range("cpu_threads", options.cpu_threads, 0, PDLQ_MAX_CPU_THREADS);
    cpu_threads = options.cpu_threads != 0 ? options.cpu_threads : pdlq::cpu::available_threads();
    cpu_isa = allowed_isa();
  } else if (options.device_kind == PDLQ_DEVICE_CUDA) {
    fields.in_range("device_ordinal", options.device_ordinal, 0, INT32_MAX);
    fields.unused("cpu_threads", options.cpu_threads, "for a CUDA device");
    device = pdlq::cuda::open_device(options.device_ordinal);
  } else {
    fields.refuse("device_kind", options.device_kind, "0 (the CPU) or 1 (CUDA)");
  }
  if (!switch_from_environment("PDLQ_PDL", true) || (device && !device->gpu.has_pdl))
    standing_flags |= PDLQ_FLAG_NO_PDL;
  if (switch_from_environment("PDLQ_CHECK", false)) standing_flags |= PDLQ_FLAG_CHECK;

  const char* pdl = (standing_flags & PDLQ_FLAG_NO_PDL) != 0 ? "off" : "on";
  pdlq::log(PDLQ_LOG_INFO, device ? pdlq::formatted("context: CUDA device {}, PDL {}", device->ordinal, pdl)
                                  : pdlq::formatted("context: CPU, {} threads, {}", cpu_threads,
                                                    kIsaNames[static_cast<size_t>(cpu_isa)]));
}

pdlq_call_options pdlq_context::resolve(pdlq_call_options options) const {
  const Fields fields("options");
  if (options.schedule < PDLQ_SCHEDULE_AUTO || options.schedule > PDLQ_SCHEDULE_FUSED) {
    fields.refuse("schedule", options.schedule, "0 (auto), 1 (serial), 2 (chain) or 3 (fused)");
  }
  if ((options.flags & ~kKnownFlags) != 0)
    fields.refuse("flags", options.flags, "a combination of PDLQ_FLAG_*");
  if (!device) fields.unused("stream", options.stream, "on a CPU context");
  options.flags |= standing_flags;
  if (options.schedule == PDLQ_SCHEDULE_SERIAL) options.flags |= PDLQ_FLAG_NO_PDL;
  return options;
}

// AUTO fuses: a launch costs more than finding a tensor within one.
pdlq::Schedule pdlq_context::schedule(pdlq::Group& group, const pdlq_call_options& options,
                                      bool tables_in_memory) const {
  const pdlq::Policy policy = {
      .gpu = device ? device->gpu : pdlq::Gpu{},
      .fuses = options.schedule == PDLQ_SCHEDULE_AUTO || options.schedule == PDLQ_SCHEDULE_FUSED,
      .tables_in_memory = tables_in_memory};
  pdlq::join_sides(group, policy.gpu);
  return pdlq::make_schedule(group, policy);
}

void pdlq_context::check_buffers(const pdlq::Group& group, const void* workspace) const {
  const std::vector<pdlq::Region> regions = pdlq::regions_of(group, workspace);
  pdlq::check_overlaps(regions);
  pdlq::cuda::check_reachable(device ? &*device : nullptr, regions);
}

void pdlq_context::run(pdlq::Group group, const pdlq_call_options& options) const {
  if (group.workspace_bytes != 0) {
    const Fields fields("options");
    if (options.workspace == nullptr || options.workspace_bytes < group.workspace_bytes) {
      const std::string rule = pdlq::formatted(
          "at least {} bytes for this group's dynamic whole-tensor scales (see pdlq_workspace_size)",
          group.workspace_bytes);
      if (options.workspace == nullptr) fields.refuse("workspace", options.workspace, rule);
      fields.refuse("workspace_bytes", static_cast<int64_t>(options.workspace_bytes), rule);
    }
    fields.pointer("workspace", options.workspace, sizeof(pdlq::Magnitude), true);
    pdlq::check_workspace_alias(group, options.workspace);
  }
  if ((options.flags & PDLQ_FLAG_CHECK) != 0) check_buffers(group, options.workspace);
  group.bind_workspace(options.workspace);
  if (!device) return pdlq::cpu::run(group, cpu_threads, cpu_isa);
  const pdlq::Schedule launches = schedule(group, options);
  pdlq::cuda::prepare_current_context(*device, launches);
  pdlq::cuda::run(*device, group, launches, nullptr, options.flags, options.stream);
}
