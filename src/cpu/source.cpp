#include "cpu/source.h"

#include <bit>

namespace pdlq::cpu {
namespace {

// In bfloat16, for an absent weight.
constexpr auto kOnes = [] {
  std::array<uint16_t, kRun> ones{};
  ones.fill(0x3F80);
  return ones;
}();

}  // namespace

Source::Source(const Loops& loops, const Scheme& scheme, const Job& job, const Segment& segment, float* spare)
    : loops_(loops),
      scheme_(scheme),
      recipe_(scheme.recipe),
      job_(job),
      traits_(traits_of(recipe_.prologue)),
      first_row_(segment.first_input_row),
      rows_(segment.input_rows),
      spare_(spare) {}

void Source::find_norms(int row, int rows, float* norms) {
  if (!traits_.normalizes) return;
  constexpr int kSummed = kPartialSums * kSumRun;
  static_assert(kSummed % kRun == 0, "a run must not wrap around the partial sums");
  // The sums past these would stay zero, and change nothing.
  const auto width =
      static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp(job_.cols, kSumRun, kSummed))));
  const int live = std::min(rows, rows_ - row);
  for (int top = 0; top < live; top += rows_in_a_run(width)) {
    const int height = std::min(live - top, rows_in_a_run(width));
    std::array<float, kPartialSums> sums{};
    for (int col = 0; col < job_.cols; col += kRun) {
      const Area area = {row + top, col, {height, std::min(job_.cols - col, kRun)}};
      const Panel panel =
          with_residual(area, height > 1 ? width : round_up(area.extent.cols, kLeastBlockShift));
      loops_.add_squares(panel.in_blocks_of(kSumRun), sums.data() + col % kSummed / kSumRun);
    }
    loops_.find_norms(job_, sums.data(), height, width / kSumRun, norms + top);
  }
}

Panel Source::fetch(const Area& area, int pitch, const float* norms, Read read, float* buffer) {
  if (!computes()) return view(area, pitch, buffer);
  return compute(area, pitch, round_up(area.extent.rows * pitch, kPieceShift), norms, read, buffer);
}

Panel Source::compute_in(Extent room, const Area& area, const float* norms, Read read, float* buffer) {
  return compute(area, room.cols, room.rows * room.cols, norms, read, buffer);
}

Operand Source::view_in(Extent room, const Area& area, float* buffer) const {
  const Operand rows = input(live_part(area));
  const bool is_whole = rows.extent.rows == room.rows && rows.extent.cols % kLeastBlock == 0;
  return is_whole ? rows : copy(area, room.cols, room.rows * room.cols, buffer).as_rows(room.rows);
}

Ahead Source::ahead(const Panel& panel, Extent distance) const {
  if (panel.area.row >= rows_) return {};
  Ahead ahead = values_ahead(input(panel.area), distance, panel.pitch);
  if (traits_.width == 2) {
    ahead.more_values.at =
        ahead.values.at + static_cast<uintptr_t>(int64_t{job_.cols} * size_of(scheme_.type));
  } else if (job_.residual != nullptr) {
    const Operand residual = rows_of(scheme_.type, job_.residual, job_.residual_stride, 0, panel.area);
    ahead.more_values = values_ahead(residual, distance, panel.pitch).values;
  }
  return ahead;
}

Operand Source::input(const Area& area) const {
  if (area.extent.rows == 0) return {scheme_.type, nullptr, 0, area.extent};
  return rows_of<const uint8_t>(scheme_.type, job_.values, job_.values_stride, first_row_, area);
}

Area Source::live_part(Area area) const {
  area.extent.rows = std::clamp(rows_ - area.row, 0, area.extent.rows);
  return area;
}

Panel Source::copy(const Area& area, int pitch, int size, float* buffer) const {
  const int each = size_of(scheme_.type);
  gather(input(live_part(area)), area.extent.cols * each, pitch * each, size * each, bytes_of(buffer));
  return {scheme_.type, bytes_of(buffer), pitch, area};
}

Panel Source::view(const Area& area, int pitch, float* buffer) const {
  const Operand rows = input(live_part(area));
  if (rows.extent == area.extent && is_a_panel(rows, pitch, pitch * size_of(rows.type)))
    return {rows.type, rows.first, pitch, area};
  return copy(area, pitch, round_up(area.extent.rows * pitch, kPieceShift), buffer);
}

Panel Source::compute(const Area& area, int pitch, int size, const float* norms, Read read, float* buffer) {
  const int live = live_part(area).extent.rows;
  for (int top = 0; top < live; top += rows_in_a_run(pitch)) {
    const Area batch = {
        area.row + top, area.col, {std::min(live - top, rows_in_a_run(pitch)), area.extent.cols}};
    float* values = buffer + ptrdiff_t{top} * pitch;
    apply_prologue(batch, pitch, norms + top, read, values);
    if (scheme_.kept_type != Type::kAbsent) keep(batch, pitch, read, values);
  }
  std::fill(buffer + ptrdiff_t{live} * pitch, buffer + size, 0.0F);
  return {Type::kFp32, bytes_of(buffer), pitch, area};
}

void Source::apply_prologue(const Area& area, int pitch, const float* norms, Read read, float* values) {
  if (traits_.normalizes) return normalize(area, pitch, norms, read, values);
  if (traits_.differentiates) return differentiate(area, pitch, values);
  const Area second = {area.row, (traits_.width - 1) * job_.cols + area.col, area.extent};
  loops_.activate(recipe_.prologue, scheme_.shapes_gate != 0 ? &job_.gate : nullptr, input(area),
                  input(second), pitch, values);
}

// In `spare_`, if not in place.
Panel Source::with_residual(const Area& area, int pitch) {
  if (job_.residual == nullptr) return view(area, pitch, spare_);
  loops_.add(input(area), rows_of(scheme_.type, job_.residual, job_.residual_stride, 0, area), pitch, spare_);
  const Panel sums = {Type::kFp32, bytes_of(spare_), pitch, area};
  std::fill(spare_ + sums.size(), spare_ + round_up(sums.size(), kPieceShift), 0.0F);
  return sums;
}

void Source::normalize(const Area& area, int pitch, const float* norms, Read read, float* values) {
  const int cols = area.extent.cols;
  const Panel sums = with_residual(area, pitch);
  if (read == Read::kLast && job_.residual != nullptr)
    loops_.store(spare_, pitch, rows_of(scheme_.type, job_.residual_out, job_.residual_out_stride, 0, area));
  const Operand weights =
      job_.weight != nullptr
          ? rows_of(scheme_.weight_type, job_.weight, 0, 0, {0, area.col, {1, cols}})
          : Operand{Type::kBf16, reinterpret_cast<const uint8_t*>(kOnes.data()), 0, {1, cols}};
  loops_.normalize(sums.in_blocks_of(pitch), norms, weights, values);
}

// Both halves of the result come of the same three operands. An area may have a part of each.
void Source::differentiate(const Area& area, int pitch, float* values) {
  const int half = job_.cols / 2;
  const int end = area.col + area.extent.cols;
  const auto in_half = [&](const Area& part, int room, float* to) {
    const Area first = {part.row, part.col % half, part.extent};
    loops_.differentiate(recipe_.prologue, part.col >= half, input(first),
                         input({first.row, half + first.col, first.extent}),
                         rows_of(scheme_.type, job_.grad, job_.grad_stride, first_row_, first), room, to);
  };
  if (area.col >= half || end <= half) return in_half(area, pitch, values);
  const int front = half - area.col;
  for (int row = area.row; row < area.row + area.extent.rows; ++row, values += pitch) {
    in_half({row, area.col, {1, front}}, front, values);
    in_half({row, half, {1, end - half}}, pitch - front, values + front);
  }
}

// What is quantized is then what values_out holds.
void Source::keep(const Area& area, int pitch, Read read, float* values) {
  const Type type = scheme_.kept_type;
  const Rows<uint8_t> kept = read == Read::kLast && job_.values_out != nullptr
                                 ? rows_of(type, job_.values_out, job_.values_out_stride, first_row_, area)
                                 : rows_of(type, bytes_of(spare_), pitch, 0, {0, 0, area.extent});
  loops_.store(values, pitch, kept);
  loops_.load({type, kept.first, kept.stride, kept.extent}, pitch, values);
}

}  // namespace pdlq::cpu
