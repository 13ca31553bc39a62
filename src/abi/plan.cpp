#include "abi/plan.h"

#include "check/fields.h"
#include "check/log.h"
#include "check/text.h"
#include "cpu/backend.h"
#include "cuda/host/device.h"
#include "schedule/table.h"

namespace {

void refuse_workspace(const pdlq::Fields& fields, const pdlq_call_options& options) {
  constexpr const char* kWhen = "for a plan, which has its own workspace";
  fields.unused("workspace", options.workspace, kWhen);
  fields.unused("workspace_bytes", static_cast<int64_t>(options.workspace_bytes), kWhen);
}

}  // namespace

pdlq_plan::pdlq_plan(const pdlq_context& context, pdlq::Group group, const pdlq_call_options& options)
    : context_(context), group_(std::move(group)), flags_(options.flags) {
  const pdlq::Fields fields("options");
  refuse_workspace(fields, options);
  fields.unused("stream", options.stream, "when a plan is created; give it to pdlq_plan_run");
  context_.check_buffers(group_, nullptr);

  if (context_.device) {
    gpu_workspace_ = pdlq::cuda::allocate(*context_.device, group_.workspace_bytes);
    group_.bind_workspace(gpu_workspace_.get());
    schedule_ = context_.schedule(group_, options, /*tables_in_memory=*/true);
    pdlq::PlanTables tables = pdlq::plan_tables(group_, schedule_);
    tables_ = {pdlq::cuda::upload(*context_.device, tables.bytes), std::move(tables.links_of_launch)};
  } else {
    cpu_workspace_.resize(group_.workspace_bytes / sizeof(pdlq::Magnitude));
    group_.bind_workspace(cpu_workspace_.data());
  }
  pdlq::log(PDLQ_LOG_INFO,
            pdlq::formatted("plan: {} tensors, {} launches, {} bytes of workspace", group_.items.size(),
                            schedule_.launches.size(), group_.workspace_bytes));
}

void pdlq_plan::run(const pdlq_call_options& options) const {
  const pdlq::Fields fields("options");
  refuse_workspace(fields, options);
  fields.unused("schedule", options.schedule, "when a plan runs; give it to pdlq_plan_create");
  const uint32_t flags = context_.resolve(options).flags | flags_;
  if (!context_.device) return pdlq::cpu::run(group_, context_.cpu_threads, context_.cpu_isa);
  pdlq::cuda::prepare_current_context(*context_.device, schedule_);
  pdlq::cuda::run(*context_.device, group_, schedule_, &tables_, flags, options.stream);
}
