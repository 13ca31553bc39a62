// Python objects and errors in C++ terms, over the stable ABI.
#pragma once

#include <Python.h>
#include <pdlquant/pdlquant.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pdlq::python {

// Python's own error is set.
struct Raised {};

// Becomes a pdlquant.Error. On its way out, each layer may put a name before the message.
struct Failure {
  std::string message;
  pdlq_status status = PDLQ_ERROR_INVALID_ARGUMENT;
};

// Throws Python's error: an ArgumentError as a Failure, and any other as Raised.
[[noreturn]] void throw_python_error();

// An owned reference, or null.
class Ref {
 public:
  Ref() = default;
  explicit Ref(PyObject* borrowed) : object_(borrowed) { Py_XINCREF(object_); }
  Ref(const Ref& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  // Takes what a function of the C API returns: a new reference, or null for an error.
  static Ref adopt(PyObject* made) {
    if (made == nullptr) throw_python_error();
    Ref ref;
    ref.object_ = made;
    return ref;
  }

  operator PyObject*() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

// A constant that several owners share. Python counts them, which under its lock needs no atomics.
template <class T>
class Shared {
 public:
  Shared() = default;
  explicit Shared(std::unique_ptr<T> value)
      : owner_(Ref::adopt(PyCapsule_New(value.get(), nullptr, destroy))), value_(value.release()) {}

  const T& operator*() const { return *value_; }
  const T* operator->() const { return value_; }

 private:
  static void destroy(PyObject* owner) { delete static_cast<T*>(PyCapsule_GetPointer(owner, nullptr)); }

  Ref owner_;
  const T* value_ = nullptr;
};

template <size_t kSize>
struct Literal {
  char text[kSize] = {};

  constexpr Literal(const char (&given)[kSize]) {
    for (size_t at = 0; at < kSize; ++at) text[at] = given[at];
  }
};

// "codes"_py is that string in Python, made once.
template <Literal kLiteral>
PyObject* operator""_py() {
  static PyObject* const interned = Ref::adopt(PyUnicode_InternFromString(kLiteral.text)).release();
  return interned;
}

inline bool checked(int answer) {
  if (answer < 0) throw_python_error();
  return answer != 0;
}

inline PyObject* or_none(PyObject* object) { return object != nullptr ? object : Py_None; }
inline PyObject* unless_none(PyObject* object) { return object != Py_None ? object : nullptr; }
inline PyObject* type_of(PyObject* object) { return reinterpret_cast<PyObject*>(Py_TYPE(object)); }
inline bool is_true(PyObject* object) { return checked(PyObject_IsTrue(object)); }
inline bool is_instance(PyObject* object, PyObject* type) {
  return checked(PyObject_IsInstance(object, type));
}
inline Ref get(PyObject* object, PyObject* name) { return Ref::adopt(PyObject_GetAttr(object, name)); }
inline void set(PyObject* object, PyObject* name, PyObject* value) {
  checked(PyObject_SetAttr(object, name, or_none(value)));
}
// Of a dict, which may have a __missing__.
inline Ref entry_of(PyObject* dict, PyObject* key) {
  PyObject* known = PyDict_GetItemWithError(dict, key);
  return known != nullptr ? Ref(known) : Ref::adopt(PyObject_GetItem(dict, key));
}
inline Ref number(int64_t value) { return Ref::adopt(PyLong_FromLongLong(value)); }
inline Ref new_list() { return Ref::adopt(PyList_New(0)); }
inline void append(PyObject* list, PyObject* item) { checked(PyList_Append(list, item)); }

// A null argument stands for None.
template <class... Arguments>
Ref invoke(PyObject* function, const Arguments&... arguments) {
  return Ref::adopt(PyObject_CallFunctionObjArgs(function, or_none(arguments)..., nullptr));
}

template <class... Arguments>
Ref invoke_method(PyObject* object, PyObject* name, const Arguments&... arguments) {
  return Ref::adopt(PyObject_CallMethodObjArgs(object, name, or_none(arguments)..., nullptr));
}

template <class... Items>
Ref tuple_of(const Items&... items) {
  return Ref::adopt(PyTuple_Pack(sizeof...(items), or_none(items)...));
}

// The items of an iterable, safe from whatever code runs while they are read.
class Items {
 public:
  Items() = default;
  explicit Items(PyObject* iterable)
      : tuple_(Ref::adopt(PySequence_Tuple(iterable))), size_(PyTuple_Size(tuple_)) {}

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] PyObject* tuple() const { return tuple_; }
  PyObject* operator[](int64_t index) const {
    PyObject* item = PyTuple_GetItem(tuple_, index);
    if (item == nullptr) throw_python_error();
    return item;
  }

 private:
  Ref tuple_;
  int64_t size_ = 0;
};

// Plain values that Python keeps for the module.
template <class T>
Ref to_bytes(const std::vector<T>& values) {
  const auto size = static_cast<Py_ssize_t>(values.size() * sizeof(T));
  return Ref::adopt(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(values.data()), size));
}

template <class T>
T from_bytes(PyObject* bytes, int64_t index) {
  if (index < 0 || index >= PyBytes_Size(bytes) / static_cast<Py_ssize_t>(sizeof(T))) {
    PyErr_SetString(PyExc_IndexError, "index out of range");
    throw Raised{};
  }
  T value;
  std::memcpy(&value, PyBytes_AsString(bytes) + static_cast<size_t>(index) * sizeof value, sizeof value);
  return value;
}

std::string str(PyObject* object);
std::string repr(PyObject* object);
std::string type_name(PyObject* object);

// A caller's value for a field, refused by `name` if it is of another kind or does not fit.
int64_t to_integer(const char* name, PyObject* value, int bits = 64);
float to_float(const char* name, PyObject* value);

inline std::string spelled(std::string_view text) { return std::string(text); }
std::string spelled(std::integral auto value) { return std::to_string(value); }

template <class... Parts>
[[gnu::cold]] std::string text(const Parts&... parts) {
  std::string whole;
  ((whole += spelled(parts)), ...);
  return whole;
}

template <class... Parts>
[[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
  throw Failure{text(parts...)};
}

}  // namespace pdlq::python
