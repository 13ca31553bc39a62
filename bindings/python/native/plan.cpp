#include "plan.h"

namespace pdlq::python {
namespace {

enum PinField { kName, kWatched };

// Gives (pins, their arrays, a digest of where each lies).
Ref watch(const std::vector<Ref>& pins) {
  Ref kept = new_list();
  Ref arrays = new_list();
  std::vector<uint64_t> digests;
  for (const Ref& pin : pins) {
    PyObject* array = PyTuple_GetItem(pin, kWatched);
    append(kept, pin);
    append(arrays, array);
    digests.push_back(*whereabouts(array, true));
  }
  return tuple_of(Items(kept).tuple(), Items(arrays).tuple(), to_bytes(digests));
}

// Arrays that only Python can look at take microseconds each, so those are looked at only under `check`.
void expect_unmoved(const Items& watched, bool checks) {
  const Items arrays(watched[1]);
  PyObject* digests = watched[2];
  for (int64_t index = 0; index < arrays.size(); ++index) {
    const std::optional<uint64_t> now = whereabouts(arrays[index], checks);
    if (now && *now != from_bytes<uint64_t>(digests, index)) {
      refuse(str(Items(Items(watched[0])[index])[kName]),
             " has moved, or changed its type or shape, since the plan was made; make a new plan");
    }
  }
}

}  // namespace

Ref create_plan(Group& group) {
  const Call& call = group.call;
  const Ref state = tuple_of(number(call.options().flags), watch(call.pins()), watch(call.gpu_pins()));
  const pdlq_call_options settings = {.schedule = call.options().schedule, .flags = call.options().flags};
  const std::vector<pdlq_tensor>& tensors = group.table.descriptors;
  pdlq_plan* plan = nullptr;
  check_table(without_gil(library.plan_create, call.context(), tensors.data(), tensors.size(),
                          sizeof(pdlq_tensor), &settings, sizeof settings, &plan),
              group.table.has_stacks);
  group.relabel_reused();
  return tuple_of(Ref::adopt(PyLong_FromVoidPtr(plan)), call.backend(), state);
}

void run_plan(PyObject* created, uint32_t flags) {
  const Items plan(created);
  const Items state(plan[2]);
  pdlq_call_options settings = {.flags = flags};
  if (plan[1] != Py_None) settings.stream = to_pointer<void>(Items(invoke_method(plan[1], "begin"_py))[0]);
  const bool checks = ((flags | to_integer("flags", state[0])) & PDLQ_FLAG_CHECK) != 0;
  expect_unmoved(Items(state[1]), checks);
  if (checks) expect_unmoved(Items(state[2]), checks);
  check(without_gil(library.plan_run, to_pointer<const pdlq_plan>(plan[0]), &settings, sizeof settings));
}

}  // namespace pdlq::python
