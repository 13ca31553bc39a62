// Numbered events by which some warps of a CTA tell others that shared memory is ready. Unlike a barrier, it
// holds up neither those that give one nor those that come late for it.
#pragma once

#include <array>

#include "cuda/warp/device.cuh"

namespace pdlq::cuda {

// It lies in shared memory. No event may be given until all who await the one kRing earlier have had it. Nor
// may it be awaited until that one has come.
template <uint32_t kRing>
class Signals {
 public:
  // For one warp, a barrier before any other call. An event comes once so many warps have given it.
  PDLQ_DEVICE void open(int givers) {
    if (static_cast<uint32_t>(lane_index()) < kRing)
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address(lane_index())), "r"(givers * kWarp)
                   : "memory");
  }

  // For a whole warp, as is `await`. Every lane arrives: racecheck would not follow one that spoke for all.
  PDLQ_DEVICE void give(uint32_t number) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address(number)) : "memory");
  }

  PDLQ_DEVICE void await(uint32_t number) const {
    const uint32_t parity = number / kRing % 2;
#if __CUDA_ARCH__ >= 900
    // Without a time limit of its own, it would wake every few dozen cycles.
    asm volatile(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1, 1000000; @!p bra again;}" ::
            "r"(address(number)),
        "r"(parity)
        : "memory");
#else
    asm volatile(
        "{.reg .pred p; again: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" ::"r"(
            address(number)),
        "r"(parity)
        : "memory");
#endif
  }

 private:
  [[nodiscard]] PDLQ_DEVICE uint32_t address(uint32_t number) const {
    return shared_address(&barriers_[number % kRing]);
  }

  std::array<uint64_t, kRing> barriers_;
};

}  // namespace pdlq::cuda
