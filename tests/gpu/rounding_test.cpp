// The GPU's own ways to a code equal the CPU's, on the values at which they could part.
#include <algorithm>
#include <cmath>

#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

using Rounding = OnGpu;

constexpr Recipe kNvfp4 = {.format = PDLQ_FORMAT_NVFP4};

// Blocks of E2M1's ties and their neighbours under one `amax`, in units of `step`.
std::vector<float> fp4_ties(float amax, float step) {
  std::vector<float> row;
  for (const float tie : {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 4.5F, 5.0F, 6.5F, 7.0F, 9.0F, 11.0F}) {
    row.push_back(amax * step);
    for (std::uint32_t i = 0; i < 15; ++i) {
      const std::uint32_t distance = i % 3 == 1 ? 0 : 1U << (i / 3 * 4);
      const std::uint32_t bits = to_bits(tie, PDLQ_TYPE_FP32) + (i % 3 == 0 ? distance : -distance);
      row.push_back(std::fmin(from_bits(bits, PDLQ_TYPE_FP32), amax) * (i % 2 == 0 ? step : -step));
    }
  }
  return row;
}

// A block's amax passes 6 where its scale is subnormal or at its largest, and then the encoders need help. A
// whole warp gets it or none of it does, so each amax has a tensor to itself.
TEST_F(Rounding, Fp4TiesInBlocksOfAnyOvershoot) {
  const std::vector<Recipe> recipes = {kNvfp4,
                                       {.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO},
                                       {.format = PDLQ_FORMAT_NVFP4, .block = PDLQ_BLOCK_16X16},
                                       {.format = PDLQ_FORMAT_NVFP4, .rounding = PDLQ_ROUND_STOCHASTIC},
                                       {.format = PDLQ_FORMAT_NVFP4, .scale_search = 1},
                                       {.format = PDLQ_FORMAT_MXFP4}};
  for (const Recipe& recipe : recipes) {
    for (const std::int32_t type : kTypes) {
      std::vector<Case> cases;
      for (const float step : {0x1p-9F, 1.0F, 448.0F}) {
        for (const float amax :
             {5.0F, 6.0F, 6.375F, 6.5F, 7.0F, 7.875F, 8.0F, 11.875F, 12.0F, 13.0F, 99.0F}) {
          const std::vector<float> row = fp4_ties(amax, step);
          Case c = {.recipe = recipe, .rows = 16, .cols = std::ssize(row), .type = type};
          for (int i = 0; i < c.rows; ++i) c.values.insert(c.values.end(), row.begin(), row.end());
          if (has_whole_scale(recipe)) c.given_scale = {1};
          cases.push_back(c);
        }
      }
      EXPECT_TRUE(gpu_equals_cpu(Group(cases), {{}, {.schedule = PDLQ_SCHEDULE_CHAIN}}));
    }
  }
}

// Each square of 16 x 16 has the next bfloat16 as the amax of its rows and columns, but for some of zeros. So
// whole warps have scales that are subnormal, normal or past the largest, and others have two kinds.
Case rising_amaxes(const Recipe& recipe, float unit) {
  Case c = simple_case(recipe, 16 * 30 * 16, 128);
  for (std::int64_t row = 0; row < c.rows; ++row) {
    for (std::int64_t col = 0; col < c.cols; ++col) {
      const auto square = static_cast<std::uint32_t>((row / 16 * 8) + (col / 16));
      const float amax = from_bits(to_bits(unit * 0x1p-24F, PDLQ_TYPE_BF16) + square, PDLQ_TYPE_BF16);
      const auto share = static_cast<float>(((row + col) % 16) - 7) / 8;
      c.values.push_back(square % 61 == 0 ? 0 * share : amax * share);
    }
  }
  return c;
}

TEST_F(Rounding, Nvfp4ScalesOfEveryAmax) {
  const auto check = [](const Case& c, const std::string& variant) {
    const Group group({c});
    EXPECT_EQ(Job(group, Backend::kCuda).describe().back().variant, variant);
    EXPECT_TRUE(gpu_equals_cpu(group, {{}}));
  };
  const Case plain = rising_amaxes({.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO}, 1);
  check(plain, "nvfp4_t_tall_shards_held");
  Case taller = plain;
  taller.rows *= 2;
  taller.values.resize(2 * plain.values.size());
  check(taller, "nvfp4_t_held_brief");
  const Group list({plain, plain});
  EXPECT_EQ(Job(list, Backend::kCuda).describe().back().variant, "nvfp4_t_held");
  EXPECT_TRUE(gpu_equals_cpu(list, {{}}));
  Case noisy = plain;
  noisy.recipe.rounding = PDLQ_ROUND_STOCHASTIC;
  check(noisy, "nvfp4_t_noisy_held");
  noisy.recipe.hadamard = 1;
  check(noisy, "nvfp4_noisy_sides_held_brief");
  // The scales are looked up only under a global one from 2^-60 up to 2^60.
  for (const float scale : {0x1.5Ep-11F, 0x1p-11F, 0x1p-60F, 0x1.FEp-61F, 0x1.FEp59F, 0x1p60F}) {
    Case given = rising_amaxes(plain.recipe, std::ldexp(1.0F, std::ilogb(scale) + 11));
    given.given_scale = {scale};
    check(given, "nvfp4_t");
  }
}

// Each row's blocks have the next bfloat16 down from `amax` as theirs, and between them every smaller one
// whose code is not zero.
Case every_code_under(const Recipe& recipe, std::uint32_t amax) {
  constexpr std::uint32_t kBinade = 128;
  Case c = simple_case(recipe, kBinade, 16 * 48);
  for (std::uint32_t row = 0; row < kBinade; ++row) {
    for (std::uint32_t col = 0; col < c.cols; ++col) {
      const std::uint32_t less = col % 16 == row % 16 ? 0 : (col / 16 * 15) + ((col - row - 1) % 16);
      const std::uint32_t sign = (row + col) % 3 == 0 ? 0x8000 : 0;
      c.values.push_back(from_bits((amax - row - less) | sign, PDLQ_TYPE_BF16));
    }
  }
  return c;
}

// The amaxes have every fraction, and run past both ends of the range in which scales are looked up.
TEST_F(Rounding, PairsUnderEveryFractionOfAnAmaxAndOfAScale) {
  const auto check = [](const Recipe& recipe, const std::string& variant) {
    for (const std::uint32_t least : {72U, 140U}) {
      std::vector<Case> cases;
      cases.reserve(128);
      for (std::uint32_t fraction = 0; fraction < 128; ++fraction)
        cases.push_back(every_code_under(recipe, ((least + (fraction * 5 % 64)) << 7) + fraction));
      const Group group(cases);
      EXPECT_EQ(Job(group, Backend::kCuda).describe().back().variant, variant);
      EXPECT_TRUE(gpu_equals_cpu(group, {{}})) << variant << ' ' << least;
    }
  };
  check(kNvfp4, "nvfp4_staged");
  check({.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO}, "nvfp4_t_held");
  check({.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO, .hadamard = 1}, "nvfp4_sides_held");
}

// The sizes that some byte of noise just lifts to the next code, or just fails to. Each chunk's first value
// makes its scale 1.
std::vector<float> near_thresholds(float step, float largest) {
  std::vector<float> row;
  for (const float code : {0.0F, step, 3 * step}) {
    for (int byte = 1; byte < 256; ++byte) {
      const std::uint32_t threshold = to_bits(code + (step * static_cast<float>(byte) / 256), PDLQ_TYPE_FP32);
      row.push_back(largest);
      for (const std::uint32_t less : {0, 1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 128, 129})
        row.push_back(from_bits(threshold - less, PDLQ_TYPE_FP32) * (byte % 3 == 0 ? -1.0F : 1.0F));
    }
  }
  return row;
}

// In a thousand rows, nearly every value meets the byte that decides it.
TEST_F(Rounding, StochasticNearEachThreshold) {
  const auto rows_of = [](Recipe recipe, const std::vector<float>& row) {
    recipe.rounding = PDLQ_ROUND_STOCHASTIC;
    Case c = {
        .recipe = recipe, .rows = 1000, .cols = std::ssize(row), .type = PDLQ_TYPE_FP32, .given_scale = {1}};
    for (int i = 0; i < c.rows; ++i) c.values.insert(c.values.end(), row.begin(), row.end());
    return c;
  };
  EXPECT_TRUE(gpu_equals_cpu(Group({rows_of(kPerTensor, near_thresholds(0x1p-9F, 448))}), {{}}));
  EXPECT_TRUE(gpu_equals_cpu(Group({rows_of(kNvfp4, near_thresholds(0.5F, 6))}), {{}}));
}

// Rows 8 apart meet in the last stage, where Inf and Inf give both Inf and NaN.
TEST_F(Rounding, TheAmaxOfATransformThatIsNotFinite) {
  for (const std::int32_t nonfinite : {PDLQ_NONFINITE_PROPAGATE, PDLQ_NONFINITE_SATURATE}) {
    for (const float size : {0x1.FEp127F, INFINITY}) {
      for (const std::size_t second : {1, 8}) {
        Case c = simple_case({.format = PDLQ_FORMAT_NVFP4,
                              .transposed = PDLQ_TRANSPOSED_ALSO,
                              .nonfinite = nonfinite,
                              .hadamard = 1},
                             16, 16);
        c.amax = true;
        c.values.assign(256, 0x1p126F);
        c.values[0] = c.values[16 * second] = size;
        EXPECT_TRUE(gpu_equals_cpu(Group({c}), {{}})) << size << ' ' << second;
      }
    }
  }
}

// Three runs of a patch have a largest result at a tie of bfloat16, which their tiny values break in a way
// that depends on the order of summing.
Case transform_near_a_tie(Random& random, float unit) {
  constexpr std::int64_t kSide = 128;
  Case c = simple_case({.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO, .hadamard = 1},
                       kSide, kSide);
  c.amax = true;
  c.values.resize(kSide * kSide);
  for (int rival = 0; rival < 3; ++rival) {
    const std::int64_t top = 16 * random.between(0, 7);
    const std::int64_t col = random.between(0, kSide - 1);
    const auto at = [&](std::int64_t row) -> float& {
      return c.values[static_cast<std::size_t>(((top + row) * kSide) + col)];
    };
    for (int row = 0; row < 16; ++row)
      at(row) = random.one_in(3) ? unit * 0x1p-27F * static_cast<float>(random.between(-7, 7)) : 0;
    const std::int64_t large = random.between(0, 15);
    at(large) = unit;
    at(large ^ random.between(1, 15)) = unit / 256;
  }
  return c;
}

TEST_F(Rounding, TheAmaxOfATransformNearATie) {
  Random random(36);
  for (const float unit : {4.0F, 0x1p-100F, 0x1p-124F, 0x1p127F}) {
    std::vector<Case> cases;
    while (cases.size() < 200) cases.push_back(transform_near_a_tie(random, unit));
    EXPECT_TRUE(gpu_equals_cpu(Group(cases), {{}, {.schedule = PDLQ_SCHEDULE_CHAIN}})) << unit;
    std::ranges::transform(cases, cases.begin(), for_amax);
    EXPECT_TRUE(gpu_equals_cpu(Group(cases, Operation::kAmax), {{}})) << unit;
  }
}

}  // namespace
}  // namespace pdlq::test
