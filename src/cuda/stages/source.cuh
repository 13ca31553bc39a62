// A segment's values, through their prologue. Loading is apart from using, so that loads can overlap.
#pragma once

#include "cuda/warp/values.cuh"

namespace pdlq::cuda {

template <int kCount = kChunk>
class Source {
 public:
  struct Operands {
    Raw<kCount> first;
    Raw<kCount> second;  // from the row's second half, or the residual
  };

  PDLQ_DEVICE explicit Source(const Tile& tile)
      : job_(tile.job), scheme_(tile.scheme), first_row_(tile.segment.first_row), cache_(tile.cache) {}

  [[nodiscard]] PDLQ_DEVICE bool has_second() const {
    return scheme_.recipe.input_width() == 2 || scheme_.adds_residual != 0;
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
    Operands operands = {load_raw<kCount>(scheme_.type, from, spot.count, aligned(), cache_), {}};
    if (has_second())
      operands.second =
          load_raw<kCount>(scheme_.type, second_address(spot, from), spot.count, aligned(), cache_);
    return operands;
  }

  PDLQ_DEVICE void prefetch(const Spot& spot) const {
    if (spot.count <= 0) return;
    cuda::prefetch(address(spot));
    if (has_second()) cuda::prefetch(second_address(spot, address(spot)));
  }

  // For RMSNorm, the sum that `normalized` takes.
  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> combine(const Operands& operands) const {
    if (!combines(scheme_)) return {scheme_.type, operands.first};
    Values<kCount> values = Chunk<kCount>{scheme_.type, operands.first}.values();
    const Values<kCount> second = Chunk<kCount>{scheme_.type, operands.second}.values();
    with_prologue(scheme_.recipe.prologue, [&]<class Policy>(Policy) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if constexpr (Policy::kTraits.activates) values[i] = Policy::activate(values[i], second[i]);
        if constexpr (Policy::kTraits.normalizes) values[i] += second[i];
      }
    });
    return Chunk<kCount>::of(values);
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> read(const Spot& spot) const {
    return combine(load(spot, address(spot)));
  }

  // The residual may be updated in place, so this must follow the last read of the spot.
  PDLQ_DEVICE void write_back(const Spot& spot, const Chunk<kCount>& sum) const {
    if (scheme_.adds_residual == 0) return;
    store_values<Overflow::kToInfinity>(
        scheme_.type, job_.residual_out + offset(spot.row, job_.residual_out_stride, spot.col), spot.count,
        Chunk<kCount>{Type::kFp32, sum.raw}.values(), aligned());
  }

  [[nodiscard]] PDLQ_DEVICE Raw<kCount> load_weights(const Spot& spot) const {
    if (!scheme_.recipe.normalizes() || scheme_.weight_type == Type::kAbsent) return {};
    const uint8_t* from = job_.weight + int64_t{spot.col} * size_of(scheme_.weight_type);
    return load_raw<kCount>(scheme_.weight_type, from, spot.count, aligned());
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> normalized(const Chunk<kCount>& sum, float inverse,
                                                     const Raw<kCount>& raw_weights) const {
    if (!scheme_.recipe.normalizes()) return sum;
    const Values<kCount> weights = scheme_.weight_type == Type::kAbsent
                                       ? from_pairs<kCount>([](int) { return float2{1, 1}; })
                                       : Chunk<kCount>{scheme_.weight_type, raw_weights}.values();
    Values<kCount> values = sum.values();
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = normalize(values[i], inverse, weights[i]);
    return Chunk<kCount>::of(values);
  }

 private:
  [[nodiscard]] PDLQ_DEVICE bool aligned() const { return scheme_.unaligned == 0; }

  [[nodiscard]] PDLQ_DEVICE int64_t offset(int row, int64_t stride, int col) const {
    return (static_cast<uint32_t>(row) * stride + static_cast<uint32_t>(col)) * size_of(scheme_.type);
  }

  const Job& job_;
  Scheme scheme_;
  int first_row_;
  Cache cache_;
};

PDLQ_DEVICE float add_squares(float sum, const Chunk<>& chunk) {
  static_assert(kChunk == kSumRun);
#pragma unroll
  for (const float value : chunk.values()) sum = add_square(sum, value);
  return sum;
}

}  // namespace pdlq::cuda
