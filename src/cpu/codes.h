// Runs of codes, to and from float32.
#pragma once

#include <array>

#include "numerics/scale.h"

namespace pdlq::cpu {

// A byte for each value, even for FP4.
template <class Encoding>
void encode_values(const float* values, int count, const Scale scale, bool divides, uint8_t* codes) {
  if (scale.poisoned) {
    std::memset(codes, 0, static_cast<size_t>(count));
  } else if (Encoding::kElement == Element::kE4m3 && divides) {
    for (int i = 0; i < count; ++i)
      codes[i] = static_cast<uint8_t>(Encoding::encode(divide(values[i], scale)));
  } else {
    for (int i = 0; i < count; ++i)
      codes[i] = static_cast<uint8_t>(Encoding::encode(values[i] * scale.multiplier));
  }
}

// With an odd count, FP4 takes a zero from `codes[count]`.
inline void store_codes(Element element, const uint8_t* codes, int count, uint8_t* to) {
  if (element != Element::kE2m1) {
    std::memcpy(to, codes, static_cast<size_t>(count));
    return;
  }
  const ptrdiff_t bytes = code_bytes(element, count);
  for (ptrdiff_t i = 0; i < bytes; ++i) to[i] = static_cast<uint8_t>(codes[2 * i] | codes[2 * i + 1] << 4);
}

template <class Encoding>
void decode_values(const uint8_t* codes, int count, float* values) {
  if constexpr (Encoding::kBits == 8) {
    for (int i = 0; i < count; ++i) values[i] = Encoding::decode(codes[i]);
  } else {
    for (ptrdiff_t i = 0; i < code_bytes(Encoding::kElement, count); ++i) {
      values[2 * i] = Encoding::decode(codes[i] & 0xFU);
      values[2 * i + 1] = Encoding::decode(codes[i] >> 4U);
    }
  }
}

}  // namespace pdlq::cpu
