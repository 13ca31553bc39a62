// Stochastic rounding. A value's noise follows from the seed and its row and column, and from nothing else.
#pragma once

#include <array>

#include "numerics/element.h"

namespace pdlq {

inline constexpr int kNoiseRun = 16;

PDLQ_SHARED uint64_t wide_product(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  // The compiler would multiply by a constant of 64 bits, and add in the product with its zero half.
  uint64_t product = 0;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
#else
  return uint64_t{a} * b;
#endif
}

// The noise of one output.
struct Noise {
  // Philox4x32-10's.
  static constexpr uint32_t kRounds = 10;
  static constexpr uint32_t kLowFactor = 0xD2511F53U;
  static constexpr uint32_t kHighFactor = 0xCD9E8D57U;

  uint64_t seed;
  uint64_t offset;

  [[nodiscard]] PDLQ_SHARED uint32_t low_key(uint32_t round) const {
    return static_cast<uint32_t>(seed) + round * 0x9E3779B9U;
  }
  [[nodiscard]] PDLQ_SHARED uint32_t high_key(uint32_t round) const {
    return static_cast<uint32_t>(seed >> 32) + round * 0xBB67AE85U;
  }

  [[nodiscard]] PDLQ_SHARED Noise of_transpose() const { return {seed, offset + 1}; }

  // A byte for each of the kNoiseRun values from `col` on, the first lowest. It is Philox4x32-10 as in torch,
  // with a subsequence for each run.
  [[nodiscard]] PDLQ_SHARED std::array<uint32_t, 4> at(int row, int col) const { return at(row, col, *this); }

  // The same, where `keys` has those of the seed at hand.
  template <class Keys>
  [[nodiscard]] PDLQ_SHARED std::array<uint32_t, 4> at(int row, int col, const Keys& keys) const {
    const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
    std::array<uint32_t, 4> words = {low(offset), low(offset >> 32), static_cast<uint32_t>(col) / kNoiseRun,
                                     static_cast<uint32_t>(row)};
    PDLQ_UNROLL
    for (uint32_t round = 0; round < kRounds; ++round) {
      const uint64_t p = wide_product(words[0], kLowFactor);
      const uint64_t q = wide_product(words[2], kHighFactor);
      words = {low(q >> 32) ^ words[1] ^ keys.low_key(round), low(q),
               low(p >> 32) ^ words[3] ^ keys.high_key(round), low(p)};
    }
    return words;
  }
};

// Adds byte / 256 of a step to the size, and cuts it down to a value that has a code. NaN stays NaN.
template <class Encoding>
inline float round_stochastically(float value, uint32_t byte) {
  constexpr float kSteps = 1 << Encoding::kFractionBits;  // in a binade
  const float size = at_most(fabsf(value), Encoding::kLargest);
  const Magnitude binade = at_least(to_bits(size) & kInfinityBits, Encoding::kSmallestNormal);
  const float noise = fmaf(from_bits(to_bits(0x1p23F) | byte), 1 / (256 * kSteps), -0x1p23F / (256 * kSteps));
  const float sum = fmaf(noise, from_bits(binade), size);
  const float steps = sum * from_bits((2 * kExponentBias << kMantissaBits) - binade) * kSteps;
  const float cut = static_cast<float>(static_cast<int>(steps)) * (from_bits(binade) / kSteps);
  // FP4 has no NaN, and a block with one is poisoned.
  return Encoding::kBits == 8 && value != value ? value : copysignf(cut, value);
}

}  // namespace pdlq
