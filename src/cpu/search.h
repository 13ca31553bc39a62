// The loops of the scale search.
#pragma once

#include "cpu/measure.h"
#include "cpu/pairs.h"
#include "cpu/sums.h"

namespace pdlq::cpu {

// Each block's sum of squared errors.
template <class Primitives, Element kElement>
void measure_errors(const Blocks& blocks, const Columns<float>& columns, const Scales& scales,
                    float* errors) {
  const int count = round_up(blocks.size(), kPieceShift) / kLeastBlock;
  if constexpr (kElement == Element::kE2m1) {
    Primitives::add_errors(kElement, columns, count, scales.multipliers.data(), scales.zeros.data(), errors);
  } else {
    PerBlock<float> steps;
    PerBlock<float> zeros;
    PerBlock<float> sums;
    with_width(blocks.width, [&](auto width) {
      const auto parts = static_cast<size_t>(width / kLeastBlock);
      for (size_t block = 0; block < static_cast<size_t>(count) / parts; ++block) {
        for (size_t part = 0; part < parts; ++part) {
          steps[block * parts + part] = from_bits(scales.stored[block]);
          zeros[block * parts + part] = scales.zeros[block];
        }
      }
    });
    Primitives::add_errors(kElement, columns, count, steps.data(), zeros.data(), sums.data());
    add_pairwise(sums.data(), blocks.count, blocks.width / kLeastBlock, errors);
  }
}

template <class Primitives, class Encoding>
void search_in(Scheme scheme, const Blocks& blocks, const Columns<float>& columns,
               const Statistics& statistics, const Scale whole, Scales& __restrict best) {
  scheme.recipe.element = Encoding::kElement;
  const auto count = static_cast<size_t>(blocks.count);
  Scales plain;
  Scales tried;
  for (size_t block = 0, end = static_cast<size_t>(round_up(blocks.size(), kPieceShift) / blocks.width);
       block < end; ++block) {
    plain.set(block, best[block]);
    tried.set(block, best[block]);
  }
  PerBlock<float> least;
  PerBlock<float> errors;
  for (int which = 0; which < candidates_of(Encoding::kElement); ++which) {
    const auto propose = [&](const Scheme own) {
      const auto from = [&](auto ends_of) {
        for (size_t block = 0; block < count; ++block)
          tried.set(block, candidate_scale(own, ends_of(block), plain[block], whole, which));
      };
      if (Encoding::kElement == Element::kInt4 && own.recipe.affine != 0)
        return from([&](size_t block) { return Ends(statistics.ranges[block]); });
      from([&](size_t block) { return Ends(Statistic{statistics.amaxes[block]}); });
    };
    if (which != 0) Encoding::kElement == Element::kInt4 ? with_int4_rule(scheme, propose) : propose(scheme);
    measure_errors<Primitives, Encoding::kElement>(blocks, columns, tried, errors.data());
    for (size_t block = 0; block < count; ++block)
      errors[block] *= error_weight<E4m3>(Encoding::kElement, tried[block], plain[block]);
    if (which == 0) {
      std::copy_n(errors.begin(), count, least.begin());
      continue;
    }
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

template <class Primitives>
void search(const Item& item, const Blocks& blocks, const Statistics& statistics, const Scale& whole,
            Scales& scales) {
  Columns<float> columns;
  with_type(blocks.type, [&, count = round_up(blocks.size(), kPieceShift) / kLeastBlock,
                          saturates = item.scheme.recipe.saturates != 0]<class Input>(Input) {
    const Turned<Input> turned(Primitives{}, blocks);
    const auto fill = [&](auto cleaned) {
      for (ptrdiff_t column = 0; column < count; ++column) {
        PDLQ_UNROLL
        for (ptrdiff_t row = 0; row < kLeastBlock; ++row)
          columns[row][column] = cleaned(turned.value(row, column));
      }
    };
    saturates ? fill([](float value) { return nan_to_zero(value); })
              : fill([](float value) { return value; });
  });
  if (item.scheme.recipe.element == Element::kInt4)
    return search_in<Primitives, Int4>(item.scheme, blocks, columns, statistics, whole, scales);
  search_in<Primitives, E2m1>(item.scheme, blocks, columns, statistics, whole, scales);
}

}  // namespace pdlq::cpu
