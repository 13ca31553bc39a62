#include "library.h"

namespace pdlq::python {

void connect(PyObject* keywords) {
  const auto take = [&](const char* name) { return Ref::adopt(PyMapping_GetItemString(keywords, name)); };
  package = {.argument_error = take("ArgumentError").release(),
             .recipe = take("Recipe").release(),
             .quantized = take("Quantized").release(),
             .splits = take("Splits").release(),
             .real = take("Real").release(),
             .sequence = take("Sequence").release(),
             .error_of = take("error_of").release(),
             .context = take("context").release(),
             .reader_of = take("reader_of").release(),
             .dtype_name = take("dtype_name").release()};

  const auto find = [address_of = take("address_of")]<class Function>(Function& function, PyObject* name) {
    function = reinterpret_cast<Function>(to_pointer<void>(invoke(address_of, name)));
  };
  find(library.last_error, "pdlq_last_error"_py);
  find(library.recipe_get_traits, "pdlq_recipe_get_traits"_py);
  find(library.output_sizes, "pdlq_output_sizes"_py);
  find(library.workspace_size, "pdlq_workspace_size"_py);
  find(library.quantize_group, "pdlq_quantize_group"_py);
  find(library.amax_group, "pdlq_amax_group"_py);
  find(library.dequantize_group, "pdlq_dequantize_group"_py);
  find(library.describe_group, "pdlq_describe_group"_py);
  find(library.plan_create, "pdlq_plan_create"_py);
  find(library.plan_run, "pdlq_plan_run"_py);
}

const pdlq_context* context_for(int gpu, int32_t threads) {
  struct Latest {
    int gpu;
    int32_t threads;
    const pdlq_context* context;
  };
  static Latest latest = {};
  if (latest.context == nullptr || latest.gpu != gpu || latest.threads != threads) {
    const Ref address = invoke(package.context, gpu == kCpu ? Ref() : number(gpu), number(threads));
    latest = {gpu, threads, to_pointer<const pdlq_context>(address)};
  }
  return latest.context;
}

void check(pdlq_status status) {
  if (status != PDLQ_OK) throw Failure{library.last_error(), status};
}

}  // namespace pdlq::python
