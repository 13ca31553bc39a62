// The loops that turn values into codes.
#pragma once

#include <algorithm>

#include "cpu/codes.h"
#include "numerics/noise.h"

namespace pdlq::cpu {

// Rows that the primitive cannot write where they lie go through a buffer.
template <class Primitives>
void encode(const Recipe& recipe, const Blocks& blocks, const Scales& scales, const uint8_t* noise,
            Ahead ahead, int pitch, const Rows<uint8_t>& codes) {
  const auto [rows, cols] = codes.extent;
  const ptrdiff_t step = code_bytes(recipe.element, pitch);
  const auto as_one_row = [&](uint8_t* first) {
    Primitives::encode(recipe, blocks, scales, noise, ahead,
                       {Type::kAbsent, first, 0, {1, round_up(rows * pitch, kLeastBlockShift + 1)}});
  };
  if (cols == pitch && codes.stride == step && rows * cols % kLeastCodes == 0) return as_one_row(codes.first);
  if (cols == pitch && cols % kLeastCodes == 0)
    return Primitives::encode(recipe, blocks, scales, noise, ahead, codes);
  alignas(64) std::array<uint8_t, kRun> buffer;
  as_one_row(buffer.data());
  const int bytes = code_bytes(recipe.element, cols);
  for (int row = 0; row < rows; ++row) {
    std::copy_n(buffer.begin() + row * step, bytes, codes[row]);
    if (recipe.element == Element::kInt4 && cols % 2 != 0) codes[row][bytes - 1] &= 0xFU;
  }
}

// To the numbers that are encoded.
inline void apply_scales(const Recipe& recipe, const Blocks& blocks, const Scales& scales,
                         float* __restrict values) {
  with_type(blocks.type, [&, blocks, saturates = recipe.saturates != 0]<class Input>(Input) {
    for (int i = 0; i < blocks.size(); ++i) {
      const float value = Input::value(blocks.values, i);
      values[i] = saturates ? nan_to_zero(value) : value;
    }
  });
  const auto apply = [&, blocks](auto scaled) {
    for (size_t block = 0; block < static_cast<size_t>(blocks.count); ++block) {
      const Scale scale = scales[block];
      if (scale.poisoned) values = std::fill_n(values, blocks.width, 0.0F);
      for (int step = 0; !scale.poisoned && step < blocks.width; step += kLeastBlock, values += kLeastBlock) {
        for (int i = 0; i < kLeastBlock; ++i) values[i] = scaled(values[i], scale);
      }
    }
  };
  if (recipe.element == Element::kInt4)
    return apply([](float value, Scale scale) { return value / from_bits(scale.stored) + scale.zero; });
  if (recipe.affine != 0)
    return apply(
        [](float value, Scale scale) { return affine_int8_code(value * scale.multiplier, scale.zero); });
  if (recipe.rule.divides()) return apply([](float value, Scale scale) { return divide(value, scale); });
  apply([](float value, Scale scale) { return value * scale.multiplier; });
}

inline void dither(Element element, const uint8_t* noise, int count, float* __restrict values) {
  const auto round = [=]<class Encoding>(Encoding) {
    for (int i = 0; i < count; ++i) values[i] = round_stochastically<Encoding>(values[i], noise[i]);
  };
  element == Element::kE2m1 ? round(E2m1{}) : round(E4m3{});
}

inline void encode_any(const Recipe& recipe, const Blocks& blocks, const Scales& scales, const uint8_t* noise,
                       int pitch, const Rows<uint8_t>& codes) {
  alignas(64) std::array<float, kRun> values;
  alignas(64) Words words;
  apply_scales(recipe, blocks, scales, values.data());
  if (noise != nullptr) dither(recipe.element, noise, blocks.size(), values.data());
  const auto encode_with = [&, pairs = static_cast<size_t>(blocks.size() / 2)](auto code) {
    for (size_t i = 0; i < pairs; ++i) words[i] = code(values[2 * i]) | code(values[2 * i + 1]) << 16;
  };
  if (recipe.element == Element::kInt8 && recipe.affine != 0) {
    encode_with([](float code) { return int8_byte(code); });
  } else {
    with_encoding(recipe.element, [&]<class Encoding>(Encoding) {
      encode_with([](float value) { return Encoding::encode(value); });
    });
  }
  write_codes(recipe.element, words, pitch, codes);
}

}  // namespace pdlq::cpu
