// The CPU backend's inner loops, each over a run of values that fits in L1. They are plain loops around the
// shared numerics, compiled once for each instruction set.
#pragma once

#include "cpu/backend.h"
#include "numerics/integers.h"
#include "numerics/noise.h"

namespace pdlq::cpu {

inline constexpr int kSquare = 128;

// The most values that one call takes.
inline constexpr int kRun = 2048;

// Neighbouring blocks of one row, of any type. `width` is a multiple of 16.
struct Blocks {
  Type type;
  const uint8_t* values;
  int count;
  int width;
};

struct Loops {
  void (*load)(Type type, const uint8_t* from, int count, float* values);
  void (*store)(Type type, const float* values, int count, uint8_t* to);

  // Each combines `values` with `second`, in place.
  // `gate` is null for the defaults.
  void (*activate)(Prologue prologue, const Gate* gate, float* values, const float* second, int count);
  void (*differentiate)(Prologue prologue, bool of_second, float* values, const float* second,
                        const float* grad, int count);
  void (*add)(float* values, const float* second, int count);
  void (*normalize)(float* values, const float* second, int count, float inverse);
  // Adds `runs` runs of kSumRun values to a partial sum each.
  void (*add_squares)(const float* values, int runs, float* sums);

  // Raises each block's amax, and returns whether every value is finite.
  bool (*measure)(const Blocks& blocks, bool saturates, Magnitude* amaxes);
  // Widens each block's range by those of its values that are among the first `live`.
  void (*measure_range)(const Blocks& blocks, bool saturates, int live, Range* ranges);
  // The search's sum of squared errors for each block.
  void (*measure_errors)(const Recipe& recipe, const Blocks& blocks, const Scale* scales, float* errors);
  // Scales the values of `row` from `col` on, and rounds them stochastically.
  void (*dither)(const Recipe& recipe, const Blocks& blocks, const Scale* scales, Noise noise, int row,
                 int col, float* values);
  // Writes the codes of the first `live` values. `amaxes` are those of `measure`, or null unless every value
  // is finite.
  void (*encode)(const Recipe& recipe, const Blocks& blocks, const Magnitude* amaxes, const Scale* scales,
                 int live, uint8_t* codes);

  void (*decode)(Element element, const uint8_t* codes, int count, float* values);
  void (*rescale)(Type type, float* values, int count, float zero, float scale, float global_scale);

  // Of kSquare x kSquare values.
  void (*transpose)(const float* from, float* to);
  void (*transform_columns)(float* values);  // by Hadamard, to bfloat16
};

const Loops& loops_for(Isa isa);

}  // namespace pdlq::cpu
