#include <algorithm>
#include <cmath>

#include "support/cases.h"

namespace pdlq::test {
namespace {

// Sizes near the edges of vectors, blocks and tiles are likelier than the rest.
std::int64_t random_extent(Random& random, std::int64_t most) {
  const std::array choices = {random.between(1, 4),       random.between(1, 40),
                              16 * random.between(1, 12), 128 * random.between(1, 4),
                              random.between(127, 130),   random.between(1, most)};
  return 1 + ((random.pick(choices) - 1) % most);
}

Spacing random_spacing(Random& random) {
  const std::array<std::int64_t, 8> amounts = {0, 0, 0, 0, 1, 3, 8, 64};
  return {.gap = random.pick(amounts), .shift = random.pick(amounts)};
}

std::vector<float> random_givens(Random& random, const Case& c, std::int64_t low, std::int64_t high) {
  std::vector<float> givens(std::max<std::size_t>(c.sizes.size(), 1));
  for (float& given : givens) {
    const float fraction = static_cast<float>(random.between(1000, 1999)) / 1000;
    given = std::ldexp(fraction, static_cast<int>(random.between(low, high)));
  }
  return givens;
}

void choose_whole_scale(Random& random, Case& c) {
  if (!has_whole_scale(c.recipe)) return;
  c.amax = random.one_in(2);
  c.given_amax.clear();
  if (!normalizes(c.recipe) && random.one_in(2)) return;
  if (c.recipe.scale_rounding != PDLQ_ROUNDING_UP && random.one_in(2)) {
    c.given_scale = random_givens(random, c, -10, 0);
  } else {
    c.given_amax = random_givens(random, c, 0, 10);
    if (random.one_in(4)) c.given_amax[0] *= -1;
  }
}

// Every option but the shape, type and spacing.
void choose_options(Random& random, Case& c) {
  c.fill = random.pick(std::array{Fill::kOrdinary, Fill::kOrdinary, Fill::kExtreme, Fill::kNonfinite});
  choose_whole_scale(random, c);
  if (normalizes(c.recipe)) {
    c.residual = random.pick(std::array{Residual::kNone, Residual::kInPlace, Residual::kSeparate});
    c.weight_type = random.one_in(4) ? 0 : random.pick(kTypes);
    c.epsilon = random.one_in(2) ? 0 : 1e-3F;
  }
  const bool decodable = c.split == Split::kNone || c.recipe.transposed != PDLQ_TRANSPOSED_ONLY;
  if (decodable && random.one_in(2)) c.decoded_type = random.pick(kTypes);
}

void choose_later_recipe_options(Random& random, Case& c) {
  for (const auto option :
       {&Recipe::rounding, &Recipe::hadamard, &Recipe::asymmetric, &Recipe::scale_search}) {
    Recipe tried = c.recipe;
    tried.*option = 1;
    if (random.one_in(option == &Recipe::rounding ? 4 : 2) && is_valid(tried)) c.recipe = tried;
  }
  if (c.recipe.rounding != 0) c.seed_offset = random.between(-1, 1);
  if (random.one_in(3)) c.recipe.pad_rows = random.pick(std::array{2, 4, 4, 16, 128, 256});
  if (c.recipe.hadamard != 0 && (c.split != Split::kNone || c.rows % 16 != 0))
    c.recipe.pad_rows = std::max(c.recipe.pad_rows, 16);
  if (c.split != Split::kCounts || c.recipe.pad_rows == 0) return;
  c.recipe.pad_rows = std::min(c.recipe.pad_rows, 16);
  const std::int64_t step = c.recipe.pad_rows * std::ssize(c.sizes);
  c.rows = (c.rows + step - 1) / step * step;
}

bool takes_slots(const Case& c) {
  const bool is_dynamic = has_whole_scale(c.recipe) && c.given_scale.empty() && c.given_amax.empty();
  return c.split == Split::kNone && !is_dynamic && takes(c.recipe, "slots");
}

}  // namespace

void add_further_options(Random& random, Case& c) {
  choose_later_recipe_options(random, c);
  if (c.recipe.prologue == PDLQ_PROLOGUE_SWIGLU && random.one_in(2)) {
    c.limit = random.pick(std::array{0.0F, 7.0F, 0.01F});
    c.alpha = random.pick(std::array{0.0F, 1.702F});
    c.beta = random.pick(std::array{0.0F, 1.0F, -0.5F});
  }
  if (c.recipe.prologue != PDLQ_PROLOGUE_NONE && random.one_in(2))
    c.kept_type = random.one_in(2) ? PDLQ_TYPE_BF16 : PDLQ_TYPE_FP16;
  if (c.recipe.asymmetric == 0 && c.recipe.scale_search == 0 && c.given_scale.empty() && random.one_in(4))
    c.amax_cap = random.pick(std::array{1e-30F, 0.3F, 20.0F});
  if (c.split == Split::kCounts && random.one_in(2)) c.expected_rows = random.between(1, 1 + (2 * c.rows));
  if (takes_slots(c) && !random.one_in(3)) {
    c.slots_type = random.one_in(2) ? PDLQ_TYPE_INT32 : PDLQ_TYPE_INT64;
    c.page_rows = random.pick(std::array{1, 3, 16});
    c.pages = random.between(1, 2 + (2 * c.rows / c.page_rows));
    c.page_gap = random.pick(std::array{0, 0, 1, 64});
  }
}

Case simple_case(const Recipe& recipe, std::int64_t rows, std::int64_t cols, std::uint64_t seed) {
  Case c{.recipe = recipe, .rows = rows, .cols = cols, .seed = seed};
  c.cols *= takes(recipe, "grad") ? 1 + (cols % 2) : input_width(recipe);
  if (normalizes(recipe) && has_whole_scale(recipe)) c.given_amax = {4};
  return c;
}

std::vector<Case> with_rows(const std::vector<std::int64_t>& rows, const Recipe& recipe) {
  std::vector<Case> cases(rows.size());
  for (std::size_t t = 0; t < rows.size(); ++t) cases[t] = simple_case(recipe, rows[t], 512, t);
  return cases;
}

Case tidy_case(Random& random, const Recipe& recipe, std::int64_t max_rows) {
  const std::int64_t rows = random_extent(random, max_rows);
  const std::int64_t cols = 128 * random.between(1, 3);
  Case c = simple_case(recipe, rows, cols, random.next() % 100000);
  choose_options(random, c);
  return c;
}

Case random_case(Random& random, const Recipe& recipe, std::int64_t max_rows) {
  const std::int64_t rows = random_extent(random, max_rows);
  const std::int64_t cols = random_extent(random, rows < 8 && max_rows >= 128 ? 9000 : 600);
  Case c = simple_case(recipe, rows, cols, random.next() % 100000);
  c.type = random.pick(kTypes);
  if (!random.one_in(3)) {
    for (Spacing* spacing : {&c.input, &c.codes, &c.scales}) *spacing = random_spacing(random);
  }
  if (!normalizes(recipe) && random.one_in(3)) {
    const Split split = random.one_in(2) ? Split::kOffsets : Split::kCounts;
    split_randomly(random, c, split, random.between(1, split == Split::kCounts ? 3 : 9));
  }
  choose_options(random, c);
  if (random.one_in(3)) add_further_options(random, c);
  return c;
}

void split_randomly(Random& random, Case& c, Split split, std::int64_t count) {
  c.split = split;
  c.sizes.clear();
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t edge = random.one_in(2) ? 0 : c.rows;
    c.sizes.push_back(static_cast<std::int32_t>(random.one_in(4) ? edge : random.between(0, c.rows)));
  }
  if (split == Split::kOffsets) {
    std::ranges::sort(c.sizes);
  } else {
    c.rows *= count;
  }
}

std::vector<Case> random_group(Random& random, std::size_t count, std::int64_t max_rows) {
  std::vector<Case> cases;
  Recipe recipe = random.pick(all_recipes());
  while (cases.size() < count) {
    if (random.one_in(2)) recipe = random.pick(all_recipes());
    Case c = random.one_in(3) ? tidy_case(random, recipe, max_rows) : random_case(random, recipe, max_rows);
    if (random.one_in(12)) c.rows = 0;
    const bool dynamic = has_whole_scale(recipe) && c.given_scale.empty() && c.given_amax.empty();
    if (dynamic && cases.size() + 1 < count && random.one_in(2)) {
      c.share_id = std::ssize(cases) + 1;
      cases.push_back(c);
      c.seed += 1;
      c.cols += 32;
    }
    cases.push_back(c);
  }
  return cases;
}

std::vector<Case> held_group(const Recipe& recipe, std::int32_t type) {
  std::vector<Case> cases;
  for (std::int64_t i = 0; i < 14; ++i) {
    const std::int64_t rows = (i == 5 ? 3 : 1536 + i) / size_of(type);
    Case c = simple_case(recipe, rows, 2048, static_cast<std::uint64_t>(i));
    c.type = type;
    c.amax = i % 2 == 0;
    c.cols /= input_width(recipe);
    cases.push_back(c);
  }
  return cases;
}

}  // namespace pdlq::test
