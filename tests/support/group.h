// A group of cases laid out in one image: every buffer between guard bytes, all prefilled with 0xFF.
// Comparing two images therefore checks the outputs, their gaps, the guards and the inputs at once.
#pragma once

#include <array>
#include <cstring>
#include <string>
#include <vector>

#include "support/backend.h"
#include "support/cases.h"

namespace pdlq::test {

enum Slot : std::uint8_t {
  kInput,
  kCodes,
  kScales,
  kTransposedCodes,
  kTransposedScales,
  kGlobalScale,
  kGivenScale,
  kGivenAmax,
  kAmax,
  kSizes,
  kResidual,
  kResidualOut,
  kWeight,
  kValuesOut,
  kSlots,
  kSizesOut,
  kZeroPoints,
  kSeed,
  kGrad,
  kTransposedGlobalScale,
  kTransposedGivenScale,
  kTransposedGivenAmax,
  kTransposedAmax,
  kDecoded,
  kSlotCount,
};

enum class Operation : std::uint8_t { kQuantize, kAmax };

// Where a buffer lies in the image, in bytes. One of no bytes is passed as NULL.
struct Region {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  std::int64_t element = 1;
  std::int64_t pitch = 0;
};

struct Member {
  Case spec;
  pdlq_tensor shape = {};  // the descriptor, without its buffers
  pdlq_sizes sizes = {};
  std::array<Region, kSlotCount> regions = {};
};

using Addresses = std::array<std::uint8_t*, kSlotCount>;
pdlq_tensor tensor_at(const Member& member, const Addresses& at);
pdlq_quantized quantized_at(const Member& member, const Addresses& at);

class Group {
 public:
  explicit Group(const std::vector<Case>& cases, Operation operation = Operation::kQuantize);

  [[nodiscard]] Operation operation() const { return operation_; }
  [[nodiscard]] const std::vector<Member>& members() const { return members_; }
  [[nodiscard]] const Region& region(std::size_t tensor, Slot slot) const {
    return members_[tensor].regions[slot];
  }
  [[nodiscard]] const Region& workspace() const { return workspace_; }  // last in the image
  [[nodiscard]] const Bytes& image() const { return image_; }           // before any call

  template <class T = std::uint8_t>
  [[nodiscard]] std::vector<T> read(const Bytes& image, std::size_t tensor, Slot slot) const {
    const Region& where = region(tensor, slot);
    std::vector<T> values(static_cast<std::size_t>(where.bytes) / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), image.data() + where.offset, values.size() * sizeof(T));
    return values;
  }

  // Empty if the images are equal. Otherwise, for the first few buffers that differ: the case, the first
  // differing row and column, and how many bytes differ.
  [[nodiscard]] std::string difference(const Bytes& actual, const Bytes& expected) const;

  // The case, buffer, row and column of a byte of the image.
  [[nodiscard]] std::string locate(std::int64_t offset) const;

 private:
  Operation operation_;
  std::vector<Member> members_;
  Region workspace_;
  Bytes image_;
};

}  // namespace pdlq::test
