// A plain side that is cast before its family's last tiles are in ends with the bytes of the final amax.
#include <cmath>

#include "gpu/meetings.h"
#include "gpu/selections.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

using EarlyCasts = OnGpu;

constexpr Recipe kNvfp4 = {.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO};
constexpr std::int64_t kCols = 1280;

// A tensor of about so many patches, and then one that is a single value.
void add_family(std::vector<Case>& cases, const Recipe& recipe, std::int64_t patches, float last) {
  const auto id = std::ssize(cases) + 1;
  cases.push_back(simple_case(recipe, (patches * 128 * 128 / kCols) - id, kCols, cases.size()));
  cases.back().share_id = id;
  cases.push_back(simple_case(recipe, 1, 32));
  cases.back().values.assign(32, last);
  cases.back().share_id = id;
}

TEST_F(EarlyCasts, AreRepeatedIfTheLastTileRaisesTheAmax) {
  for (const Recipe& recipe : {kNvfp4, for_gemm(kNvfp4)}) {
    std::vector<Case> cases;
    for (const float last : {0x1p30F, 0.0F, NAN, 3e38F, INFINITY, -0x1p20F})
      add_family(cases, recipe, 500, last);
    EXPECT_EQ(expect_exact_meeting(cases), "nvfp4_t_early");
  }
}

TEST_F(EarlyCasts, AreRepeatedInSegmentsWhoseLastValueIsTheLargest) {
  Case c = simple_case(for_gemm(kNvfp4), 24'000, kCols);
  c.amax = true;
  c.split = Split::kOffsets;
  c.sizes = {6000, 6001, 12'016, 12'016, 19'003, 23'999};
  for (std::int64_t i = 0; i < c.rows * kCols; ++i) c.values.push_back(static_cast<float>((i % 1021) - 510));
  for (const std::int32_t end : c.sizes) c.values[static_cast<std::size_t>((end * kCols) - 1)] = 1000;
  EXPECT_EQ(expect_exact_meeting({c}), "nvfp4_t_segments_early");
}

// Whatever room is left, a quorum of one of these families fits in it and the whole does not.
TEST_F(EarlyCasts, GiveWayToTicketsBesideAnotherKernel) {
  std::vector<Case> cases;
  for (std::int64_t patches = 260; patches < 792; patches += patches / 10)
    add_family(cases, kNvfp4, patches, 0x1p30F);
  EXPECT_EQ(expect_exact_meeting(cases, true), "nvfp4_t_early");
}

}  // namespace
}  // namespace pdlq::test
