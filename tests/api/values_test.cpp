// Values at the edges of each format, against known bytes and a search for the nearest code.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EVERY_SCHEDULE(Values);
PDLQ_SUITE_ON_EACH_BACKEND(Encoders);

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Case row_of(const Recipe& recipe, const std::vector<float>& values, std::int32_t type = PDLQ_TYPE_FP32) {
  return {.recipe = recipe, .cols = std::ssize(values), .type = type, .values = values};
}

std::vector<Recipe> blocks_of(std::int32_t format) {
  std::vector<Recipe> recipes = basic_recipes();
  std::erase_if(recipes, [format](const Recipe& r) { return r.format != format; });
  return recipes;
}

bool all_finite(const std::vector<float>& values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

// Ties go to the even code, and large values saturate.
float nearest_code(const Recipe& recipe, double value) {
  const std::vector<float>& table = magnitudes_of(recipe);
  const double size = std::abs(value);
  auto code =
      static_cast<std::size_t>(std::lower_bound(table.begin(), table.end() - 1, size) - table.begin());
  if (code > 0) {
    const double midpoint = (double{table[code - 1]} + double{table[code]}) / 2;
    if (size < midpoint || (size == midpoint && code % 2 == 1)) --code;
  }
  return std::signbit(value) ? -table[code] : table[code];
}

// The most that a value may be off, as a fraction of its block's amax.
double relative_bound(const Recipe& recipe) {
  const std::vector<float>& table = magnitudes_of(recipe);
  const double half_step = double{table.back() - table[table.size() - 2]} / 2 / double{table.back()};
  if (has_global_scale(recipe)) return half_step * 17 / 16;
  if (recipe.scale_rounding == PDLQ_ROUNDING_FLOOR) return is_fp4(recipe) ? 1.0 / 4 : 1.0 / 8;  // It clips.
  return recipe.scale_rounding == PDLQ_ROUNDING_NONE ? half_step : 2 * half_step;
}

struct Block {
  float amax = 0;
  bool poisoned = false;
};

std::vector<Block> block_of_each_value(const Case& c, const std::vector<float>& values) {
  const auto key = [&c](std::size_t i) {
    const auto [row, col] = std::div(static_cast<std::int64_t>(i), c.cols);
    return std::pair{c.recipe.block == PDLQ_BLOCK_16X16 ? row / 16 : scale_row_of(c.recipe, row),
                     scale_col_of(c.recipe, col)};
  };
  const bool propagates = c.recipe.nonfinite == PDLQ_NONFINITE_PROPAGATE;
  std::map<std::pair<std::int64_t, std::int64_t>, Block> blocks;
  for (std::size_t i = 0; i < values.size(); ++i) {
    Block& block = blocks[key(i)];
    if (std::isfinite(values[i])) block.amax = std::max(block.amax, std::abs(values[i]));
    block.poisoned |= propagates && !std::isfinite(values[i]);
  }
  const bool all_poisoned = propagates && has_whole_scale(c.recipe) && !all_finite(values);
  std::vector<Block> spread;
  for (std::size_t i = 0; i < values.size(); ++i) {
    spread.push_back(blocks[key(i)]);
    spread.back().poisoned |= all_poisoned;
  }
  return spread;
}

bool is_faithful(const Recipe& recipe, double value, Block block, double code, double scale, double global) {
  if (block.poisoned) return std::isnan(scale) && code == 0 && !std::signbit(code);
  if (!std::isfinite(scale)) return false;
  if (std::isnan(value)) return code == 0;
  if (std::isinf(value)) return code == double{nearest_code(recipe, value)};

  const double unit = scale * global;
  const double error = std::abs(value - (code * unit));
  const double amax =
      std::max(block.amax, recipe.numerics == PDLQ_NUMERICS_TE ? 0 : 0x1p-9F);  // The presets' floors.
  const double subnormal_scale = has_global_scale(recipe) ? 6 * 0x1p-10 * global : 0;
  if (error > (amax * relative_bound(recipe) * 1.0001) + subnormal_scale) return false;
  return unit == 0 || error <= std::abs(value - (double{nearest_code(recipe, value / unit)} * unit)) +
                                   (1e-6 * std::abs(value));
}

// Each value has the nearest code and lies within the format's bound, unless `nonfinite` says otherwise.
testing::AssertionResult round_trips(const std::vector<Case>& cases, const Target& target) {
  const Result result(cases, target);
  for (std::size_t t = 0; t < cases.size(); ++t) {
    const Case& c = cases[t];
    const std::vector<float> values = values_of(c);
    const std::vector<Block> blocks = block_of_each_value(c, values);
    const std::vector<float> codes = result.code_values(t);
    const std::vector<float> scales = result.scale_of_each_value(t);
    const float global = result.global_scale(t);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (is_faithful(c.recipe, values[i], blocks[i], codes[i], scales[i], global)) continue;
      return testing::AssertionFailure()
             << "value " << i << ", " << values[i] << ", became " << codes[i] << " * " << scales[i] << " * "
             << global << " in a block of amax " << blocks[i].amax << ": " << name_of(c);
    }
  }
  return testing::AssertionSuccess();
}

TEST_P(Values, RoundTripErrorIsWithinTheFormatsBound) {
  Random random = seeded(1);
  std::vector<Case> cases;
  for (const Recipe& recipe : readable_recipes()) {
    const std::int64_t rows = random.between(1, scales_span_rows(recipe) ? 140 : 20);
    Case c = simple_case(recipe, rows, random.between(1, 280), cases.size());
    c.type = random.pick(kTypes);

    c.values = values_of(c);
    if (random.one_in(2))
      c.values[random.next() % c.values.size()] = random.pick(std::array{kNan, kInf, -kInf});
    cases.push_back(c);
  }
  EXPECT_TRUE(round_trips(cases, GetParam()));
}

TEST_P(Values, NanOrInfInAnyPositionTouchesOnlyItsOwnBlock) {
  for (const float special : {kNan, kInf, -kInf}) {
    std::vector<Case> cases;
    for (Recipe recipe : basic_signed_recipes()) {
      for (std::size_t position = 0; position < 64; ++position) {
        recipe.nonfinite = position < 32 ? PDLQ_NONFINITE_PROPAGATE : PDLQ_NONFINITE_SATURATE;
        std::vector<float> values(position % 2 == 0 ? 160 : 256, 1);
        values[128 + (position % 32)] = special;
        cases.push_back(
            row_of(recipe, values, kTypes[(position + static_cast<std::size_t>(way().schedule)) % 3]));
      }
    }
    EXPECT_TRUE(round_trips(cases, GetParam()));
  }
}

TEST_P(Values, ANanScaleHasOneBitPattern) {
  const std::vector<float> values = {1, std::bit_cast<float>(0xFFA12345U)};
  const Result result = quantize({row_of({}, values), row_of({.format = PDLQ_FORMAT_MXFP8}, values),
                                  row_of({.format = PDLQ_FORMAT_NVFP4}, values)});
  EXPECT_EQ(result.bytes(kScales, 0), (Bytes{0, 0, 0xC0, 0x7F}));
  EXPECT_EQ(result.bytes(kScales, 1), Bytes{0xFF});
  EXPECT_EQ(result.bytes(kScales, 2), Bytes{0x7F});
  EXPECT_EQ(result.bytes(kGlobalScale, 2), (Bytes{0, 0, 0xC0, 0x7F}));
}

TEST_P(Values, ZerosGiveZeroCodesAndFiniteScales) {
  std::vector<Case> cases;
  for (const Recipe& recipe : recipes_where(
           [](const Recipe& r) { return r.layout == PDLQ_LAYOUT_ROW_MAJOR && has_signed_codes(r); })) {
    cases.push_back(simple_case(recipe, 3, 128));
    cases.back().values = cases.back().grad = {0};
  }
  const Result result = quantize(cases);
  for (std::size_t t = 0; t < cases.size(); ++t) {
    for (const Slot slot : {kCodes, kTransposedCodes}) {
      const Bytes codes = result.bytes(slot, t);
      ASSERT_EQ(codes, Bytes(codes.size(), 0)) << name_of(cases[t]);
    }
    ASSERT_TRUE(all_finite(result.scale_values(t)) && std::isfinite(result.global_scale(t)))
        << name_of(cases[t]);
  }
}

TEST_P(Values, TheSmallestAndLargestAmaxesGiveFiniteScalesAndCodes) {
  std::vector<Case> cases;
  for (const Recipe& recipe : readable_recipes()) {
    for (const float amax :
         {0x1p-149F, 0x1p-127F, 6.3e-38F, 1e-36F, 0x1p127F, std::numeric_limits<float>::max()}) {
      cases.push_back(row_of(recipe, {amax, 0}));
    }
  }
  const Result result = quantize(cases);
  for (std::size_t t = 0; t < cases.size(); ++t) {
    const std::vector<float> codes = result.code_values(t);
    ASSERT_TRUE(all_finite({codes[0], result.scale_values(t)[0], result.global_scale(t)}) && codes[1] == 0)
        << cases[t].values[0] << " in " << name_of(cases[t]);
  }
}

TEST_P(Values, AnOverflowingMultiplierIsCapped) {
  for (const Recipe& recipe : blocks_of(PDLQ_FORMAT_FP8)) {
    EXPECT_EQ(quantize({row_of(recipe, {6.3e-38F, 0})}).bytes(kCodes), (Bytes{0x5B, 0})) << name_of(recipe);
  }
}

TEST_P(Values, AZeroBlockOfNvfp4HasAZeroScale) {
  std::vector<float> values(32, 0.01F);
  std::fill_n(values.begin(), 16, 0);
  for (const Recipe& recipe : blocks_of(PDLQ_FORMAT_NVFP4)) {
    for (const std::int32_t type : kTypes) {
      EXPECT_EQ(quantize({row_of(recipe, values, type)}).bytes(kScales), (Bytes{0, 126})) << name_of(recipe);
    }
  }
}

TEST_P(Values, SubnormalInputsKeepTheirCodes) {
  for (const std::int32_t type : {PDLQ_TYPE_BF16, PDLQ_TYPE_FP32}) {
    const Result result = quantize({row_of({.format = PDLQ_FORMAT_MXFP8}, {0x1p-120F, 0x1p-130F, 0}, type)});
    EXPECT_EQ(result.bytes(kScales), Bytes{0});
    EXPECT_EQ(result.bytes(kCodes), (Bytes{0x70, 0x20, 0}));
  }
}

TEST_P(Values, ARoundedScaleIsNotComputedInTheInputType) {
  for (Recipe recipe : blocks_of(PDLQ_FORMAT_FP8)) {
    recipe.scale_rounding = PDLQ_ROUNDING_UP;
    const Result result = quantize({row_of(recipe, std::vector<float>(32, 0x1p-10F), PDLQ_TYPE_FP16)});
    EXPECT_EQ(result.floats(kScales), std::vector{0x1p-18F}) << name_of(recipe);
    EXPECT_EQ(result.bytes(kCodes), Bytes(32, 0x78)) << name_of(recipe);
  }
}

TEST_P(Values, MxScalesStepExactlyAtEachPowerOfTwo) {
  std::vector<float> above_largest;  // 0x1.c00002p-12 among them, where log2f gives a byte too few.
  std::vector<float> below_two;
  Bytes up;
  Bytes floor;
  for (int exponent = -100; exponent <= 100; ++exponent) {
    above_largest.insert(above_largest.end(), 32, std::ldexp(0x1.c00002p0F, exponent));
    below_two.insert(below_two.end(), 32, std::ldexp(0x1.fffffep0F, exponent));
    up.push_back(static_cast<std::uint8_t>(120 + exponent));
    floor.push_back(static_cast<std::uint8_t>(119 + exponent));
  }
  const Result result =
      quantize({row_of({.format = PDLQ_FORMAT_MXFP8}, above_largest),
                row_of({.format = PDLQ_FORMAT_MXFP8, .scale_rounding = PDLQ_ROUNDING_FLOOR}, below_two)});
  EXPECT_EQ(result.bytes(kScales, 0), up);
  EXPECT_EQ(result.bytes(kScales, 1), floor);
}

TEST_P(Values, TiesGoToTheEvenCode) {
  const Result result =
      quantize({row_of({}, {448, 168, std::nextafter(168.0F, kInf)}),
                row_of({.format = PDLQ_FORMAT_INT8}, {127, 0.5, 1.5, 2.5, -2.5}),
                row_of({.format = PDLQ_FORMAT_MXFP4}, {6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5})});
  EXPECT_EQ(result.bytes(kCodes, 0), (Bytes{0x7E, 0x72, 0x73}));
  EXPECT_EQ(result.bytes(kCodes, 1), (Bytes{127, 0, 2, 2, 0xFE}));
  EXPECT_EQ(result.bytes(kCodes, 2), (Bytes{0x07, 0x22, 0x44, 0x66}));
}

// Every 16-bit value that the recipe can take at a scale of 1; for fp32, each tie and its two neighbours.
Case every_value_at_unit_scale(const Recipe& recipe, std::int32_t type) {
  const std::vector<float>& table = magnitudes_of(recipe);
  std::vector<float> values;
  const auto add = [&](float value) {
    if (values.size() % 16 == 0) values.push_back(table.back());  // This pins the block's scale.
    if (std::abs(value) <= (recipe.block == PDLQ_BLOCK_TENSOR ? kInf : table.back())) values.push_back(value);
  };
  if (type == PDLQ_TYPE_FP32) {
    for (std::size_t code = 1; code < table.size(); ++code) {
      const float tie = (table[code - 1] + table[code]) / 2;
      for (const float value : {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, kInf), -tie}) add(value);
    }
  } else {
    for (std::uint32_t bits = 0; bits < 0x10000; ++bits) add(from_bits(bits, type));
  }
  while (values.size() % 128 != 0) add(0);
  Case c = row_of(recipe, values, type);
  if (has_whole_scale(recipe)) c.given_scale = {1};
  return c;
}

TEST_P(Encoders, GiveTheNearestCodeForEveryValue) {
  for (const Recipe& recipe : basic_signed_recipes()) {
    for (const std::int32_t type : kTypes) {
      const Case c = every_value_at_unit_scale(recipe, type);
      const std::vector<float> codes = quantize({c}).code_values();
      for (std::size_t i = 0; i < codes.size(); ++i) {
        const float wanted = nearest_code(recipe, c.values[i]);
        const bool sign_kept = is_integer(recipe) || std::signbit(codes[i]) == std::signbit(wanted);
        ASSERT_TRUE(codes[i] == wanted && sign_kept)
            << c.values[i] << " became " << codes[i] << ": " << name_of(c);
      }
    }
  }
}

}  // namespace
}  // namespace pdlq::test
