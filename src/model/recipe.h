// A recipe in the form that both backends run.
#pragma once

#include <pdlquant/pdlquant.h>

#include "numerics/prologue.h"
#include "numerics/scale.h"

namespace pdlq {

// A layout is a sum of these, so that a kernel tests each in one instruction.
enum LayoutBit : uint8_t { kByCols = 1, kPadsCols = 2, kPadsRows = 4, kInTiles = 8 };

enum class Layout : int32_t {
  kRowMajor = 0,
  kRowMajor4 = kPadsCols,
  kColMajor = kByCols,
  kColMajor4 = kByCols | kPadsRows,
  kPackedUe8m0 = kByCols | kPadsRows | kPadsCols,
  kSwizzled128x4 = kInTiles | kPadsCols,
};

PDLQ_SHARED constexpr bool has(Layout layout, LayoutBit bit) {
  return (static_cast<int32_t>(layout) & bit) != 0;
}

enum class Transposed : int32_t {
  kNo = PDLQ_TRANSPOSED_NO,
  kAlso = PDLQ_TRANSPOSED_ALSO,
  kOnly = PDLQ_TRANSPOSED_ONLY,
};

// A Hadamard transform gives each output a whole-tensor scale of its own, and so an item of its own.
enum class Side : uint8_t { kNeither, kPlain, kTransposed };

// The side of a block that covers the largest extent.
inline constexpr int kWholeShift = 30;

// A rectangle whose sides are powers of two, as their logarithms.
struct Shifts {
  int32_t row_shift;
  int32_t col_shift;

  constexpr bool operator==(const Shifts&) const = default;
};

struct Recipe {
  Element element;
  ScaleRule rule;
  Shifts block;  // the values that share a scale
  Layout layout;
  Transposed transposed;
  Prologue prologue;
  int32_t saturates;
  int32_t pad_shift;  // the log2 of pad_rows
  int32_t stochastic;
  int32_t hadamard;  // transforms the transposed output: see Side
  int32_t affine;    // has zero points
  int32_t searches;

  constexpr bool operator==(const Recipe&) const = default;

  [[nodiscard]] PDLQ_SHARED constexpr Recipe on(Side side) const {
    Recipe part = *this;
    if (side != Side::kNeither) part.transposed = side == Side::kPlain ? Transposed::kNo : Transposed::kOnly;
    if (side == Side::kPlain) part.hadamard = 0;
    return part;
  }

  // The input's columns for each column that is quantized.
  [[nodiscard]] PDLQ_SHARED constexpr int input_width() const { return traits_of(prologue).width; }
  [[nodiscard]] PDLQ_SHARED constexpr bool normalizes() const { return traits_of(prologue).normalizes; }
  [[nodiscard]] PDLQ_SHARED constexpr bool differentiates() const {
    return traits_of(prologue).differentiates;
  }

  [[nodiscard]] PDLQ_SHARED constexpr bool writes_plain() const { return transposed != Transposed::kOnly; }
  [[nodiscard]] PDLQ_SHARED constexpr bool writes_transposed() const { return transposed != Transposed::kNo; }
  [[nodiscard]] PDLQ_SHARED constexpr bool per_tensor() const { return block.row_shift == kWholeShift; }
  [[nodiscard]] PDLQ_SHARED constexpr bool per_row() const {
    return block.col_shift == kWholeShift && !per_tensor();
  }
  [[nodiscard]] PDLQ_SHARED constexpr bool has_square_blocks() const {
    return block.row_shift != 0 && !per_tensor();
  }
  [[nodiscard]] PDLQ_SHARED constexpr bool swizzles() const {
    return !rule.stores_float() && layout == Layout::kSwizzled128x4;
  }
  [[nodiscard]] PDLQ_SHARED constexpr bool has_global_scale() const { return rule.type == ScaleType::kE4m3; }
  [[nodiscard]] PDLQ_SHARED constexpr bool has_whole_scale() const {
    return per_tensor() || has_global_scale();
  }

  // The log2 of the rows that one stored scale covers. NVFP4 repeats a square block's scale on each row.
  [[nodiscard]] PDLQ_SHARED constexpr int scale_row_shift() const {
    return has_global_scale() ? 0 : block.row_shift;
  }
  [[nodiscard]] PDLQ_SHARED constexpr int scale_size() const {
    return rule.stores_float() && layout != Layout::kPackedUe8m0 ? 4 : 1;
  }
};

}  // namespace pdlq
