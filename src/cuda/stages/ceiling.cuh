// Spares an amax nearly all of its activations.
//
// A sigmoid is at most one, so no result of SwiGLU is larger than the product of its operands. That takes a
// twentieth of the instructions, and once the first tiles are in, few others can raise the amax.
#pragma once

#include "cuda/stages/source.cuh"
#include "cuda/warp/reductions.cuh"

namespace pdlq::cuda {

PDLQ_DEVICE bool has_ceiling(const Scheme& scheme) {
  return scheme.recipe.prologue == Prologue::kSwiglu && size_of(scheme.type) == 2 &&
         scheme.shapes_gate == 0 && scheme.kept_type == Type::kAbsent;
}

template <Type kType>
PDLQ_DEVICE Magnitude largest_product(const Source<>::Operands& operands) {
  Raw<> products = operands.first;
#pragma unroll
  for (int i = 0; i < kChunk / 2; ++i) {
    uint32_t& pair = products.words[i];
    const uint32_t other = operands.second.words[i];
    // Before sm_90, bfloat16 has no plain multiplication.
    if constexpr (kType == Type::kBf16)
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(other), "r"(0));
    if constexpr (kType == Type::kFp16) asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(other));
  }
  return amax_of<kType>(products);
}

// Whether a result of these operands may be NaN, or larger than `amax`.
PDLQ_DEVICE bool may_exceed(Type type, const Source<>::Operands& operands, Magnitude amax) {
  const Magnitude rounded =
      type == Type::kBf16 ? largest_product<Type::kBf16>(operands) : largest_product<Type::kFp16>(operands);
  // These are a step of the coarser type, and the smallest number of the narrower.
  const float ceiling = fmaf(from_bits(rounded), 1 + 0x1p-7F, 0x1p-24F);
  // An infinite product counts even against an infinite amax, since a sigmoid of zero makes it NaN.
  return !(ceiling < from_bits(amax));
}

// No more than any of the tile's amaxes will come to. The whole CTA must call it, and pass a barrier before
// it calls it again. If each warp looked, they would queue at that one word.
PDLQ_DEVICE Magnitude amax_so_far(const Tile& tile) {
  __shared__ Magnitude posted;
  const auto look = [&](const Magnitude* amaxes) {
    return amaxes != nullptr ? load_latest(amaxes + tile.segment.index) : kNanBits;
  };
  if (thread_index() == 0) posted = min(look(tile.job.whole.joint_amax), look(tile.job.whole.amax));
  __syncthreads();
  return posted;
}

}  // namespace pdlq::cuda
