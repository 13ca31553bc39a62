// The loops that turn values into codes.
#pragma once

#include "cpu/pairs.h"
#include "cpu/stored.h"
#include "numerics/noise.h"

namespace pdlq::cpu {

// A word for each pair of values, with a code in either half.
using Words = std::array<uint32_t, kRun / 2>;

// A loop of its own, or GCC narrows each of the encoder's terms separately.
inline void write_codes(Element element, const Words& words, int pitch, Rows<uint8_t> codes) {
  if (codes.extent.cols == pitch && codes.stride == code_bytes(element, pitch))
    codes.extent = {1, codes.extent.rows * pitch};
  const int bytes = code_bytes(element, codes.extent.cols);
  for (int row = 0; row < codes.extent.rows; ++row) {
    const uint32_t* from = words.data() + row * pitch / 2;
    uint8_t* __restrict to = codes[row];
    if (traits_of(element).bits == 4) {
      for (ptrdiff_t i = 0; i < bytes; ++i) to[i] = static_cast<uint8_t>(from[i] | from[i] >> 12);
      if (element == Element::kInt4 && codes.extent.cols % 2 != 0) to[bytes - 1] &= 0xFU;
    } else {
      for (ptrdiff_t i = 0; i < bytes; ++i) to[i] = static_cast<uint8_t>(read<uint16_t>(from, i));
    }
  }
}

inline uint32_t int8_byte(float code) { return to_bits(code + Int8::kRounder) & 0xFFU; }

template <class Encoding, class Input>
void encode_pairs(const Recipe& recipe, const Blocks& blocks, const Scales& scales, Ahead ahead,
                  uint32_t* __restrict words) {
  const auto fetch = [&] { ahead.fetch<Input::kSize, Encoding::kBits>(); };
  const auto encode_with = [&, values = blocks.values](auto code, const auto&... fields) {
    const auto visit = [=](ptrdiff_t i, auto... own) {
      // The signs of floating codes stay as they are, so only the sizes need work.
      if constexpr (requires { Encoding::encode_size(0); }) {
        const Pair pair = Input::pair(values, i, Input::kUnsigned);
        const auto size = [=](float value) { return Encoding::encode_size(to_bits(code(value, own...))); };
        words[i] = size(pair.low) | size(pair.high) << 16 | pair.signs >> (16 - Encoding::kBits);
      } else {
        const Pair pair = Input::pair(values, i);
        words[i] = code(pair.low, own...) | code(pair.high, own...) << 16;
      }
    };
    for_each_pair(blocks, fetch, visit, fields.data()...);
  };
  if constexpr (Encoding::kElement == Element::kInt4) {
    encode_with(
        [](float value, uint32_t step, float zero) { return Int4::encode(value / from_bits(step) + zero); },
        scales.stored, scales.zeros);
  } else if constexpr (Encoding::kElement == Element::kInt8) {
    const auto affine = [](float value, float multiplier, float zero) {
      return int8_byte(affine_int8_code(value * multiplier, zero));
    };
    const auto symmetric = [](float value, float multiplier) {
      return int8_byte(clamp(value * multiplier, -Int8::kLargest, Int8::kLargest));
    };
    recipe.affine != 0 ? encode_with(affine, scales.multipliers, scales.zeros)
                       : encode_with(symmetric, scales.multipliers);
  } else if (Encoding::kElement == Element::kE4m3 && recipe.rule.divides()) {
    const auto divided = [](float size, uint32_t stored, float multiplier) {
      return divide(size, {stored, multiplier, false}, false);
    };
    encode_with(divided, scales.stored, scales.multipliers);
  } else {
    encode_with([](float size, float multiplier) { return size * multiplier; }, scales.multipliers);
  }
}

inline void encode(const Recipe& recipe, const Blocks& blocks, const Scales& scales, Ahead ahead, int pitch,
                   const Rows<uint8_t>& codes) {
  alignas(64) Words words;
  with_encoding(recipe.element, [&]<class Encoding>(Encoding) {
    with_type(blocks.type, [&]<class Input>(Input) {
      encode_pairs<Encoding, Input>(recipe, blocks, scales, ahead, words.data());
    });
  });
  write_codes(recipe.element, words, pitch, codes);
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

inline void dither(Element element, const Noise noise, const Area& area, int pitch, float* values) {
  static_assert(kNoiseRun == kLeastBlock);
  PerBlock<int> rows;
  PerBlock<int> cols;
  size_t runs = 0;
  for (int row = 0; row < area.extent.rows; ++row) {
    for (int col = 0; col < pitch; col += kNoiseRun, ++runs) {
      rows[runs] = area.row + row;
      cols[runs] = area.col + col;
    }
  }
  alignas(64) PerBlock<std::array<uint32_t, 4>> bytes;
  for (size_t run = 0; run < runs; ++run) bytes[run] = noise.at(rows[run], cols[run]);
  const auto round = [&, count = area.extent.rows * pitch]<class Encoding>(Encoding) {
    for (int i = 0; i < count; ++i)
      values[i] = round_stochastically<Encoding>(values[i], read<uint8_t>(bytes.data(), i));
  };
  element == Element::kE2m1 ? round(E2m1{}) : round(E4m3{});
}

inline void encode_any(const Recipe& recipe, const Blocks& blocks, const Scales& scales, const Noise* noise,
                       const Area& area, int pitch, const Rows<uint8_t>& codes) {
  alignas(64) std::array<float, kRun> values;
  alignas(64) Words words;
  apply_scales(recipe, blocks, scales, values.data());
  if (noise != nullptr) dither(recipe.element, *noise, area, pitch, values.data());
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
