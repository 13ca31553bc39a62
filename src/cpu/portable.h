// The primitives: the loops that take most of the time, and that an instruction set may write by hand.
// These are plain loops, for a compiler to vectorize.
#pragma once

#include <span>

#include "cpu/run.h"
#include "numerics/noise.h"

namespace pdlq::cpu {

struct Portable {
  // Each block's largest key. `maxima` has room for a multiple of eight.
  static void find_maxima(const Blocks& blocks, Key key, uint32_t* maxima);
  // Takes what Loops::encode does. `codes` has no gaps in `blocks`, and its rows are multiples of
  // kLeastCodes.
  static void encode(const Recipe& recipe, const Blocks& blocks, const Scales& scales, const uint8_t* noise,
                     Ahead ahead, const Rows<uint8_t>& codes);
  // The values must be finite in their type, and the steps under kLargestStep. It may write whole pieces.
  static void decode(Element element, const Blocks& codes, const Steps& steps, Ahead ahead, uint8_t* values);
  // These three take what the Loops of their names do.
  static void draw_noise(const Noise& noise, const Area& area, int pitch, uint8_t* bytes);
  static void add_squares(const Blocks& blocks, float* sums);
  static void normalize(const Blocks& rows, const float* norms, const Operand& weights, float* values);
  // To rows that are `pitch` values apart. `from` is whole vectors of 32 bytes both ways, and at most kSquare
  // wide.
  static void transpose(const Operand& from, uint8_t* to, int pitch);
  // Fills in the errors of each trial, to the end of the last piece.
  static void add_errors(const Recipe& recipe, const Blocks& blocks, std::span<const Trial> trials);
};

}  // namespace pdlq::cpu
