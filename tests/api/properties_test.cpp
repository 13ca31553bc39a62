// Seeded properties over every recipe and option, dequantizing and the prologues.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EVERY_SCHEDULE(Properties);
PDLQ_SUITE_ON_EVERY_SCHEDULE(Dequantize);
PDLQ_SUITE_ON_EACH_BACKEND(Prologues);

// The schedules take a quarter of the recipes each. A sanitizer runs one schedule, which takes them all.
TEST_P(Properties, EveryRecipeWritesExactlyWhereTheHeaderSays) {
  Random random = seeded(10);
  Random deal(0);
  std::vector<Case> cases;
  for (const Recipe& recipe : all_recipes()) {
    if (!kSanitized && deal.pick(kSchedules) != way().schedule) continue;
    cases.push_back(random_case(random, recipe, kSanitized ? 20 : 140));
  }
  EXPECT_TRUE(is_exact(cases));
}

TEST_P(Properties, AnyOrderOrSplitOfAGroupGivesTheSameBytes) {
  Random random = seeded(11);
  for (int trial = 0; trial < 8; ++trial) {
    std::vector<Case> cases = random_group(random, 24, 140);
    for (Case& c : cases) c.decoded_type = 0;
    const Group group(cases);
    const Bytes expected = run_on_cpu(group);

    Job job(group, backend());
    std::vector<pdlq_tensor> rest = job.tensors;
    for (std::size_t i = rest.size(); i > 1; --i) std::swap(rest[i - 1], rest[random.next() % i]);
    job.tensors = rest;
    ASSERT_TRUE(same(group, job.run(way()), expected));

    // Tensors that share an amax stay together, in the first call.
    const auto alone = std::ranges::partition(rest, [](const pdlq_tensor& t) { return t.share_id != 0; });
    job.write(group.image());
    const Stream stream(backend());
    for (auto first = rest.begin(); first != rest.end();) {
      const auto last = std::max(alone.begin(), first + random.between(1, rest.end() - first));
      job.tensors.assign(first, last);
      job.prepare(way(), stream)();
      first = last;
    }
    stream.wait();
    ASSERT_TRUE(same(group, job.read(), expected));
  }
}

TEST_P(Properties, FlagsDoNotChangeTheBytes) {
  Random random = seeded(12);
  const Group group(random_group(random, 12, 140));
  const Bytes expected = run_on_cpu(group);
  Job job(group, backend());
  for (std::uint32_t flags = 0; flags < 16; ++flags) {
    EXPECT_TRUE(same(group, job.run({.schedule = way().schedule, .flags = flags}), expected))
        << "flags " << flags;
  }
}

// To the nearest value of the type, ties to even, saturating.
float rounded(float value, std::int32_t type) {
  const std::uint32_t largest =
      std::array{0x7F7FU, 0x7BFFU, 0x7F7FFFFFU}.at(static_cast<std::size_t>(type - 1));
  const std::uint32_t below = std::min(to_bits(std::abs(value), type), largest);
  const double low = from_bits(below, type);
  const double midpoint = (low + double{from_bits(below + 1, type)}) / 2;
  const double size = std::abs(value);
  const bool up = below < largest && (size > midpoint || (size == midpoint && below % 2 == 1));
  return std::copysign(from_bits(below + (up ? 1 : 0), type), value);
}

// Other layouts, strides and segments are held to this simplest form by is_exact.
TEST_P(Dequantize, GivesCodeTimesScaleRoundedAndSaturated) {
  Random random = seeded(13);
  std::vector<Case> cases;
  for (const Recipe& recipe : basic_signed_recipes()) {
    for (const std::int32_t type : kTypes) {
      const Fill fill = random.pick(std::array{Fill::kOrdinary, Fill::kExtreme, Fill::kNonfinite});
      cases.push_back({.recipe = recipe,
                       .rows = random.between(1, 140),
                       .cols = random.pick(std::array{37, 128, 200}),
                       .type = PDLQ_TYPE_FP32,
                       .seed = cases.size(),
                       .fill = fill,
                       .decoded_type = type});
    }
  }
  const Result result = quantize(cases);
  for (std::size_t t = 0; t < cases.size(); ++t) {
    const std::vector<float> codes = result.code_values(t);
    const std::vector<float> scales = result.scale_of_each_value(t);
    const std::vector<float> decoded = result.widened(kDecoded, cases[t].decoded_type, t);
    const float global = result.global_scale(t);
    for (std::size_t i = 0; i < codes.size(); ++i) {
      const float exact = (codes[i] * scales[i]) * global;
      ASSERT_TRUE(std::isnan(exact) ? std::isnan(decoded[i])
                                    : decoded[i] == rounded(exact, cases[t].decoded_type))
          << "value " << i << " is " << decoded[i] << " for " << exact << ": " << name_of(cases[t]);
    }
  }
}

TEST_P(Dequantize, NeverOverflowsToInfinity) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  for (const std::int32_t type : kTypes) {
    const Result result = quantize({{.recipe = {.format = PDLQ_FORMAT_MXFP8},
                                     .cols = 2,
                                     .type = PDLQ_TYPE_FP32,
                                     .values = {kLargest, -kLargest},
                                     .decoded_type = type}});
    EXPECT_EQ(result.widened(kDecoded, type),
              (std::vector{rounded(kLargest, type), -rounded(kLargest, type)}));
  }
}

// The amax of a one-value segment is that value's magnitude, before any quantizing.
TEST_P(Prologues, SwigluIsCloseToFloat64AtExtremeGatesToo) {
  Case c = {.recipe = {.prologue = PDLQ_PROLOGUE_SWIGLU},
            .rows = 0,
            .cols = 2,
            .type = PDLQ_TYPE_FP32,
            .split = Split::kCounts,
            .amax = true};
  const auto add = [&c](float gate) {
    c.values.insert(c.values.end(), {gate, 1.5F});
    c.sizes.push_back(1);
    ++c.rows;
  };
  for (int step = -1000; step <= 1000; ++step) add(static_cast<float>(step) * 0.11F);
  for (const float gate : {1e-30F, -1e-30F, 1e4F, -1e4F, 1e38F, -1e38F}) add(gate);

  const std::vector<float> actual = Result({c}, GetParam(), Operation::kAmax).floats(kAmax);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double gate = c.values[2 * i];
    const double exact = std::abs(gate / (1 + std::exp(-gate)) * 1.5);
    ASSERT_NEAR(actual[i], exact, (1e-6 * exact) + 1e-35) << "gate " << gate;
  }
}

TEST_P(Prologues, RmsnormAddsTheResidualNormalizesAndWeights) {
  for (const Residual residual : {Residual::kInPlace, Residual::kSeparate}) {
    const Case c = {
        .recipe = {.format = PDLQ_FORMAT_INT8, .block = PDLQ_BLOCK_ROW, .prologue = PDLQ_PROLOGUE_RMSNORM},
        .cols = 1000,
        .residual = residual,
        .weight_type = PDLQ_TYPE_FP32,
        .epsilon = 0.01F};
    const Group before({c});
    const Result result = quantize({c});
    std::vector<float> sums = values_of(c);
    const std::vector<std::uint16_t> added = before.read<std::uint16_t>(before.image(), 0, kResidual);
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += from_bits(added[i], c.type);
    const double rms =
        std::sqrt((std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0) / 1000) + 0.01);

    const std::vector<float> stored =
        result.widened(residual == Residual::kInPlace ? kResidual : kResidualOut, c.type);
    const std::vector<float> weights = result.floats(kWeight);
    const std::vector<float> codes = result.code_values();
    const double scale = result.floats(kScales)[0];
    for (std::size_t i = 0; i < sums.size(); ++i) {
      ASSERT_EQ(stored[i], rounded(sums[i], c.type)) << i;
      ASSERT_NEAR(codes[i], double{sums[i]} / rms * double{weights[i]} / scale, 0.501) << i;
    }
  }
}

}  // namespace
}  // namespace pdlq::test
