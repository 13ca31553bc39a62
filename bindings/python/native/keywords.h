// The keywords that the functions take: those of a whole call, and those of each tensor.
#pragma once

#include <array>
#include <cstddef>

#include "arrays.h"

namespace pdlq::python {

// A keyword that fills one field of pdlq_tensor. Which recipes have a use for it is the library's to say.
struct Operand {
  enum Kind {
    kLikeInput,    // an array of the input's shape and type; `companion` is its stride
    kHalfOfInput,  // the same with half its columns
    kKept,         // a 16-bit array of the shape that the prologue gives
    kPerColumn,    // floats, one for each of the input's columns; `companion` is their type
    kPerPart,  // float32, one for the tensor or for each segment, matrix or split. To read, a number will do
    kSizes,    // int32, one for each segment
    kSeed,     // two int64; `companion` is what each matrix or split adds to the second
    kInteger,
    kReal,
    kNonZero,  // a number, for a field whose zero asks for the default
  };

  const char* name;
  Kind kind;
  size_t field;
  size_t companion = 0;
  Access access = Access::kRead;
  const char* unless = nullptr;  // the keyword that, if given, is written in its stead
};

#define PDLQ_AT(field) offsetof(pdlq_tensor, field)
inline constexpr auto kOperands = std::to_array<Operand>({
    {"scale", Operand::kPerPart, PDLQ_AT(given_scale)},
    {"amax", Operand::kPerPart, PDLQ_AT(given_amax)},
    {"amax_out", Operand::kPerPart, PDLQ_AT(amax), 0, Access::kWrite},
    {"share", Operand::kInteger, PDLQ_AT(share_id)},
    {"weight", Operand::kPerColumn, PDLQ_AT(weight), PDLQ_AT(weight_type)},
    {"residual", Operand::kLikeInput, PDLQ_AT(residual), PDLQ_AT(residual_stride), Access::kWrite,
     "residual_out"},
    {"residual_out", Operand::kLikeInput, PDLQ_AT(residual_out), PDLQ_AT(residual_out_stride),
     Access::kWrite},
    {"epsilon", Operand::kNonZero, PDLQ_AT(epsilon)},
    {"limit", Operand::kNonZero, PDLQ_AT(limit)},
    {"alpha", Operand::kNonZero, PDLQ_AT(alpha)},
    {"beta", Operand::kReal, PDLQ_AT(beta)},
    {"amax_cap", Operand::kNonZero, PDLQ_AT(amax_cap)},
    {"values_out", Operand::kKept, PDLQ_AT(values_out), PDLQ_AT(values_out_stride), Access::kWrite},
    {"sizes_out", Operand::kSizes, PDLQ_AT(sizes_out), 0, Access::kWrite},
    {"seed", Operand::kSeed, PDLQ_AT(seed), PDLQ_AT(seed_offset)},
    {"grad", Operand::kHalfOfInput, PDLQ_AT(grad), PDLQ_AT(grad_stride)},
    {"transposed_scale", Operand::kPerPart, PDLQ_AT(transposed_given_scale)},
    {"transposed_amax", Operand::kPerPart, PDLQ_AT(transposed_given_amax)},
    {"transposed_amax_out", Operand::kPerPart, PDLQ_AT(transposed_amax), 0, Access::kWrite},
    {"expected_rows", Operand::kInteger, PDLQ_AT(expected_rows)},
});
#undef PDLQ_AT

// The arguments that are no operands. Operand i follows them, as kFirstOperand + i.
enum Key { kRecipe, kDtype, kOut, kOffsets, kCounts, kStacked, kSplits, kSlots, kFirstOperand };
inline constexpr size_t kKeys = kFirstOperand + kOperands.size();

using KeySet = uint64_t;
constexpr KeySet keys(std::same_as<Key> auto... members) { return ((KeySet{1} << members) | ...); }

inline constexpr auto kKeyNames = [] {
  std::array<std::string_view, kKeys> names = {"recipe", "dtype",   "out",    "offsets",
                                               "counts", "stacked", "splits", "slots"};
  std::ranges::transform(kOperands, names.begin() + kFirstOperand, &Operand::name);
  return names;
}();

// kKeys if there is none.
constexpr size_t key_named(std::string_view name) {
  return static_cast<size_t>(std::ranges::find(kKeyNames, name) - kKeyNames.begin());
}

inline constexpr size_t kValuesOut = key_named("values_out");
inline constexpr size_t kSizesOut = key_named("sizes_out");

inline constexpr KeySet kQuantizeKeys =
    keys(kOut, kOffsets, kCounts, kStacked, kSlots) | ((KeySet{1} << kKeys) - keys(kFirstOperand));
inline constexpr KeySet kAmaxKeys = [] {
  KeySet set = keys(kOut, kOffsets, kCounts, kStacked);
  for (const char* name : {"limit", "alpha", "beta", "grad", "transposed_amax_out", "expected_rows"})
    set |= KeySet{1} << key_named(name);
  return set;
}();

// One tensor's arguments, by key. Null stands for None.
using Arguments = std::array<PyObject*, kKeys>;

struct Options {
  int32_t schedule = PDLQ_SCHEDULE_AUTO;
  uint32_t flags = 0;
  int32_t threads = 0;
};

// Sorts a dict of keywords, which it borrows. Any that is neither an option nor `allowed` is a TypeError.
struct Keywords {
  Keywords(PyObject* dict, KeySet allowed);

  Options options;
  Arguments arguments = {};
};

// The same for a dict that may hold only flags.
uint32_t read_flags(PyObject* dict);

bool is_list(PyObject* object);

// A group's arguments, as lists with one entry a tensor.
class Columns {
 public:
  // Those that are `common` are one for all, as a recipe may be.
  Columns(const Arguments& given, int64_t count, KeySet common = 0);

  // The result holds until the next call.
  const Arguments& select(int64_t index);

  // The one argument for all, or else a tuple with each tensor's.
  [[nodiscard]] PyObject* whole(size_t key) const;

 private:
  Arguments selected_ = {};
  std::vector<std::pair<size_t, Items>> lists_;  // by key
};

// Refuses a lone array, and more tensors than the library takes.
Items members_of(PyObject* group);
void expect_few(int64_t tensors);

// Calls `add` with each index, and names the tensor in any refusal.
template <class Add>
void for_each_tensor(int64_t count, Add add) {
  int64_t index = 0;
  try {
    for (; index < count; ++index) add(index);
  } catch (Failure& failure) {
    failure.message.insert(0, text("tensor ", index, ": "));
    throw;
  }
}

// The list of what `add` gives for each member of a group and its own arguments.
template <class Add>
Ref map_group(const Items& members, const Arguments& given, Add add) {
  Columns columns(given, members.size());
  Ref results = new_list();
  for_each_tensor(members.size(),
                  [&](int64_t index) { append(results, add(members[index], columns.select(index))); });
  return results;
}

}  // namespace pdlq::python
