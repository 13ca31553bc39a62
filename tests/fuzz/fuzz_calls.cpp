// libFuzzer target: options, descriptors and struct sizes, through every call that does work. Beyond what the
// sanitizers find, it holds the library to its promises: a refusal has a message and writes nothing, a plan
// gives the bytes of a call, and whatever was quantized can be decoded.
#include <pdlquant/pdlquant.h>

#include <cstdio>
#include <cstdlib>
#include <deque>

#include "../support/stored.h"
#include "choices.h"
#include "member.h"

namespace fuzz {
namespace {

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s (last error: %s)\n", promise, pdlq_last_error());
  std::abort();
}

bool accepted(pdlq_status status) {
  require(status >= PDLQ_OK && status <= PDLQ_ERROR_NO_DEVICE, "a call succeeds or is refused");
  require(status == PDLQ_OK || *pdlq_last_error() != '\0', "a refusal has a message");
  return status == PDLQ_OK;
}

class Trial {
 public:
  Trial(Choices& choose, const pdlq_context* context)
      : choose_(choose), context_(context), wire_(choose.wire<pdlq_tensor>()) {
    for (int count = choose.up_to(4); count > 0; --count) {
      tensors_.push_back(members_.emplace_back(choose, wire_).tensor());
    }
  }

  void run() {
    uint64_t workspace_bytes = 0;
    accepted(call(pdlq_workspace_size, &workspace_bytes));
    describe();
    if (std::ranges::any_of(members_, &Member::too_large) || workspace_bytes > (1 << 20)) return;

    const Memory before = memory();
    if (!quantize(workspace_bytes)) {
      require(memory() == before, "a refused call writes nothing");
      return;
    }
    require(std::ranges::all_of(members_, &Member::measured), "a call refuses what the size query does");
    const Memory after = memory();
    for (size_t i = 0; i < members_.size(); ++i) members_[i].restore(before[i]);
    run_plan();
    require(memory() == after, "a plan gives the bytes of a call, under any schedule");
    for (Member& member : members_) dequantize(member);
    amax();
  }

 private:
  using Memory = std::vector<std::vector<Bytes>>;

  [[nodiscard]] Memory memory() const {
    Memory copy;
    for (const Member& member : members_) copy.push_back(member.buffers());
    return copy;
  }

  template <class Function, class... Rest>
  pdlq_status call(Function function, Rest... rest) {
    Bytes sent = wire_.pack<pdlq_tensor>(tensors_);
    return function(context_, as<pdlq_tensor>(sent), tensors_.size(), wire_.size, rest...);
  }

  Bytes fuzzed_options(pdlq_call_options options = {}) {
    options.schedule = choose_.number<int32_t>(PDLQ_SCHEDULE_FUSED);
    options.flags = choose_.number<uint32_t>(2 * PDLQ_FLAG_CHECK - 1);
    return choose_.wire<pdlq_call_options>().pack_one(options);
  }

  void describe() {
    const pdlq_launch_visitor visit = [](const pdlq_launch* launch, size_t /*size*/, void* count) {
      for (const uint32_t index : std::span(launch->tensors, launch->tensor_count)) {
        require(index < *static_cast<size_t*>(count), "a launch names tensors of its group");
      }
    };
    Bytes options = fuzzed_options();
    size_t count = tensors_.size();
    accepted(call(pdlq_describe_group, as<pdlq_call_options>(options), options.size(), visit, &count));
  }

  bool quantize(uint64_t workspace_bytes) {
    Bytes workspace(choose_.rarely() ? workspace_bytes / 2 : workspace_bytes, 0xFF);
    Bytes options = fuzzed_options({.workspace = workspace.data(), .workspace_bytes = workspace.size()});
    return accepted(call(pdlq_quantize_group, as<pdlq_call_options>(options), options.size()));
  }

  void run_plan() {
    const pdlq_call_options options{.schedule = choose_.up_to(PDLQ_SCHEDULE_FUSED)};
    pdlq_plan* plan = nullptr;
    require(accepted(call(pdlq_plan_create, &options, sizeof options, &plan)),
            "a plan takes what a call does");
    Bytes run_options = fuzzed_options();
    if (!accepted(pdlq_plan_run(plan, as<pdlq_call_options>(run_options), run_options.size()))) {
      require(accepted(pdlq_plan_run(plan, nullptr, 0)), "a plan is usable after a refusal");
    }
    pdlq_plan_destroy(plan);
  }

  void dequantize(Member& member) {
    const pdlq_tensor& t = member.tensor();
    pdlq_quantized q = pdlq::test::stored_by(t);
    q.output_type = PDLQ_TYPE_BF16 + choose_.up_to(2);
    q.rows = member.decoded_rows();
    q.cols = t.cols / member.input_width();
    q.output_stride = member.stride(q.cols);
    q.output = member.matrix(q.rows, q.cols, q.output_stride, q.output_type);
    if (member.too_large()) return;
    const bool decoded = accepted(pdlq_dequantize_group(context_, &q, 1, sizeof q, nullptr, 0));
    const bool complete = t.codes != nullptr && t.scales != nullptr && t.given_scale == nullptr;
    require(decoded || !complete || q.output_stride != 0, "what was quantized can be decoded");

    // Cut short, the descriptor would stand for other buffers, unless all that it loses is zero.
    const Wire wire = choose_.wire<pdlq_quantized>();
    const pdlq_quantized received = wire.received(q);
    if (std::memcmp(&received, &q, sizeof q) != 0 && wire.size > offsetof(pdlq_quantized, scales)) return;
    Bytes sent = wire.pack_one(q);
    Bytes options = fuzzed_options();
    accepted(pdlq_dequantize_group(context_, as<pdlq_quantized>(sent), 1, wire.size,
                                   as<pdlq_call_options>(options), options.size()));
  }

  void amax() {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      pdlq_tensor& t = tensors_[i];
      t.amax = members_[i].block<float>(4 * std::max<int64_t>(t.segments, 1), 4);
      if (members_[i].too_large()) return;
      if (choose_.rarely()) continue;
      t.given_scale = t.given_amax = t.transposed_given_scale = t.transposed_given_amax = nullptr;
      t.share_id = 0;
      if (choose_.often()) t.recipe = nullptr;
    }
    Bytes options = fuzzed_options();
    accepted(call(pdlq_amax_group, as<pdlq_call_options>(options), options.size()));
  }

  Choices& choose_;
  const pdlq_context* context_;
  Wire wire_;
  std::deque<Member> members_;
  std::vector<pdlq_tensor> tensors_;
};

}  // namespace
}  // namespace fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::Choices choose(data, size);
  const pdlq_context_options where{choose.number<int32_t>(0), choose.number<int32_t>(0),
                                   choose.number<int32_t>(3)};
  fuzz::Bytes sent = choose.wire<pdlq_context_options>().pack_one(where);
  pdlq_context* context = nullptr;
  // A context that is refused stays NULL, which every call must refuse in turn.
  fuzz::accepted(pdlq_context_create(fuzz::as<pdlq_context_options>(sent), sent.size(), &context));
  fuzz::Trial(choose, context).run();
  pdlq_context_destroy(context);
  return 0;
}
