// Brings a patch's two 16-bit operands to the stage, a line ahead of their prologue.
//
// A warp that asked for all its lines at once would wait until most of them had come, since a multiprocessor
// has only so many loads in flight. It could then compute nothing while memory works.
#pragma once

#include "cuda/stages/staging.cuh"

namespace pdlq::cuda {

// A lane's rows are kDown apart, which may be negative.
template <int kDown>
class Feed {
 public:
  PDLQ_DEVICE explicit Feed(const Tile& tile)
      : stage_(tile), source_(tile), differentiates_(tile.scheme.recipe.differentiates()) {}

  // Asks for this lane's chunk at `spot`, which goes to `line`.
  PDLQ_DEVICE void start(const Tile& tile, const Spot& spot, Line line) {
    col_ = spot.col;
    due_ = stage_.places_of(line);
    place_ = stage_.place_of_operands(line);
    const int col = spot.col - Stage::lane_in_line() * kChunk / 2;  // of its first vector
    const auto rows_at = [&](int own) {
      return own < tile.job.cols ? tile.segment.input_rows - spot.row : -kPatch;
    };
    rows_ = {rows_at(col), rows_at(col + kPatch / 2)};
    first_ = {source_.address({spot.row, col}), kDown * source_.row_bytes()};
    if (unit::kDifferentiates && differentiates_) {
      const auto inputs = source_.gradient_inputs(spot.row, col);
      first_.from = inputs.first;
      grad_ = {inputs.grad, kDown * tile.job.grad_stride * kSize};
      gap_ = static_cast<int>(source_.gradient_inputs(spot.row, col + kPatch / 2).first - inputs.first);
      third_from_ = source_.gradient_inputs(spot.row, spot.col).second;
    }
    request();
    Stage::commit();
  }

  // Whether the warp has any values in the line that is due. Otherwise it is zeros.
  [[nodiscard]] PDLQ_DEVICE bool has_values() const { return __any_sync(kAllLanes, rows_.x > 0); }

  // Asks for the next line, which goes so far `down` the stage, and waits for the one that is due.
  PDLQ_DEVICE void look_ahead(bool has_next, int down) {
    third_ = next_third_;
    if (has_next) {
      first_.from += first_.stride;
      grad_.from += grad_.stride;
      count_down(rows_.x);
      count_down(rows_.y);
      place_ = stage_.lowered(place_, down);
      request();
    }
    Stage::commit();
    Stage::wait_for_all_but<1>();
  }

  // The line that is due, if it has no values: its operands are then zeros, and they fill it. For a constant,
  // the compiler would set sixteen registers in every round.
  [[nodiscard]] PDLQ_DEVICE Chunk<> zeros() const { return stage_.chunk(due_.result); }

  // The prologue's result for that line. The whole warp must call it.
  [[nodiscard]] PDLQ_DEVICE Chunk<> take() const {
    Source<>::Operands operands = stage_.take_operands(due_.operands);
    if (unit::kDifferentiates && differentiates_)
      operands = {
          source_.differentiate(source_.is_of_second(col_), operands.first, third_, operands.second).raw, {}};
    return source_.combine(operands);
  }

  // In the place of its operands.
  PDLQ_DEVICE void put(const Raw<>& result) const { stage_.put(due_.result, result); }

  // Makes the next line due.
  PDLQ_DEVICE void move_on(int down) {
    due_ = {stage_.lowered(due_.operands, down), stage_.lowered(due_.result, down)};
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

  PDLQ_DEVICE void request() {
    if (unit::kDifferentiates && differentiates_) {
      const bool is_needed = rows_.x > 0 && !source_.is_of_second(col_);
      next_third_ = load_raw(kEitherType, third_from_, is_needed ? kChunk : 0, true);
      third_from_ += first_.stride;
    }
    request(0, first_.from);
    request(1, differentiates_ ? grad_.from : source_.second_address({}, first_.from));
  }

  PDLQ_DEVICE void request(int operand, const uint8_t* from) const {
    stage_.copy_operand(place_, operand, 0, from, rows_.x > 0);
    stage_.copy_operand(place_, operand, 1, from + gap_, rows_.y > 0);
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
  Operand grad_{};
  int gap_ = kPatch / 2 * kSize;  // the bytes to the second vector, which may be in a gradient's other half
  // The stage has no room for a gradient's third operand.
  const uint8_t* third_from_ = nullptr;  // of the next request
  Raw<> third_{};
  Raw<> next_third_{};
};

}  // namespace pdlq::cuda
