// A recipe in the form that both backends run.
#pragma once

#include <pdlquant/pdlquant.h>

#include "numerics/scale.h"

namespace pdlq {

enum class Layout : int32_t {
  kRowMajor = PDLQ_LAYOUT_ROW_MAJOR,
  kRowMajor4 = PDLQ_LAYOUT_ROW_MAJOR_4,
  kColMajor4 = PDLQ_LAYOUT_COL_MAJOR_4,
  kPackedUe8m0 = PDLQ_LAYOUT_PACKED_UE8M0,
  kSwizzled128x4 = PDLQ_LAYOUT_SWIZZLED_128X4,
};

enum class Prologue : int32_t {
  kNone = PDLQ_PROLOGUE_NONE,
  kSwiglu = PDLQ_PROLOGUE_SWIGLU,
  kRmsnorm = PDLQ_PROLOGUE_RMSNORM,
};

enum class Transposed : int32_t {
  kNo = PDLQ_TRANSPOSED_NO,
  kAlso = PDLQ_TRANSPOSED_ALSO,
  kOnly = PDLQ_TRANSPOSED_ONLY,
};

// A block's sides are powers of two. This one covers the largest extent.
inline constexpr int kWholeShift = 30;

struct Block {
  int32_t row_shift;
  int32_t col_shift;

  constexpr bool operator==(const Block&) const = default;
};

struct Recipe {
  Element element;
  ScaleRule rule;
  Block block;
  Layout layout;
  Transposed transposed;
  Prologue prologue;
  int32_t saturates;

  constexpr bool operator==(const Recipe&) const = default;

  [[nodiscard]] PDLQ_SHARED constexpr bool writes_plain() const { return transposed != Transposed::kOnly; }
  [[nodiscard]] PDLQ_SHARED constexpr bool writes_transposed() const { return transposed != Transposed::kNo; }
  [[nodiscard]] PDLQ_SHARED constexpr bool per_tensor() const { return block.row_shift == kWholeShift; }
  [[nodiscard]] PDLQ_SHARED constexpr bool per_row() const {
    return block.col_shift == kWholeShift && !per_tensor();
  }
  [[nodiscard]] PDLQ_SHARED constexpr bool has_square_blocks() const {
    return block.row_shift != 0 && !per_tensor();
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

struct pdlq_recipe {
  pdlq_recipe_options options;  // with the defaults resolved
  pdlq::Recipe recipe;
};

namespace pdlq {

// Refuses an unknown option, or a pairing that the table of formats does not have.
pdlq_recipe make_recipe(const pdlq_recipe_options& options);

}  // namespace pdlq
