// A run is what one call of an inner loop takes: part of a long row, or several short ones, laid end to end.
#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "model/group.h"
#include "model/layout.h"
#include "numerics/integers.h"

namespace pdlq::cpu {

inline constexpr int kRun = 4096;  // values, at most
// Loops go by pieces, so a run's memory must reach to the end of its last one.
inline constexpr int kPieceShift = 7;
inline constexpr int kPiece = 1 << kPieceShift;
inline constexpr int kSquare = kPiece;
inline constexpr int kLeastBlockShift = 4;
inline constexpr int kLeastBlock = 1 << kLeastBlockShift;
inline constexpr int kLeastCodes = 2 * kLeastBlock;  // what an encoder's loop writes at a time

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

// Rows that are only read.
using Operand = Rows<const uint8_t>;

// A run, cut into blocks. `width` is a multiple of kLeastBlock.
struct Blocks {
  Type type;
  const uint8_t* values;
  int count;
  int width;

  [[nodiscard]] int size() const { return count * width; }
};

// Gives the block of each unit, of kLeastBlock values, in turn, by a fraction that is exact within a run.
class BlockOfUnit {
 public:
  explicit BlockOfUnit(int width)
      : step_(static_cast<uint32_t>(((kLeastBlock << kPoint) + width - 1) / width)) {}

  // The block of the first of so many.
  uint32_t next(uint32_t units = 1) { return std::exchange(at_, at_ + units * step_) >> kPoint; }

 private:
  static constexpr int kPoint = 16;

  uint32_t step_;
  uint32_t at_ = 0;
};

// Unsigned integers of a value's own width, which order as its magnitude, as the value, or as its negative.
enum class Key : uint8_t { kMagnitude, kHigh, kLow };

template <class Visitor>
void with_key(Key key, Visitor visit) {
  if (key == Key::kMagnitude) return visit.template operator()<Key::kMagnitude>();
  if (key == Key::kHigh) return visit.template operator()<Key::kHigh>();
  visit.template operator()<Key::kLow>();
}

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

// One candidate of the scale search, for each kLeastBlock values of a run. INT4 divides by its factors, and
// E2M1 multiplies.
struct Trial {
  const float* factors;
  const float* zeros;  // null where there are no zero points
  float* errors;       // the sums of squares
};

// What makes a value of each block's codes: (code - zero) * step * global.
struct Steps {
  const float* of_blocks;
  const float* zeros;
  float global;  // 1, unless the codes are E2M1
};

// Below it, a loop may fold a power of two of its own into a step.
inline constexpr float kLargestStep = 0x1p100F;

inline constexpr int kLine = 64;  // bytes of the cache

// Memory that a later run needs. The processor's own prefetcher stops at each page and rests while the other
// loops run, and a burst of prefetches stalls, so the longest loop asks for a share with each piece.
struct Stream {
  uintptr_t at = 0;  // may lie past the buffer
  int64_t step = 0;

  // `kMore` is 1 where the bytes may reach into a line that no other piece asks for.
  template <int kBytes, int kMore = 0>
  void fetch() {
    if (step == 0) return;  // to prefetch from null would walk the page tables each time
    for (uintptr_t line = 0; line < kBytes + kMore; line += kLine)
      __builtin_prefetch(reinterpret_cast<void*>(at + at_most<uintptr_t>(line, kBytes - 1)), 0, 3);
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
    codes.fetch<kPiece * kCodeBits / 8, 1>();
  }

  // For the next pieces, which it then lies past.
  Ahead take(int pieces) {
    const Ahead taken = *this;
    for (Stream* stream : {&values, &more_values})
      stream->at += static_cast<uintptr_t>(pieces * stream->step);
    return taken;
  }
};

}  // namespace pdlq::cpu
