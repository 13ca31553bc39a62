// A chunk's codes on their way to memory, at any address.
#pragma once

#include <array>

#include "cuda/warp/device.cuh"

namespace pdlq::cuda {

// Stores the bytes of `word` from `first` up to `end`, each at its own place after `to`.
PDLQ_DEVICE void store_part(uint8_t* to, uint32_t word, int first, int end) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (first <= i && i < end) store(to + i, static_cast<uint8_t>(word >> (8 * i)));
  }
}

// The first `bytes`, one at a time.
template <size_t kCount>
PDLQ_DEVICE void store_bytes(uint8_t* to, const std::array<uint32_t, kCount>& words, int bytes) {
#pragma unroll
  for (int i = 0; i < static_cast<int>(kCount); ++i) store_part(to + 4 * i, words[i], 0, bytes - 4 * i);
}

template <size_t kCount>
PDLQ_DEVICE void store_words(uint8_t* to, const std::array<uint32_t, kCount>& words,
                             Cache cache = Cache::kNormal) {
  if constexpr (kCount == 4) {
    store_vector(to, {words[0], words[1], words[2], words[3]}, cache);
  } else if constexpr (kCount == 2) {
    store(to, uint2{words[0], words[1]});
  } else {
    store(to, words[0]);
  }
}

// The `late` last words of the lane before this one, and then this lane's first.
template <size_t kCount>
PDLQ_DEVICE auto straddling(std::array<uint32_t, kCount> words, uint32_t late) {
#pragma unroll
  for (size_t step = 1; step < kCount; step *= 2) {
    const auto before = words;
#pragma unroll
    for (size_t i = 0; i < kCount; ++i)
      words[i] = (late & step) != 0 ? before[(i - step) % kCount] : before[i];
  }
#pragma unroll
  for (size_t i = 0; i + 1 < kCount; ++i) words[i] = __shfl_up_sync(kAllLanes, words[i], i < late ? 1 : 0);
  return words;
}

// Full chunks at any address, as aligned vectors: each lane completes one with the last bytes of the lane
// before it, so only the ends of a run go out in words and bytes. The whole warp must call it.
template <size_t kCount>
PDLQ_DEVICE void store_shifted(uint8_t* to, const std::array<uint32_t, kCount>& words, bool full) {
  constexpr int kBytes = 4 * kCount;
  const uint64_t end = full ? reinterpret_cast<uintptr_t>(to + kBytes) : 0;
  const bool follows = __shfl_up_sync(kAllLanes, end, 1) == reinterpret_cast<uintptr_t>(to) && full;
  const bool followed = (__ballot_sync(kAllLanes, follows) >> lane_index() & 2U) != 0;
  const uint32_t carried = __shfl_up_sync(kAllLanes, words.back(), 1);

  const uint32_t offset = misalignment(to, 4);
  const uint32_t late = misalignment(to, kBytes) / 4;
  std::array<uint32_t, kCount> shifted;
#pragma unroll
  for (size_t i = 0; i < kCount; ++i)
    shifted[i] = __funnelshift_l(i == 0 ? carried : words[i - 1], words[i], 8 * offset);
  const auto vector = straddling(shifted, late);
  if (!full) return;

  uint8_t* first = to - offset;
  if (follows) {
    store_words(first - 4 * late, vector);
  } else if (offset == 0) {
    store(first, shifted[0]);
  } else {
    store_part(first, shifted[0], static_cast<int>(offset), 4);
  }
#pragma unroll
  for (size_t i = 1; i < kCount; ++i) {
    if (i + late < kCount ? !follows : !followed) store(first + 4 * i, shifted[i]);
  }
  if (!followed)
    store_part(first + kBytes, __funnelshift_l(words.back(), 0, 8 * offset), 0, static_cast<int>(offset));
}

// Writes only the first `bytes`. The whole warp must call it, with one value of `aligned`.
template <size_t kCount>
PDLQ_DEVICE void store_codes(uint8_t* to, const std::array<uint32_t, kCount>& words, int bytes,
                             bool aligned) {
  const bool full = bytes == 4 * kCount;
  if (aligned && full) return store_words(to, words);
  if (!aligned) store_shifted(to, words, full);
  if (!full && bytes > 0) store_bytes(to, words, bytes);
}

}  // namespace pdlq::cuda
