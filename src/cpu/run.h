// A run is what one call of an inner loop takes: part of a long row, or several short ones, laid end to end.
#pragma once

#include <array>
#include <cstddef>

#include "model/group.h"
#include "model/layout.h"
#include "numerics/integers.h"

namespace pdlq::cpu {

inline constexpr int kRun = 2048;  // values, at most
// Loops go by pieces, so a run's memory must reach to the end of its last one.
inline constexpr int kPieceShift = 7;
inline constexpr int kPiece = 1 << kPieceShift;
inline constexpr int kSquare = kPiece;
inline constexpr int kLeastBlockShift = 4;
inline constexpr int kLeastBlock = 1 << kLeastBlockShift;

template <class T>
using PerBlock = std::array<T, kRun / kLeastBlock>;

// A rectangle within a segment.
struct Area {
  int row;
  int col;
  Extent extent;
};

// Rows where they lie.
template <class Byte>
struct Rows {
  Type type;  // absent for codes
  Byte* first;
  int64_t stride;  // in bytes
  Extent extent;

  [[nodiscard]] Byte* operator[](int row) const { return first + row * stride; }
};

// A run, cut into blocks. `width` is a multiple of kLeastBlock.
struct Blocks {
  Type type;
  const uint8_t* values;
  int count;
  int width;

  [[nodiscard]] int size() const { return count * width; }
};

struct Statistics {
  PerBlock<Magnitude> amaxes;
  PerBlock<Range> ranges;  // only with zero points
};

// Field by field, so that loops over blocks vectorize.
struct Scales {
  PerBlock<uint32_t> stored;
  PerBlock<float> multipliers;
  PerBlock<uint32_t> poisoned;
  PerBlock<float> zeros;

  [[nodiscard]] Scale operator[](size_t block) const {
    return {stored[block], multipliers[block], poisoned[block] != 0, 0, zeros[block]};
  }

  void set(size_t block, const Scale& scale) {
    stored[block] = scale.stored;
    multipliers[block] = scale.multiplier;
    poisoned[block] = scale.poisoned ? 1 : 0;
    zeros[block] = scale.zero;
  }

  // Whether scaling a finite value makes no NaN and changes no sign.
  [[nodiscard]] bool are_ordinary(size_t count) const {
    uint32_t odd = 0;
    for (size_t block = 0; block < count; ++block)
      odd |= poisoned[block] | (to_bits(multipliers[block]) >= kInfinityBits ? 1U : 0U);
    return odd == 0;
  }
};

// Memory that a later run needs. The processor's own prefetcher stops at each page and rests while the other
// loops run, and a burst of prefetches stalls, so the longest loop asks for a share with each piece.
struct Stream {
  uintptr_t at = 0;  // may lie past the buffer
  int64_t step = 0;

  template <int kBytes>
  void fetch() {
    constexpr uintptr_t kLine = 64;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    for (uintptr_t line = 0; line < kBytes; line += kLine)
      __builtin_prefetch(reinterpret_cast<void*>(at + line));
    at += static_cast<uintptr_t>(step);
  }
};

struct Ahead {
  static constexpr int kShare = 2 * kPiece;  // the bytes of values that one stream gives a piece

  Stream values;
  Stream more_values;  // only where the run has four bytes for each value
  Stream codes;

  template <int kValueSize, int kCodeBits>
  void fetch() {
    values.fetch<kShare>();
    if (kValueSize == 4) more_values.fetch<kShare>();
    codes.fetch<kPiece * kCodeBits / 8>();
  }

  void skip(int pieces) {
    for (Stream* stream : {&values, &more_values})
      stream->at += static_cast<uintptr_t>(pieces * stream->step);
  }
};

}  // namespace pdlq::cpu
