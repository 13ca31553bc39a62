// The loops that turn codes into values.
#pragma once

#include "cpu/pairs.h"
#include "cpu/stored.h"
#include "model/layout.h"

namespace pdlq::cpu {

// The first code is in the low bits.
template <class Encoding>
uint32_t pair_of_codes(const uint8_t* codes, ptrdiff_t index) {
  return Encoding::kBits == 8 ? read<uint16_t>(codes, index) : codes[index];
}

// Whether every value will be finite in its type, with nothing to saturate.
template <class Encoding>
bool stays_finite(const Blocks& codes, const float* steps, const float* zeros, float global_scale) {
  float largest_code = Encoding::kLargest + 1;
  if constexpr (Encoding::kBits == 8 && Encoding::kElement != Element::kInt8) {
    uint8_t top = 0;
    for (int i = 0, size = codes.size(); i < size; ++i) top = at_least<uint8_t>(top, codes.values[i] & 0x7FU);
    largest_code = Encoding::decode(top);
  }
  Magnitude largest = 0;
  for (int block = 0, count = codes.count; block < count; ++block)
    largest =
        at_least(largest, magnitude((largest_code + fabsf(zeros[block])) * steps[block] * global_scale));
  return largest <= to_bits(saturate(codes.type, INFINITY));
}

template <class Encoding, class Output>
void decode_pairs(const Blocks& codes, const float* steps, const float* zeros, float global_scale,
                  Ahead ahead, uint8_t* __restrict values) {
  const auto fetch = [&] { ahead.fetch<Output::kSize, Encoding::kBits>(); };
  const auto decode_with = [&, from = codes.values](auto decoded, const auto*... zero_points) {
    const auto visit = [=](ptrdiff_t i, float step, auto... zero) {
      const uint32_t pair = pair_of_codes<Encoding>(from, i);
      const auto value = [=](uint32_t code) { return decoded(code, zero...) * step * global_scale; };
      Output::set_finite_pair(values, i, value(pair % (1U << Encoding::kBits)),
                              value(pair >> Encoding::kBits));
    };
    for_each_pair(codes, fetch, visit, steps, zero_points...);
  };
  if constexpr (requires { Encoding::decode_finite(0); }) {
    decode_with([](uint32_t code) { return Encoding::decode_finite(code); });
  } else {
    decode_with([](uint32_t code, float zero) { return Encoding::decode(code) - zero; }, zeros);
  }
}

inline void decode(const Recipe& recipe, const Blocks& codes, const Scales& scales, float global_scale,
                   Ahead ahead, uint8_t* values) {
  alignas(64) PerBlock<float> steps;
  alignas(64) std::array<float, kRun> floats;
  const float* zeros = scales.zeros.data();
  const Recipe own = recipe;
  for (size_t block = 0, count = static_cast<size_t>(codes.count); block < count; ++block)
    steps[block] = decode_scale(own, scales.stored[block]);
  const bool is_done = with_encoding(recipe.element, [&, codes]<class Encoding>(Encoding) {
    if (stays_finite<Encoding>(codes, steps.data(), zeros, global_scale)) {
      with_type(codes.type, [&]<class Output>(Output) {
        decode_pairs<Encoding, Output>(codes, steps.data(), zeros, global_scale, ahead, values);
      });
      return true;
    }
    for (size_t i = 0; i < static_cast<size_t>(codes.size() / 2); ++i) {
      const uint32_t pair = pair_of_codes<Encoding>(codes.values, static_cast<ptrdiff_t>(i));
      floats[2 * i] = Encoding::decode(pair % (1U << Encoding::kBits));
      floats[2 * i + 1] = Encoding::decode(pair >> Encoding::kBits);
    }
    return false;
  });
  if (is_done) return;
  with_type(codes.type, [&, codes]<class Output>(Output) {
    for (int block = 0; block < codes.count; ++block) {
      const float zero = zeros[block];
      const float step = steps[static_cast<size_t>(block)];
      for (int i = block * codes.width; i < (block + 1) * codes.width; ++i) {
        Output::set(values, i,
                    saturate(codes.type, (floats[static_cast<size_t>(i)] - zero) * step * global_scale));
      }
    }
  });
}

}  // namespace pdlq::cpu
