// The functions of pdlquant._native. Those that take tensors all take (tensors, recipe or dtype, keywords).
#include <new>
#include <span>

#include "dequantize.h"
#include "plan.h"

namespace pdlq::python {
namespace {

constexpr KeySet kGroupKeys = kQuantizeKeys | keys(kSplits);

Keywords keywords_with(Key key, PyObject* value, PyObject* dict, KeySet allowed) {
  Keywords keywords(dict, allowed);
  keywords.arguments[key] = unless_none(value);
  return keywords;
}

// The result of `add` for one tensor, or the list of them for a group.
template <bool kIsGroup, class Add>
Ref add_each(PyObject* tensors, const Arguments& arguments, Add add) {
  return kIsGroup ? map_group(members_of(tensors), arguments, add) : add(tensors, arguments);
}

template <bool kIsGroup>
Ref quantize(PyObject* tensors, PyObject* recipe, PyObject* dict) {
  const auto [options, arguments] =
      keywords_with(kRecipe, recipe, dict, kIsGroup ? kGroupKeys : kQuantizeKeys);
  Group group(Purpose::kRun, options);
  Ref results = kIsGroup ? group.add_all(tensors, arguments) : group.add(tensors, arguments);
  group.quantize();
  return results;
}

template <bool kIsGroup>
Ref amax(PyObject* tensors, PyObject* recipe, PyObject* dict) {
  const auto [options, arguments] = keywords_with(kRecipe, recipe, dict, kAmaxKeys);
  Group group(Purpose::kRun, options);
  Ref results = add_each<kIsGroup>(tensors, arguments,
                                   [&](PyObject* x, const Arguments& own) { return group.add_amax(x, own); });
  group.call.run(library.amax_group, group.table);
  return results;
}

template <bool kIsGroup>
Ref dequantize(PyObject* tensors, PyObject* dtype, PyObject* dict) {
  const auto [options, arguments] = keywords_with(kDtype, dtype, dict, keys(kOut, kSlots));
  Call call(Purpose::kRun, options);
  Table<pdlq_quantized> table;
  Ref results = add_each<kIsGroup>(tensors, arguments, [&](PyObject* quantized, const Arguments& own) {
    return add_quantized(call, table, quantized, own);
  });
  call.run(library.dequantize_group, table);
  return results;
}

// Gives (results, what `run` takes).
Ref plan(PyObject* tensors, PyObject* recipe, PyObject* dict) {
  const auto [options, arguments] = keywords_with(kRecipe, recipe, dict, kGroupKeys);
  Group group(Purpose::kPlan, options);
  const Ref results = group.add_all(tensors, arguments);
  return tuple_of(results, create_plan(group));
}

Ref run(PyObject* created, PyObject* flags) {
  run_plan(created, read_flags(flags));
  return Ref(Py_None);
}

// `visitor` is the address of a pdlq_launch_visitor.
Ref describe(PyObject* tensors, PyObject* recipe, PyObject* dict, PyObject* visitor) {
  const auto [options, arguments] = keywords_with(kRecipe, recipe, dict, kGroupKeys);
  Group group(Purpose::kDescribe, options);
  group.add_all(tensors, arguments);
  const pdlq_call_options settings = {.schedule = options.schedule, .flags = options.flags};
  const std::vector<pdlq_tensor>& table = group.table.descriptors;
  check_table(library.describe_group(
                  group.call.context(), table.data(), table.size(), sizeof(pdlq_tensor), &settings,
                  sizeof settings, reinterpret_cast<pdlq_launch_visitor>(to_pointer<void>(visitor)), nullptr),
              group.table.has_stacks);
  return Ref(Py_None);
}

Ref split(PyObject* fields, PyObject* index) { return carve_split(fields, to_integer("index", index)); }

// Each operand's name, with whether it may be written.
Ref operands() {
  Ref dict = Ref::adopt(PyDict_New());
  for (const Operand& operand : kOperands)
    checked(PyDict_SetItemString(dict, operand.name, operand.access == Access::kWrite ? Py_True : Py_False));
  return dict;
}

Ref connect_to(PyObject* keywords) {
  connect(keywords);
  return Ref(Py_None);
}

void set_error(const Failure& failure) {
  const Py_ssize_t size = std::ssize(failure.message);
  PyObject* error = PyObject_CallFunction(package.error_of, "iN", failure.status,
                                          PyUnicode_DecodeUTF8(failure.message.data(), size, "replace"));
  if (error != nullptr) PyErr_SetObject(type_of(error), error);
  Py_XDECREF(error);
}

template <class... Parameters>
PyObject* guarded(Ref (*function)(Parameters...), std::span<PyObject* const> given) {
  if (given.size() != sizeof...(Parameters))
    return PyErr_Format(PyExc_TypeError, "it takes %zu arguments", sizeof...(Parameters));
  try {
    return [&]<size_t... kAt>(std::index_sequence<kAt...>) {
      return function(given[kAt]...).release();
    }(std::index_sequence_for<Parameters...>());
  } catch (const Failure& failure) {
    set_error(failure);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const Raised&) {
    return nullptr;
  }
  return nullptr;
}

template <auto kFunction>
PyMethodDef method(const char* name) {
  auto* const entry = +[](PyObject*, PyObject* const* arguments, Py_ssize_t count) {
    return guarded(kFunction, {arguments, static_cast<size_t>(count)});
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry)), METH_FASTCALL, nullptr};
}

PyMethodDef methods[] = {method<connect_to>("connect"),
                         method<quantize<false>>("quantize"),
                         method<quantize<true>>("quantize_group"),
                         method<amax<false>>("amax"),
                         method<amax<true>>("amax_group"),
                         method<dequantize<false>>("dequantize"),
                         method<dequantize<true>>("dequantize_group"),
                         method<plan>("plan"),
                         method<run>("run"),
                         method<describe>("describe"),
                         method<split>("split"),
                         method<operands>("operands"),
                         method<read_capsule>("read_capsule"),
                         {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "pdlquant._native", nullptr, -1, methods};

}  // namespace
}  // namespace pdlq::python

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&pdlq::python::definition); }
