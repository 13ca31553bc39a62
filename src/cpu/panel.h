// An area's values or codes, laid out as the inner loops take them.
#pragma once

#include <algorithm>
#include <cstring>

#include "cpu/run.h"

namespace pdlq::cpu {

// The rows of `area`, each filled up to `pitch` with zeros, as is the last piece.
struct Panel {
  Type type;
  const uint8_t* values;
  int pitch;
  Area area;

  [[nodiscard]] int size() const { return area.extent.rows * pitch; }

  // At most so many rows, from its own row `top` on.
  [[nodiscard]] Panel rows_from(int top, int rows) const {
    return {type,
            values + ptrdiff_t{top} * pitch * size_of(type),
            pitch,
            {area.row + top, area.col, {std::min(rows, area.extent.rows - top), area.extent.cols}}};
  }

  // So many rows, of its area's columns and the zeros up to a multiple of kLeastBlock.
  [[nodiscard]] Operand as_rows(int rows) const {
    return {
        type, values, int64_t{pitch} * size_of(type), {rows, round_up(area.extent.cols, kLeastBlockShift)}};
  }

  [[nodiscard]] Blocks in_blocks_of(int width) const { return {type, values, size() / width, width}; }
  [[nodiscard]] Blocks as_one_block() const { return {type, values, 1, round_up(size(), kPieceShift)}; }
  [[nodiscard]] Blocks in_blocks_of(const Recipe& recipe) const {
    const int shift = recipe.block.col_shift;
    return {type, values, area.extent.rows * shift_up(pitch, shift), std::min(1 << shift, pitch)};
  }
};

// `stride` counts values.
template <class Byte>
Rows<Byte> rows_of(Type type, Byte* buffer, int64_t stride, int first_row, const Area& area) {
  return {type, buffer + ((first_row + area.row) * stride + area.col) * size_of(type), stride * size_of(type),
          area.extent};
}

inline uint8_t* bytes_of(float* buffer) { return reinterpret_cast<uint8_t*>(buffer); }

// Whole blocks, or as little of a lone one as the search can halve.
inline int pitch_for(const Recipe& recipe, int cols) {
  if (recipe.block.col_shift == kWholeShift) return round_up(cols, kLeastBlockShift);
  const int enough = bit_width(static_cast<uint32_t>(std::max(cols, kLeastBlock) - 1));
  return round_up(cols, std::min(recipe.block.col_shift, enough));
}

// Rows that lie apart must be copied to share a run, which is not worth it for long ones.
inline int rows_in_a_run(int pitch) { return pitch > kRun / 4 ? 1 : kRun / pitch; }

// Whether rows whose `bytes` would be `pitch_bytes` apart in a panel already are one.
template <class Byte>
bool is_a_panel(const Rows<Byte>& rows, int pitch, int pitch_bytes) {
  return rows.extent.cols == pitch && (rows.extent.rows == 1 || rows.stride == pitch_bytes) &&
         rows.extent.rows * pitch % kPiece == 0;
}

// Copies `bytes` of each row, `pitch_bytes` apart, and zeroes the rest of `size` bytes.
inline void gather(const Operand& rows, int bytes, int pitch_bytes, int size, uint8_t* to) {
  if (bytes != pitch_bytes || rows.extent.rows * bytes != size) std::memset(to, 0, static_cast<size_t>(size));
  for (int row = 0; row < rows.extent.rows; ++row, to += pitch_bytes)
    std::memcpy(to, rows[row], static_cast<size_t>(bytes));
}

// The rows that are `offset` bytes past these, in step with a panel's pieces of `piece_bytes` each.
template <class Byte>
Stream stream_past(const Rows<Byte>& rows, int64_t offset, int pitch, int piece_bytes) {
  return {reinterpret_cast<uintptr_t>(rows.first) + static_cast<uintptr_t>(offset),
          rows.extent.rows == 1 ? piece_bytes : rows.stride * kPiece / pitch};
}

// Values take both streams of an Ahead if they have four bytes each.
template <class Byte>
Ahead values_ahead(const Rows<Byte>& rows, Extent distance, int pitch) {
  const int size = size_of(rows.type);
  const Stream first =
      stream_past(rows, distance.rows * rows.stride + int64_t{distance.cols} * size, pitch, kPiece * size);
  return {first, {first.at + Ahead::kShare, first.step}, {}};
}

}  // namespace pdlq::cpu
