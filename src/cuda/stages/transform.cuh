// The Hadamard transform of numerics/hadamard.h on a chunk, and the statistic of its result.
#pragma once

#include "cuda/warp/reductions.cuh"
#include "numerics/hadamard.h"

namespace pdlq::cuda {

static_assert(kChunk == kHadamardRun);

// All but the last stage.
PDLQ_DEVICE Values<> start_transform(const Chunk<>& chunk) {
  Values<> values = chunk.values();
  if (chunk.type == Type::kFp32) {
    weigh_for_hadamard(values);
    add_and_subtract(values, 1);
  } else {
    // These products are exact, so the first stage may take them in.
#pragma unroll
    for (int i = 0; i < kChunk; i += 2) {
      const float first = fmaf(values[i], hadamard_weight(i), 0.0F);
      values[i] = fmaf(values[i + 1], hadamard_weight(i + 1), first);
      values[i + 1] = fmaf(values[i + 1], -hadamard_weight(i + 1), first);
    }
  }
  add_and_subtract(values, 2);
  add_and_subtract(values, 4);
  return values;
}

PDLQ_DEVICE Chunk<> finish_transform(Values<> values) {
  add_and_subtract(values, kChunk / 2);
  return narrow_chunk<Overflow::kToInfinity>(Type::kBf16, values);
}

// The larger size of a finite sum and difference is the sum of their terms' sizes, and only the largest of
// those need be rounded. The whole warp must call it.
PDLQ_DEVICE Statistic measure_transform(const Recipe& recipe, const Chunk<>& chunk) {
  constexpr int kHalf = kChunk / 2;
  const Values<> values = start_transform(chunk);
  Raw<kHalf> sums;
#pragma unroll
  for (int i = 0; i < kHalf; ++i) sums.words[i] = to_bits(fabsf(values[i]) + fabsf(values[kHalf + i]));
  const Magnitude amax =
      narrow_pair<Overflow::kToInfinity, Type::kBf16>(0, from_bits(amax_of<Type::kFp32>(sums)));
  if (__all_sync(kAllLanes, is_finite(amax))) [[likely]]
    return {amax};
  return measure(recipe, finish_transform(values));
}

}  // namespace pdlq::cuda
