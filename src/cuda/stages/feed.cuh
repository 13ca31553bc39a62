// Brings a patch's two 16-bit operands to the stage, a line ahead of their prologue.
//
// A warp that asked for all its lines at once would wait until most of them had come, since a multiprocessor
// has only so many loads in flight. It could then compute nothing while memory works.
#pragma once

#include "cuda/stages/staging.cuh"

namespace pdlq::cuda {

// A lane's lines are kDown apart, among 16 that are swizzled alike.
template <int kDown>
class Feed {
 public:
  static PDLQ_DEVICE bool serves(const Tile& tile) {
    const Recipe& recipe = tile.scheme.recipe;
    return (recipe.input_width() == 2 || recipe.differentiates()) && tile.aligned() &&
           size_of(tile.scheme.type) == kSize;
  }

  // This lane's first chunk is at `spot`, and goes to `line`.
  PDLQ_DEVICE Feed(const Tile& tile, Line line, const Spot& spot)
      : stage_(tile),
        source_(tile),
        differentiates_(tile.scheme.recipe.differentiates()),
        col_(spot.col),
        due_(stage_.places_of(line)),
        place_(stage_.place_of_operands(line)) {
    const int col = spot.col - Stage::lane_in_line() * kChunk / 2;  // of its first vector
    const auto rows_at = [&](int own) {
      return own < tile.job.cols ? tile.segment.input_rows - spot.row : 0;
    };
    rows_ = {rows_at(col), rows_at(col + kPatch / 2)};
    from_[0] = source_.address({spot.row, col});
    from_[1] = source_.second_address({spot.row, col}, from_[0]);
    strides_ = {kDown * source_.row_bytes(), kDown * source_.row_bytes()};
    if (unit::kDifferentiates && differentiates_) {
      const auto inputs = source_.gradient_inputs(spot.row, col);
      from_ = {inputs.first, inputs.grad};
      strides_[1] = kDown * tile.job.grad_stride * kSize;
      gap_ = static_cast<int>(source_.gradient_inputs(spot.row, col + kPatch / 2).first - inputs.first);
      third_from_ = source_.gradient_inputs(spot.row, spot.col).second;
    }
    request();
  }

  // Whether the warp has any values in the line that is due. Otherwise it and all later ones are zeros.
  [[nodiscard]] PDLQ_DEVICE bool has_values() const { return __any_sync(kAllLanes, rows_[0] > 0); }

  // Before the line that is due settles.
  PDLQ_DEVICE void look_ahead(bool has_next) {
    third_ = next_third_;
    if (!has_next) return;
    move_down(place_);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      from_[i] += strides_[i];
      rows_[i] -= kDown;
      forget(rows_[i]);  // or else each round would work them out from the start
    }
    request();
  }

  // As Stage::settle.
  PDLQ_DEVICE Chunk<> settle() {
    const Chunk<> result =
        stage_.replace_operands(due_, [&](const Raw<>& first, const Raw<>& second) PDLQ_INLINE {
          if (unit::kDifferentiates && differentiates_)
            return source_.combine({source_.differentiate(col_, first, third_, second).raw, {}});
          return source_.combine({first, second});
        });
    move_down(due_.operands);
    move_down(due_.result);
    return result;
  }

 private:
  static constexpr Type kEitherType = Type::kBf16;  // where only its size matters
  static constexpr int kSize = size_of(kEitherType);

  PDLQ_DEVICE void move_down(Place& place) const {
    place.address += stage_.moved({0}, kDown, 0).address;
    forget(place.address);
  }

  PDLQ_DEVICE void request() {
    if (unit::kDifferentiates && differentiates_) {
      const bool is_needed = rows_[0] > 0 && !source_.is_of_second(col_);
      next_third_ = load_raw(kEitherType, third_from_, is_needed ? kChunk : 0, true);
      third_from_ += strides_[0];
    }
#pragma unroll
    for (int operand = 0; operand < 2; ++operand) {
      stage_.copy_operand(place_, operand, 0, from_[operand], rows_[0] > 0);
      stage_.copy_operand(place_, operand, 1, from_[operand] + gap_, rows_[1] > 0);
    }
  }

  Stage stage_;
  Source<> source_;
  bool differentiates_;
  int col_;
  Stage::Places due_;
  // These are of the line that was last requested.
  Place place_;
  std::array<int, 2> rows_;             // from there on, for either of the lane's vectors
  std::array<const uint8_t*, 2> from_;  // for either operand
  std::array<int64_t, 2> strides_;
  int gap_ = kPatch / 2 * kSize;  // the bytes to the second vector, which may be in a gradient's other half
  // The stage has no room for a gradient's third operand.
  const uint8_t* third_from_ = nullptr;  // of the next request
  Raw<> third_{};
  Raw<> next_third_{};
};

}  // namespace pdlq::cuda
