// What a clear asks L2 for.
#include "schedule/head_start.h"

#include <gmock/gmock.h>

#include <numeric>

#include "check/operands.h"
#include "groups.h"
#include "schedule/planner.h"
#include "schedule/table.h"
#include "schedule/tuning.h"

namespace pdlq {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr pdlq_recipe_options kDynamic = {.block = PDLQ_BLOCK_TENSOR, .transposed = PDLQ_TRANSPOSED_ALSO};
constexpr uint32_t kAll = tuning::kHeadStartBytes;
constexpr uint32_t kRowBytes = 8192;  // of 4,096 values

// The bytes of each front that the clear's kernel finds in its table. Each must start its tensor.
std::vector<uint32_t> fronts_of(const GroupBuilder& builder, const Policy& policy = {}) {
  Group group = builder.build();
  std::vector<uint8_t> inputs(group.items.size());
  for (size_t index = 0; index < inputs.size(); ++index) group.items[index].job.values = &inputs[index];
  const Schedule schedule = make_schedule(group, policy);
  const Launch& clear = schedule.launches.front();
  EXPECT_EQ(clear.kernel.pass(), Pass::kClear);
  std::vector<std::byte> table(kMostTableBytes);
  write_table(group, schedule, clear, table.data());

  std::vector<uint32_t> bytes;
  for (const auto& front : load_field<HeadStart>(table.data(), jobs_offset(clear.tensors)).fronts) {
    if (front.bytes == 0) break;
    EXPECT_EQ(front.values, &inputs.at(bytes.size()));
    bytes.push_back(front.bytes);
  }
  EXPECT_GE(clear.grid() * tuning::kFetcherBytes, std::reduce(bytes.begin(), bytes.end()));
  return bytes;
}

TEST(HeadStart, TakesTheFrontOfALargeTensor) {
  GroupBuilder builder;
  builder.add(2048, 4096, kDynamic);
  EXPECT_THAT(fronts_of(builder), ElementsAre(kAll));
  EXPECT_THAT(fronts_of(builder, {.gpu = {.has_pdl = false}}), IsEmpty());
}

TEST(HeadStart, EndsWithEachTensorsLastValue) {
  GroupBuilder builder;
  builder.add(3, 4096, kDynamic).input_stride = 5000;
  builder.add(100, 4096, kDynamic);
  builder.add(2048, 4096, kDynamic);
  constexpr uint32_t kStrided = (2 * 10000) + kRowBytes;
  EXPECT_THAT(fronts_of(builder),
              ElementsAre(kStrided, 100 * kRowBytes, kAll - kStrided - (100 * kRowBytes)));
}

TEST(HeadStart, TakesBothOperandsOfUpToSixTensors) {
  pdlq_recipe_options gated = kDynamic;
  gated.prologue = PDLQ_PROLOGUE_SWIGLU;
  GroupBuilder builder;
  for (int index = 0; index < 50; ++index) builder.add(64, 4096, gated);
  EXPECT_EQ(fronts_of(builder), std::vector(6, 64 * kRowBytes));
}

TEST(HeadStart, IsNotForAnAmaxOfItsOwn) {
  GroupBuilder builder;
  builder.add(16384, 4096, kDynamic);
  EXPECT_THAT(fronts_of(builder), IsEmpty());
}

TEST(HeadStart, LeavesSmallAndSparseInputsAlone) {
  GroupBuilder small;
  small.add(512, 4096, kDynamic);
  EXPECT_THAT(fronts_of(small), IsEmpty());

  GroupBuilder short_ones;
  for (int index = 0; index < 100; ++index) short_ones.add(16, 4096, kDynamic);
  EXPECT_THAT(fronts_of(short_ones), IsEmpty());

  GroupBuilder view;
  view.add(8192, 1024, kDynamic).input_stride = 4096;
  EXPECT_THAT(fronts_of(view), IsEmpty());

  GroupBuilder slabs;
  const std::array<int32_t, 8> counts{};
  pdlq_tensor& tensor = slabs.add(8192, 4096, {.block = PDLQ_BLOCK_TENSOR});
  tensor.counts = counts.data();
  tensor.segments = counts.size();
  EXPECT_THAT(fronts_of(slabs), IsEmpty());
}

TEST(HeadStart, AClearAsksForTheSharedMemoryOfTheNextLaunch) {
  GroupBuilder builder;
  builder.add(512, 4096, kDynamic);
  const Schedule schedule = make_schedule(builder.build(), {});
  ASSERT_EQ(schedule.launches.size(), 2U);
  // Five patches of 32 KiB take an H100's split of 196 KiB, where the next smaller is 164.
  ASSERT_EQ(schedule.launches[1].resident, 5U * 132);
  constexpr int kClearsAtOnce = 16;
  const int bytes = (schedule.launches[0].shared_bytes + kDriverSharedBytes) * kClearsAtOnce;
  EXPECT_GT(bytes, 164 << 10);
  EXPECT_LE(bytes, 196 << 10);
}

}  // namespace
}  // namespace pdlq
