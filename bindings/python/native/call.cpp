#include "call.h"

#include <bit>

namespace pdlq::python {
namespace {

bool is_number(PyObject* value) {
  if (PyFloat_Check(value) || PyLong_Check(value)) return true;
  return PyObject_HasAttr(value, "__dlpack__"_py) == 0 && is_instance(value, package.real);
}

// Its size is a power of two, so that a few forms serve every call.
const Buffer& workspace_of(uint64_t bytes) {
  static auto& forms = *new std::array<Buffer, 64>;
  const auto shift = static_cast<size_t>(std::bit_width((bytes - 1) / sizeof(int32_t)));
  if (forms[shift].size == 0) forms[shift].make_dense(Dtype::kInt32, {int64_t{1} << shift});
  return forms[shift];
}

}  // namespace

Ref carve(PyObject* backend, PyObject* flat, const Buffer& buffer, int64_t start) {
  return invoke_method(backend, "strided"_py, flat, buffer.shape.kept_tuple(), buffer.strides.kept_tuple(),
                       number(start));
}

void Call::enter(PyObject* backend) {
  if (entered_ == backend || purpose_ == Purpose::kDescribe) return;
  const Items begun(invoke_method(backend, "begin"_py));
  if (entered_ == nullptr) stream_ = to_pointer<void>(begun[0]);
  entered_ = Ref(backend);
  empty_ = Ref(begun[1]);
  dtypes_ = Ref(begun[2]);
}

Array Call::take(const char* name, PyObject* object, Dtypes dtypes, Access access) {
  Array array = look_at(name, object, access);
  if (!dtypes.has(array.dtype)) {
    refuse(name, " has dtype ", array.dtype == Dtype::kOther ? array.dtype_name : spelled(array.dtype),
           "; allowed: ", dtypes);
  }
  if (backend_ == nullptr) {
    backend_ = array.backend;
    gpu_ = array.gpu;
    owners_.reserve(8);
  } else if (array.backend != backend_) {
    if (array.gpu != gpu_)
      refuse(name, " is from ", str(array.backend), ", but the call is on another device: ", str(backend_));
    if (gpu_ != kCpu && str(array.backend) != str(backend_))
      refuse(name, " is from ", str(array.backend), ", but the call follows the stream of ", str(backend_));
  }
  enter(array.backend);
  owners_.push_back(array.owner);
  if (purpose_ == Purpose::kPlan) pin(name, array);
  if (access == Access::kWrite) note_written(array);
  return array;
}

void Call::pin(const char* name, const Array& array) {
  const Ref holder = invoke_method(array.backend, "pin"_py, array.object);
  if (holder == Py_None) {
    refuse(
        name, " is from ", str(array.backend),
        ", and a plan cannot follow it: it is immutable, a copy or on an unknown stream; use quantize_group");
  }
  pins_.push_back(
      tuple_of(Ref::adopt(PyUnicode_InternFromString(name)), array.object, tuple_of(holder, array.owner)));
}

void Call::note_written(const Array& array) {
  if (written_.empty() || written_.back().first != array.backend)
    written_.emplace_back(array.backend, new_list());
  append(written_.back().second, array.object);
}

Bound Call::rows(const char* name, const Array& array, Access access, bool dense) {
  const std::optional<int64_t> stride = array.row_stride();
  Bound bound = {array.address, stride.value_or(0)};
  if (!stride || (dense && *stride != 0)) {
    if (access == Access::kRead) {
      bound = copy(name, array);
    } else if (stride) {
      refuse(name, " has strides ", array.strides, "; it must be contiguous");
    } else {
      refuse(name, " ", array.strides_fault(), ", so it cannot be written in place");
    }
  }
  if (!array.shape.empty())
    bound.bytes_per_row = std::max(bound.stride, array.shape.last()) * size_of(array.dtype);
  return bound;
}

Bound Call::copy(const char* name, const Array& array) {
  if (purpose_ == Purpose::kDescribe) return {kPlaceholder};
  if (purpose_ == Purpose::kPlan)
    refuse(name, " ", array.strides_fault(), ", and a plan would not see changes through a copy");
  const Ref copied = invoke_method(array.backend, "copy"_py, array.object);
  if (copied == Py_None) refuse(name, " ", array.strides_fault(), "; pass a contiguous copy");
  hold(copied);
  return {address_of_new(copied)};
}

Bound Call::floats(const char* name, PyObject* value, int64_t count, Access access) {
  Ref object(value);
  if (access == Access::kRead && is_number(value)) {
    const Ref rounded = Ref::adopt(PyFloat_FromDouble(to_float(name, value)));
    if (purpose_ == Purpose::kDescribe) return {kPlaceholder};
    object = invoke_method(backend_, "full"_py, number(count), rounded);
    hold(object);
  }
  const Array array = take(name, object, Dtype::kFloat32, access);
  if (array.shape.product() != count)
    refuse(name, " has shape ", array.shape, "; it must hold ", count, count == 1 ? " value" : " values");
  return {.address = rows(name, array, access, true).address, .bytes_per_part = sizeof(float)};
}

const int32_t* Call::bind_sizes(Parts& parts, const Dims& shape, PyObject* offsets, PyObject* counts) {
  if (offsets != nullptr && counts != nullptr)
    refuse("offsets and counts are both given; a tensor takes only one");
  const char* name = offsets != nullptr ? "offsets" : "counts";
  const Array sizes = take(name, offsets != nullptr ? offsets : counts, Dtype::kInt32, Access::kRead);
  if (sizes.shape.size() != 1 || sizes.shape[0] == 0)
    refuse(name, " has shape ", sizes.shape, "; it must be a vector, one entry a segment");
  if (counts != nullptr && (shape.size() < 3 || shape[0] != sizes.shape[0]))
    refuse("counts has ", sizes.shape[0], " entries, so shape ", shape, " must be [that, T, K]");
  parts.kind = offsets != nullptr ? Parts::kOffsets : Parts::kCounts;
  parts.shape = sizes.shape;
  return reinterpret_cast<const int32_t*>(rows(name, sizes, Access::kRead, true).address);
}

NewArray Call::allocate(PyObject* backend, const Buffer& buffer) {
  if (purpose_ == Purpose::kDescribe) return {};
  enter(backend);
  allocated_ = true;
  NewArray made;
  if (buffer.hides_padding || (buffer.by_columns && !is_true(get(backend, "has_strides"_py)))) {
    made = allocate(backend, *buffer.flat);
    made.padded = std::exchange(made.object, carve(backend, made.object, buffer, 0));
    return made;
  }
  made.object = Ref::adopt(PyObject_Call(empty_, buffer.allocator_arguments(dtypes_), nullptr));
  made.address = address_of_new(made.object);
  if (purpose_ == Purpose::kPlan) {
    // What is watched is the holder, so that the caller may reshape a result in place.
    const Ref pinned = invoke_method(backend, "pin"_py, made.object);
    PyObject* holder = pinned == Py_None ? made.object : pinned;
    // A multiprocessing queue moves a result on the CPU. On a GPU it does not, and a run is brief.
    (gpu_ == kCpu ? pins_ : gpu_pins_).push_back(tuple_of("a result"_py, holder, holder));
  }
  return made;
}

void Call::hold(PyObject* temporary) {
  allocated_ = true;
  temporaries_.emplace_back(temporary);
}

pdlq_call_options Call::prepare(uint64_t workspace_bytes) {
  pdlq_call_options settings = {stream_, nullptr, workspace_bytes, options_.schedule, options_.flags};
  if (workspace_bytes != 0) {
    const NewArray workspace = allocate(backend_, workspace_of(workspace_bytes));
    hold(workspace.object);
    settings.workspace = reinterpret_cast<void*>(workspace.address);
  }
  // The caller's promise cannot cover our copies, nor memory that an allocator has just recycled.
  if (allocated_) settings.flags &= ~uint32_t{PDLQ_FLAG_SKIP_SYNC};
  return settings;
}

void Call::finish(pdlq_status status, bool has_stacks) {
  if (backend_ != nullptr && is_true(get(backend_, "needs_finish"_py))) {
    const Ref temporaries = new_list();
    for (const Ref& temporary : temporaries_) append(temporaries, temporary);
    invoke_method(backend_, "finish"_py, temporaries);
  }
  check_table(status, has_stacks);
  for (const auto& [backend, arrays] : written_) invoke_method(backend, "mark_written"_py, arrays);
}

void check_table(pdlq_status status, bool has_stacks) {
  if (status == PDLQ_OK) return;
  throw Failure{text(library.last_error(), has_stacks ? " (each matrix of a stack counts as a tensor)" : ""),
                status};
}

}  // namespace pdlq::python
