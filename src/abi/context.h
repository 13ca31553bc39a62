// A context, and how a checked group runs on it.
#pragma once

#include <optional>

#include "cpu/backend.h"
#include "cuda/host/backend.h"
#include "schedule/planner.h"

struct pdlq_context {
  explicit pdlq_context(const pdlq_context_options& options);

  // Checks a call's options, and adds the flags that the environment and the device call for.
  [[nodiscard]] pdlq_call_options resolve(pdlq_call_options options) const;

  // Any workspace must be bound first, since this changes the group: see schedule/sides.h.
  [[nodiscard]] pdlq::Schedule schedule(pdlq::Group& group, const pdlq_call_options& options,
                                        bool tables_in_memory = false) const;

  // The checks of PDLQ_FLAG_CHECK.
  void check_buffers(const pdlq::Group& group, const void* workspace) const;

  void run(pdlq::Group group, const pdlq_call_options& options) const;

  std::optional<pdlq::cuda::Device> device;  // none: the CPU
  int cpu_threads = 0;
  pdlq::cpu::Isa cpu_isa = pdlq::cpu::Isa::kBaseline;
  uint32_t standing_flags = 0;
};
