// What the module is connected to: the library that the package has loaded, and the package's own objects.
#pragma once

#include "object.h"

namespace pdlq::python {

struct Library {
  decltype(&pdlq_last_error) last_error;
  decltype(&pdlq_recipe_get_traits) recipe_get_traits;
  decltype(&pdlq_output_sizes) output_sizes;
  decltype(&pdlq_workspace_size) workspace_size;
  decltype(&pdlq_quantize_group) quantize_group;
  decltype(&pdlq_amax_group) amax_group;
  decltype(&pdlq_dequantize_group) dequantize_group;
  decltype(&pdlq_describe_group) describe_group;
  decltype(&pdlq_plan_create) plan_create;
  decltype(&pdlq_plan_run) plan_run;
};

// The keywords of `connect` in _calls.py. They last as long as the process.
struct Package {
  PyObject* argument_error;
  PyObject* recipe;
  PyObject* quantized;
  PyObject* splits;
  PyObject* real;
  PyObject* sequence;
  PyObject* error_of;
  PyObject* context;
  PyObject* reader_of;
  PyObject* dtype_name;
};

inline Library library = {};
inline Package package = {};

void connect(PyObject* keywords);

inline constexpr int kCpu = -1;

// The process's context for a GPU's ordinal, or for kCpu.
const pdlq_context* context_for(int gpu, int32_t threads);

// Throws the failure that `status` reports, with this thread's message.
void check(pdlq_status status);

// Lets other threads run Python while the library works.
template <class Function, class... Arguments>
pdlq_status without_gil(Function function, Arguments... arguments) {
  PyThreadState* state = PyEval_SaveThread();
  const pdlq_status status = function(arguments...);
  PyEval_RestoreThread(state);
  return status;
}

template <class T>
T* to_pointer(PyObject* address) {
  void* pointer = PyLong_AsVoidPtr(address);
  if (pointer == nullptr && PyErr_Occurred() != nullptr) throw_python_error();
  return static_cast<T*>(pointer);
}

}  // namespace pdlq::python
