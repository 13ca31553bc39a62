// A group that is checked and scheduled once, with the memory that its runs need.
#pragma once

#include "abi/context.h"

struct pdlq_plan {
  pdlq_plan(const pdlq_context& context, pdlq::Group group, const pdlq_call_options& options);

  void run(const pdlq_call_options& options) const;

 private:
  pdlq_context context_;
  pdlq::Group group_;
  uint32_t flags_;
  std::vector<pdlq::Magnitude> cpu_workspace_;
  pdlq::cuda::Memory gpu_workspace_;
  pdlq::Schedule schedule_;
  pdlq::cuda::Tables tables_;
};
