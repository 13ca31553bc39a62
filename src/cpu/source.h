// A segment's values, through their prologue.
#pragma once

#include "cpu/loops.h"
#include "cpu/panel.h"
#include "model/placement.h"

namespace pdlq::cpu {

class Source {
 public:
  // The residual may be updated in place, so only the last read of a value may write it back.
  enum class Read : bool { kEarly, kLast };

  Source(const Loops& loops, const Scheme& scheme, const Job& job, const Segment& segment, float* spare);

  [[nodiscard]] bool computes() const { return recipe_.prologue != Prologue::kNone; }

  // What `fetch` takes as `norms` for so many rows from `row` on. Only a prologue that normalizes has any.
  void find_norms(int row, int rows, float* norms);

  // The input where it lies if possible, and else in `buffer`.
  Panel fetch(const Area& area, int pitch, const float* norms, Read read, float* buffer);
  // Both fill the area up with zeros, to all the rows of `room` and a multiple of kLeastBlock columns. The
  // first computes it in `buffer`; the second is the input, copied only if ragged.
  Panel compute_in(Extent room, const Area& area, const float* norms, Read read, float* buffer);
  Operand view_in(Extent room, const Area& area, float* buffer) const;

  // The input of the area that lies so far from `panel`'s.
  [[nodiscard]] Ahead ahead(const Panel& panel, Extent distance) const;

 private:
  [[nodiscard]] Operand input(const Area& area) const;
  [[nodiscard]] Area live_part(Area area) const;

  Panel copy(const Area& area, int pitch, int size, float* buffer) const;
  Panel view(const Area& area, int pitch, float* buffer) const;
  Panel compute(const Area& area, int pitch, int size, const float* norms, Read read, float* buffer);

  // The rest take at most a run, of live rows.
  void apply_prologue(const Area& area, int pitch, const float* norms, Read read, float* values);
  Panel with_residual(const Area& area, int pitch);
  void normalize(const Area& area, int pitch, const float* norms, Read read, float* values);
  void differentiate(const Area& area, int pitch, float* values);
  void keep(const Area& area, int pitch, Read read, float* values);

  const Loops& loops_;
  const Scheme& scheme_;
  const Recipe& recipe_;
  const Job& job_;
  PrologueTraits traits_;
  int first_row_;
  int rows_;      // later ones are padding
  float* spare_;  // room for a run
};

}  // namespace pdlq::cpu
