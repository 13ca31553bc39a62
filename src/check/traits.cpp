#include "check/traits.h"

#include "check/operands.h"
#include "model/placement.h"

namespace pdlq {
namespace {

const char* dtype_of(Element element) {
  switch (element) {
    case Element::kE4m3: return "float8_e4m3fn";
    case Element::kE5m2: return "float8_e5m2";
    case Element::kInt8: return "int8";
    case Element::kE2m1: return "float4_e2m1fn_x2";
    case Element::kInt4: return "uint8";
  }
  __builtin_unreachable();
}

const char* dtype_of(ScaleType type) {
  switch (type) {
    case ScaleType::kFloat32: return "float32";
    case ScaleType::kE8m0: return "float8_e8m0fnu";
    case ScaleType::kE4m3: return dtype_of(Element::kE4m3);
  }
  __builtin_unreachable();
}

int32_t side_of(int shift) { return shift == kWholeShift ? 0 : 1 << shift; }

int32_t order_of(Layout layout) {
  if (layout == Layout::kSwizzled128x4) return PDLQ_ORDER_TILES;
  return is_col_major(layout) ? PDLQ_ORDER_COLUMNS : PDLQ_ORDER_ROWS;
}

}  // namespace

pdlq_recipe_traits exported_traits(const pdlq_recipe& made) {
  const Recipe& recipe = made.recipe;
  const bool packed = recipe.layout == Layout::kPackedUe8m0;
  return {
      .codes_dtype = dtype_of(recipe.element),
      .scales_dtype = packed ? "int32" : dtype_of(recipe.rule.type),
      .operands = made.operands.c_str(),
      .code_bits = traits_of(recipe.element).bits,
      .largest_code = traits_of(recipe.element).largest,
      .block_rows = side_of(recipe.block.row_shift),
      .block_cols = side_of(recipe.block.col_shift),
      .rows_per_scale = side_of(recipe.scale_row_shift()),
      .scale_bytes = recipe.scale_size(),
      .scales_per_element = packed ? 4 : 1,
      .scale_order = order_of(recipe.layout),
      .scale_rows_multiple = side_of(padding_of(recipe.layout).row_shift),
      .scale_cols_multiple = side_of(padding_of(recipe.layout).col_shift),
      .input_width = recipe.input_width(),
      .writes_plain = recipe.writes_plain(),
      .writes_transposed = recipe.writes_transposed(),
      .has_whole_tensor_scale = recipe.has_whole_scale(),
      .has_global_scale = recipe.has_global_scale(),
      .allows_dynamic_scale = recipe.has_whole_scale() && !recipe.normalizes(),
      .normalizes = recipe.normalizes(),
      .offsets_keep_one_matrix = scales_are_one_matrix({.recipe = recipe, .segments = Segments::kOffsets}),
      .takes_gate = traits_of(recipe.prologue).takes_gate,
      .has_zero_points = recipe.affine,
      .has_transposed_scale = recipe.hadamard,
      .rows_multiple = side_of(recipe.pad_shift),
  };
}

std::string operand_names(const Recipe& recipe) {
  std::string names;
  for (const Operand& operand : kOperands) {
    if (operand.refusal(Operation::kQuantize, recipe) == nullptr)
      names.append(names.empty() ? "" : " ").append(operand.pointer.name);
  }
  return names;
}

}  // namespace pdlq
