// E2M1 codes of bfloat16 values under a dynamic scale, two at a time and without widening them.
//
// A block's multiplier has 24 bits, and a packed product takes only 8. But here it depends on little: on the
// fraction of the tensor's amax, which is a bfloat16, and on that of the block's scale. For each of those
// 1,024 cases there are two factors of 8 bits that give every bfloat16 the same code as the multiplier does.
// A table has the second, and the first is the rest of the multiplier, rounded.
#pragma once

#include "cuda/stages/fp4.cuh"

namespace pdlq::cuda {

// Two bfloat16 in a word, with the first on top, where a float32 would have its exponent.
class Factors {
 public:
  static constexpr float kUnit = 0x1p-16F;  // of their product

  // One warp starts to copy the table, through L1. Stage::wait and a barrier must come before any `of`.
  static PDLQ_DEVICE void prepare() {
    alignas(uint4) static __device__ constexpr Table kSeconds = {
#include "cuda/stages/second_factors.inc"
    };
#pragma unroll
    for (uint32_t done = 0; done < sizeof(Table); done += kWarp * kVectorBytes) {
      const uint32_t own = done + lane_index() * kVectorBytes;
      asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared_address(seconds().data()) + own),
                   "l"(kSeconds.data() + own)
                   : "memory");
    }
  }

  // For a normal block scale, under the moderate global one of `amax`.
  static PDLQ_DEVICE uint32_t of(uint32_t code, const Scale& global, Magnitude amax) {
    forget(code);  // or else a meeting would keep what follows from it
    const uint32_t second = to_bits(1.0F) >> 16 | seconds()[(amax >> 16) % kAmaxes * kCodes + code % kCodes];
    const float step = ScaleEncoding::decode(code) * from_bits(global.stored);
    const float first = NormalDivision::reciprocal(step * from_bits(second << 16)) * kUnit;
    return narrow_pair<Overflow::kToInfinity, Type::kBf16>(0, first) | second;
  }

 private:
  static constexpr uint32_t kAmaxes = 128;
  static constexpr uint32_t kCodes = 1 << E4m3::kFractionBits;
  using Table = std::array<uint8_t, kAmaxes * kCodes>;

  static PDLQ_DEVICE Table& seconds() {
    alignas(uint4) __shared__ Table table;
    return table;
  }
};

// As in Fp4Encoder, one sum rounds a size to halves and whole numbers, and another to twos. The code is the
// lesser of the first count and four more than the second.
class Fp4PairEncoder {
 public:
  PDLQ_DEVICE explicit Fp4PairEncoder(uint32_t factors)
      : first_(twice(factors >> 16)), second_(twice(factors)), to_twos_(twice(factors - kToTwos)) {}

  // For sizes that the factors bring under Fp4Encoder::kNarrowLimit.
  [[nodiscard]] PDLQ_DEVICE Words<2> encode(const Raw<>& raw) const {
    return {encode_word(raw.words.data()), encode_word(&raw.words[kNibbles / 2])};
  }

 private:
  static constexpr uint32_t kEachHalf = 0x10001;
  static constexpr uint32_t kRounder = std::bit_cast<uint32_t>((0x1p7F - 2) * Factors::kUnit) >> 16;
  // Off the second factor's exponent, it makes 2 the smallest bfloat16.
  static constexpr uint32_t kToTwos = 118 << 7;
  static_assert(2 * Factors::kUnit * 0x1p-118F == 0x1p-133F);

  // It takes no instruction. After a permutation of bytes ptxas would give half the products to the tensor
  // cores, which is up to a twentieth slower.
  static PDLQ_DEVICE uint32_t twice(uint32_t half) {
    uint32_t pair = 0;
    asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(static_cast<uint16_t>(half)));
    return pair;
  }

  static PDLQ_DEVICE uint32_t multiply_add(uint32_t pair, uint32_t factor, uint32_t addend) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factor), "r"(addend * kEachHalf));
    return pair;
  }

  // Without their signs, in either half.
  [[nodiscard]] PDLQ_DEVICE uint32_t encode_sizes(uint32_t pair) const {
    const uint32_t small = multiply_add(pair & 0x7FFF * kEachHalf, first_, 0);
    return __viaddmin_s16x2(multiply_add(small, second_, kRounder), (0x10000 - kRounder) * kEachHalf,
                            multiply_add(small, to_twos_, 4));
  }

  // A byte for each value of two pairs: both first ones, and then both second ones.
  [[nodiscard]] PDLQ_DEVICE uint32_t encode_four(const uint32_t* pairs) const {
    uint32_t signs = 0;  // each fills its byte
    asm("prmt.b32 %0, %1, %2, 0xFBD9;" : "=r"(signs) : "r"(pairs[0]), "r"(pairs[1]));
    return select_bits(0x08080808, signs, encode_sizes(pairs[1]) * 256 + encode_sizes(pairs[0]));
  }

  [[nodiscard]] PDLQ_DEVICE uint32_t encode_word(const uint32_t* pairs) const {
    const uint32_t low = encode_four(pairs);
    const uint32_t high = encode_four(pairs + 2);
    return __byte_perm(low, high, 0x7632) * 16 + __byte_perm(low, high, 0x5410);
  }

  uint32_t first_;
  uint32_t second_;
  uint32_t to_twos_;
};

}  // namespace pdlq::cuda
