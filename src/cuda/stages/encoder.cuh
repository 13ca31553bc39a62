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
  if (recipe.element == Element::kInt4) {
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

template <size_t kCount>
PDLQ_DEVICE auto encode_fp4(const Scheme& scheme, std::array<float, kCount> values, const Scale& scale,
                            const Words<4>& noise) {
  const Recipe& recipe = scheme.recipe;
  if (recipe.stochastic != 0) {
    apply_scale(scheme, values, scale);
    auto words = Dither<E2m1>::encode(values, noise);
#pragma unroll
    for (uint32_t& word : words) word = scale.poisoned ? 0 : word;
    return words;
  }
  const bool clamps = !recipe.has_global_scale() || scheme.caps_amax != 0 || recipe.searches != 0;
  return Fp4Encoder::encode(values, scale, clamps, recipe.saturates != 0);
}

// For the recipe's element, which has kBits.
// NOLINTBEGIN(readability-function-cognitive-complexity): a variant compiles only its own branches
template <int kBits, size_t kCount>
PDLQ_DEVICE Words<kCount * kBits / 32> encode_values(const Tile& tile, const Target& target,
                                                     std::array<float, kCount> values, const Scale& scale,
                                                     const Words<4>& noise) {
  const Recipe& recipe = tile.scheme.recipe;
  if constexpr (kBits == E2m1::kBits) {
    if (recipe.element == Element::kE2m1) return encode_fp4(tile.scheme, values, scale, noise);
  }
  // A block's own scale brings all its values into range, unless one poisons it.
  const bool is_own = !recipe.per_tensor() && !may_overflow(tile.scheme);
  apply_scale(tile.scheme, values, scale);
  Words<kCount * kBits / 32> words{};
  with_encoding(recipe.element, [&]<class Encoding>(Encoding) {
    constexpr Element kElement = Encoding::kElement;
    if constexpr (Encoding::kBits == kBits && kElement != Element::kE2m1) {
      if (kElement == Element::kE4m3 && recipe.stochastic != 0) Dither<E4m3>::round(values, noise, !is_own);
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
