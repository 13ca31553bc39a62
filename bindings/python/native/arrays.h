// Any library's array, as C sees it.
#pragma once

#include <array>
#include <optional>

#include "dims.h"
#include "dlpack.h"
#include "library.h"

namespace pdlq::python {

enum class Dtype {
  kBfloat16,
  kFloat16,
  kFloat32,
  kInt32,
  kE4m3,
  kE5m2,
  kE8m0,
  kE2m1x2,
  kInt8,
  kUint8,
  kInt64,
  kOther
};

struct DtypeRow {
  const char* name;
  dlpack::Type type;
  int32_t library_type = 0;  // PDLQ_TYPE_*
};

// In the order of Dtype.
inline constexpr std::array<DtypeRow, static_cast<size_t>(Dtype::kOther)> kDtypes = {{
    {"bfloat16", {4, 16, 1}, PDLQ_TYPE_BF16},
    {"float16", {2, 16, 1}, PDLQ_TYPE_FP16},
    {"float32", {2, 32, 1}, PDLQ_TYPE_FP32},
    {"int32", {0, 32, 1}, PDLQ_TYPE_INT32},
    {"float8_e4m3fn", {10, 8, 1}},
    {"float8_e5m2", {12, 8, 1}},
    {"float8_e8m0fnu", {14, 8, 1}},
    {"float4_e2m1fn_x2", {17, 4, 2}},
    {"int8", {0, 8, 1}},
    {"uint8", {1, 8, 1}},
    {"int64", {0, 64, 1}, PDLQ_TYPE_INT64},
}};

constexpr const DtypeRow& row_of(Dtype dtype) { return kDtypes[static_cast<size_t>(dtype)]; }

constexpr int size_of(Dtype dtype) { return row_of(dtype).type.bits * row_of(dtype).type.lanes / 8; }
constexpr int32_t library_type(Dtype dtype) { return row_of(dtype).library_type; }

// By torch's name.
Dtype dtype_named(std::string_view name);
PyObject* name_of(Dtype dtype);

class Dtypes {
 public:
  constexpr Dtypes(std::initializer_list<Dtype> members) {
    for (const Dtype member : members) bits_ |= 1U << static_cast<int>(member);
  }
  constexpr Dtypes(Dtype member) : Dtypes({member}) {}

  [[nodiscard]] constexpr bool has(Dtype member) const {
    return (bits_ >> static_cast<int>(member) & 1U) != 0;
  }
  constexpr Dtypes operator|(Dtypes other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  uint32_t bits_ = 0;
};

std::string spelled(Dtypes dtypes);

inline constexpr Dtypes kFloats = {Dtype::kBfloat16, Dtype::kFloat16, Dtype::kFloat32};

enum class Access { kRead, kWrite };

// The address holds for as long as `owner` lives.
struct Array {
  Ref object;
  Ref owner;
  Ref backend;  // its library on its device: a Backend of _arrays
  int gpu = kCpu;
  uintptr_t address = 0;
  Dtype dtype = Dtype::kOther;
  Dims shape;
  Dims strides;            // in elements
  std::string obstacle;    // why the bytes are not the values, whatever the strides
  std::string dtype_name;  // of kOther

  // The elements from one row to the next, 0 if dense, or nothing where no one stride describes the rows.
  [[nodiscard]] std::optional<int64_t> row_stride() const;
  [[nodiscard]] std::string strides_fault() const;
  void expect_shape(const char* name, const Dims& wanted) const;
};

// Refuses by `name` what is no array, or one that must not be written.
Array look_at(const char* name, PyObject* object, Access access);

// The address of an array that a backend has just made.
uintptr_t address_of_new(PyObject* object);

// A digest of where an array's values lie. Nothing where that takes Python to find out, unless `at_any_cost`.
std::optional<uint64_t> whereabouts(PyObject* object, bool at_any_cost);

// A DLPack capsule as (address, dtype, shape, strides, bytes of an element, flags). Before 1.0, flags is
// None.
Ref read_capsule(PyObject* capsule);

}  // namespace pdlq::python
