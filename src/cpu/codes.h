// Codes in memory, a pair at a time.
#pragma once

#include "cpu/run.h"
#include "cpu/stored.h"

namespace pdlq::cpu {

// A word for each pair of values, with a code in either half.
using Words = std::array<uint32_t, kRun / 2>;

// A loop of its own, or GCC narrows each of the encoder's terms separately.
inline void write_codes(Element element, const Words& words, int pitch, Rows<uint8_t> codes) {
  if (codes.extent.cols == pitch && codes.stride == code_bytes(element, pitch))
    codes.extent = {1, codes.extent.rows * pitch};
  const int bytes = code_bytes(element, codes.extent.cols);
  for (int row = 0; row < codes.extent.rows; ++row) {
    const uint32_t* from = words.data() + row * pitch / 2;
    uint8_t* __restrict to = codes[row];
    if (traits_of(element).bits == 4) {
      for (ptrdiff_t i = 0; i < bytes; ++i) to[i] = static_cast<uint8_t>(from[i] | from[i] >> 12);
      if (element == Element::kInt4 && codes.extent.cols % 2 != 0) to[bytes - 1] &= 0xFU;
    } else {
      for (ptrdiff_t i = 0; i < bytes; ++i) to[i] = static_cast<uint8_t>(read<uint16_t>(from, i));
    }
  }
}

inline uint32_t int8_byte(float code) { return to_bits(code + Int8::kRounder) & 0xFFU; }

// The first code is in the low bits.
template <class Encoding>
uint32_t pair_of_codes(const uint8_t* codes, ptrdiff_t index) {
  return Encoding::kBits == 8 ? read<uint16_t>(codes, index) : codes[index];
}

}  // namespace pdlq::cpu
