// Cases chosen to reach each GPU kernel.
#pragma once

#include "support/cases.h"

namespace pdlq::test {

inline Case with_type(Case c, std::int32_t type) {
  c.type = type;
  return c;
}

// The layout that GEMMs read the recipe's scales in.
inline Recipe for_gemm(Recipe recipe) {
  if (recipe.block == PDLQ_BLOCK_1X128) recipe.layout = PDLQ_LAYOUT_COL_MAJOR_4;
  if (recipe.block == PDLQ_BLOCK_128X128) recipe.layout = PDLQ_LAYOUT_ROW_MAJOR_4;
  if (!has_float_scales(recipe)) recipe.layout = PDLQ_LAYOUT_SWIZZLED_128X4;
  return recipe;
}

// The other element types share these recipes' bodies.
inline std::vector<Recipe> e4m3_and_e2m1_recipes() {
  std::vector<Recipe> recipes = kernel_recipes();
  std::erase_if(recipes, [](const Recipe& r) {
    return r.format != PDLQ_FORMAT_FP8 && r.format != PDLQ_FORMAT_MXFP8 && !is_fp4(r);
  });
  return recipes;
}

// Tensors for the kernels that need alignment: each type, whole and split, with a residual and without.
inline std::vector<Case> aligned_cases(Random& random) {
  std::vector<Case> cases;
  std::vector<Recipe> recipes = e4m3_and_e2m1_recipes();
  recipes.push_back({.format = PDLQ_FORMAT_INT8, .block = PDLQ_BLOCK_1X128});
  for (Recipe recipe : recipes) {
    if (random.one_in(2)) recipe = for_gemm(recipe);
    for (const std::int32_t type : kTypes) {
      Case c = with_type(
          simple_case(recipe, 16 * random.between(1, 3), 16 * random.between(1, 20), cases.size()), type);
      if (recipe.prologue == PDLQ_PROLOGUE_RMSNORM) {
        c.weight_type = type;
        cases.push_back(c);
        c.residual = random.one_in(2) ? Residual::kInPlace : Residual::kSeparate;
      } else {
        cases.push_back(c);
        split_randomly(random, c, random.one_in(2) ? Split::kOffsets : Split::kCounts, 3);
      }
      cases.push_back(c);
    }
  }
  return cases;
}

// Small tensors that can all share a launch: tidy bf16, or else ragged and of any one type and kind of split.
inline std::vector<Case> siblings(Random& random, const Recipe& recipe, std::size_t count, bool tidy) {
  const std::int32_t type = tidy ? PDLQ_TYPE_BF16 : random.pick(kTypes);
  const bool splits = !tidy && recipe.prologue != PDLQ_PROLOGUE_RMSNORM && random.one_in(2);
  const Split split = random.one_in(2) ? Split::kOffsets : Split::kCounts;
  std::vector<Case> cases;
  while (cases.size() < count) {
    Case c = with_type(tidy_case(random, recipe, random.one_in(count) ? 140 : 3), type);
    c.decoded_type = type;
    if (count > 40) c.cols = simple_case(recipe, 1, 128).cols;
    if (!tidy) c.cols = 2 * random.between(1, 70);
    if (splits) {
      c.given_scale = c.given_amax = {};
      split_randomly(random, c, split, 2);
    }
    cases.push_back(c);
  }
  return cases;
}

inline std::vector<Case> twins(const Recipe& recipe, std::size_t count, std::int64_t rows,
                               std::int64_t cols) {
  std::vector<Case> cases;
  while (cases.size() < count) cases.push_back(simple_case(recipe, rows, cols, cases.size()));
  return cases;
}

// Around the widths at which a row takes more threads, and then no longer fits in shared memory.
inline std::vector<Case> long_rows(const std::vector<std::int64_t>& widths) {
  Random random(23);
  std::vector<Case> cases;
  for (const Recipe& recipe : kernel_recipes()) {
    if (recipe.block != PDLQ_BLOCK_ROW && recipe.prologue != PDLQ_PROLOGUE_RMSNORM) continue;
    if (recipe.format != PDLQ_FORMAT_FP8 && !is_fp4(recipe)) continue;
    for (const std::int64_t cols : widths) {
      Case c = with_type(simple_case(recipe, 2, cols, cases.size()),
                         cols % 2 == 0 ? PDLQ_TYPE_BF16 : random.pick(kTypes));
      if (recipe.prologue == PDLQ_PROLOGUE_RMSNORM) {
        c.residual = std::array{Residual::kNone, Residual::kInPlace,
                                Residual::kSeparate}[(cases.size() + (cases.size() / 3)) % 3];
        c.weight_type = c.type;
      }
      cases.push_back(c);
    }
  }
  return cases;
}

}  // namespace pdlq::test
