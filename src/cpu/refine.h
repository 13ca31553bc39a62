// The loops of zero points, the scale search and stochastic rounding. loops.cpp compiles them for each
// instruction set.
#pragma once

#include "cpu/cast.h"
#include "numerics/search.h"

namespace pdlq::cpu {

inline void measure_range(const Blocks& blocks, bool saturates, int live, Range* ranges) {
  with_type(blocks.type, [&, blocks]<class Input>(Input) {
    for (int block = 0; block < blocks.count; ++block) {
      Range range = ranges[block];
      for (int i = block * blocks.width; i < std::min((block + 1) * blocks.width, live); ++i) {
        const float value = Input::value(blocks.values, i);
        const uint32_t key = Range::key_of(saturates ? finite_or_zero(value) : value);
        range = {at_least(range.high, key), at_least(range.low, ~key)};
      }
      ranges[block] = range;
    }
  });
}

// Fills `results` with what `function` makes of each value and its block's scale.
template <class Function>
void map_values(const Blocks& blocks, bool saturates, const Scale* scales, float* __restrict results,
                Function function) {
  with_type(blocks.type, [&, blocks]<class Input>(Input) {
    for (int i = 0; i < blocks.count * blocks.width; ++i) {
      const float value = Input::value(blocks.values, i);
      results[i] = saturates ? nan_to_zero(value) : value;
    }
  });
  // Every width is a multiple of this, and a loop of known length needs no remainder.
  constexpr int kStep = 16;
  for (int block = 0; block < blocks.count; ++block) {
    const Scale scale = scales[block];
    for (const float* end = results + blocks.width; results != end; results += kStep) {
      for (int i = 0; i < kStep; ++i) results[i] = function(results[i], scale);
    }
  }
}

inline void measure_errors(const Recipe& recipe, const Blocks& blocks, const Scale* scales, float* errors) {
  alignas(64) std::array<float, kRun> terms;
  alignas(64) std::array<float, kRun / 2> sums;
  if (recipe.element == Element::kInt4) {
    map_values(blocks, recipe.saturates != 0, scales, terms.data(), [](float value, const Scale& scale) {
      return squared_error(Int4{}, value / from_bits(scale.stored), scale.zero);
    });
  } else {
    map_values(blocks, recipe.saturates != 0, scales, terms.data(), [](float value, const Scale& scale) {
      return squared_error(E2m1{}, value * scale.multiplier, 0);
    });
  }
  const auto add_pairs = [](const float* __restrict from, float* __restrict to, ptrdiff_t pairs) {
    for (ptrdiff_t i = 0; i < pairs; ++i) to[i] = from[2 * i] + from[2 * i + 1];
  };
  float* from = terms.data();
  float* to = sums.data();
  for (int width = blocks.width / 2; width >= 1; width /= 2, std::swap(from, to))
    add_pairs(from, width == 1 ? errors : to, ptrdiff_t{blocks.count} * width);
}

inline void dither(const Recipe& recipe, const Blocks& blocks, const Scale* scales, Noise noise, int row,
                   int col, float* values) {
  const int count = blocks.count * blocks.width;
  map_values(blocks, recipe.saturates != 0, scales, values,
             [divides = recipe.rule.divides()](float value, const Scale& scale) {
               return divides ? divide(value, scale) : value * scale.multiplier;
             });
  alignas(64) std::array<std::array<uint32_t, 4>, kRun / kNoiseRun> words;
  for (int run = 0; run < count / kNoiseRun; ++run)
    words[static_cast<size_t>(run)] = noise.at(row, col + run * kNoiseRun);
  const auto round = [&]<class Encoding>(Encoding) {
    for (int i = 0; i < count; ++i)
      values[i] = round_stochastically<Encoding>(values[i], read<uint8_t>(words.data(), i));
  };
  recipe.element == Element::kE2m1 ? round(E2m1{}) : round(E4m3{});
}

}  // namespace pdlq::cpu
