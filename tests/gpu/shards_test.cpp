// The kernels for the transpose of a small tensor, on any values and in any buffers.
#include <gmock/gmock.h>

#include "gpu/meetings.h"
#include "gpu/selections.h"

namespace pdlq::test {
namespace {

using testing::HasSubstr;

constexpr std::int32_t kAlso = PDLQ_TRANSPOSED_ALSO;
constexpr std::int32_t kSwiglu = PDLQ_PROLOGUE_SWIGLU;

struct Kind {
  Recipe recipe;
  bool is_delayed = false;
};

constexpr std::array<Kind, 5> kKinds = {
    {{{.format = PDLQ_FORMAT_MXFP8, .transposed = kAlso}},
     {{.format = PDLQ_FORMAT_NVFP4, .transposed = kAlso}},
     {{.block = PDLQ_BLOCK_TENSOR, .transposed = kAlso}},
     {{.block = PDLQ_BLOCK_TENSOR, .transposed = kAlso}, true},
     {{.format = PDLQ_FORMAT_FP8_E5M2, .block = PDLQ_BLOCK_TENSOR, .transposed = kAlso}, true}}};

// Of a recipe that may have any layout and rounding of its scales, and only the transpose.
Case some_case(Random& random, const Kind& kind, std::int64_t rows, std::int64_t cols) {
  Recipe recipe = kind.recipe;
  if (random.one_in(4)) recipe.transposed = PDLQ_TRANSPOSED_ONLY;
  Recipe other = recipe;
  other.layout = random.pick(std::array{PDLQ_LAYOUT_SWIZZLED_128X4, PDLQ_LAYOUT_SWIZZLED_128X4,
                                        PDLQ_LAYOUT_PACKED_UE8M0, PDLQ_LAYOUT_COL_MAJOR_4});
  if (random.one_in(3)) other.scale_rounding = PDLQ_ROUNDING_UP;
  Case c = simple_case(is_valid(other) ? other : recipe, rows, cols, random.next());
  c.fill = random.pick(std::array{Fill::kOrdinary, Fill::kExtreme, Fill::kNonfinite});
  c.input.gap = 8 * random.between(0, 1);
  if (random.one_in(2)) c.scales = {.gap = random.between(0, 3), .shift = random.between(1, 15)};
  c.amax = has_whole_scale(recipe) && !random.one_in(4);
  if (kind.is_delayed) c.given_amax = {random.pick(std::array{1e-30F, 2.0F, 1e30F})};
  return c;
}

void expect_exact_shards(const Case& c) {
  const Group group({c});
  EXPECT_THAT(Job(group, Backend::kCuda).describe().back().variant, HasSubstr("shards")) << name_of(c);
  EXPECT_TRUE(gpu_equals_cpu(group, {{}, {.plan = true}}, Placement::kExact));
}

class Shards : public OnGpu, public testing::WithParamInterface<std::size_t> {
 protected:
  static Kind kind() {
    Kind kind = kKinds[GetParam() / 2];
    if (GetParam() % 2 != 0) kind.recipe.prologue = kSwiglu;
    return kind;
  }

  Random random_{GetParam()};
};
INSTANTIATE_TEST_SUITE_P(, Shards, testing::Range(std::size_t{0}, 2 * kKinds.size()),
                         testing::PrintToStringParamName());

TEST_P(Shards, OfEveryHeightAndWidth) {
  for (const std::int64_t rows : {1, 15, 16, 31, 32, 33, 64, 96, 127, 128, 129, 192, 200, 258, 320})
    expect_exact_shards(some_case(random_, kind(), rows, 16 * random_.between(1, 18)));
}

// A gap may also bring rows of any length onto whole sectors.
TEST_P(Shards, IntoTransposedRowsAtAnyByte) {
  for (const std::int64_t rows : {120, 128, 144}) {
    for (const Spacing spacing :
         {Spacing{.gap = 3}, {.gap = 4}, {.gap = 8}, {.gap = 16}, {.gap = 24}, {.shift = 1}, {.shift = 16}}) {
      Case c = some_case(random_, kind(), rows, 96);
      c.transposed_codes = spacing;
      expect_exact_shards(c);
    }
  }
}

TEST_P(Shards, ThatAreSeveralToAMultiprocessor) {
  for (const std::int64_t rows : {1024, 999}) expect_exact_shards(some_case(random_, kind(), rows, 1008));
}

using MxShards = OnGpu;

TEST_F(MxShards, InTwoWaves) {
  Random random(41);
  for (const std::int32_t prologue : {std::int32_t{PDLQ_PROLOGUE_NONE}, kSwiglu}) {
    Kind kind = kKinds[0];
    kind.recipe.prologue = prologue;
    expect_exact_shards(some_case(random, kind, 4000, 1296));
  }
}

using WholeShards = OnGpu;

TEST_F(WholeShards, HoldBlocksOf128OnBothSides) {
  Random random(40);
  constexpr Kind kBlocks = {{.block = PDLQ_BLOCK_1X128, .transposed = kAlso, .prologue = kSwiglu}};
  for (std::int64_t rows = 32; rows <= 512; rows += 32)
    expect_exact_shards(some_case(random, kBlocks, rows, 16 * random.between(1, 24)));
}

using MeetingOfShards = OnGpu;

TEST_F(MeetingOfShards, EndsBesideAKernelThatLeavesRoomForTooFew) {
  for (Kind kind : {kKinds[1], kKinds[2]}) {
    kind.recipe.prologue = kSwiglu;
    for (const std::int64_t rows : {2048, 2003}) {
      const Case c = simple_case(for_gemm(kind.recipe), rows, 1152);
      EXPECT_THAT(expect_exact_meeting({c}, true), HasSubstr("shards"));
    }
  }
}

}  // namespace
}  // namespace pdlq::test
