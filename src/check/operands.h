// The buffers of a tensor. This one table drives validation, overlaps, aliases, alignment and the exported
// traits, so a new operand is a field of pdlq_tensor, a field of Job and a row here.
#pragma once

#include <array>
#include <cstring>
#include <utility>

#include "check/used.h"
#include "model/layout.h"

namespace pdlq {

// Where an operand lies in pdlq_tensor and in Job.
struct Field {
  const char* name = nullptr;
  size_t in_tensor = 0;
  size_t in_job = 0;
};

struct Operand {
  // Its elements. Values have the input's type.
  enum Holds : uint8_t {
    kValues,
    kKeptValues,
    kWeights,
    kCodes,
    kScales,
    kZeroPoints,
    kWholeScales,
    kAmaxes,
    kSizes,
    kSlots,
    kSeeds,
  };

  // The values that it has an element for, or a code or a scale.
  enum Covers : uint8_t {
    kInput,
    kHalfOfInput,
    kResults,  // of the prologue
    kPlain,    // the same with any rows of padding, or those that slots name
    kTransposed,
    kOneRow,
    kRows,      // from here on not values, but each row
    kSegments,  // each segment
    kTwo,
  };

  enum Access : uint8_t {
    kRead,
    kSteering,  // read, but ignored by the amax alone
    kWritten,
    kUpdated,  // read, and written too unless the sum has a buffer of its own
    kSource,   // read, but written by dequantizing
    kResult,   // written, but read by dequantizing and ignored by the amax alone
  };

  enum Need : uint8_t { kOptional, kRequired, kUnlessItRepeatsTheGivenScale };

  Field pointer;
  Field stride;  // has no name if the operand is flat
  Holds holds;
  Covers covers;
  Access access;
  Need need;

  const char* (*refusal)(Operation, const Recipe&);  // of used.h
  Side side = Side::kNeither;

  // Where operands share a field of Job, or its value: whether it stands for this one.
  bool (*owns_field)(const Item&) = [](const Item&) { return true; };
};

inline bool updates_in_place(const Job& job) {
  return job.residual_out == job.residual && job.residual_out_stride == job.residual_stride;
}

// For the operands of the whole-tensor scale, whose twins have the same fields of Job.
template <Side kSide>
bool is_on(const Item& item) {
  return (item.scheme.recipe.hadamard != 0) == (kSide == Side::kTransposed);
}

template <Side kSide>
bool is_given_scale_on(const Item& item) {
  return is_on<kSide>(item) && item.job.whole.is_scale != 0;
}

template <Side kSide>
bool is_given_amax_on(const Item& item) {
  return is_on<kSide>(item) && item.job.whole.is_scale == 0 && !item.dynamic;
}

#define PDLQ_FIELD(name, in_job) \
  Field { #name, offsetof(pdlq_tensor, name), offsetof(Job, in_job) }
#define PDLQ_FLAT(name, in_job) \
  PDLQ_FIELD(name, in_job), Field {}
#define PDLQ_STRIDED(name, in_job) PDLQ_FIELD(name, in_job), PDLQ_FIELD(name##_stride, in_job##_stride)

inline constexpr auto kOperands = [] {
  using enum Operand::Holds;
  using enum Operand::Covers;
  using enum Operand::Access;
  using enum Operand::Need;
  constexpr auto kUnlessGiven = kUnlessItRepeatsTheGivenScale;
  constexpr Side kFirst = Side::kPlain;
  constexpr Side kSecond = Side::kTransposed;
  return std::to_array<Operand>({
      {PDLQ_STRIDED(input, values), kValues, kInput, kSource, kRequired, used::always},
      {PDLQ_STRIDED(codes, plain.codes), kCodes, kPlain, kResult, kRequired, used::with_plain, kFirst},
      {PDLQ_STRIDED(scales, plain.scales), kScales, kPlain, kResult, kUnlessGiven, used::with_plain, kFirst},
      {PDLQ_STRIDED(transposed_codes, transposed.codes), kCodes, kTransposed, kResult, kRequired,
       used::with_transpose, kSecond},
      {PDLQ_STRIDED(transposed_scales, transposed.scales), kScales, kTransposed, kResult, kUnlessGiven,
       used::with_transpose, kSecond},

      {PDLQ_FLAT(global_scale, whole.global_scale), kWholeScales, kSegments, kResult, kUnlessGiven,
       used::with_global_scale, kFirst, is_on<kFirst>},
      {PDLQ_FLAT(given_scale, whole.given), kWholeScales, kSegments, kRead, kOptional,
       used::with_unrounded_whole_scale, kFirst, is_given_scale_on<kFirst>},
      {PDLQ_FLAT(given_amax, whole.given), kAmaxes, kSegments, kRead, kOptional, used::with_whole_scale,
       kFirst, is_given_amax_on<kFirst>},
      {PDLQ_FLAT(amax, whole.amax), kAmaxes, kSegments, kWritten, kOptional, used::with_an_amax, kFirst,
       is_on<kFirst>},

      {PDLQ_FLAT(offsets, sizes), kSizes, kSegments, kRead, kOptional, used::without_norm, Side::kNeither,
       [](const Item& item) { return item.scheme.segments == Segments::kOffsets; }},
      {PDLQ_FLAT(counts, sizes), kSizes, kSegments, kRead, kOptional, used::without_norm, Side::kNeither,
       [](const Item& item) { return item.scheme.segments == Segments::kCounts; }},

      {PDLQ_STRIDED(residual, residual), kValues, kInput, kUpdated, kOptional, used::with_norm},
      {PDLQ_STRIDED(residual_out, residual_out), kValues, kInput, kWritten, kOptional, used::with_norm,
       Side::kNeither, [](const Item& item) { return !updates_in_place(item.job); }},
      {PDLQ_FLAT(weight, weight), kWeights, kOneRow, kRead, kOptional, used::with_norm},

      {PDLQ_STRIDED(values_out, values_out), kKeptValues, kResults, kResult, kOptional, used::with_prologue},
      {PDLQ_FLAT(slots, slots), kSlots, kRows, kSteering, kOptional, used::with_whole_rows},
      {PDLQ_FLAT(sizes_out, sizes_out), kSizes, kSegments, kResult, kOptional, used::with_padded_rows},
      {PDLQ_FLAT(zero_points, zero_points), kZeroPoints, kPlain, kResult, kRequired, used::with_zero_points},
      {PDLQ_FLAT(seed, seed), kSeeds, kTwo, kSteering, kRequired, used::with_noise},
      {PDLQ_STRIDED(grad, grad), kValues, kHalfOfInput, kRead, kRequired, used::with_gradient},

      {PDLQ_FLAT(transposed_global_scale, whole.global_scale), kWholeScales, kSegments, kResult, kUnlessGiven,
       used::with_hadamard, kSecond, is_on<kSecond>},
      {PDLQ_FLAT(transposed_given_scale, whole.given), kWholeScales, kSegments, kRead, kOptional,
       used::with_hadamard_scale, kSecond, is_given_scale_on<kSecond>},
      {PDLQ_FLAT(transposed_given_amax, whole.given), kAmaxes, kSegments, kRead, kOptional,
       used::with_hadamard_scale, kSecond, is_given_amax_on<kSecond>},
      {PDLQ_FLAT(transposed_amax, whole.amax), kAmaxes, kSegments, kWritten, kOptional, used::with_hadamard,
       kSecond, is_on<kSecond>},
  });
}();

#undef PDLQ_FIELD
#undef PDLQ_FLAT
#undef PDLQ_STRIDED

// Calls `visit.template operator()<kRow>()` for each row before kEnd. The row is then a constant, so a walk
// over the table costs what the same checks would if they were written out.
template <size_t kEnd = kOperands.size(), class Visitor>
[[gnu::always_inline]] inline void for_each_operand(Visitor visit) {
  [&]<size_t... kRow>(std::index_sequence<kRow...>) {
    (visit.template operator()<kRow>(), ...);
  }(std::make_index_sequence<kEnd>());
}

template <class T>
T load_field(const void* owner, size_t offset) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(owner) + offset, sizeof value);
  return value;
}

inline const void* pointer_of(const Operand& operand, const Job& job) {
  return load_field<const void*>(&job, operand.pointer.in_job);
}

// In bytes, as is an element of codes.
[[gnu::always_inline]] inline int element_size(const Operand& operand, const Scheme& scheme) {
  switch (operand.holds) {
    case Operand::kValues: return size_of(scheme.type);
    case Operand::kKeptValues: return sizeof(uint16_t);
    case Operand::kWeights: return size_of(scheme.weight_type);
    case Operand::kCodes: return 1;
    case Operand::kScales: return scheme.recipe.scale_size();
    case Operand::kWholeScales:
    case Operand::kAmaxes: return sizeof(float);
    case Operand::kZeroPoints:
    case Operand::kSizes: return sizeof(int32_t);
    case Operand::kSlots: return 1 << static_cast<int>(scheme.slots);
    case Operand::kSeeds: return sizeof(int64_t);
  }
  __builtin_unreachable();
}

[[gnu::always_inline]] inline Extent covered(const Operand& operand, const Item& item) {
  const Job& job = item.job;
  const int rows = input_rows(item.scheme, job);
  switch (operand.covers) {
    case Operand::kInput: return {rows, job.cols * item.scheme.recipe.input_width()};
    case Operand::kHalfOfInput: return {rows, job.cols / 2};
    case Operand::kResults: return {rows, job.cols};
    case Operand::kPlain: return {stored_rows(item.scheme, job), job.cols};
    case Operand::kTransposed: return {job.cols, job.rows};
    case Operand::kOneRow: return {1, job.cols};
    case Operand::kRows: return {1, rows};
    case Operand::kSegments: return {1, job.segment_count};
    case Operand::kTwo: return {1, 2};
  }
  __builtin_unreachable();
}

// The bytes from one row to the next, or 0 if it is flat. Scales count their stride by their layout.
[[gnu::always_inline]] inline int64_t pitch_of(const Operand& operand, const Item& item) {
  if (operand.stride.name == nullptr) return 0;
  return load_field<int64_t>(&item.job, operand.stride.in_job) * element_size(operand, item.scheme);
}

[[gnu::always_inline]] inline bool is_written(const Operand& operand, Operation operation, const Job& job) {
  switch (operand.access) {
    case Operand::kRead:
    case Operand::kSteering: return false;
    case Operand::kWritten: return true;
    case Operand::kUpdated: return updates_in_place(job);
    case Operand::kSource: return operation == Operation::kDequantize;
    case Operand::kResult: return operation != Operation::kDequantize;
  }
  __builtin_unreachable();
}

// The operand as `operation` names it: pdlq_quantized has an output where pdlq_tensor has its input.
constexpr Operand named_for(Operation operation, Operand operand) {
  if (operation == Operation::kDequantize && operand.access == Operand::kSource) {
    operand.pointer.name = "output";
    operand.stride.name = "output_stride";
  }
  return operand;
}

}  // namespace pdlq
