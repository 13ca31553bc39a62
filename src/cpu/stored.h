// Reads and writes values in their own type, in forms that compilers vectorize well.
#pragma once

#include <cstddef>
#include <type_traits>

#include "numerics/storage.h"

namespace pdlq::cpu {

template <class Word>
Word read(const void* words, ptrdiff_t index) {
  Word word = 0;
  std::memcpy(&word, static_cast<const uint8_t*>(words) + index * ptrdiff_t{sizeof word}, sizeof word);
  return word;
}

template <class Word>
void write(uint8_t* words, ptrdiff_t index, Word word) {
  std::memcpy(words + index * ptrdiff_t{sizeof word}, &word, sizeof word);
}

// Two neighbouring values. A vector lane takes both, so 16-bit values widen without crossing lanes.
struct Pair {
  float low;
  float high;
  uint32_t signs;  // in bits 15 and 31
};

template <Type kType>
struct Stored {
  using Bits = std::conditional_t<size_of(kType) == 2, uint16_t, uint32_t>;
  static constexpr int kSize = size_of(kType);
  static constexpr Bits kUnsigned = static_cast<Bits>(~Bits{0}) >> 1;

  static float widened(uint32_t bits) { return widen(kType, bits); }
  static float value(const uint8_t* values, ptrdiff_t index) {
    return widen(kType, read<Bits>(values, index));
  }

  static void set(uint8_t* values, ptrdiff_t index, float value) {
    write(values, index, static_cast<Bits>(narrow(kType, value)));
  }

  // Keeps the bits of each value that are in `mask`.
  static Pair pair(const uint8_t* values, ptrdiff_t index, Bits mask = static_cast<Bits>(~Bits{0})) {
    if constexpr (size_of(kType) == 2) {
      const auto both = read<uint32_t>(values, index);
      const uint32_t kept = both & mask * 0x10001U;
      return {widen(kType, kept & 0xFFFFU), widen(kType, kept >> 16), both & 0x80008000U};
    } else {
      const auto low = read<uint32_t>(values, 2 * index);
      const auto high = read<uint32_t>(values, 2 * index + 1);
      return {from_bits(low & mask), from_bits(high & mask), (low & kSignBit) >> 16 | (high & kSignBit)};
    }
  }

  // For values that are finite in this type. Bfloat16 also takes Inf, and a NaN whose low half is zero.
  static void set_finite_pair(uint8_t* values, ptrdiff_t index, float low, float high) {
    if constexpr (size_of(kType) == 2) {
      write(values, index, narrow_number(kType, low) | narrow_number(kType, high) << 16);
    } else {
      write(values, 2 * index, to_bits(low));
      write(values, 2 * index + 1, to_bits(high));
    }
  }
};

template <class Visitor>
auto with_type(Type type, Visitor visit) {
  if (type == Type::kBf16) return visit(Stored<Type::kBf16>{});
  if (type == Type::kFp16) return visit(Stored<Type::kFp16>{});
  return visit(Stored<Type::kFp32>{});
}

}  // namespace pdlq::cpu
