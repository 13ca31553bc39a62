// E2M1 codes in under five instructions a value, on GPUs that cannot convert to them.
//
// Adding a size to 2^23 - 2 rounds it to halves up to 2 and to whole numbers from there on, and the sum's low
// bits count those steps. That count is the code up to 4.5. A conversion to E5M2's subnormals rounds the
// value to twos, which tells 4 from 6 and keeps the sign. The two are then joined for eight nibbles at once.
#pragma once

#include "cuda/stages/codes.cuh"

namespace pdlq::cuda {

inline constexpr int kNibbles = 8;  // of a word
inline constexpr uint32_t kEachNibble = 0x11111111;

// The FP8 codes of every other one of eight values that are under twice its smallest normal one. Each has the
// sign on top, and the size as a count of the smallest steps.
template <class Encoding>
PDLQ_DEVICE uint32_t alternate_bytes(const float* values) {
  if constexpr (kConvertsFp8)
    return encode_chunk<Encoding>(Values<4>{values[0], values[2], values[4], values[6]}, true)[0];
  // Float32's subnormals are a sign and a count of steps too.
  const auto steps = [=](int i) { return to_bits(values[i] * (0x1p-149F / kSmallestStep<Encoding>)); };
  const uint32_t low = __byte_perm(steps(0), steps(2), 0x7340);
  const uint32_t high = __byte_perm(steps(4), steps(6), 0x7340);
  return __byte_perm(low, high, 0x5410) | __byte_perm(low, high, 0x7632);
}

// The compiler would make several instructions of it.
template <bool kInverts = false>
PDLQ_DEVICE uint32_t select_bits(uint32_t mask, uint32_t if_set, uint32_t if_clear) {
  constexpr uint8_t kTable = kInverts ? 0x35 : 0xCA;
  asm("lop3.b32 %0, %1, %2, %0, %3;" : "+r"(if_clear) : "r"(mask), "r"(if_set), "n"(kTable));
  return if_clear;
}

// Takes the top bit of each nibble from `signs`.
PDLQ_DEVICE uint32_t with_signs(uint32_t sizes, uint32_t signs) {
  return select_bits(8 * kEachNibble, signs, sizes);
}

class Fp4Encoder {
 public:
  // The sizes that `encode` takes are under these, without and with `is_wide`.
  static constexpr float kNarrowLimit = 6.5F;
  static constexpr float kWideLimit = 12;

  // Gives the bytes of E2m1::encode(value * multiplier). The multiplier must be over 2^-109, or a power of
  // two.
  template <size_t kCount>
  static PDLQ_DEVICE auto encode(std::array<float, kCount> values, float multiplier, bool is_wide) {
#pragma unroll
    for (float& value : values) value *= multiplier * kUnit;
    Words<kCount / kNibbles> words;
#pragma unroll
    for (size_t i = 0; i < words.size(); ++i) words[i] = encode_word(&values[kNibbles * i], is_wide);
    return words;
  }

 private:
  static constexpr float kUnit = 0x1p-17F;  // which makes 2 the smallest E5M2
  static constexpr float kRounder = (0x1p23F - 2) * kUnit;

  static PDLQ_DEVICE uint32_t encode_word(const float* small, bool is_wide) {
    // One more than each count, so that a nibble's top bit marks a size over 4.5.
    uint32_t steps = 0;
#pragma unroll
    for (int i = kNibbles - 1; i >= 0; --i) steps = steps * 16 + to_bits(fabsf(small[i]) + kRounder);
    steps += (1 - std::bit_cast<uint32_t>(kRounder)) * kEachNibble;
    const uint32_t large = steps >> 3 & kEachNibble;

    const uint32_t even = alternate_bytes<E5m2>(small);
    const uint32_t odd = alternate_bytes<E5m2>(small + 1);
    uint32_t twos = odd * 16 + even;  // whose lowest bit marks a large size as over 5
    if (is_wide) {
      steps &= ~(6 * large);
      twos |= twos >> 2;
    }
    return with_signs(select_bits(large, twos, steps) - large - kEachNibble, odd + (even >> 4));
  }
};

}  // namespace pdlq::cuda
