// The Hadamard transform of numerics/hadamard.h on a chunk, and the statistic of its result.
#pragma once

#include "cuda/warp/reductions.cuh"
#include "numerics/hadamard.h"

namespace pdlq::cuda {

static_assert(kChunk == kHadamardRun);

inline constexpr float kHadamardSize = hadamard_weight(0);  // of every weight

// Before it is rounded to bfloat16.
PDLQ_DEVICE Values<> transform_values(const Chunk<>& chunk) {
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
#pragma unroll
  for (int stage = 1; stage < kHadamardShift; ++stage) add_and_subtract(values, size_t{1} << stage);
  return values;
}

PDLQ_DEVICE Chunk<> transform(const Chunk<>& chunk) {
  return narrow_chunk<Overflow::kToInfinity>(Type::kBf16, transform_values(chunk));
}

// As a float32, in one instruction.
PDLQ_DEVICE uint32_t round_to_bf16(float value) {
  return narrow_pair<Overflow::kToInfinity, Type::kBf16>(0, value);
}

// As transform_values, for 16-bit ones whose estimate is finite.
//
// No sum then overflows without the weights' size, which scales it exactly. So a value takes that size only
// where it meets a sum that has the first value in it.
PDLQ_DEVICE Values<> transform_finite_values(Values<> values) {
#pragma unroll
  for (int i = 1; i < kChunk; ++i) values[i] *= hadamard_weight(i) / kHadamardSize;
  values[0] = fmaf(values[0], hadamard_weight(0), 0.0F);
#pragma unroll
  for (int distance = 1; distance < kChunk; distance *= 2) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if ((i & distance) != 0) continue;
      const float first = values[i];
      const float second = values[i | distance];
      values[i] = i < distance ? fmaf(second, kHadamardSize, first) : first + second;
      values[i | distance] = i < distance ? fmaf(second, -kHadamardSize, first) : first - second;
    }
  }
  return values;
}

// As `transform`, for such values.
PDLQ_DEVICE Chunk<> transform_of_finite(const Values<>& values) {
  return narrow_chunk<Overflow::kToInfinity>(Type::kBf16, transform_finite_values(values));
}

// Its values, neither packed nor widened.
PDLQ_DEVICE Values<> rounded_transform(Values<> values) {
  values = transform_finite_values(values);
#pragma unroll
  for (float& value : values) value = from_bits(round_to_bf16(value));
  return values;
}

// The transform's amax for values of a `type`, unless it is not finite: the amax may then be anything.
//
// The larger size of a sum and a difference is the sum of their terms' sizes, and only the largest of those
// need be rounded. The weights' size scales 16-bit values exactly, so it too can wait until then.
PDLQ_DEVICE Statistic estimate_transform(Values<> values, Type type) {
  constexpr int kHalf = kChunk / 2;
  const bool waits = type != Type::kFp32;
#pragma unroll
  for (int i = 0; i < kChunk; ++i)
    values[i] *= waits ? hadamard_weight(i) / kHadamardSize : hadamard_weight(i);
#pragma unroll
  for (int stage = 0; stage + 1 < kHadamardShift; ++stage) add_and_subtract(values, size_t{1} << stage);
  Magnitude largest = 0;
#pragma unroll
  for (int i = 0; i < kHalf; ++i)
    largest = max(largest, to_bits(fabsf(values[i]) + fabsf(values[kHalf + i])));
  return {round_to_bf16(from_bits(largest) * (waits ? kHadamardSize : 1))};
}

}  // namespace pdlq::cuda
