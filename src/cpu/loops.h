// The CPU backend's inner loops, each over a run of values that fits in L1. They are plain loops around the
// shared numerics and the primitives of portable.h, compiled once for each instruction set.
#pragma once

#include "cpu/backend.h"
#include "cpu/run.h"
#include "numerics/noise.h"

namespace pdlq::cpu {

inline constexpr ptrdiff_t kTransformedStride = ptrdiff_t{kSquare} * size_of(Type::kBf16);

struct Loops {
  // Between rows in any type and float32 ones that are `pitch` apart. Loading zeroes the gaps.
  void (*load)(const Operand& from, int pitch, float* values);
  void (*store)(const float* values, int pitch, const Rows<uint8_t>& to);

  // Each is `load` of what it makes of its operands. `gate` is null for the defaults.
  void (*activate)(Prologue prologue, const Gate* gate, const Operand& first, const Operand& second,
                   int pitch, float* values);
  void (*differentiate)(Prologue prologue, bool of_second, const Operand& first, const Operand& second,
                        const Operand& grad, int pitch, float* values);
  void (*add)(const Operand& first, const Operand& second, int pitch, float* values);
  // Adds each block, of kSumRun values, to a partial sum of its own. Zeros must fill the last piece.
  void (*add_squares)(const Blocks& blocks, float* sums);
  // Each row has `width` partial sums, a power of two. They are lost.
  void (*find_norms)(const Job& job, float* sums, int rows, int width, float* norms);
  // Each block is a row, with a value for each weight and then a gap.
  void (*normalize)(const Blocks& rows, const float* norms, const Operand& weights, float* values);

  // Raises each block's amax, and returns whether every value is finite.
  bool (*measure)(const Blocks& blocks, bool saturates, Magnitude* amaxes);
  // Widens each block's range by its first `live` values.
  void (*measure_range)(const Blocks& blocks, bool skips_nonfinite, int live, Range* ranges);
  // `whole` is NVFP4's global scale. Returns whether they are ordinary.
  bool (*find_scales)(const Item& item, const Statistics& statistics, int count, const Scale& whole,
                      Scales& scales);
  // Replaces plain scales with the best candidates.
  void (*search)(const Item& item, const Blocks& blocks, const Statistics& statistics, const Scale& whole,
                 Scales& scales);

  // A byte for each value of the area, whose rows are `pitch` apart. `bytes` has room for a run.
  void (*draw_noise)(const Noise& noise, const Area& area, int pitch, uint8_t* bytes);
  // Both write the codes of `blocks`, whose rows are `pitch` apart, and round stochastically if there is
  // `noise`. The first needs finite values, ordinary scales and, if those divide, finite quotients.
  void (*encode)(const Recipe& recipe, const Blocks& blocks, const Scales& scales, const uint8_t* noise,
                 Ahead ahead, int pitch, const Rows<uint8_t>& codes);
  void (*encode_any)(const Recipe& recipe, const Blocks& blocks, const Scales& scales, const uint8_t* noise,
                     int pitch, const Rows<uint8_t>& codes);

  // From blocks of codes, with their `stored` scales and zero points, to whole pieces of the blocks' type.
  void (*decode)(const Recipe& recipe, const Blocks& codes, const Scales& scales, float global_scale,
                 Ahead ahead, uint8_t* values);

  void (*transpose)(const Operand& from, uint8_t* to, int pitch);  // the primitive
  // By Hadamard, to bfloat16 rows that zeros fill up to kTransformedStride. `from` is whole runs of
  // kHadamardRun both ways, and at most kSquare wide.
  void (*transform_columns)(const Operand& from, uint8_t* to);
};

extern const Loops kBaselineLoops;
extern const Loops kAvx2Loops;
extern const Loops kAvx512Loops;

const Loops& loops_for(Isa isa);

}  // namespace pdlq::cpu
