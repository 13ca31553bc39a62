// A segment's values, through their prologue. Loading is apart from using, so that loads can overlap.
#pragma once

#include "cuda/warp/tile.cuh"
#include "cuda/warp/values.cuh"

namespace pdlq::cuda {

template <int kCount = kChunk>
class Source {
 public:
  struct Operands {
    Raw<kCount> first;   // or a gradient's results, as float32
    Raw<kCount> second;  // from the row's second half, or the residual

    // The result of a spot without values. Other zeros would take registers beside these.
    [[nodiscard]] PDLQ_DEVICE Chunk<kCount> as_zeros() const {
      Raw<kCount> zeros = first;
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) zeros.words[kCount / 2 + i] = second.words[i];
      return {Type::kFp32, zeros};
    }
  };

  PDLQ_DEVICE explicit Source(const Tile& tile)
      : job_(tile.job),
        scheme_(tile.scheme),
        first_row_(tile.segment.first_input_row),
        rows_(tile.segment.input_rows),
        cache_(tile.cache) {}

  [[nodiscard]] PDLQ_DEVICE bool has_second() const {
    return scheme_.recipe.input_width() == 2 || scheme_.adds_residual != 0;
  }

  // The spot's values that the input has, which are none in a row of padding.
  [[nodiscard]] PDLQ_DEVICE int live(const Spot& spot) const {
    return scheme_.recipe.pad_shift != 0 && spot.row >= rows_ ? 0 : spot.count;
  }

  [[nodiscard]] PDLQ_DEVICE const uint8_t* address(const Spot& spot) const {
    return job_.values + offset(first_row_ + spot.row, job_.values_stride, spot.col);
  }

  [[nodiscard]] PDLQ_DEVICE int64_t row_bytes() const { return job_.values_stride * size_of(scheme_.type); }

  // `first` is the spot's own address.
  [[nodiscard]] PDLQ_DEVICE const uint8_t* second_address(const Spot& spot, const uint8_t* first) const {
    return scheme_.adds_residual != 0 ? job_.residual + offset(spot.row, job_.residual_stride, spot.col)
                                      : first + offset(0, 0, job_.cols);
  }

  [[nodiscard]] PDLQ_DEVICE Operands load(const Spot& spot, const uint8_t* from) const {
    if (unit::kDifferentiates && scheme_.recipe.differentiates()) return {gradients(spot).raw, {}};
    Operands operands = {load_raw<kCount>(scheme_.type, from, live(spot), aligned(), cache_), {}};
    if (unit::kAnyPrologue && has_second())
      operands.second =
          load_raw<kCount>(scheme_.type, second_address(spot, from), live(spot), aligned(), cache_);
    return operands;
  }

  PDLQ_DEVICE void prefetch(const Spot& spot) const {
    if (live(spot) <= 0) return;
    cuda::prefetch(address(spot));
    if (has_second()) cuda::prefetch(second_address(spot, address(spot)));
  }

  // For RMSNorm, the sum that `normalized` takes.
  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> combine(const Operands& operands) const {
    const Chunk<kCount> input = {scheme_.type, operands.first};
    // The search needs the values several times, and has no registers for both forms.
    if (!unit::kAnyPrologue || !combines(scheme_))
      return scheme_.recipe.searches != 0 ? Chunk<kCount>::of(input.values()) : input;
    const bool is_done = scheme_.recipe.differentiates();
    Values<kCount> values = Chunk<kCount>{is_done ? Type::kFp32 : scheme_.type, operands.first}.values();
    const Values<kCount> second = Chunk<kCount>{scheme_.type, operands.second}.values();
    with_prologue(scheme_.recipe.prologue, [&]<class Policy>(Policy) {
      if constexpr (unit::kApplies<Policy::kPrologue>) apply<Policy>(values, second);
    });
    return scheme_.recipe.normalizes() ? Chunk<kCount>::of(values) : as_kept(values);
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> read(const Spot& spot) const {
    return combine(load(spot, address(spot)));
  }

  // Both halves of a gradient come of the same three operands.
  struct GradientInputs {
    const uint8_t* first;
    const uint8_t* second;
    const uint8_t* grad;
  };

  [[nodiscard]] PDLQ_DEVICE GradientInputs gradient_inputs(int row, int col) const {
    const int half = job_.cols / 2;
    const int own = is_of_second(col) ? col - half : col;
    const uint8_t* first = address({row, own});
    return {first, first + offset(0, 0, half), job_.grad + offset(first_row_ + row, job_.grad_stride, own)};
  }

  // The second half needs no `second`.
  [[nodiscard]] PDLQ_DEVICE bool is_of_second(int col) const { return col >= job_.cols / 2; }

  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> differentiate(bool is_of_second, const Raw<kCount>& first,
                                                        const Raw<kCount>& second,
                                                        const Raw<kCount>& grad) const {
    const auto widened = [&](const Raw<kCount>& raw) { return Chunk<kCount>{scheme_.type, raw}.values(); };
    Values<kCount> values = widened(first);
    with_gradient([&]<class Policy>(Policy) {
      static_assert(Policy::kTraits.gains_if_coarse);
      coarsen(values);
      const auto of_half = [&](bool is_second) {
        const Values<kCount> seconds = widened(second);
        const Values<kCount> grads = widened(grad);
#pragma unroll
        for (int i = 0; i < kCount; ++i)
          values[i] = Policy::gradient(values[i], seconds[i], grads[i], is_second, true);
      };
      is_of_second ? of_half(true) : of_half(false);
    });
    return Chunk<kCount>::of(values);
  }

  // The residual may be updated in place, so this must follow the last read of the spot.
  PDLQ_DEVICE void write_back(const Spot& spot, const Chunk<kCount>& sum) const {
    if (!unit::kNormalizes || scheme_.adds_residual == 0) return;
    store_values<Overflow::kToInfinity>(scheme_.type, sum_address(spot), live(spot),
                                        Chunk<kCount>{Type::kFp32, sum.raw}.values(), aligned());
  }

  // Writes the prologue's result to values_out.
  PDLQ_DEVICE void keep(const Spot& spot, const Chunk<kCount>& result) const {
    if (!unit::kKeeps || scheme_.kept_type == Type::kAbsent || job_.values_out == nullptr) return;
    store_values<Overflow::kToInfinity>(kept_type(), kept_address(spot), live(spot),
                                        Chunk<kCount>{Type::kFp32, result.raw}.values(), aligned());
  }

  [[nodiscard]] PDLQ_DEVICE Raw<kCount> load_weights(const Spot& spot) const {
    if (!unit::kNormalizes || !scheme_.recipe.normalizes() || scheme_.weight_type == Type::kAbsent) return {};
    const uint8_t* from = weight_address(spot);
    return load_raw<kCount>(scheme_.weight_type, from, live(spot), aligned());
  }

  // Their first word, which brings the rest into L1 at the cost of one register. It is zero unless aligned.
  [[nodiscard]] PDLQ_DEVICE uint32_t load_first_weights(const Spot& spot) const {
    if (scheme_.weight_type == Type::kAbsent || !aligned() || live(spot) <= 0) return 0;
    return cuda::load<uint32_t>(weight_address(spot));
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> normalized(const Chunk<kCount>& sum, float inverse,
                                                     const Raw<kCount>& raw_weights) const {
    if (!unit::kNormalizes || !scheme_.recipe.normalizes()) return sum;
    return as_kept(weighed(sum, inverse, raw_weights));
  }

  // The same before it is rounded for values_out.
  [[nodiscard]] PDLQ_DEVICE Values<kCount> weighed(const Chunk<kCount>& sum, float inverse,
                                                   const Raw<kCount>& raw_weights) const {
    const Values<kCount> weights = scheme_.weight_type == Type::kAbsent
                                       ? from_pairs<kCount>([](int) { return float2{1, 1}; })
                                       : Chunk<kCount>{scheme_.weight_type, raw_weights}.values();
    Values<kCount> values = sum.values();
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = normalize(values[i], inverse, weights[i]);
    return values;
  }

  // For RMSNorm after a residual, in a thread with time to spare: see compute_now. `sum_address` and
  // `kept_address` then ignore their spot.
  PDLQ_DEVICE void find_outputs_now(const Spot& spot) {
    only_sum_ = sum_address(spot);
    only_kept_ = kept_address(spot);
    knows_outputs_ = true;
    compute_now(only_sum_);
    if (scheme_.kept_type != Type::kAbsent) compute_now(only_kept_);
  }

  [[nodiscard]] PDLQ_DEVICE uint8_t* sum_address(const Spot& spot) const {
    return knows_outputs_ ? only_sum_
                          : job_.residual_out + offset(spot.row, job_.residual_out_stride, spot.col);
  }

  [[nodiscard]] PDLQ_DEVICE uint8_t* kept_address(const Spot& spot) const {
    const int64_t first = (first_row_ + spot.row) * job_.values_out_stride + spot.col;
    return knows_outputs_ ? only_kept_ : job_.values_out + first * size_of(kept_type());
  }

  [[nodiscard]] PDLQ_DEVICE const uint8_t* weight_address(const Spot& spot) const {
    return job_.weight + int64_t{spot.col} * size_of(scheme_.weight_type);
  }

 private:
  [[nodiscard]] PDLQ_DEVICE bool aligned() const { return scheme_.unaligned == 0; }
  [[nodiscard]] PDLQ_DEVICE Type kept_type() const {
    return scheme_.kept_type == Type::kBf16 ? Type::kBf16 : Type::kFp16;
  }

  template <class Policy>
  PDLQ_DEVICE void apply(Values<kCount>& values, const Values<kCount>& second) const {
    if constexpr (unit::kShapesGate && Policy::kTraits.takes_gate) {
      if (scheme_.shapes_gate != 0) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) values[i] = Policy::activate(values[i], second[i], job_.gate);
        return;
      }
    }
    if constexpr (Policy::kTraits.activates && Policy::kTraits.gains_if_coarse) coarsen(values);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (Policy::kTraits.activates && Policy::kTraits.gains_if_coarse) {
        values[i] = Policy::activate(values[i], second[i], true);
      } else if constexpr (Policy::kTraits.activates) {
        values[i] = Policy::activate(values[i], second[i]);
      }
      if constexpr (Policy::kTraits.normalizes) values[i] += second[i];
    }
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> as_kept(const Values<kCount>& values) const {
    if (!unit::kKeeps || scheme_.kept_type == Type::kAbsent) return Chunk<kCount>::of(values);
    return Chunk<kCount>::of(narrow_chunk<Overflow::kToInfinity>(kept_type(), values).values());
  }

  // Unless the rows are aligned a chunk may span both halves, and goes value by value.
  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> gradients(const Spot& spot) const {
    const Type type = scheme_.type;
    if (aligned()) {
      const GradientInputs from = gradient_inputs(spot.row, spot.col);
      const auto read = [&](const uint8_t* at, bool is_needed) {
        return load_raw<kCount>(type, at, is_needed ? live(spot) : 0, true);
      };
      return differentiate(is_of_second(spot.col), read(from.first, true),
                           read(from.second, !is_of_second(spot.col)), read(from.grad, true));
    }
    Values<kCount> values{};
#pragma unroll 1
    for (int at = 0; at < kCount; ++at) {
      const auto read = [&](const uint8_t* from, bool is_needed) {
        if (!is_needed || at >= live(spot)) return 0.0F;
        return type == Type::kFp32 ? cuda::load<float>(from) : widen_one(type, cuda::load<uint16_t>(from));
      };
      const GradientInputs from = gradient_inputs(spot.row, spot.col + at);
      const bool of_second = is_of_second(spot.col + at);
      // Registers cannot be indexed at run time, so the values move up instead.
#pragma unroll
      for (int i = 1; i < kCount; ++i) values[i - 1] = values[i];
      with_gradient([&]<class Policy>(Policy) {
        values.back() = Policy::gradient(read(from.first, true), read(from.second, !of_second),
                                         read(from.grad, true), of_second);
      });
    }
    return Chunk<kCount>::of(values);
  }

  template <class Visitor>
  PDLQ_DEVICE void with_gradient(const Visitor& visit) const {
    with_prologue(scheme_.recipe.prologue, [&]<class Policy>(Policy policy) {
      if constexpr (Policy::kTraits.differentiates) visit(policy);
    });
  }

  PDLQ_DEVICE void coarsen(Values<kCount>& gates) const {
    if (scheme_.type == Type::kBf16) return;
#pragma unroll
    for (float& gate : gates) gate = coarsened(gate);
  }

  [[nodiscard]] PDLQ_DEVICE int64_t offset(int row, int64_t stride, int col) const {
    return (static_cast<uint32_t>(row) * stride + static_cast<uint32_t>(col)) * size_of(scheme_.type);
  }

  const Job& job_;
  Scheme scheme_;
  int first_row_;
  int rows_;
  Cache cache_;
  bool knows_outputs_ = false;
  uint8_t* only_sum_ = nullptr;
  uint8_t* only_kept_ = nullptr;
};

PDLQ_DEVICE float add_squares(float sum, const Chunk<>& chunk) {
  static_assert(kChunk == kSumRun);
#pragma unroll
  for (const float value : chunk.values()) sum = add_square(sum, value);
  return sum;
}

}  // namespace pdlq::cuda
