#include "support/recipes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>

#include "support/backend.h"

namespace pdlq::test {
namespace {

using Fields = std::array<std::int32_t, sizeof(Recipe) / sizeof(std::int32_t)>;

constexpr std::array kFieldNames = {"format",     "block",      "numerics",    "scale_rounding", "layout",
                                    "transposed", "nonfinite",  "prologue",    "pad_rows",       "rounding",
                                    "hadamard",   "asymmetric", "scale_search"};
static_assert(kFieldNames.size() == Fields().size(), "name each field of pdlq_recipe_options, in order");

// Extends the first `known` fields in every way, and keeps the recipes that the library accepts.
void discover(Fields fields, std::size_t known, std::vector<Recipe>& found) {
  if (known < offsetof(Recipe, pad_rows) / sizeof(std::int32_t)) {
    const std::int32_t count = count_of(kFieldNames[known]);
    for (; fields[known] < count; ++fields[known]) discover(fields, known + 1, found);
    return;
  }
  const auto recipe = std::bit_cast<Recipe>(fields);
  if (recipe.block == PDLQ_BLOCK_DEFAULT || recipe.scale_rounding == PDLQ_ROUNDING_DEFAULT) return;
  if (is_valid(recipe)) found.push_back(recipe);
}

// The later prologues take the paths of the first ones, so they are paired with fewer options.
bool has_later_prologue(const Recipe& r) { return r.prologue > PDLQ_PROLOGUE_RMSNORM; }

bool has_default_scales(const Recipe& r) {
  Recipe by_default;
  require(pdlq_recipe_get_options(handle_of({.format = r.format}), &by_default, sizeof by_default));
  return r.numerics == PDLQ_NUMERICS_TE && r.layout == PDLQ_LAYOUT_ROW_MAJOR &&
         r.nonfinite == PDLQ_NONFINITE_PROPAGATE && r.scale_rounding == by_default.scale_rounding;
}

std::int64_t block_of(std::int64_t index, std::int64_t side) { return side == 0 ? 0 : index / side; }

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

std::int32_t count_of(const char* field) {
  std::int32_t count = 0;
  while (pdlq_recipe_option_name(field, count) != nullptr) ++count;
  return count;
}

bool is_valid(const Recipe& recipe) {
  pdlq_recipe* handle = nullptr;
  const pdlq_status status = pdlq_recipe_create(&recipe, sizeof recipe, &handle);
  pdlq_recipe_destroy(handle);
  return status == PDLQ_OK;
}

const std::vector<Recipe>& all_recipes() {
  static const std::vector<Recipe> recipes = [] {
    std::vector<Recipe> found;
    discover({}, 0, found);
    std::erase_if(found, [](const Recipe& r) { return has_later_prologue(r) && !has_default_scales(r); });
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
  static const std::vector<Recipe> recipes = recipes_where([](const Recipe& r) {
    const bool is_usual = r.block == PDLQ_BLOCK_1X128 || r.block == PDLQ_BLOCK_ROW;
    return has_default_scales(r) && r.transposed != PDLQ_TRANSPOSED_ONLY &&
           (!has_later_prologue(r) || (r.format == PDLQ_FORMAT_FP8 && is_usual));
  });
  return recipes;
}

std::vector<Recipe> basic_signed_recipes() {
  std::vector<Recipe> recipes;
  std::ranges::copy_if(basic_recipes(), std::back_inserter(recipes), has_signed_codes);
  return recipes;
}

std::vector<Recipe> readable_recipes() {
  return recipes_where([](const Recipe& r) {
    return r.layout == PDLQ_LAYOUT_ROW_MAJOR && r.transposed == PDLQ_TRANSPOSED_NO &&
           r.prologue == PDLQ_PROLOGUE_NONE && has_signed_codes(r);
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

// Tests ask once for each value, so the latest answer is kept.
pdlq_recipe_traits traits_of(const Recipe& recipe) {
  thread_local Recipe latest = {.format = -1};
  thread_local pdlq_recipe_traits traits;
  if (std::memcmp(&recipe, &latest, sizeof recipe) != 0) {
    require(pdlq_recipe_get_traits(handle_of(recipe), &traits, sizeof traits));
    latest = recipe;
  }
  return traits;
}

std::string name_of(const Recipe& recipe) {
  const auto fields = std::bit_cast<Fields>(recipe);
  std::string name = pdlq_recipe_option_name(kFieldNames[0], fields[0]);
  for (std::size_t i = 1; i < fields.size(); ++i) {
    if (fields[i] == 0) continue;
    const char* value = pdlq_recipe_option_name(kFieldNames[i], fields[i]);
    name += std::string(" ") + kFieldNames[i] + "=" + (value != nullptr ? value : std::to_string(fields[i]));
  }
  return name;
}

std::int64_t scale_row_of(const Recipe& recipe, std::int64_t row) {
  return block_of(row, traits_of(recipe).rows_per_scale);
}

std::int64_t scale_col_of(const Recipe& recipe, std::int64_t col) {
  return block_of(col, traits_of(recipe).block_cols);
}

// A new element needs a line here, since these are what the library's codes are held to.
const std::vector<float>& magnitudes_of(const Recipe& recipe) {
  static const std::map<std::string_view, std::vector<float>> by_type = {
      {"float8_e4m3fn", minifloats(3, 7, 127)},
      {"float8_e5m2", minifloats(2, 15, 124)},
      {"float4_e2m1fn_x2", minifloats(1, 1, 8)},
      {"int8", minifloats(7, -6, 128)}};  // Subnormals alone: the integers.
  const auto found = by_type.find(traits_of(recipe).codes_dtype);
  if (found == by_type.end()) throw std::runtime_error("magnitudes_of lacks the codes of " + name_of(recipe));
  return found->second;
}

}  // namespace pdlq::test
