// The loops that find each block's statistics, and from them its scale.
#pragma once

#include "cpu/run.h"
#include "cpu/stored.h"
#include "model/scaling.h"

namespace pdlq::cpu {

// E4M3 for NVFP4's block scales, which have no sign, and are poisoned where they would be NaN.
struct ScaleE4m3 {
  static uint32_t encode(float size) { return E4m3::encode_size(magnitude(size)); }
  static float decode(uint32_t code) { return E4m3::decode_finite(code & 0x7FU); }
};

// Magnitudes order as integers in every type, so only each block's largest is widened.
template <class Primitives>
bool measure(const Blocks& blocks, bool saturates, Magnitude* __restrict amaxes) {
  alignas(64) PerBlock<Magnitude> own;
  Primitives::find_maxima(blocks, Key::kMagnitude, own.data());
  const auto count = static_cast<size_t>(blocks.count);
  Magnitude largest = 0;
  with_type(blocks.type, [&]<class Input>(Input) {
    for (size_t block = 0; block < count; ++block) {
      own[block] = to_bits(Input::widened(own[block]));
      largest = at_least(largest, own[block]);
    }
    for (int block = 0; saturates && !is_finite(largest) && block < blocks.count; ++block) {
      Magnitude amax = 0;
      for (int i = block * blocks.width; i < (block + 1) * blocks.width; ++i)
        amax = at_least(amax, finite_magnitude(Input::value(blocks.values, i)));
      own[static_cast<size_t>(block)] = amax;
    }
  });
  for (size_t block = 0; block < count; ++block) amaxes[block] = at_least(amaxes[block], own[block]);
  return is_finite(largest);
}

template <class Primitives, class Input>
void measure_whole_ranges(const Blocks& blocks, Range* __restrict ranges) {
  alignas(64) PerBlock<uint32_t> highs;
  alignas(64) PerBlock<uint32_t> lows;
  Primitives::find_maxima(blocks, Key::kHigh, highs.data());
  Primitives::find_maxima(blocks, Key::kLow, lows.data());
  const auto widened = [](uint32_t key) {
    constexpr int kSpare = 32 - 8 * Input::kSize;
    return Range::key_of(Input::widened(to_bits(Range::value_of(key << kSpare)) >> kSpare));
  };
  for (size_t block = 0, count = static_cast<size_t>(blocks.count); block < count; ++block) {
    ranges[block] = {at_least(ranges[block].high, widened(highs[block])),
                     at_least(ranges[block].low, ~widened(~lows[block]))};
  }
}

template <class Primitives>
void measure_range(const Blocks& blocks, bool skips_nonfinite, int live, Range* ranges) {
  with_type(blocks.type, [&, blocks]<class Input>(Input) {
    if (live == blocks.width && !skips_nonfinite)
      return measure_whole_ranges<Primitives, Input>(blocks, ranges);
    for (ptrdiff_t block = 0; block < blocks.count; ++block) {
      uint32_t high = ranges[block].high;
      uint32_t low = ranges[block].low;
      for (ptrdiff_t i = 0; i < live; ++i) {
        const float value = Input::value(blocks.values, block * blocks.width + i);
        const uint32_t key = Range::key_of(skips_nonfinite ? finite_or_zero(value) : value);
        high = at_least(high, key);
        low = at_least(low, ~key);
      }
      ranges[block] = {high, low};
    }
  });
}

// Both call `visit` with a scheme whose kind of scale is a constant, so that a loop has only that rule's
// steps.
template <class Visitor>
void with_int4_rule(Scheme scheme, Visitor visit) {
  scheme.recipe.element = Element::kInt4;
  with_type(scheme.value_type(), [&]<Type kType>(Stored<kType>) {
    scheme.kept_type = kType;
    visit(scheme);
  });
}

template <class Visitor>
void with_rule(Scheme scheme, Visitor visit) {
  const auto as = [&](ScaleType type, Formula formula) {
    scheme.recipe.element = Element::kE4m3;  // only INT4's rule asks
    scheme.recipe.rule.type = type;
    scheme.recipe.rule.formula = formula;
    visit(scheme);
  };
  const ScaleRule rule = scheme.recipe.rule;
  if (scheme.recipe.element == Element::kInt4) return with_int4_rule(scheme, visit);
  if (rule.type == ScaleType::kE4m3) return as(ScaleType::kE4m3, Formula::kTe);
  if (rule.type == ScaleType::kE8m0) return as(ScaleType::kE8m0, rule.formula);
  if (!rule.stores_float()) return visit(scheme);
  if (rule.formula == Formula::kTe) return as(ScaleType::kFloat32, Formula::kTe);
  if (rule.formula == Formula::kVllmBlock && rule.rounds_up == 0) {
    scheme.recipe.rule.rounds_up = 0;  // as a constant
    return as(ScaleType::kFloat32, Formula::kVllmBlock);
  }
  as(ScaleType::kFloat32, rule.formula);
}

inline bool find_scales(const Item& item, const Statistics& statistics, int count, const Scale& global,
                        Scales& __restrict scales) {
  const auto blocks = static_cast<size_t>(count);
  const auto from_ranges = [&](const Scheme scheme) {
    for (size_t block = 0; block < blocks; ++block)
      scales.set(block, scale_of_block(scheme, statistics.ranges[block]));
  };
  if (item.scheme.recipe.affine == 0) {
    with_rule(item.scheme, [&, whole = global, job = item.job](const Scheme scheme) {
      for (size_t block = 0; block < blocks; ++block)
        scales.set(block, scale_of_block<ScaleE4m3>(scheme, job, {statistics.amaxes[block]}, whole));
    });
  } else if (item.scheme.recipe.element == Element::kInt4) {
    with_int4_rule(item.scheme, from_ranges);
  } else {
    from_ranges(item.scheme);
  }
  return scales.are_ordinary(blocks);
}

}  // namespace pdlq::cpu
