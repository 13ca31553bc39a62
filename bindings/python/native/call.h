// One call into the library: its arrays become addresses on one device, and stay alive until it is made.
//
// C cannot see an array's type, extent or device, so those are checked here. The library checks all the rest.
#pragma once

#include "library.h"
#include "table.h"

namespace pdlq::python {

enum class Purpose {
  kRun,
  kPlan,      // binds only to the caller's own memory, and pins all of it
  kDescribe,  // neither copies nor allocates, since describing follows no pointer
};

struct NewArray {
  Ref object;
  Ref padded;  // the array beneath one that hides its padding
  uintptr_t address = kPlaceholder;
};

// `buffer`'s form over a flat array, from element `start` on.
Ref carve(PyObject* backend, PyObject* flat, const Buffer& buffer, int64_t start);

class Call {
 public:
  Call(Purpose purpose, const Options& options) : purpose_(purpose), options_(options) {}

  // Looks at an array, which must have one of `dtypes` and lie with the call's first.
  Array take(const char* name, PyObject* object, Dtypes dtypes, Access access);

  // The rows of an array that was taken for `access`. Those to read are copied if C cannot address them.
  Bound rows(const char* name, const Array& array, Access access, bool dense = false);

  // One float32 for each part. To read, a number will do.
  Bound floats(const char* name, PyObject* value, int64_t count, Access access);

  // Binds whichever of the offsets and counts is given. Both may be null.
  template <class Descriptor>
  Parts segments(Descriptor& descriptor, const Dims& shape, PyObject* offsets, PyObject* counts) {
    Parts parts;
    if (offsets == nullptr && counts == nullptr) return parts;
    (offsets != nullptr ? descriptor.offsets : descriptor.counts) = bind_sizes(parts, shape, offsets, counts);
    descriptor.segments = parts.count();
    return parts;
  }

  NewArray allocate(PyObject* backend, const Buffer& buffer);

  // Keeps an array that the call has made for itself until the work is done.
  void hold(PyObject* temporary);

  template <class Descriptor, class Function>
  void run(Function function, const Table<Descriptor>& table, uint64_t workspace_bytes = 0) {
    const pdlq_call_options settings = prepare(workspace_bytes);
    finish(without_gil(function, context(), table.descriptors.data(), table.descriptors.size(),
                       sizeof(Descriptor), &settings, sizeof settings),
           table.has_stacks);
  }

  [[nodiscard]] Purpose purpose() const { return purpose_; }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const pdlq_context* context() const { return context_for(gpu_, options_.threads); }
  [[nodiscard]] PyObject* backend() const { return backend_; }  // of the first array; null if there is none

  // Of a plan: (name, the array to watch, what holds its memory) for each array. Its own arrays on a GPU are
  // apart.
  [[nodiscard]] const std::vector<Ref>& pins() const { return pins_; }
  [[nodiscard]] const std::vector<Ref>& gpu_pins() const { return gpu_pins_; }

 private:
  void enter(PyObject* backend);
  void pin(const char* name, const Array& array);
  void note_written(const Array& array);
  Bound copy(const char* name, const Array& array);
  const int32_t* bind_sizes(Parts& parts, const Dims& shape, PyObject* offsets, PyObject* counts);
  pdlq_call_options prepare(uint64_t workspace_bytes);
  void finish(pdlq_status status, bool has_stacks);

  Purpose purpose_;
  Options options_;
  Ref backend_;
  int gpu_ = kCpu;
  void* stream_ = nullptr;

  // The backend of the latest array, and what its `begin` gave. On the CPU a call may have several.
  Ref entered_;
  Ref empty_;
  Ref dtypes_;

  bool allocated_ = false;
  std::vector<Ref> owners_;
  std::vector<Ref> temporaries_;
  std::vector<std::pair<Ref, Ref>> written_;  // backends, each with a list of its arrays
  std::vector<Ref> pins_;
  std::vector<Ref> gpu_pins_;
};

// As `check`, for a status of a function that took a table.
void check_table(pdlq_status status, bool has_stacks);

}  // namespace pdlq::python
