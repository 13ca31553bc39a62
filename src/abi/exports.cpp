// The functions of pdlquant.h.
#include <pdlquant/pdlquant.h>

#include <algorithm>
#include <array>

#include "abi/barrier.h"
#include "abi/plan.h"
#include "abi/size_rule.h"
#include "check/formats.h"
#include "check/log.h"
#include "check/traits.h"
#include "check/validate.h"
#include "schedule/roles.h"

static_assert(PDLQ_VERSION_MAJOR == PDLQ_BUILD_MAJOR && PDLQ_VERSION_MINOR == PDLQ_BUILD_MINOR &&
                  PDLQ_VERSION_PATCH == PDLQ_BUILD_PATCH,
              "the macros in pdlquant.h must agree with the file VERSION");

namespace {

using pdlq::guarded;
using pdlq::kArguments;
using pdlq::Operation;
using pdlq::Purpose;
using pdlq::read_descriptors;
using pdlq::read_options;

pdlq::Group read_group(Operation operation, const pdlq_tensor* tensors, size_t count, size_t size,
                       Purpose purpose) {
  return check_group(operation, read_descriptors(tensors, count, size), purpose);
}

pdlq_call_options read_call(const pdlq_context* context, const pdlq_call_options* options, size_t size) {
  return kArguments.required("context", context).resolve(read_options(options, size));
}

template <class Handle, class Make>
pdlq_status create(const char* name, Handle** handle, Make make) {
  return guarded([&] {
    kArguments.required(name, handle) = nullptr;
    *handle = new Handle(make());
  });
}

}  // namespace

extern "C" {

const char* pdlq_last_error(void) { return pdlq::last_error(); }

const char* pdlq_status_name(pdlq_status status) {
  static constexpr std::array kNames = {"PDLQ_OK",
                                        "PDLQ_ERROR_INVALID_ARGUMENT",
                                        "PDLQ_ERROR_UNSUPPORTED",
                                        "PDLQ_ERROR_NO_DEVICE",
                                        "PDLQ_ERROR_OUT_OF_MEMORY",
                                        "PDLQ_ERROR_CUDA",
                                        "PDLQ_ERROR_INTERNAL"};
  return static_cast<size_t>(status) < kNames.size() ? kNames[static_cast<size_t>(status)] : "unknown status";
}

const char* pdlq_version(void) { return PDLQ_BUILD_VERSION; }

pdlq_status pdlq_context_create(const pdlq_context_options* options, size_t options_size,
                                pdlq_context** context) {
  return create("context", context, [&] { return pdlq_context(read_options(options, options_size)); });
}

void pdlq_context_destroy(pdlq_context* context) { delete context; }

pdlq_status pdlq_device_count(int32_t* count) {
  return guarded([&] { kArguments.required("count", count) = pdlq::cuda::device_count(); });
}

pdlq_status pdlq_recipe_create(const pdlq_recipe_options* options, size_t options_size,
                               pdlq_recipe** recipe) {
  return create("recipe", recipe, [&] { return pdlq::make_recipe(read_options(options, options_size)); });
}

void pdlq_recipe_destroy(pdlq_recipe* recipe) { delete recipe; }

pdlq_status pdlq_recipe_get_options(const pdlq_recipe* recipe, pdlq_recipe_options* options,
                                    size_t options_size) {
  return guarded([&] {
    pdlq::write_struct("options", options, "options_size", options_size,
                       kArguments.required("recipe", recipe).options);
  });
}

const char* pdlq_recipe_option_name(const char* field, int32_t value) {
  return field != nullptr ? pdlq::option_name(field, value) : nullptr;
}

pdlq_status pdlq_recipe_get_traits(const pdlq_recipe* recipe, pdlq_recipe_traits* traits,
                                   size_t traits_size) {
  return guarded([&] {
    pdlq::write_struct("traits", traits, "traits_size", traits_size,
                       pdlq::exported_traits(kArguments.required("recipe", recipe)));
  });
}

pdlq_status pdlq_quantize_group(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                                size_t tensor_size, const pdlq_call_options* options, size_t options_size) {
  return guarded([&] {
    const pdlq_call_options call = read_call(context, options, options_size);
    const bool only_launches = context->device && (call.flags & PDLQ_FLAG_CHECK) == 0;
    const Purpose purpose = only_launches ? Purpose::kLaunch : Purpose::kRun;
    context->run(read_group(Operation::kQuantize, tensors, count, tensor_size, purpose), call);
  });
}

pdlq_status pdlq_amax_group(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                            size_t tensor_size, const pdlq_call_options* options, size_t options_size) {
  return guarded([&] {
    const pdlq_call_options call = read_call(context, options, options_size);
    context->run(read_group(Operation::kAmax, tensors, count, tensor_size, Purpose::kRun), call);
  });
}

pdlq_status pdlq_dequantize_group(const pdlq_context* context, const pdlq_quantized* tensors, size_t count,
                                  size_t tensor_size, const pdlq_call_options* options, size_t options_size) {
  return guarded([&] {
    const pdlq_call_options call = read_call(context, options, options_size);
    context->run(pdlq::check_group(read_descriptors(tensors, count, tensor_size)), call);
  });
}

pdlq_status pdlq_output_sizes(const pdlq_tensor* tensor, size_t tensor_size, pdlq_sizes* sizes,
                              size_t sizes_size) {
  return guarded([&] {
    const pdlq::Group group = read_group(Operation::kQuantize, tensor, 1, tensor_size, Purpose::kQuery);
    pdlq::write_struct("sizes", sizes, "sizes_size", sizes_size, pdlq::output_sizes(group));
  });
}

pdlq_status pdlq_workspace_size(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                                size_t tensor_size, uint64_t* bytes) {
  return guarded([&] {
    kArguments.required("context", context);
    kArguments.required("bytes", bytes) =
        read_group(Operation::kQuantize, tensors, count, tensor_size, Purpose::kQuery).workspace_bytes;
  });
}

pdlq_status pdlq_plan_create(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                             size_t tensor_size, const pdlq_call_options* options, size_t options_size,
                             pdlq_plan** plan) {
  return create("plan", plan, [&] {
    const pdlq_call_options call = read_call(context, options, options_size);
    return pdlq_plan(*context, read_group(Operation::kQuantize, tensors, count, tensor_size, Purpose::kRun),
                     call);
  });
}

pdlq_status pdlq_plan_run(const pdlq_plan* plan, const pdlq_call_options* options, size_t options_size) {
  return guarded([&] { kArguments.required("plan", plan).run(read_options(options, options_size)); });
}

void pdlq_plan_destroy(pdlq_plan* plan) { delete plan; }

pdlq_status pdlq_describe_group(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                                size_t tensor_size, const pdlq_call_options* options, size_t options_size,
                                pdlq_launch_visitor visit, void* user) {
  return guarded([&] {
    const pdlq_call_options call = read_call(context, options, options_size);
    if (visit == nullptr) kArguments.refuse_text("visit", "NULL", "set");
    pdlq::Group group = read_group(Operation::kQuantize, tensors, count, tensor_size, Purpose::kQuery);
    const pdlq::Schedule schedule = context->schedule(group, call);
    std::vector<uint32_t> indices;
    for (size_t at = 0; at < schedule.launches.size(); ++at) {
      const pdlq::Launch& next = schedule.launches[at];
      indices.clear();
      for (const pdlq::Member& member : schedule.members_of(next))
        indices.push_back(group.items[member.item].tensor);
      indices.erase(std::ranges::unique(indices).begin(), indices.end());
      const pdlq_launch launch = {indices.data(), indices.size(), static_cast<int32_t>(next.kernel.pass()),
                                  pdlq::roles_of(schedule.launches, at, call.flags),
                                  next.kernel.variant->name};
      visit(&launch, sizeof launch, user);
    }
  });
}

pdlq_status pdlq_set_log_callback(int32_t level, pdlq_log_callback callback, void* user) {
  return guarded([&] {
    kArguments.in_range("level", level, PDLQ_LOG_OFF, PDLQ_LOG_DEBUG);
    pdlq::set_log_callback(level, callback, user);
  });
}

}  // extern "C"
