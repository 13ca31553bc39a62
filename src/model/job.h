// A checked tensor, in the form that both backends run: what it shares with the rest of its launch, and what
// is its own.
#pragma once

#include <array>

#include "model/recipe.h"
#include "numerics/storage.h"

namespace pdlq {

enum class Segments : int32_t { kNone, kOffsets, kCounts };

// By the log2 of a slot's bytes.
enum class Slots : int32_t { kNone, kInt32 = 2, kInt64 = 3 };

inline constexpr int kAlignment = 16;

// Each field is an option of four bytes whose zero means "off": see schedule/serves.h.
struct Scheme {
  Recipe recipe;
  Type type;
  Segments segments;
  Type weight_type;  // RMSNorm's, or kAbsent
  int32_t adds_residual;
  int32_t unaligned;  // whether is_aligned fails for any of its tensors; set by the launch
  int32_t shapes_gate;
  int32_t caps_amax;
  Type kept_type;  // that of values_out, or kAbsent
  Slots slots;

  constexpr bool operator==(const Scheme&) const = default;

  // The type whose values are quantized, as far as they have one.
  [[nodiscard]] PDLQ_SHARED constexpr Type value_type() const {
    return kept_type != Type::kAbsent ? kept_type : type;
  }
};

struct Output {
  uint8_t* codes;
  uint8_t* scales;
  int64_t codes_stride;   // never 0 for dense
  int32_t scales_stride;  // likewise
  int32_t pads;           // whether the scales have padding that is ours to write
};

struct TileRange {
  uint32_t first;
  uint32_t count;
};

// The rows that slots name.
struct Pages {
  int32_t slot_count;
  int32_t rows;         // of each page
  uint64_t reciprocal;  // of those
  int64_t codes_stride;
  int64_t scales_stride;
};

// A whole-tensor scale. Each pointer is to one value a segment.
struct Whole {
  const float* given;     // the amax or the scale that the cast goes by
  Magnitude* joint_amax;  // in the workspace, if the scale is dynamic; `given` then points there too
  Magnitude* amax;
  float* global_scale;
  int32_t is_scale;  // whether `given` is
};

// A launch carries only as much of the front of this struct as its scheme uses, so the commonest parts come
// first. Strides count elements.
struct Job {
  uint8_t* values;  // the input; for dequantizing, the output
  int64_t values_stride;
  int32_t rows;         // with the room that pad_rows asks for
  int32_t cols;         // after the prologue
  uint64_t reciprocal;  // of the work items across a row; set by the launch
  Output plain;

  Output transposed;

  const int32_t* sizes;   // offsets or counts
  int32_t segment_count;  // 1 without segments
  int32_t slab_rows;      // the input's rows that a segment may hold

  Whole whole;
  TileRange family;  // the CTAs of all tensors that share its joint amax; set by the launch

  const uint8_t* residual;
  uint8_t* residual_out;
  int64_t residual_stride;
  int64_t residual_out_stride;
  const uint8_t* weight;
  float epsilon;

  Gate gate;
  Magnitude amax_cap;
  uint8_t* values_out;
  int64_t values_out_stride;
  const uint8_t* slots;
  Pages pages;
  int32_t* sizes_out;
  int32_t* zero_points;
  const uint64_t* seed;
  uint64_t seed_offset;
  const uint8_t* grad;
  int64_t grad_stride;

  Whole plain_whole;  // see has_both_sides
};

// Whether schedule/sides.h has joined a tensor's two jobs: the transpose's, with the other's output and
// `plain_whole`.
PDLQ_SHARED constexpr bool has_both_sides(const Recipe& recipe) {
  return recipe.hadamard != 0 && recipe.transposed == Transposed::kAlso;
}

// Whether the scheme uses any field from `gate` to `grad_stride`.
constexpr bool uses_end_of_job(const Scheme& scheme) {
  const Recipe& recipe = scheme.recipe;
  return (scheme.shapes_gate | scheme.caps_amax | recipe.pad_shift | recipe.stochastic | recipe.affine) !=
             0 ||
         scheme.kept_type != Type::kAbsent || scheme.slots != Slots::kNone || recipe.differentiates();
}

constexpr int input_rows(const Scheme& scheme, const Job& job) {
  return scheme.recipe.pad_shift == 0 || scheme.segments == Segments::kCounts ? job.rows : job.slab_rows;
}

// Of the plain outputs.
constexpr int stored_rows(const Scheme& scheme, const Job& job) {
  return scheme.slots != Slots::kNone ? job.pages.slot_count : job.rows;
}

// A job has one type of pointer for both directions; a pass writes only through those that were mutable.
inline uint8_t* job_pointer(const void* pointer) {
  return static_cast<uint8_t*>(const_cast<void*>(pointer));  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

// Of two words each: see cuda/grid/counters.cuh.
inline constexpr int kTallies = 2;

// A family's part of the workspace is three arrays, with an element for each segment: the joint amaxes, the
// tickets that are taken, and the tallies, which may have to skip a word.
PDLQ_SHARED constexpr int workspace_words(const Job& job) {
  return job.segment_count * (2 + 2 * kTallies) + 1;
}

}  // namespace pdlq
