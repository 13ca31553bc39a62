// Where each scale lies in its buffer.
#pragma once

#include "model/recipe.h"

namespace pdlq {

PDLQ_SHARED constexpr int shift_up(int count, int shift) { return (count + ((1 << shift) - 1)) >> shift; }
PDLQ_SHARED constexpr int round_up(int count, int shift) { return shift_up(count, shift) << shift; }

struct Extent {
  int rows;
  int cols;

  constexpr bool operator==(const Extent&) const = default;
};

PDLQ_SHARED constexpr bool is_col_major(Layout layout) { return has(layout, kByCols); }

// The unpadded scale matrix of a tensor. Block `tensor` has its scale even when empty.
PDLQ_SHARED constexpr Extent scale_extent(const Recipe& recipe, Extent values) {
  if (recipe.per_tensor()) return {1, 1};
  return {shift_up(values.rows, recipe.scale_row_shift()), shift_up(values.cols, recipe.block.col_shift)};
}

// The log2 of the multiple that each side is padded to.
PDLQ_SHARED constexpr Shifts padding_of(Layout layout) {
  return {has(layout, kInTiles) ? 7 : has(layout, kPadsRows) ? 2 : 0, has(layout, kPadsCols) ? 2 : 0};
}

PDLQ_SHARED constexpr Extent padded(Layout layout, Extent scales) {
  const Shifts padding = padding_of(layout);
  return {round_up(scales.rows, padding.row_shift), round_up(scales.cols, padding.col_shift)};
}

PDLQ_SHARED constexpr int dense_stride(Layout layout, Extent scales) {
  const Extent full = padded(layout, scales);
  return is_col_major(layout) ? full.rows : full.cols;
}

// Pointers that come from a table say nothing of their address space, and generic accesses are slower.
PDLQ_SHARED void assume_global([[maybe_unused]] const void* pointer) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(pointer));
#endif
}

// The value of a scale as its layout stores it. `ScaleEncoding` is E4M3, as in block_scale.
template <class ScaleEncoding = E4m3>
PDLQ_SHARED float decode_scale(const Recipe& recipe, uint32_t stored) {
  if (recipe.scale_size() == 4) return from_bits(stored);
  return recipe.has_global_scale() ? ScaleEncoding::decode(stored) : decode_e8m0(stored);
}

// For a layout that stores bytes.
PDLQ_SHARED uint8_t scale_byte(const Recipe& recipe, uint32_t stored) {
  return static_cast<uint8_t>(recipe.rule.stores_float() ? stored >> kMantissaBits : stored);
}

// Of a swizzled scale, in its tile of 128 x 4.
PDLQ_SHARED uint32_t offset_in_tile(int row, int col) {
  return static_cast<uint32_t>((row & 31) * 16 + (row >> 5 & 3) * 4 + (col & 3));
}

struct ScaleMatrix {
  uint8_t* base;
  int stride;
  Extent extent;  // the padding starts here
  bool pads;

  [[nodiscard]] PDLQ_SHARED uint8_t* address(const Recipe& recipe, int row, int col) const {
    const auto times = [](int a, int b) {
      return uint64_t{static_cast<uint32_t>(a)} * static_cast<uint32_t>(b);
    };
    if (recipe.swizzles())
      return base + times(row >> 7, stride) * 128 + (times(col >> 2, 512) + offset_in_tile(row, col));
    const bool by_cols = is_col_major(recipe.layout);
    if (!by_cols && !recipe.rule.stores_float())
      return base + times(row, stride) + static_cast<uint32_t>(col);
    // The rest count words, and differ only in numbers that a kernel finds once.
    const int packing = recipe.layout == Layout::kPackedUe8m0 ? 2 : 0;
    const uint64_t word = times(row, by_cols ? 1 : stride) + times(col >> packing, by_cols ? stride : 1);
    return base + (word * 4 | static_cast<uint32_t>(col & ((1 << packing) - 1)));
  }

  [[nodiscard]] PDLQ_SHARED uint32_t load(const Recipe& recipe, int row, int col) const {
    const uint8_t* at = address(recipe, row, col);
    assume_global(at);
    return recipe.scale_size() == 4 ? to_bits(*reinterpret_cast<const float*>(at)) : *at;
  }

  // For a matrix of one float32, whose padding follows it in any layout.
  PDLQ_SHARED void store_only(const Recipe& recipe, uint32_t stored) const {
    put(recipe, base, stored);
    if (!pads || recipe.layout == Layout::kRowMajor) return;
    for (size_t more = 1; more < 4; ++more) put(recipe, base + more * sizeof(float), 0);
  }

  static PDLQ_SHARED void put(const Recipe& recipe, uint8_t* at, uint32_t stored) {
    assume_global(at);
    if (recipe.scale_size() == 4) {
      *reinterpret_cast<float*>(at) = from_bits(stored);
    } else {
      *at = scale_byte(recipe, stored);
    }
  }

  // Zeroes the padding beyond a scale at the matrix's edge. Kernels share that work out instead.
  void pad_beyond(const Recipe& recipe, int row, int col) const {
    const Extent full = padded(recipe.layout, extent);
    const int row_end = row + 1 == extent.rows ? full.rows : row + 1;
    const int col_end = col + 1 == extent.cols ? full.cols : col + 1;
    for (int r = row, c = col;;) {
      if (++c == col_end) {
        c = col;
        if (++r == row_end) return;
      }
      put(recipe, address(recipe, r, c), 0);
    }
  }
};

}  // namespace pdlq
