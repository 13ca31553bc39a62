// The two loops that every quantized value passes through. loops.cpp compiles them for each instruction set.
#pragma once

#include <algorithm>
#include <array>
#include <functional>

#include "cpu/loops.h"
#include "cpu/stored.h"

namespace pdlq::cpu {

// Calls `visit` with the blocks' type and width. A short loop of known length needs no prologue or remainder.
template <class Visitor>
void with_shape(const Blocks& blocks, Visitor visit) {
  with_type(blocks.type, [&](auto input) {
    if (blocks.width == kSquare) return visit(input, std::integral_constant<int, kSquare>{});
    visit(input, blocks.width);
  });
}

// A burst of prefetches stalls, so blocks of a few cache lines share them out: half of the input in each of
// the two loops, and the codes block by block. Shorter blocks would ask for a line many times, and longer
// ones burst anyway.
inline bool spreads_prefetches(int width) { return width == kSquare; }

inline bool measure(const Blocks& blocks, bool saturates, Magnitude* amaxes) {
  bool finite = true;
  with_shape(blocks, [&, blocks]<class Input>(Input, auto width) {
    for (ptrdiff_t block = 0; block < blocks.count; ++block) {
      const uint8_t* values = blocks.values + block * width * Input::kSize;
      if (spreads_prefetches(width)) prefetch_ahead(values, width * Input::kSize / 2);
      Magnitude amax = Input::amax(values, width);
      finite &= is_finite(amax);
      if (saturates && !is_finite(amax)) {
        amax = 0;
        for (int i = 0; i < width; ++i) amax = at_least(amax, finite_magnitude(Input::value(values, i)));
      }
      amaxes[block] = at_least(amaxes[block], amax);
    }
  });
  return finite;
}

// Gives each pair of values a word, with a code in either half. No value's magnitude is above `bound`.
template <class Encoding, class Input>
void encode_block(const Recipe& recipe, const uint8_t* values, int pairs, Magnitude bound, Scale scale,
                  uint32_t* __restrict words) {
  const auto encode_by = [=, saturates = recipe.saturates != 0](auto code_of) {
    const auto code = [=](float value) { return code_of(saturates ? nan_to_zero(value) : value); };
    for (ptrdiff_t i = 0; i < pairs; ++i) {
      const Pair pair = Input::pair(values, i);
      words[i] = code(pair.low) | code(pair.high) << 16;
    }
  };
  const auto encode_with = [=](auto scaled) {
    encode_by([=](float value) { return Encoding::encode(scaled(value)); });
  };
  if (scale.poisoned) return static_cast<void>(std::fill_n(words, pairs, Encoding::encode(0) * 0x10001U));
  if constexpr (Encoding::kElement == Element::kInt4)
    return encode_with([=](float value) { return value / from_bits(scale.stored) + scale.zero; });
  if (Encoding::kElement == Element::kInt8 && recipe.affine != 0) {
    return encode_by([=](float value) {
      return to_bits(affine_int8_code(value * scale.multiplier, scale.zero) + Int8::kRounder) & 0xFFU;
    });
  }
  if (Encoding::kElement == Element::kE4m3 && recipe.rule.divides())
    return encode_with([=](float value) { return divide(value, scale); });
  if constexpr (requires { Encoding::encode_size(0); }) {
    // Scaling makes no NaN and changes no sign, so only the sizes need work.
    if (is_finite(bound) && to_bits(scale.multiplier) < kInfinityBits) {
      const auto encode_sizes = [=](auto limited) {
        const auto code = [=](float size) {
          return Encoding::encode_size(limited(to_bits(size * scale.multiplier)));
        };
        for (ptrdiff_t i = 0; i < pairs; ++i) {
          const Pair pair = Input::pair(values, i, Input::kUnsigned);
          words[i] = code(pair.low) | code(pair.high) << 16 | pair.signs >> 8;
        }
      };
      if (from_bits(bound) * scale.multiplier <= Encoding::kMostUnclamped)
        return encode_sizes(std::identity{});
      return encode_sizes([](Magnitude size) { return Encoding::clamp_size(size); });
    }
  }
  encode_with([=](float value) { return value * scale.multiplier; });
}

// Narrowing is a loop of its own, or GCC narrows each of the encoder's terms separately.
inline void encode(const Recipe& recipe, const Blocks& blocks, const Magnitude* amaxes, const Scale* scales,
                   int live, uint8_t* codes) {
  alignas(64) std::array<uint32_t, kRun / 2> words;
  with_encoding(recipe.element, [&, blocks]<class Encoding>(Encoding) {
    with_shape(blocks, [&]<class Input>(Input, auto width) {
      const int pairs = width / 2;
      const int bytes = width * Input::kSize;
      const int encoded_bytes = code_bytes(Encoding::kElement, width);
      for (ptrdiff_t block = 0; block < blocks.count; ++block) {
        const uint8_t* values = blocks.values + block * bytes;
        if (spreads_prefetches(width)) {
          prefetch_ahead(values + bytes / 2, bytes / 2);
          prefetch_ahead(codes + block * encoded_bytes, encoded_bytes);
        } else {
          prefetch_ahead(values, bytes);
        }
        encode_block<Encoding, Input>(recipe, values, pairs, amaxes != nullptr ? amaxes[block] : kNanBits,
                                      scales[block], words.data() + block * pairs);
      }
    });
  });
  const int bytes = code_bytes(recipe.element, live);
  if (!spreads_prefetches(blocks.width)) prefetch_ahead(codes, bytes);
  if (traits_of(recipe.element).bits == 4) {
    for (size_t i = 0; i < static_cast<size_t>(bytes); ++i)
      codes[i] = static_cast<uint8_t>(words[i] | words[i] >> 12);
    if (recipe.element == Element::kInt4 && live % 2 != 0) codes[bytes - 1] &= 0xFU;
  } else {
    for (ptrdiff_t i = 0; i < bytes; ++i) codes[i] = static_cast<uint8_t>(read<uint16_t>(words.data(), i));
  }
}

}  // namespace pdlq::cpu
