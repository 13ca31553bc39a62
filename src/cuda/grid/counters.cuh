// One segment's words of a family's workspace.
#pragma once

#include "cuda/warp/tile.cuh"

namespace pdlq::cuda {

class Counters {
 public:
  // Only another launch on the same words, which the caller must not make, can keep a wait going for this
  // many looks, which take seconds. It ends in a trap and not in a hang.
  static constexpr uint32_t kMostLooks = 1U << 22;
  static PDLQ_DEVICE void give_up() { __trap(); }

  PDLQ_DEVICE Counters(const Job& job, int segment)
      : words_(job.whole.joint_amax + segment), pitch_(job.segment_count) {
    assume_global(words_);
  }

  [[nodiscard]] PDLQ_DEVICE uint32_t* word(Counter counter) const { return words_ + counter * pitch_; }

  // Orders what this thread did before, and does after. Returns the earlier count.
  PDLQ_DEVICE uint32_t add(Counter counter, uint32_t count) const {  // NOLINT(modernize-use-nodiscard)
    uint32_t earlier = 0;
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(word(counter)), "r"(count)
                 : "memory");
    return earlier;
  }

  [[nodiscard]] PDLQ_DEVICE uint32_t acquire(Counter counter) const {
    uint32_t value = 0;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word(counter)) : "memory");
    return value;
  }

  // These two order nothing.
  [[nodiscard]] PDLQ_DEVICE uint32_t read(Counter counter) const {
    uint32_t value = 0;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word(counter)) : "memory");
    return value;
  }

  PDLQ_DEVICE void set(Counter counter, uint32_t value) const {
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(word(counter)), "r"(value) : "memory");
  }

 private:
  uint32_t* words_;
  int pitch_;
};

}  // namespace pdlq::cuda
