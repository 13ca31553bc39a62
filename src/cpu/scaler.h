// From a band of neighbouring blocks, one block high, to its scales and codes.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/loops.h"
#include "model/scaling.h"

namespace pdlq::cpu {

class Scaler {
 public:
  Scaler(const Loops& loops, const Scheme& scheme, const Job& job, const Segment& segment)
      : loops_(loops), scheme_(scheme), recipe_(scheme.recipe), job_(job), segment_(segment) {}

  void start(int blocks) {
    count_ = static_cast<size_t>(blocks);
    finite_ = true;
    std::fill_n(amaxes_.begin(), count_, 0);
  }

  // For each row of the band.
  void measure(const Blocks& row) { finite_ &= loops_.measure(row, recipe_.saturates != 0, amaxes_.data()); }

  [[nodiscard]] Magnitude amax() const { return *std::max_element(amaxes_.data(), amaxes_.data() + count_); }

  // `row` is the band's first, and `whole` the scale of the tensor or of that row.
  [[gnu::flatten]] void find_scales(const Blocks& row, const Scale whole) {
    if (recipe_.block.col_shift == kWholeShift) {
      scales_[0] = whole;
    } else if (recipe_.element == Element::kInt4 || recipe_.searches != 0 || scheme_.caps_amax != 0) {
      find_rarer_scales(row, whole);
    } else {
      const ScaleRule rule = recipe_.rule;
      const auto by_rule = [&](const ScaleRule& own) {
        for (size_t block = 0; block < count_; ++block)
          scales_[block] = block_scale(own, {amaxes_[block]}, whole);
      };
      // The default rule gets a loop of its own, without the other rules' branches.
      const ScaleRule by_default = {ScaleType::kFloat32, Formula::kTe, rule.largest, rule.inverse_largest, 0};
      rule == by_default ? by_rule(by_default) : by_rule(rule);
    }
  }

  // The copies let the compiler keep in registers what a stored byte might otherwise change.
  [[gnu::flatten]] void store_scales(const OutputMap map, int row, int col, int rows) const {
    const Recipe recipe = recipe_;
    const size_t count = count_;
    if (recipe.block.col_shift == kWholeShift) return;
    for (int r = row; r < row + (recipe.scale_row_shift() == 0 ? rows : 1); ++r) {
      for (size_t block = 0; block < count; ++block)
        map.store_scale(recipe, r, col + (static_cast<int>(block) << recipe.block.col_shift), scales_[block]);
    }
  }

  // Writes the codes of the first `live` values of `blocks`, which start at `row` and `col`.
  void encode(const Blocks& blocks, const OutputMap& map, int row, int col, int live) const {
    uint8_t* codes = map.codes_at(recipe_, row, col);
    if (recipe_.stochastic == 0)
      return loops_.encode(recipe_, blocks, finite_ ? amaxes_.data() : nullptr, scales_.data(), live, codes);
    alignas(64) std::array<float, kRun> rounded;
    loops_.dither(recipe_, blocks, scales_.data(), load_noise(job_, segment_, map.is_transpose), row, col,
                  rounded.data());
    PerBlock<Scale> ones;
    for (size_t block = 0; block < count_; ++block) ones[block] = {to_bits(1), 1, scales_[block].poisoned};
    loops_.encode(recipe_,
                  {Type::kFp32, reinterpret_cast<const uint8_t*>(rounded.data()), blocks.count, blocks.width},
                  nullptr, ones.data(), live, codes);
  }

 private:
  static constexpr int kLeastBlock = 16;
  template <class T>
  using PerBlock = std::array<T, kRun / kLeastBlock>;

  [[gnu::noinline]] void find_rarer_scales(const Blocks& row, const Scale& whole) {
    const bool affine = recipe_.affine != 0;
    if (affine) {
      std::fill_n(ranges_.begin(), count_, Range{});
      loops_.measure_range(row, recipe_.saturates != 0, row.count * row.width, ranges_.data());
    }
    for (size_t block = 0; block < count_; ++block) {
      scales_[block] = affine ? scale_of_block(scheme_, ranges_[block])
                              : scale_of_block(scheme_, job_, {amaxes_[block]}, whole);
    }
    if (recipe_.searches != 0) search(row, whole);
  }

  void search(const Blocks& row, const Scale& whole) {
    std::copy_n(scales_.begin(), count_, plain_.begin());
    PerBlock<float> least;
    PerBlock<float> errors;
    for (int which = 0; which < candidates_of(recipe_.element); ++which) {
      for (size_t block = 0; block < count_; ++block) {
        const Ends ends = recipe_.affine != 0 ? Ends(ranges_[block]) : Ends(Statistic{amaxes_[block]});
        tried_[block] =
            which == 0 ? plain_[block] : candidate_scale(scheme_, ends, plain_[block], whole, which);
      }
      loops_.measure_errors(recipe_, row, tried_.data(), errors.data());
      for (size_t block = 0; block < count_; ++block) {
        const float error = errors[block] * error_weight<E4m3>(recipe_.element, tried_[block], plain_[block]);
        if (which != 0 && !(error < least[block])) continue;
        least[block] = error;
        scales_[block] = tried_[block];
      }
    }
  }

  const Loops& loops_;
  const Scheme& scheme_;
  const Recipe& recipe_;
  const Job& job_;
  const Segment& segment_;
  size_t count_ = 0;
  bool finite_ = true;
  PerBlock<Magnitude> amaxes_;
  PerBlock<Range> ranges_;
  PerBlock<Scale> scales_;
  PerBlock<Scale> plain_;
  PerBlock<Scale> tried_;
};

}  // namespace pdlq::cpu
