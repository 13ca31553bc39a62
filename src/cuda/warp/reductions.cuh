// Reductions over neighbouring threads. Each gives its result to all of them, and combines neighbours
// pairwise, which is the order that RMSNorm promises.
#pragma once

#include <bit>

#include "cuda/warp/tile.cuh"
#include "cuda/warp/values.cuh"

namespace pdlq::cuda {

struct Merge {
  PDLQ_DEVICE Statistic operator()(Statistic a, Statistic b) const { return {max(a.amax, b.amax)}; }
  PDLQ_DEVICE Range operator()(Range a, Range b) const { return {max(a.high, b.high), max(a.low, b.low)}; }
};

struct Sum {
  PDLQ_DEVICE float operator()(float a, float b) const { return a + b; }
};

template <class T>
PDLQ_DEVICE T exchange(T value, int distance) {
  return __shfl_xor_sync(kAllLanes, value, distance);
}
PDLQ_DEVICE Statistic exchange(Statistic value, int distance) { return {exchange(value.amax, distance)}; }
PDLQ_DEVICE Range exchange(Range value, int distance) {
  return {exchange(value.high, distance), exchange(value.low, distance)};
}

// Over aligned runs of 2^shift lanes, where shift is at most kMostShift.
template <int kMostShift = kWarpShift, class T, class Operator>
PDLQ_DEVICE T reduce_lanes(T value, int shift, Operator combine) {
#pragma unroll
  for (int step = 0; step < kMostShift; ++step) {
    if (step < shift) value = combine(value, exchange(value, 1 << step));
  }
  return value;
}

// The same from some step on, for a shift that only the launch knows: a needless shuffle is cheaper than a
// branch.
template <int kFirstStep, int kMostShift, class T, class Operator>
PDLQ_DEVICE T reduce_some_lanes(T value, int shift, Operator combine) {
#pragma unroll
  for (int step = kFirstStep; step < kMostShift; ++step) {
    const T combined = combine(value, exchange(value, 1 << step));
    if (step < shift) value = combined;
  }
  return value;
}

PDLQ_DEVICE Statistic merge_warp(Statistic value) { return {__reduce_max_sync(kAllLanes, value.amax)}; }
PDLQ_DEVICE Range merge_warp(Range value) {
  return {__reduce_max_sync(kAllLanes, value.high), __reduce_max_sync(kAllLanes, value.low)};
}

// Over the lanes up to this one.
template <std::integral T>
PDLQ_DEVICE T running_max(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2)
    value = max(value, __shfl_up_sync(kAllLanes, value, distance));  // the first lanes get their own back
  return value;
}

template <std::integral T>
PDLQ_DEVICE T running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

// Each warp posts the values of its first kEach lanes. Lane i gets value i % kEach of warp number i / kEach
// in the aligned run of 2^shift threads that holds `warp`. The whole CTA must call it, and pass a barrier
// before it calls it again with the same type.
template <int kEach = 1, class T>
PDLQ_DEVICE T gather_warps(T value, int shift, int warp) {
  __shared__ std::array<T, kEach * kWarp> partials;
  if (lane_index() < kEach) partials[warp_index() * kEach + lane_index()] = value;
  __syncthreads();
  const int mask = (kEach << (shift - kWarpShift)) - 1;
  return partials[(warp * kEach & ~mask) | (lane_index() & mask)];
}

// Over aligned runs of 2^shift threads, under the rule of gather_warps.
template <class T>
PDLQ_DEVICE T merge_threads(T value, int shift) {
  if (shift < kWarpShift) return reduce_some_lanes<0, kWarpShift - 1>(value, shift, Merge{});
  return merge_warp(gather_warps(merge_warp(value), shift, warp_index()));
}

inline constexpr int kPartialSumsShift = 8;
static_assert(1 << kPartialSumsShift == kPartialSums);

// Likewise, over the run of kCount to kPartialSums threads that holds `warp`: each of their sums on its own,
// and then those. Neighbours swap half of what they have until each has one, so several cost little more than
// one.
template <size_t kCount>
PDLQ_DEVICE float sum_threads(std::array<float, kCount> sums, int shift, int warp = warp_index()) {
  constexpr int kSwaps = std::countr_zero(kCount);
#pragma unroll
  for (int step = 0; step < kSwaps; ++step) {
    const bool keeps_odd = (lane_index() >> step & 1) != 0;
#pragma unroll
    for (size_t i = 0; i < kCount >> (step + 1); ++i)
      sums[i] = (keeps_odd ? sums[2 * i + 1] : sums[2 * i]) +
                exchange(keeps_odd ? sums[2 * i] : sums[2 * i + 1], 1 << step);
  }
  float sum = reduce_some_lanes<kSwaps, kWarpShift>(sums[0], shift, Sum{});
  if (shift > kWarpShift) {
    sum = reduce_some_lanes<kSwaps, kSwaps + kPartialSumsShift - kWarpShift>(
        gather_warps<kCount>(sum, shift, warp), kSwaps + shift - kWarpShift, Sum{});
  }
  return reduce_lanes(sum, kSwaps, Sum{});
}

// Of the eight warps that hold kPartialSums.
PDLQ_DEVICE float add_shares(const float* shares) {
  const auto add = [](float4 four) { return (four.x + four.y) + (four.z + four.w); };
  return add(reinterpret_cast<const float4*>(shares)[0]) + add(reinterpret_cast<const float4*>(shares)[1]);
}

PDLQ_DEVICE Magnitude tile_amax(const Tile& tile, Statistic own) {
  const Tiling& tiling = tile.tiling;
  if (!tiling.trims) return canonical(merge_threads(own, log2_of(tiling.threads)).amax);
  const Statistic of_warp = gather_warps(merge_warp(own), 2 * kWarpShift, 0);
  return canonical(merge_warp(lane_index() * kWarp < tiling.threads ? of_warp : Statistic{}).amax);
}

// The larger size in each of a word's values, with a meaningless sign. NaN wins.
template <Type kType>
PDLQ_DEVICE uint32_t larger_sizes(uint32_t a, uint32_t b) {
  uint32_t larger = 0;
#if __CUDA_ARCH__ >= 860
  if constexpr (kType == Type::kBf16) {
    asm("max.NaN.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  } else if constexpr (kType == Type::kFp16) {
    asm("max.NaN.xorsign.abs.f16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  } else {
    asm("max.NaN.xorsign.abs.f32 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  }
#else
  larger =
      kType == Type::kFp32 ? max(a & ~kSignBit, b & ~kSignBit) : __vmaxu2(a & 0x7FFF7FFFU, b & 0x7FFF7FFFU);
#endif
  return larger;
}

template <Type kType, int kWords>
PDLQ_DEVICE uint32_t largest_sizes(const uint32_t* words) {
  if constexpr (kWords == 1) {
    return words[0];
  } else {
    return larger_sizes<kType>(largest_sizes<kType, kWords / 2>(words),
                               largest_sizes<kType, kWords / 2>(words + kWords / 2));
  }
}

template <Type kType, int kCount>
PDLQ_DEVICE Magnitude amax_of(const Raw<kCount>& raw) {
  const uint32_t word = largest_sizes<kType, kCount * size_of(kType) / 4>(raw.words.data());
  if (kType == Type::kFp32) return magnitude(from_bits(word));
  if (kType == Type::kBf16) return larger_sizes<kType>(word, word << 16) & 0x7FFF0000U;
  return magnitude(widen_one(kType, larger_sizes<kType>(word, word >> 16)));
}

template <int kCount>
PDLQ_DEVICE Statistic measure(const Recipe& recipe, const Chunk<kCount>& chunk) {
  Magnitude amax = chunk.type == Type::kBf16   ? amax_of<Type::kBf16>(chunk.raw)
                   : chunk.type == Type::kFp16 ? amax_of<Type::kFp16>(chunk.raw)
                                               : amax_of<Type::kFp32>(chunk.raw);
  if (unit::kSaturates && recipe.saturates != 0 && !is_finite(amax)) {
    amax = 0;
#pragma unroll
    for (const float value : chunk.values()) amax = max(amax, finite_magnitude(value));
  }
  return {amax};
}

// The larger or the smaller in each of a word's 16-bit values. NaN wins.
template <Type kType, bool kLarger>
PDLQ_DEVICE uint32_t outer_values(uint32_t a, uint32_t b) {
  if constexpr (kType == Type::kBf16 && kLarger) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  if constexpr (kType == Type::kBf16 && !kLarger) asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  if constexpr (kType == Type::kFp16 && kLarger) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  if constexpr (kType == Type::kFp16 && !kLarger) asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

template <Type kType, bool kLarger, int kCount>
PDLQ_DEVICE uint32_t outermost_key(const Raw<kCount>& raw) {
  uint32_t word = raw.words[0];
#pragma unroll
  for (int i = 1; i < kCount / 2; ++i) word = outer_values<kType, kLarger>(word, raw.words[i]);
  return Range::key_of(widen_one(kType, outer_values<kType, kLarger>(word, word >> 16)));
}

template <Type kType, int kCount>
PDLQ_DEVICE Range range_of(const Raw<kCount>& raw) {
  return {outermost_key<kType, true>(raw), ~outermost_key<kType, false>(raw)};
}

// Of the first `count` values. Unless `may_be_partial`, those are all or none.
template <int kCount>
PDLQ_DEVICE Range measure_range(const Recipe& recipe, const Chunk<kCount>& chunk, int count = kCount,
                                bool may_be_partial = false) {
  if (count <= 0) return {};
  const bool is_partial = may_be_partial && count < kCount;
  if (chunk.type != Type::kFp32 && recipe.saturates == 0 && !is_partial)
    return chunk.type == Type::kBf16 ? range_of<Type::kBf16>(chunk.raw) : range_of<Type::kFp16>(chunk.raw);
  Values<kCount> values = chunk.values();
  if (recipe.saturates != 0) {
#pragma unroll
    for (float& value : values) value = finite_or_zero(value);
  }
  if (is_partial) [[unlikely]] {
#pragma unroll
    for (int i = 1; i < kCount; ++i) values[i] = i < count ? values[i] : values[0];
  }
  float high = values[0];
  float low = values[0];
#pragma unroll
  for (int i = 1; i < kCount; ++i) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(high) : "f"(values[i]));
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(low) : "f"(values[i]));
  }
  return {Range::key_of(high), ~Range::key_of(low)};
}

// One thread's call is enough.
PDLQ_DEVICE void raise_amax(Magnitude* amaxes, const Segment& segment, Magnitude amax) {
  if (amaxes == nullptr) return;
  // atomicMax may become an instruction that waits for a reply, and keeps its CTA from ending.
  asm volatile("red.relaxed.gpu.global.max.u32 [%0], %1;" ::"l"(amaxes + segment.index), "r"(amax)
               : "memory");
}

}  // namespace pdlq::cuda
