// A rectangle of one segment: what a thread takes at a time.
#pragma once

#include <array>

#include "cpu/loops.h"
#include "cpu/panel.h"
#include "model/group.h"
#include "model/scaling.h"

namespace pdlq::cpu {

enum class Step : uint8_t { kAmax, kCast, kDequantize };

struct Task {
  Step step;
  const Item* item;
  Segment segment;
  Area area;  // its corner is a square's, but for its row where nothing spans rows

  // Cuts it from top to bottom.
  template <class Visitor>
  void for_each_strip(int height, Visitor visit) const {
    for (int top = 0; top < area.extent.rows; top += height)
      visit(Area{area.row + top, area.col, {std::min(area.extent.rows - top, height), area.extent.cols}});
  }

  // Visits its rows, as many at once as fill a run.
  template <class Visitor>
  void for_each_batch(Visitor visit) const {
    for_each_strip(rows_in_a_run(pitch_for(item->scheme.recipe, area.extent.cols)), visit);
  }
};

// Cuts a batch, from left to right.
template <class Visitor>
void for_each_part(const Area& batch, int width, Visitor visit) {
  for (int col = 0; col < batch.extent.cols; col += width)
    visit(Area{batch.row, batch.col + col, {batch.extent.rows, std::min(batch.extent.cols - col, width)}});
}

// A thread's working memory, too large for a small stack: a row, or a square and then its transpose.
struct Scratch {
  static constexpr int kValues = 2 * kSquare * kSquare;

  alignas(64) std::array<float, kValues> values;
  alignas(64) std::array<float, kRun> spare;  // for a Source
};

// Whether a task must hold whole rows, because their amax or their norm comes first.
inline bool needs_whole_rows(Step step, const Recipe& recipe) {
  return step == Step::kCast && (recipe.per_row() || recipe.normalizes());
}

inline bool needs_squares(Step step, const Recipe& recipe) {
  return step == Step::kCast && (recipe.has_square_blocks() || recipe.writes_transposed());
}

// The first runs the amax step too.
void quantize(const Loops& loops, const Task& task, Scratch& scratch);
void dequantize(const Loops& loops, const Task& task, Scratch& scratch);

}  // namespace pdlq::cpu
