// A rectangle of one segment: what a thread takes at a time.
#pragma once

#include <array>

#include "cpu/loops.h"
#include "model/group.h"
#include "model/scaling.h"

namespace pdlq::cpu {

enum class Step : uint8_t { kAmax, kCast, kDequantize };

struct Task {
  Step step;
  const Item* item;
  Segment segment;
  int row;  // within the segment; a multiple of kSquare where blocks or the transpose span rows
  int col;  // a multiple of kSquare
  Extent extent;
};

// A thread's working memory, too large for a small stack.
struct Scratch {
  static constexpr size_t kValues = size_t{kSquare} * kSquare;

  alignas(64) std::array<float, kValues> values;
  alignas(64) std::array<float, kValues> other;
};

// Whether a task must hold whole rows, because their amax or their norm comes first.
inline bool needs_whole_rows(Step step, const Recipe& recipe) {
  return step == Step::kCast && (recipe.per_row() || recipe.normalizes());
}

inline bool needs_squares(Step step, const Recipe& recipe) {
  return recipe.hadamard != 0 ||
         (step == Step::kCast && (recipe.has_square_blocks() || recipe.writes_transposed()));
}

void run_task(const Loops& loops, const Task& task, Scratch& scratch);

}  // namespace pdlq::cpu
