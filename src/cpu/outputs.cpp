#include "cpu/outputs.h"

namespace pdlq::cpu {
namespace {

constexpr int kWord = 4;

// The scales of an area, as a rectangle of their matrix. By value, so that a stored byte cannot change it.
struct Placement {
  Placement(const Recipe& of, const OutputMap& in, const Area& values, int pitch)
      : recipe(of),
        map(in),
        area(values),
        first_col(area.col >> recipe.block.col_shift),
        cols(shift_up(area.extent.cols, recipe.block.col_shift)),
        per_row(shift_up(pitch, recipe.block.col_shift)) {
    for (int row = 0; row < area.extent.rows; ++row)
      starts[static_cast<size_t>(row)] = map.scales.address(recipe, matrix_row(row), 0);
  }

  [[nodiscard]] int matrix_row(int row) const {
    return map.first_scale_row + ((area.row + row) >> recipe.scale_row_shift());
  }
  [[nodiscard]] size_t rows() const { return static_cast<size_t>(area.extent.rows); }
  [[nodiscard]] size_t count() const { return rows() * static_cast<size_t>(per_row); }
  // In every layout a column lies as far from the start of each row.
  [[nodiscard]] ptrdiff_t offset_of(int col) const {
    return map.scales.address(recipe, 0, col) - map.scales.base;
  }

  // Calls `move(place, own, size)` for all of `dense`'s scales, with the longer side in the inner loop. Every
  // layout keeps words whole and a row's words evenly apart.
  template <class Byte, class Move>
  void for_each_word(Byte* dense, Move move) const {
    const int size = recipe.scale_size();
    const int per_word = size == kWord ? 1 : kWord;
    const int words = first_col % per_word == 0 ? cols / per_word : 0;
    const auto row_bytes = static_cast<size_t>(per_row) * static_cast<size_t>(size);
    const auto move_column = [&](int col, size_t bytes) {
      const ptrdiff_t offset = offset_of(first_col + col);
      for (size_t row = 0; row < rows(); ++row)
        move(starts[row] + offset, dense + row * row_bytes + ptrdiff_t{col} * size, bytes);
    };
    if (words > area.extent.rows) {
      const ptrdiff_t first = offset_of(first_col);
      const ptrdiff_t step = offset_of(per_word);
      for (size_t row = 0; row < rows(); ++row) {
        uint8_t* place = starts[row] + first;
        Byte* own = dense + row * row_bytes;
        if (step == kWord) {
          move(place, own, static_cast<size_t>(words) * kWord);
        } else {
          for (ptrdiff_t word = 0; word < words; ++word)
            move(place + word * step, own + word * kWord, size_t{kWord});
        }
      }
    } else {
      for (int word = 0; word < words; ++word) move_column(word * per_word, kWord);
    }
    for (int col = words * per_word; col < cols; ++col) move_column(col, 1);
  }

  // Calls `visit(zero point, block)`.
  template <class Visitor>
  void for_each_zero_point(Visitor visit) const {
    for (int row = 0; recipe.affine != 0 && row < area.extent.rows; ++row) {
      int32_t* points = map.zero_point_at(recipe, area.row + row, area.col);
      for (int col = 0; col < cols; ++col)
        visit(points[col], static_cast<size_t>(ptrdiff_t{row} * per_row + col));
    }
  }

  void pad() const {
    const ScaleMatrix& matrix = map.scales;
    const int last_row = matrix_row(area.extent.rows - 1);
    const int last_col = first_col + cols - 1;
    const int full_cols = padded(recipe.layout, matrix.extent).cols;
    for (int col = last_col + 1; last_col + 1 == matrix.extent.cols && col < full_cols; ++col) {
      const ptrdiff_t offset = offset_of(col);
      for (size_t row = 0; row < rows(); ++row) ScaleMatrix::put(recipe, starts[row] + offset, 0);
    }
    for (int col = first_col; last_row + 1 == matrix.extent.rows && col <= last_col; ++col)
      matrix.pad_beyond(recipe, last_row, col);
  }

  Recipe recipe;
  OutputMap map;
  Area area;
  int first_col;
  int cols;
  int per_row;                // blocks in a row of the run
  PerBlock<uint8_t*> starts;  // of the matrix's row, for each of the area's
};

}  // namespace

[[gnu::flatten]] void store_scales(const Recipe& recipe, const OutputMap& map, const Area& area, int pitch,
                                   const Scales& scales) {
  const Placement placement(recipe, map, area, pitch);
  const auto* dense = reinterpret_cast<const uint8_t*>(scales.stored.data());
  PerBlock<uint8_t> bytes;
  if (recipe.scale_size() == 1) {
    for (size_t block = 0; block < placement.count(); ++block)
      bytes[block] = scale_byte(placement.recipe, scales.stored[block]);
    dense = bytes.data();
  }
  placement.for_each_word(
      dense, [](uint8_t* place, const uint8_t* own, size_t size) { std::memcpy(place, own, size); });
  placement.for_each_zero_point(
      [&](int32_t& point, size_t block) { point = static_cast<int32_t>(scales.zeros[block]); });
  if (map.scales.pads) placement.pad();
}

[[gnu::flatten]] void load_scales(const Recipe& recipe, const OutputMap& map, const Area& area, int pitch,
                                  Scales& scales) {
  const Placement placement(recipe, map, area, pitch);
  PerBlock<uint8_t> bytes;
  placement.for_each_word(
      recipe.scale_size() == 1 ? bytes.data() : reinterpret_cast<uint8_t*>(scales.stored.data()),
      [](const uint8_t* place, uint8_t* own, size_t size) { std::memcpy(own, place, size); });
  if (recipe.scale_size() == 1) std::copy_n(bytes.begin(), placement.count(), scales.stored.begin());
  std::fill_n(scales.zeros.begin(), placement.count(), 0.0F);
  placement.for_each_zero_point(
      [&](int32_t point, size_t block) { scales.zeros[block] = static_cast<float>(point); });
}

}  // namespace pdlq::cpu
