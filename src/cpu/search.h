// The loops of the scale search.
#pragma once

#include <span>

#include "cpu/measure.h"
#include "cpu/pairs.h"
#include "cpu/sums.h"

namespace pdlq::cpu {

// One candidate's scale for each block of a run, and the error that it makes.
class Candidate {
 public:
  // Under INT4 a block has several parts of kLeastBlock values, and each takes its scale.
  Trial trial(const Recipe& recipe, const Blocks& blocks) {
    if (recipe.element != Element::kInt4) return {scales.multipliers.data(), nullptr, parts_.data()};
    with_width(blocks.width, [&, count = to_last_piece(blocks)](auto width) {
      const auto parts = static_cast<size_t>(width / kLeastBlock);
      for (size_t block = 0; block < count; ++block) {
        for (size_t part = 0; part < parts; ++part) {
          steps_[block * parts + part] = from_bits(scales.stored[block]);
          zeros_[block * parts + part] = scales.zeros[block];
        }
      }
    });
    return {steps_.data(), recipe.affine != 0 ? zeros_.data() : nullptr, parts_.data()};
  }

  // Of each block, once its trial has run.
  template <class Encoding>
  void weigh(const Blocks& blocks, const Scales& plain, float* __restrict errors) {
    add_pairwise(parts_.data(), blocks.count, blocks.width / kLeastBlock, errors);
    for (size_t block = 0, count = static_cast<size_t>(blocks.count); block < count; ++block)
      errors[block] *= error_weight<ScaleE4m3>(Encoding::kElement, scales[block], plain[block]);
  }

  static size_t to_last_piece(const Blocks& blocks) {
    return static_cast<size_t>(round_up(blocks.size(), kPieceShift) / blocks.width);
  }

  Scales scales;

 private:
  PerBlock<float> steps_;
  PerBlock<float> zeros_;
  PerBlock<float> parts_;
};

template <class Primitives, class Encoding>
void search_in(Scheme scheme, const Blocks& blocks, const Statistics& statistics, const Scale whole,
               Scales& __restrict best) {
  scheme.recipe.element = Encoding::kElement;
  constexpr auto kCount = static_cast<size_t>(candidates_of(Encoding::kElement));
  const auto count = static_cast<size_t>(blocks.count);
  std::array<Candidate, kCount> all;
  std::array<Trial, kCount> trials{};
  const Scales& plain = all[0].scales;
  for (size_t which = 0; which < kCount; ++which) {
    Scales& tried = all[which].scales;
    const auto propose = [&](const Scheme own) {
      const auto from = [&](auto ends_of) {
        for (size_t block = 0; block < count; ++block)
          tried.set(block, candidate_scale<ScaleE4m3>(own, ends_of(block), best[block], whole,
                                                      static_cast<int>(which)));
      };
      if (Encoding::kElement == Element::kInt4 && own.recipe.affine != 0)
        return from([&](size_t block) { return Ends(statistics.ranges[block]); });
      from([&](size_t block) { return Ends(Statistic{statistics.amaxes[block]}); });
    };
    if (which != 0) Encoding::kElement == Element::kInt4 ? with_int4_rule(scheme, propose) : propose(scheme);
    for (size_t block = which == 0 ? 0 : count, end = Candidate::to_last_piece(blocks); block < end; ++block)
      tried.set(block, best[block]);
    trials[which] = all[which].trial(scheme.recipe, blocks);
  }
  Primitives::add_errors(scheme.recipe, blocks, trials);

  PerBlock<float> least;
  PerBlock<float> errors;
  all[0].template weigh<Encoding>(blocks, plain, least.data());
  for (Candidate& tried : std::span(all).subspan(1)) {
    tried.weigh<Encoding>(blocks, plain, errors.data());
    const auto keep = [&](auto& kept, const auto& candidates) {
      for (size_t block = 0; block < count; ++block) {
        const auto [old, candidate] = std::pair(kept[block], candidates[block]);
        kept[block] = errors[block] < least[block] ? candidate : old;
      }
    };
    keep(best.stored, tried.scales.stored);
    keep(best.multipliers, tried.scales.multipliers);
    if (Encoding::kElement == Element::kInt4) keep(best.zeros, tried.scales.zeros);
    keep(least, errors);
  }
}

template <class Primitives>
void search(const Item& item, const Blocks& blocks, const Statistics& statistics, const Scale& whole,
            Scales& scales) {
  if (item.scheme.recipe.element == Element::kInt4)
    return search_in<Primitives, Int4>(item.scheme, blocks, statistics, whole, scales);
  search_in<Primitives, E2m1>(item.scheme, blocks, statistics, whole, scales);
}

}  // namespace pdlq::cpu
