#include "arrays.h"

#include <unordered_map>

namespace pdlq::python {
namespace {

Dtype dtype_of(dlpack::Type type) {
  return static_cast<Dtype>(std::ranges::find(kDtypes, type, &DtypeRow::type) - kDtypes.begin());
}

std::string name_of(dlpack::Type type) {
  constexpr std::array kSized = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  if (const Dtype known = dtype_of(type); known != Dtype::kOther) return row_of(known).name;
  if (type.lanes == 1 && type.code < kSized.size()) return text(kSized[type.code], type.bits);
  return text("DLPack type ", Dims{type.code, type.bits, type.lanes});
}

uintptr_t address_of(const dlpack::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
}

Dims strides_of(const dlpack::Tensor& tensor) {
  if (tensor.strides == nullptr) return Dims(tensor.shape, tensor.ndim).dense_strides();
  return {tensor.strides, tensor.ndim};
}

// A Reader of _arrays: how to look at the arrays of one class.
struct Reader {
  Ref type;  // held, so that no other class takes its address
  Ref look;
  const dlpack::Exchange* exchange = nullptr;
  Ref backends;  // by GPU ordinal, for the arrays that `exchange` describes
  mutable std::pair<int, Ref> latest_backend;

  [[nodiscard]] Ref backend_on(int gpu) const {
    if (latest_backend.second == nullptr || latest_backend.first != gpu)
      latest_backend = {gpu, entry_of(backends, gpu == kCpu ? Ref(Py_None) : number(gpu))};
    return latest_backend.second;
  }
};

const Reader& reader_of(PyObject* object) {
  // Never destroyed, since Python is gone by then.
  static auto& readers = *new std::unordered_map<PyObject*, Reader>;
  static const Reader* latest = nullptr;
  PyObject* type = type_of(object);
  if (latest != nullptr && latest->type == type) return *latest;
  if (!readers.contains(type)) {
    const Items fields(invoke(package.reader_of, type));
    Reader reader = {Ref(type), Ref(fields[0]), nullptr, Ref(fields[2])};
    if (PyCapsule_IsValid(fields[1], "dlpack_exchange_api") != 0) {
      const auto* table =
          static_cast<dlpack::Exchange*>(PyCapsule_GetPointer(fields[1], "dlpack_exchange_api"));
      if (table->major == dlpack::kMajorVersion && table->describe != nullptr) reader.exchange = table;
    }
    readers.emplace(type, std::move(reader));
  }
  latest = &readers.at(type);
  return *latest;
}

bool describe(const Reader& reader, PyObject* object, dlpack::Tensor& tensor) {
  if (reader.exchange == nullptr) return false;
  if (reader.exchange->describe(object, &tensor) == 0) return true;
  PyErr_Clear();
  return false;
}

// In a storage that torch has freed, the address is the offset from null. Only a low one pays to find out.
bool has_storage(PyObject* object, const dlpack::Tensor& tensor, Dtype dtype) {
  const auto data = reinterpret_cast<uintptr_t>(tensor.data);
  if (data >> 40 != 0 || std::count(tensor.shape, tensor.shape + tensor.ndim, 0) != 0) return true;
  const int64_t offset = to_integer("its offset", invoke_method(object, "storage_offset"_py));
  return std::cmp_greater(data, offset * size_of(dtype));
}

// Reads an ordinary torch tensor without running Python. DLPack says nothing of freed storage, of the
// negative bit that a conjugate's imaginary part has, or of autograd, and the class's `look` puts into words
// whatever is out of the ordinary.
bool look_by_exchange(const Reader& reader, Access access, Array& array) {
  dlpack::Tensor tensor = {};
  if (!describe(reader, array.object, tensor) || (tensor.strides == nullptr && tensor.ndim != 0))
    return false;
  array.dtype = dtype_of(tensor.type);
  array.address = address_of(tensor);
  if (array.dtype == Dtype::kOther ||
      (array.address & static_cast<uintptr_t>(size_of(array.dtype) - 1)) != 0 ||
      (tensor.device_type != dlpack::kCpu && tensor.device_type != dlpack::kCuda))
    return false;
  array.shape.assign(tensor.shape, tensor.ndim);
  array.strides.assign(tensor.strides, tensor.ndim);
  if (!has_storage(array.object, tensor, array.dtype) ||
      (kFloats.has(array.dtype) && invoke_method(array.object, "is_neg"_py) != Py_False) ||
      (access == Access::kWrite && get(array.object, "requires_grad"_py) != Py_False))
    return false;
  array.gpu = tensor.device_type == dlpack::kCuda ? tensor.device_id : kCpu;
  array.backend = reader.backend_on(array.gpu);
  array.owner = array.object;
  return true;
}

void look_by_python(const Reader& reader, Access access, Array& array) {
  const Items fields(invoke(reader.look, array.object));  // a Sight of _arrays
  if (access == Access::kWrite && fields[7] != Py_None) refuse(str(fields[7]));
  array.owner = Ref(fields[0]);
  array.backend = Ref(fields[1]);
  const Ref gpu = get(array.backend, "gpu"_py);
  array.gpu = gpu == Py_None ? kCpu : static_cast<int>(to_integer("its GPU", gpu, 32));
  array.address = reinterpret_cast<uintptr_t>(to_pointer<void>(fields[2]));
  array.dtype_name = str(fields[3]);
  array.dtype = dtype_named(array.dtype_name);
  array.shape = Dims::from(fields[4]);
  array.strides = fields[5] == Py_None ? array.shape.dense_strides() : Dims::from(fields[5]);
  if (fields[6] != Py_None) array.obstacle = str(fields[6]);
}

uint64_t digest(uintptr_t address, Dtype dtype, int dims, const int64_t* shape, const int64_t* strides) {
  uint64_t hash = mixed(mixed(0, static_cast<int64_t>(address)), static_cast<int64_t>(dtype));
  for (int axis = 0; axis < dims; ++axis)
    hash = mixed(mixed(hash, shape[axis]), strides != nullptr ? strides[axis] : 0);
  return hash;
}

}  // namespace

Dtype dtype_named(std::string_view name) {
  return static_cast<Dtype>(std::ranges::find(kDtypes, name, &DtypeRow::name) - kDtypes.begin());
}

PyObject* name_of(Dtype dtype) {
  static std::array<PyObject*, kDtypes.size()> names = {};
  PyObject*& name = names[static_cast<size_t>(dtype)];
  if (name == nullptr) name = Ref::adopt(PyUnicode_InternFromString(row_of(dtype).name)).release();
  return name;
}

std::string spelled(Dtypes dtypes) {
  std::string names;
  for (size_t index = 0; index < kDtypes.size(); ++index) {
    if (dtypes.has(static_cast<Dtype>(index))) names += text(names.empty() ? "" : ", ", kDtypes[index].name);
  }
  return names;
}

std::optional<int64_t> Array::row_stride() const {
  if (!obstacle.empty()) return std::nullopt;
  if (shape.empty() || shape.product() == 0) return 0;
  const int64_t width = shape.last();
  if (width > 1 && strides.last() != 1) return std::nullopt;
  int64_t stride = width;
  int64_t rows = 1;
  for (int axis = shape.size() - 2; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (rows == 1) stride = strides[axis];
    if (stride < width || strides[axis] != stride * rows) return std::nullopt;
    rows *= shape[axis];
  }
  return stride == width ? 0 : stride;
}

std::string Array::strides_fault() const {
  if (!obstacle.empty()) return obstacle;
  return text("has strides ", strides, " for shape ", shape, ", not evenly spaced rows");
}

void Array::expect_shape(const char* name, const Dims& wanted) const {
  if (shape != wanted) refuse(name, " has shape ", shape, "; it must have shape ", wanted);
}

Array look_at(const char* name, PyObject* object, Access access) {
  Array array;
  array.object = Ref(object);
  try {
    const Reader& reader = reader_of(object);
    if (!look_by_exchange(reader, access, array)) look_by_python(reader, access, array);
  } catch (const Failure& failure) {
    refuse(name, " ", failure.message);
  }
  return array;
}

uintptr_t address_of_new(PyObject* object) {
  dlpack::Tensor tensor = {};
  if (describe(reader_of(object), object, tensor)) return address_of(tensor);
  return look_at("a new array", object, Access::kRead).address;
}

std::optional<uint64_t> whereabouts(PyObject* object, bool at_any_cost) {
  const Reader& reader = reader_of(object);
  if (dlpack::Tensor tensor = {}; describe(reader, object, tensor))
    return digest(address_of(tensor), dtype_of(tensor.type), tensor.ndim, tensor.shape, tensor.strides);
  if (reader.exchange == nullptr && !at_any_cost) return std::nullopt;
  try {
    const Array array = look_at("", object, Access::kRead);
    return digest(array.address, array.dtype, array.shape.size(), array.shape.data(), array.strides.data());
  } catch (const Failure&) {
    return 0;  // it has no memory any more
  }
}

Ref read_capsule(PyObject* capsule) {
  const dlpack::Tensor* tensor = nullptr;
  Ref flags;
  if (PyCapsule_IsValid(capsule, "dltensor") != 0) {
    tensor = static_cast<dlpack::Tensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  } else if (PyCapsule_IsValid(capsule, "dltensor_versioned") != 0) {
    const auto* versioned =
        static_cast<dlpack::VersionedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    if (versioned->major != dlpack::kMajorVersion)
      refuse("exports DLPack version ", versioned->major, "; only version ", dlpack::kMajorVersion,
             " is known");
    tensor = &versioned->tensor;
    flags = number(static_cast<int64_t>(versioned->flags));
  } else {
    refuse("exports ", repr(capsule), "; it must be an unused DLPack tensor");
  }
  return tuple_of(number(static_cast<int64_t>(address_of(*tensor))),
                  Ref::adopt(PyUnicode_FromString(name_of(tensor->type).c_str())),
                  Dims(tensor->shape, tensor->ndim).tuple(), strides_of(*tensor).tuple(),
                  number(std::max(tensor->type.bits / 8, 1)), flags);
}

}  // namespace pdlq::python
