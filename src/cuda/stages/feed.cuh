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

  PDLQ_DEVICE explicit Feed(const Tile& tile)
      : stage_(tile), source_(tile), differentiates_(tile.scheme.recipe.differentiates()) {}

  // This lane's first chunk is at `spot`, and goes to `line`.
  PDLQ_DEVICE void start(const Tile& tile, Line line, const Spot& spot) {
    col_ = spot.col;
    due_ = stage_.places_of(line);
    place_ = stage_.place_of_operands(line);
    const int col = spot.col - Stage::lane_in_line() * kChunk / 2;  // of its first vector
    const auto rows_at = [&](int own) {
      return own < tile.job.cols ? tile.segment.input_rows - spot.row : 0;
    };
    rows_ = {rows_at(col), rows_at(col + kPatch / 2)};
    first_ = {source_.address({spot.row, col}), kDown * source_.row_bytes()};
    second_ = {source_.second_address({spot.row, col}, first_.from), first_.stride};
    if (unit::kDifferentiates && differentiates_) {
      const auto inputs = source_.gradient_inputs(spot.row, col);
      first_.from = inputs.first;
      second_ = {inputs.grad, kDown * tile.job.grad_stride * kSize};
      gap_ = static_cast<int>(source_.gradient_inputs(spot.row, col + kPatch / 2).first - inputs.first);
      third_from_ = source_.gradient_inputs(spot.row, spot.col).second;
    }
    request();
  }

  // Whether the warp has any values in the line that is due. Otherwise it and all later ones are zeros.
  [[nodiscard]] PDLQ_DEVICE bool has_values() const { return __any_sync(kAllLanes, rows_.x > 0); }

  // Before the line that is due settles.
  PDLQ_DEVICE void look_ahead(bool has_next) {
    third_ = next_third_;
    if (!has_next) return;
    move_down(place_);
    first_.from += first_.stride;
    count_down(rows_.x);
    second_.from += second_.stride;
    count_down(rows_.y);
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

  struct Operand {
    const uint8_t* from;
    int64_t stride;
  };

  static PDLQ_DEVICE void count_down(int& rows) {
    rows -= kDown;
    forget(rows);  // or else each round would work them out from the start
  }

  PDLQ_DEVICE void move_down(Place& place) const {
    place.address += stage_.moved({0}, kDown, 0).address;
    forget(place.address);
  }

  PDLQ_DEVICE void request() {
    if (unit::kDifferentiates && differentiates_) {
      const bool is_needed = rows_.x > 0 && !source_.is_of_second(col_);
      next_third_ = load_raw(kEitherType, third_from_, is_needed ? kChunk : 0, true);
      third_from_ += first_.stride;
    }
    request(0, first_);
    request(1, second_);
  }

  PDLQ_DEVICE void request(int number, const Operand& operand) const {
    stage_.copy_operand(place_, number, 0, operand.from, rows_.x > 0);
    stage_.copy_operand(place_, number, 1, operand.from + gap_, rows_.y > 0);
  }

  Stage stage_;
  Source<> source_;
  bool differentiates_;
  int col_;
  Stage::Places due_;
  // These are of the line that was last requested.
  Place place_;
  int2 rows_;  // from there on, for either of the lane's vectors
  Operand first_;
  Operand second_;
  int gap_ = kPatch / 2 * kSize;  // the bytes to the second vector, which may be in a gradient's other half
  // The stage has no room for a gradient's third operand.
  const uint8_t* third_from_ = nullptr;  // of the next request
  Raw<> third_{};
  Raw<> next_third_{};
};

}  // namespace pdlq::cuda
