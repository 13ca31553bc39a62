// The loops of the scale search.
#pragma once

#include "cpu/measure.h"

namespace pdlq::cpu {

// Each block's sum of squared errors.
template <class Encoding>
void measure_errors(const Blocks& blocks, bool saturates, const Scales& scales, float* errors) {
  alignas(64) std::array<float, kRun / 2> terms;
  with_type(blocks.type, [&, values = blocks.values]<class Input>(Input) {
    const auto add = [&](ptrdiff_t i, auto error_of) {
      const Pair pair = Input::pair(values, i);
      const auto error = [=](float value) { return error_of(saturates ? nan_to_zero(value) : value); };
      terms[static_cast<size_t>(i)] = error(pair.low) + error(pair.high);
    };
    if constexpr (Encoding::kElement == Element::kInt4) {
      const auto visit = [&](ptrdiff_t i, uint32_t step, float zero) {
        add(i, [=](float value) { return squared_error(Int4{}, value / from_bits(step), zero); });
      };
      for_each_pair(blocks, [] {}, visit, scales.stored.data(), scales.zeros.data());
    } else {
      const auto visit = [&](ptrdiff_t i, float multiplier) {
        add(i, [=](float value) { return squared_error(E2m1{}, value * multiplier, 0); });
      };
      for_each_pair(blocks, [] {}, visit, scales.multipliers.data());
    }
  });
  add_pairwise(terms.data(), blocks.count, blocks.width / 2, errors);
}

template <class Encoding>
void search_in(Scheme scheme, const Blocks& blocks, const Statistics& statistics, const Scale whole,
               Scales& __restrict best) {
  scheme.recipe.element = Encoding::kElement;
  const auto count = static_cast<size_t>(blocks.count);
  const Scales plain = best;
  Scales tried = best;
  PerBlock<float> least;
  PerBlock<float> errors;
  for (int which = 0; which < candidates_of(Encoding::kElement); ++which) {
    const auto propose = [&](const Scheme own) {
      const auto from = [&](auto ends_of) {
        for (size_t block = 0; block < count; ++block)
          tried.set(block, candidate_scale(own, ends_of(block), plain[block], whole, which));
      };
      if (own.recipe.affine != 0) return from([&](size_t block) { return Ends(statistics.ranges[block]); });
      from([&](size_t block) { return Ends(Statistic{statistics.amaxes[block]}); });
    };
    if (which != 0) Encoding::kElement == Element::kInt4 ? with_int4_rule(scheme, propose) : propose(scheme);
    measure_errors<Encoding>(blocks, scheme.recipe.saturates != 0, tried, errors.data());
    for (size_t block = 0; block < count; ++block)
      errors[block] *= error_weight<E4m3>(Encoding::kElement, tried[block], plain[block]);
    if (which == 0) least = errors;
    const auto keep = [&](auto& kept, const auto& candidates) {
      for (size_t block = 0; block < count; ++block) {
        const auto [old, candidate] = std::pair(kept[block], candidates[block]);
        kept[block] = errors[block] < least[block] ? candidate : old;
      }
    };
    keep(best.stored, tried.stored);
    keep(best.multipliers, tried.multipliers);
    keep(best.zeros, tried.zeros);
    keep(least, errors);
  }
}

inline void search(const Item& item, const Blocks& blocks, const Statistics& statistics, const Scale& whole,
                   Scales& scales) {
  if (item.scheme.recipe.element == Element::kInt4)
    return search_in<Int4>(item.scheme, blocks, statistics, whole, scales);
  search_in<E2m1>(item.scheme, blocks, statistics, whole, scales);
}

}  // namespace pdlq::cpu
