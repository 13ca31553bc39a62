// The CPU backend's inner loops, each over a run of values that fits in L1. They are plain loops around the
// shared numerics, compiled once for each instruction set.
#pragma once

#include "cpu/backend.h"

namespace pdlq::cpu {

inline constexpr int kSquare = 128;

struct Loops {
  void (*load)(Type type, const uint8_t* from, int count, float* values);
  void (*store)(Type type, const float* values, int count, uint8_t* to);

  // Each combines `values` with `second`, in place.
  void (*swiglu)(float* values, const float* second, int count);
  void (*add)(float* values, const float* second, int count);
  void (*normalize)(float* values, const float* second, int count, float inverse);
  // Adds `runs` runs of kSumRun values to a partial sum each.
  void (*add_squares)(const float* values, int runs, float* sums);

  // These take `blocks` blocks of `width` values, a multiple of 16. `measure` raises each block's amax, and
  // under `saturate` also turns NaNs to zero. `encode` writes a byte for each value, even for FP4.
  void (*measure)(float* values, int blocks, int width, bool saturates, Magnitude* amaxes);
  void (*encode)(const Recipe& recipe, const float* values, int blocks, int width, const Scale* scales,
                 uint8_t* codes);
  void (*pack_fp4)(const uint8_t* codes, int bytes, uint8_t* to);

  void (*decode)(Element element, const uint8_t* codes, int count, float* values);
  void (*rescale)(Type type, float* values, int count, float scale, float global_scale);

  // Of kSquare x kSquare values.
  void (*transpose)(const float* from, float* to);
};

const Loops& loops_for(Isa isa);

}  // namespace pdlq::cpu
