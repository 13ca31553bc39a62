// The primitives of cpu/portable.h, written with AVX2's packs and shuffles, which compilers do not find.
// AVX-512 runs them too: they beat what the compiler makes of its wider vectors.
#pragma once

#include <span>

#include "cpu/run.h"
#include "numerics/noise.h"

namespace pdlq::cpu {

struct X86 {
  static void find_maxima(const Blocks& blocks, Key key, uint32_t* maxima);
  static void encode(const Recipe& recipe, const Blocks& blocks, const Scales& scales, const uint8_t* noise,
                     Ahead ahead, const Rows<uint8_t>& codes);
  static void decode(Element element, const Blocks& codes, const Steps& steps, Ahead ahead, uint8_t* values);
  static void draw_noise(const Noise& noise, const Area& area, int pitch, uint8_t* bytes);
  static void add_squares(const Blocks& blocks, float* sums);
  static void normalize(const Blocks& rows, const float* norms, const Operand& weights, float* values);
  static void transpose(const Operand& from, uint8_t* to, int pitch);
  static void add_errors(const Recipe& recipe, const Blocks& blocks, std::span<const Trial> trials);

  // Loops::activate for SwiGLU and GeGLU, on rows that are a multiple of 32 values. It returns false for the
  // rest. AVX-512 is quicker with the plain loop.
  static bool open_gates(Prologue prologue, const Gate* gate, const Operand& first, const Operand& second,
                         int pitch, float* values);
};

}  // namespace pdlq::cpu
