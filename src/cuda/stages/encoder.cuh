// From a chunk's values and their scale to its codes. Values are rounded here alone.
#pragma once

#include "cuda/stages/dither.cuh"
#include "cuda/stages/fp4.cuh"
#include "cuda/stages/target.cuh"

namespace pdlq::cuda {

template <int kCount>
PDLQ_DEVICE Values<kCount> values_to_encode(const Recipe& recipe, const Chunk<kCount>& chunk) {
  Values<kCount> values = chunk.values();
  if (recipe.saturates != 0) {
#pragma unroll
    for (float& value : values) value = nan_to_zero(value);
  }
  return values;
}

template <size_t kCount>
PDLQ_DEVICE void apply_scale(const Scheme& scheme, std::array<float, kCount>& values, Scale scale) {
  const Recipe& recipe = scheme.recipe;
  if (unit::kInt4 && recipe.element == Element::kInt4) {
    // `divide` needs a moderate scale. A power of two on both sides changes no quotient that matters.
    if (!is_moderate(scale.stored)) [[unlikely]] {
      const float factor = from_bits(scale.stored) < 1 ? 0x1p64F : 0x1p-64F;
      scale.stored = to_bits(from_bits(scale.stored) * factor);
#pragma unroll
      for (float& value : values) value *= factor;
    }
    scale.multiplier = NormalDivision::reciprocal(from_bits(scale.stored));
  }
  if (recipe.element == Element::kInt4 ||
      (recipe.element == Element::kE4m3 && recipe.rule.divides() && !recipe.per_tensor())) {
#pragma unroll
    for (float& value : values) value = divide(value, scale, may_overflow(scheme));
  } else {
#pragma unroll
    for (float& value : values) value *= scale.multiplier;
  }
}

PDLQ_DEVICE float limit_size(float value, float size) {
#if __CUDA_ARCH__ >= 860
  asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(value) : "f"(size));
  return value;
#else
  return copysignf(fminf(fabsf(value), size), value);
#endif
}

// Whether Fp4Encoder runs on values that are often well over the largest code.
PDLQ_DEVICE bool spreads_wide(const Recipe& recipe) {
  return recipe.stochastic == 0 && (!recipe.has_global_scale() || recipe.searches != 0);
}

// E2M1's encoders take an NVFP4 block as it is if its amax is scaled to under this.
PDLQ_DEVICE float fp4_limit(const Recipe& recipe) {
  return spreads_wide(recipe) ? Fp4Encoder::kWideLimit : Fp4Encoder::kNarrowLimit;
}

// Makes any block suit them.
template <size_t kCount>
PDLQ_DEVICE void tame_for_fp4(std::array<float, kCount>& values, Scale& scale) {
  uint32_t kept = scale.poisoned ? 0 : UINT32_MAX;
  forget(kept);
#pragma unroll
  for (float& value : values)
    value = from_bits(to_bits(limit_size(value * scale.multiplier, E2m1::kLargest)) & kept);
  scale.multiplier = 1;
}

// For the recipe's element, which has kBits.
// NOLINTBEGIN(readability-function-cognitive-complexity): a variant compiles only its own branches
template <int kBits, size_t kCount>
PDLQ_DEVICE Words<kCount * kBits / 32> encode_values(const Tile& tile, const Target& target,
                                                     std::array<float, kCount> values, const Scale& scale,
                                                     const Words<4>& noise) {
  const Recipe& recipe = tile.scheme.recipe;
  if constexpr (kBits == E2m1::kBits) {
    if (!unit::kInt4 || recipe.element == Element::kE2m1) {
      if (unit::kStochastic && recipe.stochastic != 0)
        return Fp4Dither::encode(values, scale.multiplier, noise);
      return Fp4Encoder::encode(values, scale.multiplier, spreads_wide(recipe));
    }
  }
  // A block's own scale brings all its values into range, unless one poisons it.
  const bool is_own = !recipe.per_tensor() && !may_overflow(tile.scheme);
  apply_scale(tile.scheme, values, scale);
  Words<kCount * kBits / 32> words{};
  with_encoding(recipe.element, [&]<class Encoding>(Encoding) {
    constexpr Element kElement = Encoding::kElement;
    if constexpr (unit::kEncodes<kElement> && Encoding::kBits == kBits && kElement != Element::kE2m1) {
      if (unit::kStochastic && kElement == Element::kE4m3 && recipe.stochastic != 0)
        dither_e4m3(values, noise, !is_own);
      if ((kElement == Element::kInt4 || kElement == Element::kInt8) && recipe.affine != 0) {
#pragma unroll
        for (float& value : values)
          value = kBits == 4 ? value + scale.zero : affine_int8_code(value, scale.zero);
      }
      // INT4's scale must fit the input's type, which a prologue's results need not.
      words = encode_chunk<Encoding>(
          values, kBits == 4 ? is_own && recipe.prologue == Prologue::kNone : is_own || recipe.affine != 0);
      constexpr uint32_t kZeros = kElement == Element::kInt4 ? Int4::kZero * 0x11111111U : 0;
#pragma unroll
      for (size_t i = 0; i < words.size(); ++i) {
        words[i] = scale.poisoned ? kZeros : words[i];
        // The nibble after a row's last code is zero.
        if (kZeros != 0 && !tile.aligned())
          words[i] &= ~__funnelshift_lc(0, 0xF, static_cast<uint32_t>(target.spot.count * kBits) - 32 * i);
      }
    }
  });
  return words;
}
// NOLINTEND(readability-function-cognitive-complexity)

}  // namespace pdlq::cuda
