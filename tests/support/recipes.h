// The recipes that the library accepts, and what it tells of each.
#pragma once

#include <pdlquant/pdlquant.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace pdlq::test {

using Recipe = pdlq_recipe_options;

constexpr Recipe kPerTensor = {.block = PDLQ_BLOCK_TENSOR};

// How many values a field of Recipe has.
std::int32_t count_of(const char* field);

bool is_valid(const Recipe& recipe);

// Found by asking the library for each option's values and trying every pairing, so a new format, block or
// prologue is tested without an edit here. The options from pad_rows on are left to add_further_options.
const std::vector<Recipe>& all_recipes();
std::vector<Recipe> recipes_where(const std::function<bool(const Recipe&)>& wanted);

// One recipe for each format and block, with every other option at its default.
const std::vector<Recipe>& basic_recipes();

// Those, also with the transpose and with each prologue: the options that choose a kernel's body.
const std::vector<Recipe>& kernel_recipes();

// Those but for INT4, whose values the Python tests hold to its reference.
std::vector<Recipe> basic_signed_recipes();

// Row-major, with signed codes, no transpose and no prologue, so that Result can decode their outputs.
std::vector<Recipe> readable_recipes();

// Lives as long as the process.
const pdlq_recipe* handle_of(const Recipe& recipe);

std::string name_of(const Recipe& recipe);

pdlq_recipe_traits traits_of(const Recipe& recipe);

inline bool is_fp4(const Recipe& r) { return traits_of(r).code_bits == 4; }
inline bool is_integer(const Recipe& r) { return std::string_view(traits_of(r).codes_dtype) == "int8"; }
inline bool has_signed_codes(const Recipe& r) {
  return std::string_view(traits_of(r).codes_dtype) != "uint8";
}
inline bool has_plain_scale(const Recipe& r) {
  return r.hadamard == 0 || r.transposed != PDLQ_TRANSPOSED_ONLY;
}
inline bool has_whole_scale(const Recipe& r) { return traits_of(r).has_whole_tensor_scale != 0; }
inline bool has_global_scale(const Recipe& r) { return traits_of(r).has_global_scale != 0; }
inline bool normalizes(const Recipe& r) { return traits_of(r).normalizes != 0; }
inline bool scales_span_rows(const Recipe& r) { return traits_of(r).rows_per_scale != 1; }
inline std::int64_t scale_size(const Recipe& r) { return traits_of(r).scale_bytes; }
inline std::int64_t input_width(const Recipe& r) { return traits_of(r).input_width; }

inline bool takes(const Recipe& r, const std::string& operand) {
  return (" " + std::string(traits_of(r).operands) + " ").find(" " + operand + " ") != std::string::npos;
}

// Whether the format's scales are float32, even if a layout packs them.
inline bool has_float_scales(const Recipe& r) { return scale_size({.format = r.format}) == 4; }

// Which scale, along each axis, the value at a row or column has.
std::int64_t scale_row_of(const Recipe& recipe, std::int64_t row);
std::int64_t scale_col_of(const Recipe& recipe, std::int64_t col);

// The magnitudes of the format's finite codes, indexed by code.
const std::vector<float>& magnitudes_of(const Recipe& recipe);

}  // namespace pdlq::test
