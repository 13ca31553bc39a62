// A stack of rising numbers, as a bit for each in shared memory.
#pragma once

#include <array>

#include "cuda/warp/device.cuh"

namespace pdlq::cuda {

// For one warp of a CTA, all of which must make each call. The numbers are under kLimit.
template <uint32_t kLimit>
class BitStack {
 public:
  [[nodiscard]] PDLQ_DEVICE bool is_empty() const { return size_ == 0; }

  PDLQ_DEVICE void push(uint32_t number) {
    if (size_++ == 0) top_ = number / 32;
#pragma unroll 1
    for (; top_ < number / 32; ++top_, word_ = 0) {
      if (lane_index() == 0) below()[top_] = word_;
    }
    word_ |= 1U << number % 32;
  }

  PDLQ_DEVICE uint32_t pop() {
#pragma unroll 1
    while (word_ == 0) {
      --top_;
      word_ = agreed(lane_index() == 0 ? below()[top_] : 0);
    }
    const auto bit = static_cast<uint32_t>(bit_width(word_) - 1);
    word_ ^= 1U << bit;
    --size_;
    return top_ * 32 + bit;
  }

 private:
  static PDLQ_DEVICE auto& below() {
    __shared__ std::array<uint32_t, kLimit / 32> words;
    return words;
  }

  uint32_t size_ = 0;
  uint32_t top_ = 0;  // the number of the word that is in a register
  uint32_t word_ = 0;
};

}  // namespace pdlq::cuda
