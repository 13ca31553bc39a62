// A segment's values as float32, through their prologue.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/loops.h"
#include "model/placement.h"

namespace pdlq::cpu {

class Source {
 public:
  // The residual may be updated in place, so only the last read of a value may write it back.
  enum class Read : bool { kEarly, kLast };

  Source(const Loops& loops, const Scheme& scheme, const Job& job, const Segment& segment)
      : loops_(loops),
        type_(scheme.type),
        weight_type_(scheme.weight_type),
        kept_type_(scheme.kept_type),
        prologue_(scheme.recipe.prologue),
        traits_(traits_of(prologue_)),
        job_(job),
        gate_(scheme.shapes_gate != 0 ? &job.gate : nullptr),
        first_row_(segment.first_input_row),
        rows_(segment.input_rows) {}

  // Whether the loops can read the values from `row` on where they lie, with no prologue to apply and none to
  // pad.
  [[nodiscard]] bool is_ready(int row, Extent extent) const {
    return prologue_ == Prologue::kNone && extent.cols % kSquare == 0 && row + extent.rows <= rows_;
  }

  [[nodiscard]] const uint8_t* address(int row, int col) const {
    return job_.values + offset(first_row_ + row, job_.values_stride, col);
  }

  // What to pass as `norm` for this row.
  [[nodiscard]] float norm_of(int row) {
    if (!traits_.normalizes || row >= rows_) return 1;
    static_assert(kPartialSums * kSumRun % kRun == 0, "a run must not wrap around the partial sums");
    std::array<float, kPartialSums> sums{};
    std::array<float, kRun> values{};
    for (int col = 0; col < job_.cols; col += kRun) {
      const int count = std::min(job_.cols - col, kRun);
      load_operands(row, col, count, values.data());
      std::fill(values.begin() + count, values.end(), 0.0F);
      loops_.add_squares(values.data(), kRun / kSumRun, sums.data() + col / kSumRun % kPartialSums);
    }
    for (size_t left = kPartialSums / 2; left >= 1; left /= 2) {
      for (size_t i = 0; i < left; ++i) sums[i] = sums[2 * i] + sums[2 * i + 1];
    }
    return inverse_rms(sums[0], job_.cols, job_.epsilon);
  }

  void load(int row, int col, int count, float norm, Read read, float* values) {
    if (row >= rows_) return static_cast<void>(std::fill_n(values, count, 0.0F));
    traits_.differentiates ? load_gradients(row, col, count, values) : load_operands(row, col, count, values);
    if (traits_.normalizes) normalize(row, col, count, norm, read, values);
    if (kept_type_ == Type::kAbsent) return;
    uint8_t* kept =
        read == Read::kLast && job_.values_out != nullptr
            ? job_.values_out + ((first_row_ + row) * job_.values_out_stride + col) * size_of(kept_type_)
            : reinterpret_cast<uint8_t*>(second_.data());
    loops_.store(kept_type_, values, count, kept);
    loops_.load(kept_type_, kept, count, values);
  }

 private:
  void normalize(int row, int col, int count, float norm, Read read, float* values) {
    if (read == Read::kLast && job_.residual != nullptr) {
      loops_.store(type_, values, count, job_.residual_out + offset(row, job_.residual_out_stride, col));
    }
    if (job_.weight != nullptr) {
      loops_.load(weight_type_, job_.weight + int64_t{col} * size_of(weight_type_), count, second_.data());
    } else {
      std::fill_n(second_.begin(), count, 1.0F);
    }
    loops_.normalize(values, second_.data(), count, norm);
  }

  [[nodiscard]] int64_t offset(int row, int64_t stride, int col) const {
    return (row * stride + col) * size_of(type_);
  }

  void load_operands(int row, int col, int count, float* values) {
    const uint8_t* from = address(row, col);
    loops_.load(type_, from, count, values);
    if (traits_.width == 2) loops_.load(type_, from + offset(0, 0, job_.cols), count, second_.data());
    if (traits_.activates) {
      loops_.activate(prologue_, gate_, values, second_.data(), count);
    } else if (job_.residual != nullptr) {
      loops_.load(type_, job_.residual + offset(row, job_.residual_stride, col), count, second_.data());
      loops_.add(values, second_.data(), count);
    }
  }

  // Both halves of the result come of the same three operands.
  void load_gradients(int row, int col, int count, float* values) {
    const int half = job_.cols / 2;
    std::array<float, kRun> grad;
    for (const int end = col + count; col < end;) {
      const bool of_second = col >= half;
      const int first = of_second ? col - half : col;
      const int part = std::min(end - col, half - first);
      loops_.load(type_, address(row, first), part, values);
      loops_.load(type_, address(row, half + first), part, second_.data());
      loops_.load(type_, job_.grad + offset(first_row_ + row, job_.grad_stride, first), part, grad.data());
      loops_.differentiate(prologue_, of_second, values, second_.data(), grad.data(), part);
      col += part;
      values += part;
    }
  }

  const Loops& loops_;
  Type type_;
  Type weight_type_;
  Type kept_type_;
  Prologue prologue_;
  PrologueTraits traits_;
  const Job& job_;
  const Gate* gate_;
  int first_row_;
  int rows_;  // later ones are padding
  std::array<float, kRun> second_{};
};

}  // namespace pdlq::cpu
