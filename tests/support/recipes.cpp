#include "support/recipes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>

#include "support/backend.h"

namespace pdlq::test {
namespace {

using Fields = std::array<std::int32_t, sizeof(Recipe) / sizeof(std::int32_t)>;

// Each field's values, in the order of pdlq_recipe_options. Empty names are defaults not worth printing.
const std::vector<std::vector<std::string>>& value_names() {
  static const std::vector<std::vector<std::string>> names = {
      {"fp8", "fp8_e5m2", "int8", "mxfp8", "mxfp8_e5m2", "mxfp4", "nvfp4"},
      {"", "1x128", "128x128", "1x64", "row", "tensor", "1x32", "1x16", "16x16"},
      {"", "vllm", "deepgemm"},
      {"", "", "round_up", "round_floor"},
      {"", "row_major_4", "col_major_4", "packed_ue8m0", "swizzled_128x4"},
      {"", "transposed_also", "transposed_only"},
      {"", "saturate"},
      {"", "swiglu", "rmsnorm"}};
  return names;
}

// Extends the first `known` fields in every way, and keeps the recipes that the library accepts.
void discover(Fields fields, std::size_t known, std::vector<Recipe>& found) {
  if (known < fields.size()) {
    for (; fields[known] < std::ssize(value_names()[known]); ++fields[known])
      discover(fields, known + 1, found);
    return;
  }
  const auto recipe = std::bit_cast<Recipe>(fields);
  if (recipe.block == PDLQ_BLOCK_DEFAULT || recipe.scale_rounding == PDLQ_ROUNDING_DEFAULT) return;
  pdlq_recipe* handle = nullptr;
  if (pdlq_recipe_create(&recipe, sizeof recipe, &handle) == PDLQ_OK) found.push_back(recipe);
  pdlq_recipe_destroy(handle);
}

bool has_default_scales(const Recipe& r) {
  const bool is_mx = r.block == PDLQ_BLOCK_1X32;
  return r.numerics == PDLQ_NUMERICS_TE && r.layout == PDLQ_LAYOUT_ROW_MAJOR &&
         r.nonfinite == PDLQ_NONFINITE_PROPAGATE &&
         r.scale_rounding == (is_mx ? PDLQ_ROUNDING_UP : PDLQ_ROUNDING_NONE);
}

std::vector<float> minifloats(int mantissa_bits, int bias, int count) {
  std::vector<float> magnitudes;
  for (int code = 0; code < count; ++code) {
    const int exponent = code >> mantissa_bits;
    const int significand = (code % (1 << mantissa_bits)) + (exponent > 0 ? 1 << mantissa_bits : 0);
    magnitudes.push_back(
        std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - mantissa_bits));
  }
  return magnitudes;
}

}  // namespace

const std::vector<Recipe>& all_recipes() {
  static const std::vector<Recipe> recipes = [] {
    std::vector<Recipe> found;
    discover({}, 0, found);
    return found;
  }();
  return recipes;
}

std::vector<Recipe> recipes_where(const std::function<bool(const Recipe&)>& wanted) {
  std::vector<Recipe> recipes;
  std::ranges::copy_if(all_recipes(), std::back_inserter(recipes), wanted);
  return recipes;
}

const std::vector<Recipe>& basic_recipes() {
  static const std::vector<Recipe> recipes = recipes_where([](const Recipe& r) {
    return has_default_scales(r) && r.transposed == PDLQ_TRANSPOSED_NO && r.prologue == PDLQ_PROLOGUE_NONE;
  });
  return recipes;
}

const std::vector<Recipe>& kernel_recipes() {
  static const std::vector<Recipe> recipes = recipes_where(
      [](const Recipe& r) { return has_default_scales(r) && r.transposed != PDLQ_TRANSPOSED_ONLY; });
  return recipes;
}

std::vector<Recipe> readable_recipes() {
  return recipes_where([](const Recipe& r) {
    return r.layout == PDLQ_LAYOUT_ROW_MAJOR && r.transposed == PDLQ_TRANSPOSED_NO &&
           r.prologue == PDLQ_PROLOGUE_NONE;
  });
}

const pdlq_recipe* handle_of(const Recipe& recipe) {
  static std::mutex mutex;
  static std::map<Fields, std::shared_ptr<pdlq_recipe>> handles;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<pdlq_recipe>& known = handles[std::bit_cast<Fields>(recipe)];
  if (!known) {
    pdlq_recipe* handle = nullptr;
    require(pdlq_recipe_create(&recipe, sizeof recipe, &handle));
    known.reset(handle, pdlq_recipe_destroy);
  }
  return known.get();
}

std::string name_of(const Recipe& recipe) {
  const auto fields = std::bit_cast<Fields>(recipe);
  std::string name;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const std::string& word = value_names()[i].at(static_cast<std::size_t>(fields[i]));
    if (!word.empty()) name += (i == 0 ? "" : " ") + word;
  }
  return name;
}

std::int64_t scale_row_of(const Recipe& recipe, std::int64_t row) {
  if (recipe.block == PDLQ_BLOCK_TENSOR) return 0;
  return recipe.block == PDLQ_BLOCK_128X128 ? row / 128 : row;
}

std::int64_t scale_col_of(const Recipe& recipe, std::int64_t col) {
  if (recipe.block == PDLQ_BLOCK_TENSOR || recipe.block == PDLQ_BLOCK_ROW) return 0;
  if (recipe.format == PDLQ_FORMAT_NVFP4) return col / 16;
  if (!has_float_scales(recipe)) return col / 32;
  return col / (recipe.block == PDLQ_BLOCK_1X64 ? 64 : 128);
}

const std::vector<float>& magnitudes_of(const Recipe& recipe) {
  static const std::vector<float> e4m3 = minifloats(3, 7, 127);
  static const std::vector<float> e5m2 = minifloats(2, 15, 124);
  static const std::vector<float> e2m1 = minifloats(1, 1, 8);
  static const std::vector<float> int8 = minifloats(7, -6, 128);  // Subnormals alone: the integers.
  if (is_fp4(recipe)) return e2m1;
  if (recipe.format == PDLQ_FORMAT_INT8) return int8;
  return recipe.format == PDLQ_FORMAT_FP8 || recipe.format == PDLQ_FORMAT_MXFP8 ? e4m3 : e5m2;
}

}  // namespace pdlq::test
