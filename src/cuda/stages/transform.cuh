// The Hadamard transform of numerics/hadamard.h on a chunk, and the statistic of its result.
#pragma once

#include "cuda/warp/reductions.cuh"
#include "numerics/hadamard.h"

namespace pdlq::cuda {

static_assert(kChunk == kHadamardRun);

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

// The values of `transform`, which need then be neither packed nor widened.
PDLQ_DEVICE Values<> rounded_transform(const Chunk<>& chunk) {
  Values<> values = transform_values(chunk);
#pragma unroll
  for (float& value : values) value = from_bits(round_to_bf16(value));
  return values;
}

// The transform's amax, unless it is not finite: the amax may then be anything.
//
// The larger size of a sum and a difference is the sum of their terms' sizes, and only the largest of those
// need be rounded. The weights' size scales 16-bit values exactly, so it too can wait until then.
PDLQ_DEVICE Statistic estimate_transform(const Chunk<>& chunk) {
  constexpr int kHalf = kChunk / 2;
  constexpr float kSize = hadamard_weight(0);
  const bool waits = chunk.type != Type::kFp32;
  Values<> values = chunk.values();
#pragma unroll
  for (int i = 0; i < kChunk; ++i) values[i] *= waits ? hadamard_weight(i) / kSize : hadamard_weight(i);
#pragma unroll
  for (int stage = 0; stage + 1 < kHadamardShift; ++stage) add_and_subtract(values, size_t{1} << stage);
  Raw<kHalf> sums;
#pragma unroll
  for (int i = 0; i < kHalf; ++i) sums.words[i] = to_bits(fabsf(values[i]) + fabsf(values[kHalf + i]));
  return {round_to_bf16(from_bits(amax_of<Type::kFp32>(sums)) * (waits ? kSize : 1))};
}

}  // namespace pdlq::cuda
