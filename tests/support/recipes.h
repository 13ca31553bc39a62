// The recipes that the library accepts, and what the public header says about each.
#pragma once

#include <pdlquant/pdlquant.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace pdlq::test {

using Recipe = pdlq_recipe_options;

constexpr Recipe kPerTensor = {.block = PDLQ_BLOCK_TENSOR};

// Found by asking pdlq_recipe_create, so a new format is tested without an edit here.
const std::vector<Recipe>& all_recipes();
std::vector<Recipe> recipes_where(const std::function<bool(const Recipe&)>& wanted);

// One recipe for each format and block, with every other option at its default.
const std::vector<Recipe>& basic_recipes();

// Those, also with the transpose and with each prologue: the options that choose a kernel's body.
const std::vector<Recipe>& kernel_recipes();

// Row-major, with no transpose and no prologue, so that Result can decode their outputs.
std::vector<Recipe> readable_recipes();

// Lives as long as the process.
const pdlq_recipe* handle_of(const Recipe& recipe);

std::string name_of(const Recipe& recipe);

inline bool is_fp4(const Recipe& r) { return r.format == PDLQ_FORMAT_MXFP4 || r.format == PDLQ_FORMAT_NVFP4; }
inline bool has_float_scales(const Recipe& r) { return r.format <= PDLQ_FORMAT_INT8; }
inline bool has_whole_scale(const Recipe& r) {
  return r.block == PDLQ_BLOCK_TENSOR || r.format == PDLQ_FORMAT_NVFP4;
}
inline bool scales_span_rows(const Recipe& r) {
  return r.block == PDLQ_BLOCK_TENSOR || r.block == PDLQ_BLOCK_128X128;
}
inline std::int64_t scale_size(const Recipe& r) {
  return has_float_scales(r) && r.layout != PDLQ_LAYOUT_PACKED_UE8M0 ? 4 : 1;
}

// Which scale, along each axis, the value at a row or column has.
std::int64_t scale_row_of(const Recipe& recipe, std::int64_t row);
std::int64_t scale_col_of(const Recipe& recipe, std::int64_t col);

// The magnitudes of the format's finite codes, indexed by code.
const std::vector<float>& magnitudes_of(const Recipe& recipe);

}  // namespace pdlq::test
