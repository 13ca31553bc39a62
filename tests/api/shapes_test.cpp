// Sizes and addresses: ragged edges, strides, misalignment, empty tensors and 64-bit indexing.
#include <algorithm>
#include <new>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EVERY_SCHEDULE(Shapes);
PDLQ_SUITE_ON_EACH_BACKEND(HugeShapes);

// The shape under each kernel's recipe. The input types take turns, starting elsewhere under each schedule.
std::vector<Case> under_each_kernel(const Way& way, std::int64_t rows, std::int64_t cols) {
  std::vector<Case> cases;
  for (const Recipe& recipe : kernel_recipes()) {
    Case c = simple_case(recipe, rows, cols, cases.size());
    c.type = kTypes[(cases.size() + static_cast<std::size_t>(way.schedule)) % kTypes.size()];
    c.decoded_type = c.type;
    cases.push_back(c);
  }
  return cases;
}

TEST_P(Shapes, RaggedEdgesAreExactAndStayInsideTheGuards) {
  const std::vector<std::array<std::int64_t, 2>> shapes = {{1, 1},    {17, 128}, {2, 17},  {3, 576},
                                                           {2, 1368}, {2, 2880}, {129, 33}};
  for (const auto& [rows, cols] : shapes) EXPECT_TRUE(is_exact(under_each_kernel(way(), rows, cols)));
}

TEST_P(Shapes, NanBetweenRowsIsNeverRead) {
  std::vector<Case> cases = under_each_kernel(way(), 2, 512);
  for (Case& c : cases) c.input.gap = 64;
  EXPECT_TRUE(is_exact(cases));
}

TEST_P(Shapes, EachBufferMayBeMisalignedAlone) {
  for (const auto buffer : {&Case::input, &Case::codes, &Case::scales}) {
    for (const Spacing spacing : {Spacing{.shift = 1}, Spacing{.shift = 4}, Spacing{.gap = 1}}) {
      std::vector<Case> cases = under_each_kernel(way(), 3, 256);
      for (Case& c : cases) c.*buffer = spacing;
      EXPECT_TRUE(is_exact(cases));
    }
  }
}

TEST_P(Shapes, EmptyTensorsNeedNoBuffersInAnyPosition) {
  for (const Recipe& recipe : basic_recipes()) {
    for (unsigned empties = 1; empties < 8; ++empties) {
      std::vector<Case> cases;
      for (unsigned i = 0; i < 3; ++i) {
        Case c = simple_case(recipe, empties == 2 ? 128 : 2, 128, i);
        if (((empties >> i) & 1U) != 0) (i == 2 ? c.cols : c.rows) = 0;
        c.amax = has_whole_scale(recipe);
        cases.push_back(c);
      }
      ASSERT_TRUE(is_exact(cases));
    }
  }
}

TEST_P(Shapes, AGroupOfNoTensorsSucceeds) {
  const Group group({});
  Job job(group, backend());
  EXPECT_TRUE(same(group, job.run(way()), group.image()));
  EXPECT_TRUE(same(group, job.run({.schedule = way().schedule, .plan = true}), group.image()));
  EXPECT_EQ(job.amax(), PDLQ_OK);
  EXPECT_EQ(job.dequantize(), PDLQ_OK);
}

TEST_P(Shapes, NoBlockSpansTwoTensors) {
  for (const Recipe& recipe : basic_recipes()) {
    constexpr std::size_t kCols = 128;
    EXPECT_TRUE(is_exact(
        {{.recipe = recipe, .rows = 64, .cols = kCols, .values = std::vector<float>(64 * kCols, 1)},
         {.recipe = recipe, .rows = 192, .cols = kCols, .values = std::vector<float>(192 * kCols, 1000)}}));
  }
}

TEST_P(Shapes, SwizzledScalesOfOneRowArePaddedWithZeros) {
  const Recipe recipe = {.format = PDLQ_FORMAT_NVFP4, .layout = PDLQ_LAYOUT_SWIZZLED_128X4};
  Bytes expected(512, 0);
  std::fill_n(expected.begin(), 4, 126);
  EXPECT_EQ(quantize({{.recipe = recipe, .cols = 64, .values = std::vector<float>(64, 3)}}).bytes(kScales),
            expected);
}

TEST_P(Shapes, ColumnMajorScalesOfOneRowArePaddedWithZeros) {
  const Case c = {
      .recipe = {.layout = PDLQ_LAYOUT_COL_MAJOR_4}, .cols = 128, .values = std::vector<float>(128, 896)};
  EXPECT_EQ(quantize({c}).floats(kScales), (std::vector<float>{2, 0, 0, 0}));
}

TEST_P(Shapes, TwentyThousandTensorsMeetNoParameterLimit) {
  std::vector<Case> cases(20000);
  for (std::size_t t = 0; t < cases.size(); ++t)
    cases[t] = simple_case({}, t % 2 == 0 ? 1 : 2, t % 7 == 0 ? 40 : 128, t);
  const Group group(cases);
  Job one_by_one(group, Backend::kCpu);
  for (const pdlq_tensor& tensor : one_by_one.tensors) {
    require(pdlq_quantize_group(one_by_one.context, &tensor, 1, sizeof tensor, nullptr, 0));
  }
  EXPECT_TRUE(same(group, Job(group, backend()).run(way()), one_by_one.read()));
}

// Repeating a tile of whole blocks repeats its codes and scales.
void expect_tiled(const Target& target, const Case& tile, std::int64_t rows, std::int64_t cols) {
  const Result small({tile}, {.backend = Backend::kCpu, .schedule = PDLQ_SCHEDULE_AUTO});
  Case c = tile;
  c.rows = rows;
  c.cols = cols;
  c.values = values_of(tile);
  const std::size_t period = c.values.size();
  c.values.resize(static_cast<std::size_t>(rows * cols));
  for (std::size_t i = period; i < c.values.size(); ++i) c.values[i] = c.values[i - period];
  const Result large({c}, target);
  for (const Slot slot : {kCodes, kScales}) {
    const Bytes pattern = small.bytes(slot);
    const Bytes actual = large.bytes(slot);
    for (std::size_t at = 0; at < actual.size(); at += pattern.size()) {
      ASSERT_EQ(std::memcmp(&actual[at], pattern.data(), std::min(pattern.size(), actual.size() - at)), 0)
          << (slot == kCodes ? "codes" : "scales") << " from byte " << at << " of " << name_of(c);
    }
  }
}

TEST_P(HugeShapes, VeryTallAndVeryWideTensorsMeetNoGridLimit) {
  if (kSanitized) GTEST_SKIP() << "too slow under a sanitizer";
  expect_tiled(GetParam(), simple_case({}, 7, 128), 262141, 128);
  expect_tiled(GetParam(), simple_case({}, 1, 896), 1, 1 << 24);
  for (const Recipe& recipe : basic_recipes()) {
    if (recipe.format != PDLQ_FORMAT_FP8 && recipe.format != PDLQ_FORMAT_NVFP4) continue;
    expect_tiled(GetParam(), simple_case(recipe, 384, 2), 262141, 2);
    expect_tiled(GetParam(), simple_case(recipe, 1, 896), 1, 1 << 20);
  }
}

// The CPU walks these by bands of columns, and by strips of rows.
TEST_P(HugeShapes, TransposesOfWideAndOfTallTensorsAreExact) {
  for (const auto& [rows, cols] : std::vector<std::array<std::int64_t, 2>>{{130, 4240}, {300, 48}}) {
    std::vector<Case> cases = under_each_kernel(way(), rows, cols);
    std::erase_if(cases, [](const Case& c) {
      return c.recipe.transposed == PDLQ_TRANSPOSED_NO || c.recipe.prologue != PDLQ_PROLOGUE_NONE;
    });
    EXPECT_TRUE(is_exact(cases));
  }
}

// Null where the machine has too little.
Memory try_allocate(Backend backend, std::int64_t bytes) {
  try {
    return allocate(backend, static_cast<std::size_t>(bytes));
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

// Runs a three-row group with its rows `stride` elements apart in `far`, and gathers them back. The rows of
// its transpose, which are more, span as much.
const Bytes& run_far_apart(const Group& group, Job& job, Target target, std::uint8_t* far,
                           std::int64_t stride) {
  const std::int64_t cols = output_cols(group.members()[0].spec);
  const std::int64_t transposed_stride = 4 * stride / cols;
  const auto place_of = [far](Slot slot) { return far + (std::int64_t{slot} * 1024); };
  const auto move_rows = [&](bool out) {
    for (const Slot slot : {kInput, kCodes, kTransposedCodes, kResidual, kResidualOut, kDecoded}) {
      const Region& region = group.region(0, slot);
      const bool turned = slot == kTransposedCodes;
      for (std::int64_t row = 0; region.bytes > 0 && row < (turned ? cols : 3); ++row) {
        std::uint8_t* near = job.base() + region.offset + (row * region.pitch);
        std::uint8_t* apart = place_of(slot) + (row * (turned ? transposed_stride : stride) * region.element);
        copy(target.backend, out ? apart : near, out ? near : apart, static_cast<std::size_t>(region.pitch));
      }
    }
  };
  move_rows(true);
  pdlq_tensor& t = job.tensors[0];
  pdlq_quantized& q = job.quantized[0];
  t.input = place_of(kInput);
  q.codes = t.codes = place_of(kCodes);
  q.output = place_of(kDecoded);
  t.input_stride = t.codes_stride = q.codes_stride = q.output_stride = stride;
  if (t.transposed_codes != nullptr) {
    t.transposed_codes = place_of(kTransposedCodes);
    t.transposed_codes_stride = transposed_stride;
  }
  if (t.residual != nullptr) {
    t.residual = place_of(kResidual);
    t.residual_out = place_of(kResidualOut);
    t.residual_stride = t.residual_out_stride = stride;
  }
  job.run({.schedule = target.schedule});
  move_rows(false);
  return job.read();
}

TEST_P(Shapes, RowsBillionsOfElementsApartAreEachAsIfAlone) {
  const Memory far = try_allocate(backend(), (std::int64_t{1} << 33) + (std::int64_t{kSlotCount} * 1024));
  if (!far) GTEST_SKIP() << "needs 8 GiB of address space";
  for (const std::int64_t stride : {std::int64_t{1} << 30, std::int64_t{1} << 31}) {
    for (const Recipe& recipe : kernel_recipes()) {
      Case c = simple_case(recipe, 3, stride == 1 << 30 ? 128 : 32);
      c.decoded_type = PDLQ_TYPE_BF16;
      if (normalizes(recipe)) c.residual = Residual::kSeparate;
      const Group group({c});
      Job job(group, backend());
      ASSERT_TRUE(same(group, run_far_apart(group, job, GetParam(), far.get(), stride), run_on_cpu(group)))
          << stride;
    }
  }
}

// Only a few rows hold values: those on either side of 2^31 and 2^32 elements, and the two ends.
void expect_exact_past_four_billion(Backend backend, const Recipe& recipe) {
  constexpr std::int64_t kCols = 4096;
  constexpr std::int64_t kRows = (1 << 20) + 4;
  const std::array<std::int64_t, 6> probes = {0, (1 << 19) - 1, 1 << 19, (1 << 20) - 1, 1 << 20, kRows - 1};
  const Group rows({simple_case(recipe, std::ssize(probes), kCols)});
  const Bytes expected = run_on_cpu(rows);

  std::array<Memory, 3> huge;
  for (const Slot slot : {kInput, kCodes, kScales}) {
    huge[slot] = try_allocate(backend, std::max<std::int64_t>(kRows * rows.region(0, slot).pitch, 1 << 30));
    if (!huge[slot]) GTEST_SKIP() << "needs 13 GiB of address space";
  }
  const auto at = [&](Slot slot, std::int64_t row) {
    return huge[slot].get() + (row * rows.region(0, slot).pitch);
  };
  const auto exchange = [&](Bytes& image, bool out) {
    for (const Slot slot : {kInput, kCodes, kScales}) {
      const Region& region = rows.region(0, slot);
      std::uint8_t* near = image.data() + region.offset;
      for (const std::int64_t row : probes) {
        copy(backend, out ? at(slot, row) : near, out ? near : at(slot, row),
             static_cast<std::size_t>(region.pitch));
        near += region.pitch;
      }
    }
  };

  // The first tensor passes both marks alone, and the second starts beyond them.
  const auto slice = [&](std::int64_t first, std::int64_t height) {
    return pdlq_tensor{.recipe = handle_of(recipe),
                       .input = at(kInput, first),
                       .input_type = PDLQ_TYPE_BF16,
                       .rows = height,
                       .cols = kCols,
                       .codes = at(kCodes, first),
                       .scales = at(kScales, first)};
  };
  Job job(rows, backend);
  job.tensors = {slice(0, kRows - 2), slice(kRows - 2, 2)};
  // The CPU has one way to run, whatever the schedule.
  for (const std::int32_t schedule :
       std::span(kSchedules).first(backend == Backend::kCpu ? 1 : kSchedules.size())) {
    Bytes image = rows.image();
    exchange(image, true);
    job.run({.schedule = schedule});
    exchange(image, false);
    EXPECT_TRUE(same(rows, image, expected)) << "schedule " << schedule;
  }
}

TEST_P(HugeShapes, MoreThanFourBillionElementsAreIndexedExactly) {
  if (kSanitized) GTEST_SKIP() << "too slow under a sanitizer";
  expect_exact_past_four_billion(backend(), {.format = PDLQ_FORMAT_MXFP4});
  expect_exact_past_four_billion(backend(), {.block = PDLQ_BLOCK_ROW});
}

}  // namespace
}  // namespace pdlq::test
