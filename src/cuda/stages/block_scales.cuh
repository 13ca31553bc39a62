// NVFP4's usual block scales without a division.
//
// Under a moderate global scale, normal codes with the same fraction have multipliers that differ only in
// their exponent. So each lane works out that of one code, and the others look it up.
#pragma once

#include "cuda/stages/encoder.cuh"
#include "cuda/stages/fp4_pairs.cuh"

namespace pdlq::cuda {

// The whole warp must make the same calls.
class BlockScales {
 public:
  PDLQ_DEVICE explicit BlockScales(const Scale& global)
      : BlockScales(global, to_bits(nvfp4_multiplier<ScaleEncoding>(own_code(), global, true))) {}

  // Its multipliers are the bits of Factors, and so only for Fp4PairEncoder. `all` is what the global scale
  // comes from.
  PDLQ_DEVICE BlockScales(const Scale& global, Statistic all)
      : BlockScales(global, Factors::of(own_code(), global, all.amax)) {}

  // In shared memory, for other warps.
  struct alignas(uint4) Posted {
    uint32_t global;
    float multiplier;
    Magnitude least;
    Magnitude most;
    std::array<uint32_t, kWarp> of_lanes;
  };

  PDLQ_DEVICE explicit BlockScales(const Posted& posted)
      : global_{posted.global, posted.multiplier},
        own_(posted.of_lanes[lane_index()]),
        least_(posted.least),
        most_(posted.most) {}

  PDLQ_DEVICE void post(Posted& posted) const {
    posted.of_lanes[lane_index()] = own_;
    if (lane_index() != 0) return;
    posted.global = global_.stored;
    posted.multiplier = global_.multiplier;
    posted.least = least_;
    posted.most = most_;
  }

  [[nodiscard]] PDLQ_DEVICE const Scale& global() const { return global_; }

  // Whether `of` is right for each. Their values then suit E2M1's encoders as they are.
  [[nodiscard]] PDLQ_DEVICE bool serve(const auto& amaxes) const {
    Magnitude below = UINT32_MAX;  // the least that is not zero
    Magnitude largest = 0;
#pragma unroll
    for (const Magnitude amax : amaxes) {
      below = min(below, amax - 1);
      largest = max(largest, amax);
    }
    return below >= least_ && largest < most_;
  }

  // Zeros get the right code, and some finite multiplier.
  [[nodiscard]] PDLQ_DEVICE Scale of(Magnitude amax) const {
    const uint32_t code = nvfp4_code<ScaleEncoding>(amax, global_);
    return {code, from_bits(__shfl_sync(kAllLanes, own_, static_cast<int>(code)) - binades_of(code))};
  }

 private:
  // A normal code is at most half a step under the value that it stands for.
  static constexpr float kMostRounding = 1 + 0.5F / (1 << E4m3::kFractionBits);
  static constexpr float kPastLargest = E4m3::kLargest * kMostRounding;
  static_assert(E2m1::kLargest * kMostRounding < Fp4Encoder::kNarrowLimit);

  PDLQ_DEVICE BlockScales(const Scale& global, uint32_t of_own_code)
      : global_(global),
        own_(of_own_code + binades_of(own_code())),
        least_(amax_under(kSmallestNormal<E4m3>)),
        most_(is_moderate(global.stored) ? amax_under(kPastLargest) : 0) {}

  // A shuffle looks only at a code's last five bits.
  static PDLQ_DEVICE uint32_t own_code() { return kWarp + lane_index(); }

  // As a float32's exponent, over some bits that cancel.
  static PDLQ_DEVICE uint32_t binades_of(uint32_t code) {
    return code << (kMantissaBits - E4m3::kFractionBits);
  }

  [[nodiscard]] PDLQ_DEVICE Magnitude amax_under(float block_scale) const {
    return to_bits(from_bits(global_.stored) * (block_scale * E2m1::kLargest));
  }

  Scale global_;
  uint32_t own_;
  Magnitude least_;
  Magnitude most_;
};

}  // namespace pdlq::cuda
