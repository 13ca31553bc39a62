// The loops that find each block's statistics, and from them its scale.
#pragma once

#include "cpu/pairs.h"
#include "cpu/stored.h"
#include "model/scaling.h"

namespace pdlq::cpu {

// Magnitudes order as integers in every type, so only each block's largest is widened. It is found as the
// least complement, because x86 has one instruction for the least of a vector's 16-bit words.
template <class Input>
bool measure_in(const Blocks& blocks, Magnitude* __restrict amaxes) {
  using Bits = Input::Bits;
  alignas(64) PerBlock<Bits> least;
  const auto count = static_cast<size_t>(blocks.count);
  with_width(blocks.width, [&, values = blocks.values](auto known) {
    const int width = known;
    for (size_t block = 0; block < count; ++block) {
      const uint8_t* own = values + block * static_cast<size_t>(width) * Input::kSize;
      auto word = static_cast<Bits>(~Bits{0});
#pragma GCC unroll 4
      for (ptrdiff_t i = 0; i < width; ++i)
        word = at_most(word, static_cast<Bits>(~read<Bits>(own, i) & Input::kUnsigned));
      least[block] = word;
    }
  });
  Magnitude largest = 0;
  for (size_t block = 0; block < count; ++block) {
    amaxes[block] = to_bits(Input::widened(least[block] ^ Input::kUnsigned));
    largest = at_least(largest, amaxes[block]);
  }
  return is_finite(largest);
}

inline bool measure(const Blocks& blocks, bool saturates, Magnitude* amaxes) {
  alignas(64) PerBlock<Magnitude> own;
  const bool finite = with_type(blocks.type, [&]<class Input>(Input) {
    if (measure_in<Input>(blocks, own.data())) return true;
    for (int block = 0; saturates && block < blocks.count; ++block) {
      Magnitude amax = 0;
      for (int i = block * blocks.width; i < (block + 1) * blocks.width; ++i)
        amax = at_least(amax, finite_magnitude(Input::value(blocks.values, i)));
      own[static_cast<size_t>(block)] = amax;
    }
    return false;
  });
  for (int block = 0, count = blocks.count; block < count; ++block)
    amaxes[block] = at_least(amaxes[block], own[static_cast<size_t>(block)]);
  return finite;
}

inline void measure_range(const Blocks& blocks, bool saturates, int live, Range* ranges) {
  with_type(blocks.type, [&, blocks]<class Input>(Input) {
    with_width(live, [&](auto known) {
      const int width = known;
      for (ptrdiff_t block = 0; block < blocks.count; ++block) {
        const uint8_t* own = blocks.values + block * blocks.width * Input::kSize;
        uint32_t high = ranges[block].high;
        uint32_t low = ranges[block].low;
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < width; ++i) {
          const float value = Input::value(own, i);
          const uint32_t key = Range::key_of(saturates ? finite_or_zero(value) : value);
          high = at_least(high, key);
          low = at_least(low, ~key);
        }
        ranges[block] = {high, low};
      }
    });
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
  as(ScaleType::kFloat32, rule.formula);
}

inline bool find_scales(const Item& item, const Statistics& statistics, int count, const Scale& global,
                        Scales& __restrict scales) {
  with_rule(item.scheme, [&, whole = global, job = item.job](const Scheme scheme) {
    const auto blocks = static_cast<size_t>(count);
    if (scheme.recipe.affine != 0) {
      for (size_t block = 0; block < blocks; ++block)
        scales.set(block, scale_of_block(scheme, statistics.ranges[block]));
    } else {
      for (size_t block = 0; block < blocks; ++block)
        scales.set(block, scale_of_block(scheme, job, {statistics.amaxes[block]}, whole));
    }
  });
  return scales.are_ordinary(static_cast<size_t>(count));
}

}  // namespace pdlq::cpu
