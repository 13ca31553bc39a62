// Which tensors with a Hadamard transform have both outputs made by one kernel.
#include "schedule/sides.h"

#include <gmock/gmock.h>

#include "groups.h"
#include "schedule/planner.h"
#include "schedule/roles.h"

namespace pdlq {
namespace {

using testing::ElementsAre;

constexpr pdlq_recipe_options kBoth = {
    .format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO, .hadamard = 1};

Schedule joined_schedule(const GroupBuilder& builder) {
  Group group = builder.build();
  join_sides(group, {});
  return make_schedule(group, {});
}

std::vector<std::string_view> variants_of(const GroupBuilder& builder) {
  std::vector<std::string_view> names;
  for (const Launch& launch : joined_schedule(builder).launches)
    names.emplace_back(launch.kernel.variant->name);
  return names;
}

TEST(Sides, ShareOneMeeting) {
  GroupBuilder builder;
  for (const int rows : {128, 4096, 16}) builder.add(rows, 1024, kBoth).share_id = rows == 128 ? 0 : 3;
  EXPECT_THAT(variants_of(builder), ElementsAre("clear", "nvfp4_sides_held"));
  EXPECT_EQ(joined_schedule(builder).launches[0].tensors, 6U);
}

TEST(Sides, TakeNoMeetingWhereAnotherTensorSharesOnlyThePlainScale) {
  for (const int other : {0, 1}) {
    GroupBuilder builder;
    for (const int at : {0, 1})
      builder.add(4096, 1024, at == other ? pdlq_recipe_options{.format = PDLQ_FORMAT_NVFP4} : kBoth)
          .share_id = 3;
    EXPECT_THAT(variants_of(builder), testing::IsSupersetOf({"amax", "amax_sides", "nvfp4_sides"}));
  }
}

std::vector<std::string_view> variants_for(const std::vector<int>& rows) {
  GroupBuilder builder;
  for (const int count : rows) builder.add(count, 4096, kBoth);
  return variants_of(builder);
}

TEST(Sides, OfALoneSmallTensorMeetWithMoreThreads) {
  EXPECT_THAT(variants_for({768}), ElementsAre("clear", "nvfp4_sides_held_brief"));
  EXPECT_THAT(variants_for({784}), ElementsAre("clear", "nvfp4_sides_held"));
  GroupBuilder wide;
  wide.add(32, 98304, kBoth);  // which has few values, but more patches than those threads hold
  EXPECT_THAT(variants_of(wide), ElementsAre("clear", "nvfp4_sides_held"));
  EXPECT_THAT(variants_for({16, 32}), ElementsAre("clear", "nvfp4_sides_held"));
}

TEST(Sides, OfAListMeetAllOrNone) {
  EXPECT_THAT(variants_for({16, 6144, 6144}), ElementsAre("clear", "nvfp4_sides_held"));
  EXPECT_THAT(variants_for({16, 6160, 16}), ElementsAre("clear", "amax_sides", "nvfp4_sides"));
}

TEST(Sides, ShareOneAmaxPassAndOneCastWhereTheGpuCannotHoldThem) {
  GroupBuilder builder;
  for (const int rows : {128, 32768, 16}) builder.add(rows, 1024, kBoth).share_id = 3;
  EXPECT_THAT(variants_of(builder), ElementsAre("clear", "amax_sides", "nvfp4_sides"));
  const Schedule schedule = joined_schedule(builder);
  EXPECT_EQ(schedule.launches[0].tensors, 6U);
  EXPECT_EQ(schedule.launches[1].tensors, 3U);
}

TEST(Sides, StayApartWhereOnlyOneScaleIsDynamic) {
  const float given = 1;
  GroupBuilder builder;
  builder.add(128, 1024, kBoth).given_amax = &given;
  EXPECT_THAT(variants_of(builder), ElementsAre("clear", "amax_hadamard", "nvfp4_brief", "nvfp4_hadamard"));
}

TEST(Sides, StayApartWhereNoKernelDoesBoth) {
  pdlq_recipe_options saturating = kBoth;
  saturating.nonfinite = PDLQ_NONFINITE_SATURATE;
  GroupBuilder builder;
  builder.add(128, 1024, saturating);
  builder.add(128, 1000, kBoth);
  builder.add(0, 1024, kBoth);
  Group group = builder.build();
  join_sides(group, {});
  EXPECT_TRUE(std::ranges::none_of(group.items, &Item::is_absorbed));
}

TEST(Sides, WaitForTheClearOfThePlainAmaxAlone) {
  const float given = 1;
  float amax = 0;
  GroupBuilder builder;
  pdlq_tensor& tensor = builder.add(128, 1024, kBoth);
  tensor.given_amax = tensor.transposed_given_amax = &given;
  tensor.amax = &amax;
  EXPECT_THAT(variants_of(builder), ElementsAre("clear", "nvfp4_sides"));
  EXPECT_NE(roles_of(joined_schedule(builder).launches, 1, 0) & PDLQ_ROLE_SYNC, 0U);
}

}  // namespace
}  // namespace pdlq
