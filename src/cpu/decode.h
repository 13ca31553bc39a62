// The loops that turn codes into values.
#pragma once

#include "cpu/codes.h"
#include "model/layout.h"

namespace pdlq::cpu {

// Whether every value will be finite in its type, with nothing to saturate.
template <class Encoding>
bool stays_finite(const Blocks& codes, const Steps steps) {
  float largest_code = Encoding::kLargest + 1;
  if constexpr (Encoding::kBits == 8 && Encoding::kElement != Element::kInt8) {
    uint8_t top = 0;
    for (int i = 0, size = codes.size(); i < size; ++i) top = at_least<uint8_t>(top, codes.values[i] & 0x7FU);
    largest_code = Encoding::decode(top);
  }
  Magnitude largest = 0;
  Magnitude largest_step = 0;
  for (int block = 0, count = codes.count; block < count; ++block) {
    const float step = steps.of_blocks[block];
    largest = at_least(largest, magnitude((largest_code + fabsf(steps.zeros[block])) * step * steps.global));
    largest_step = at_least(largest_step, magnitude(step));
  }
  return largest <= to_bits(saturate(codes.type, INFINITY)) && largest_step < to_bits(kLargestStep);
}

template <class Primitives>
void decode(const Recipe& recipe, const Blocks& codes, const Scales& scales, float global_scale, Ahead ahead,
            uint8_t* values) {
  alignas(64) PerBlock<float> steps;
  alignas(64) std::array<float, kRun> floats;
  const float* zeros = scales.zeros.data();
  const Recipe own = recipe;
  for (size_t block = 0, count = static_cast<size_t>(codes.count); block < count; ++block)
    steps[block] = decode_scale(own, scales.stored[block]);
  const bool is_done = with_encoding(recipe.element, [&, codes]<class Encoding>(Encoding) {
    if (const Steps all = {steps.data(), zeros, global_scale}; stays_finite<Encoding>(codes, all)) {
      Primitives::decode(Encoding::kElement, codes, all, ahead, values);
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
