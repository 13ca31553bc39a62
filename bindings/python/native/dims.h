// A shape or its strides. Only one of many dimensions allocates.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "object.h"

namespace pdlq::python {

class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), static_cast<int>(values.size())) {}
  Dims(const int64_t* values, int count) { assign(values, count); }

  static Dims from(PyObject* iterable) {
    const Items items(iterable);
    Dims dims;
    for (int64_t axis = 0; axis < items.size(); ++axis)
      dims.push(to_integer("an extent of shape", items[axis]));
    return dims;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const int64_t* data() const { return size_ <= kFew ? few_ : many_.data(); }
  int64_t& operator[](int axis) { return size_ <= kFew ? few_[axis] : many_[static_cast<size_t>(axis)]; }
  int64_t operator[](int axis) const { return data()[axis]; }
  [[nodiscard]] int64_t last() const { return data()[size_ - 1]; }
  [[nodiscard]] Dims first(int count) const { return {data(), count}; }
  [[nodiscard]] Dims leading() const { return first(size_ - 1); }
  bool operator==(const Dims& other) const {
    if (size_ != other.size_) return false;
    for (int axis = 0; axis < size_; ++axis) {  // a call to memcmp would take longer
      if ((*this)[axis] != other[axis]) return false;
    }
    return true;
  }

  void assign(const int64_t* values, int count) {
    size_ = count;
    if (count > kFew) return many_.assign(values, values + count);
    for (int axis = 0; axis < kFew; ++axis) few_[axis] = axis < count ? values[axis] : 0;
  }

  void push(int64_t value) {
    if (size_ < kFew) {
      few_[size_++] = value;
    } else {
      spill(value);
    }
  }

  template <class... Values>
  [[nodiscard]] Dims then(Values... values) const {
    Dims longer = *this;
    (longer.push(values), ...);
    return longer;
  }

  // Of the axes from `begin` up to `end`. It saturates, so that the library refuses what is too large.
  [[nodiscard]] int64_t product(int begin, int end) const {
    int64_t result = 1;
    for (int axis = begin; axis < end; ++axis) {
      if (__builtin_mul_overflow(result, data()[axis], &result)) result = INT64_MAX;
    }
    return result;
  }
  [[nodiscard]] int64_t product() const { return product(0, size_); }

  // The rows of each slab, where the first `slab_dims` axes count the slabs.
  [[nodiscard]] int64_t rows(int slab_dims = 0) const { return product(slab_dims, size_ - 1); }

  [[nodiscard]] Dims dense_strides() const {
    Dims strides = *this;
    for (int axis = 0; axis < size_; ++axis) strides[axis] = product(axis + 1, size_);
    return strides;
  }

  [[nodiscard]] Ref tuple() const {
    Ref made = Ref::adopt(PyTuple_New(size_));
    for (int axis = 0; axis < size_; ++axis) PyTuple_SetItem(made, axis, number(data()[axis]).release());
    return made;
  }

 private:
  static constexpr int kFew = 4;

  [[gnu::noinline]] void spill(int64_t value) {
    if (size_++ == kFew) many_.assign(few_, few_ + kFew);
    many_.push_back(value);
  }

  int size_ = 0;
  int64_t few_[kFew] = {};
  std::vector<int64_t> many_;
};

// Folds a value into a hash.
inline uint64_t mixed(uint64_t hash, int64_t value) {
  hash = (hash + static_cast<uint64_t>(value)) * 0x9E3779B97F4A7C15U;
  return hash ^ hash >> 32;
}

// Extents that no longer change, so that one Python tuple serves every call.
class FixedDims : public Dims {
 public:
  FixedDims() = default;
  FixedDims(Dims dims) : Dims(std::move(dims)) {}

  [[nodiscard]] PyObject* kept_tuple() const {
    if (tuple_ == nullptr) tuple_ = tuple();
    return tuple_;
  }

 private:
  mutable Ref tuple_;
};

inline std::string spelled(const Dims& dims) { return repr(dims.tuple()); }

}  // namespace pdlq::python
