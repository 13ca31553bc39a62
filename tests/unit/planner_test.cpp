#include "schedule/planner.h"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

#include "groups.h"
#include "schedule/choice.h"
#include "schedule/roles.h"
#include "schedule/table.h"
#include "schedule/variants.h"

namespace pdlq {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::IsEmpty;

constexpr uint32_t kOnly = PDLQ_ROLE_ATTRIBUTE | PDLQ_ROLE_SYNC;
constexpr uint32_t kFirst = kOnly | PDLQ_ROLE_TRIGGER | PDLQ_ROLE_FENCE;
constexpr uint32_t kLast = PDLQ_ROLE_ATTRIBUTE | PDLQ_ROLE_JOIN;
constexpr uint32_t kMiddle = kLast | PDLQ_ROLE_TRIGGER;
constexpr pdlq_recipe_options kDynamic = {.block = PDLQ_BLOCK_TENSOR};
constexpr pdlq_recipe_options kByRow = {.block = PDLQ_BLOCK_ROW};
constexpr pdlq_recipe_options kNvfp4 = {.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO};

std::vector<uint32_t> all_roles(const Schedule& schedule, uint32_t flags = 0) {
  std::vector<uint32_t> roles(schedule.launches.size());
  for (size_t index = 0; index < roles.size(); ++index)
    roles[index] = roles_of(schedule.launches, index, flags);
  return roles;
}

std::vector<Pass> passes(const Schedule& schedule) {
  std::vector<Pass> found(schedule.launches.size());
  std::ranges::transform(schedule.launches, found.begin(),
                         [](const Launch& launch) { return launch.kernel.pass(); });
  return found;
}

Schedule chain_of(const std::vector<int>& rows) {
  GroupBuilder builder;
  for (const int count : rows) builder.add(count, 128);
  return make_schedule(builder.build(), {.fuses = false});
}

TEST(Roles, FollowThePositionInTheChain) {
  EXPECT_THAT(all_roles(chain_of({})), IsEmpty());
  EXPECT_THAT(all_roles(chain_of({1})), ElementsAre(kOnly));
  EXPECT_THAT(all_roles(chain_of({1, 1})), ElementsAre(kFirst, kLast));
  EXPECT_THAT(all_roles(chain_of({1, 1, 1, 1})), ElementsAre(kFirst, kMiddle, kMiddle, kLast));
}

TEST(Roles, PassOverEmptyTensorsInEveryPosition) {
  constexpr uint32_t kTensors = 5;
  for (uint32_t live = 0; live < 1U << kTensors; ++live) {
    std::vector<int> rows;
    std::vector<uint32_t> expected;
    for (uint32_t index = 0; index < kTensors; ++index) {
      rows.push_back(static_cast<int>(live >> index & 1U));
      if (rows.back() != 0) expected.push_back(index);
    }
    const Schedule schedule = chain_of(rows);
    EXPECT_EQ(all_roles(schedule), all_roles(chain_of(std::vector(expected.size(), 1))));
    ASSERT_EQ(schedule.members.size(), expected.size());
    for (size_t at = 0; at < expected.size(); ++at) EXPECT_EQ(schedule.members[at].item, expected[at]);
  }
}

TEST(Roles, FlagsChangeOnlyTheEdges) {
  const Schedule schedule = chain_of({1, 1, 1});
  EXPECT_THAT(all_roles(schedule, PDLQ_FLAG_NO_PDL), ElementsAre(0, 0, 0));
  EXPECT_THAT(all_roles(schedule, PDLQ_FLAG_TRIGGER_LAST), ElementsAre(kFirst, kMiddle, kMiddle));
  EXPECT_THAT(all_roles(schedule, PDLQ_FLAG_SKIP_SYNC), ElementsAre(kMiddle, kMiddle, kLast));
}

TEST(Roles, AWorkspaceSyncsDespiteSkipSync) {
  GroupBuilder builder;
  builder.add(4, 128, kDynamic);
  EXPECT_THAT(all_roles(make_schedule(builder.build(), {}), PDLQ_FLAG_SKIP_SYNC), ElementsAre(kOnly));
  builder.add(4, 128, kDynamic);
  EXPECT_THAT(all_roles(make_schedule(builder.build(), {}), PDLQ_FLAG_SKIP_SYNC),
              ElementsAre(kOnly | PDLQ_ROLE_TRIGGER, kOnly));
}

TEST(Roles, OnlyTheFirstLaunchThatMeasuresAndTheFirstThatCastsWaitForEarlierOnes) {
  GroupBuilder builder;
  for (const int rows : {65536, 1024}) builder.add(rows, 1024, kDynamic);
  const Schedule fused = make_schedule(builder.build(), {});
  ASSERT_THAT(passes(fused), ElementsAre(Pass::kClear, Pass::kAmaxThenCast, Pass::kAmax, Pass::kCast));
  constexpr uint32_t kClear = kOnly | PDLQ_ROLE_TRIGGER;
  EXPECT_THAT(all_roles(fused), ElementsAre(kClear, kFirst, kMiddle, kOnly));

  builder.add(65536, 1024, kDynamic);
  EXPECT_THAT(all_roles(make_schedule(builder.build(), {.fuses = false})),
              ElementsAre(kClear, kFirst, kMiddle, kMiddle, kFirst, kLast));
}

TEST(Planner, FusesEqualRecipesWhateverTheirOrderAndShapes) {
  GroupBuilder builder;
  for (int index = 0; index < 6; ++index)
    builder.add(1 + index, 100 * index + 1, {.format = index % 2 == 0 ? PDLQ_FORMAT_MXFP4 : PDLQ_FORMAT_FP8});
  const Schedule schedule = make_schedule(builder.build(), {});
  ASSERT_EQ(schedule.launches.size(), 2U);
  const auto item = [](uint32_t index) { return testing::Field(&Member::item, index); };
  EXPECT_THAT(schedule.members, ElementsAre(item(0), item(2), item(4), item(1), item(3), item(5)));
}

TEST(Planner, SplitsAtTheParameterLimitUnlessTablesAreInMemory) {
  GroupBuilder builder;
  for (int index = 0; index < 1000; ++index) builder.add(1, 128);
  EXPECT_THAT(all_roles(make_schedule(builder.build(), {})), ElementsAre(kFirst, kMiddle, kLast));
  EXPECT_THAT(all_roles(make_schedule(builder.build(), {.tables_in_memory = true})), ElementsAre(kOnly));
}

TEST(Planner, SplitsBeforeTheGridLimit) {
  GroupBuilder builder;
  for (int index = 0; index < 100; ++index) builder.add(1 << 24, 1 << 14);
  const Schedule schedule = make_schedule(builder.build(), {});
  uint64_t ctas = 0;
  for (const Launch& launch : schedule.launches) {
    EXPECT_LE(launch.ctas, uint32_t{INT32_MAX});
    ctas += launch.ctas;
  }
  EXPECT_EQ(ctas, uint64_t{schedule.members[0].ctas} * 100);
}

TEST(Planner, TakesADynamicScaleInOneLaunchOnlyWhereL2HoldsTheInput) {
  for (const int rows : {1024, 65536}) {
    GroupBuilder builder;
    builder.add(rows, 1024, kDynamic);
    const std::vector<Pass> expected = rows == 1024 ? std::vector{Pass::kClear, Pass::kAmaxThenCast}
                                                    : std::vector{Pass::kClear, Pass::kAmax, Pass::kCast};
    EXPECT_EQ(passes(make_schedule(builder.build(), {})), expected);
  }
}

Schedule schedule_of(const std::vector<Extent>& shapes, const pdlq_recipe_options& recipe,
                     const Policy& policy = {}) {
  GroupBuilder builder;
  for (const Extent shape : shapes) builder.add(shape.rows, shape.cols, recipe);
  return make_schedule(builder.build(), policy);
}

TEST(Planner, ClearsNothingForADynamicScaleThatOneClusterHolds) {
  const Schedule schedule = schedule_of({{16, 7168}}, kDynamic);
  ASSERT_THAT(passes(schedule), ElementsAre(Pass::kAmaxThenCast));
  EXPECT_EQ(schedule.launches[0].kernel.cluster, 8);
  EXPECT_EQ(schedule.launches[0].ctas, 8U);
  EXPECT_THAT(passes(schedule_of({{32, 7168}}, kDynamic)), ElementsAre(Pass::kClear, Pass::kAmaxThenCast));
}

std::string last_variant(const Schedule& schedule) { return schedule.launches.back().kernel.variant->name; }

TEST(Planner, GivesALoneTensorOneLaunchOnlyWhereTheGpuHoldsMuchOfIt) {
  EXPECT_EQ(last_variant(schedule_of({{6144, 4096}}, kDynamic)), "fp8_tensor_staged");
  EXPECT_EQ(schedule_of({{6145, 4096}}, kDynamic).launches.size(), 3U);
  const Policy smaller = {.gpu = {.multiprocessors = 32}};
  EXPECT_THAT(passes(schedule_of({{3000, 4096}}, kDynamic, smaller)),
              ElementsAre(Pass::kClear, Pass::kAmax, Pass::kCast));
  EXPECT_THAT(passes(schedule_of({{3000, 4096}, {2999, 4096}}, kDynamic, smaller)),
              ElementsAre(Pass::kClear, Pass::kAmaxThenCast));
}

TEST(Planner, LeavesAMeetingThatTheGpuCannotHoldToTheNextKernel) {
  EXPECT_EQ(last_variant(schedule_of({{1024, 4096}}, kNvfp4)), "nvfp4_t_held_brief");
  EXPECT_EQ(last_variant(schedule_of({{1024, 4096}}, kNvfp4, {.gpu = {.multiprocessors = 58}})),
            "nvfp4_t_held");
  constexpr pdlq_recipe_options kGated = {.block = PDLQ_BLOCK_TENSOR, .prologue = PDLQ_PROLOGUE_SWIGLU};
  EXPECT_EQ(last_variant(schedule_of({{1056, 8192}}, kGated)), "fp8_tensor_swiglu_held");
  EXPECT_EQ(last_variant(schedule_of({{1057, 8192}}, kGated)), "fp8_tensor_swiglu_deep");
  EXPECT_EQ(last_variant(schedule_of({{1024, 8192}}, kGated, {.gpu = {.multiprocessors = 114}})),
            "fp8_tensor_swiglu_deep");
}

TEST(Planner, TakesShardsOnlyForASmallLoneTensor) {
  constexpr pdlq_recipe_options kMx = {.format = PDLQ_FORMAT_MXFP8, .transposed = PDLQ_TRANSPOSED_ALSO};
  EXPECT_EQ(last_variant(schedule_of({{4096, 1280}}, kMx)), "mxfp8_t_shards");
  EXPECT_EQ(last_variant(schedule_of({{4096, 1296}}, kMx)), "mxfp8_t_brief");
  const Schedule full = schedule_of({{4200, 768}}, kMx);
  EXPECT_EQ(last_variant(full), "mxfp8_t_tall_shards");
  EXPECT_EQ(full.launches[0].ctas, full.launches[0].resident);
  EXPECT_EQ(last_variant(schedule_of({{4200, 784}}, kMx)), "mxfp8_t_brief");
  EXPECT_EQ(last_variant(schedule_of({{128, 128}, {128, 128}}, kMx)), "mxfp8_t");
}

TEST(Planner, WritesAnEmptyTensorsScaleWithoutShards) {
  const auto variant_of = [](int rows) {
    GroupBuilder builder;
    pdlq_tensor& tensor =
        builder.add(1, 128, {.block = PDLQ_BLOCK_TENSOR, .transposed = PDLQ_TRANSPOSED_ALSO});
    const float amax = 1;
    float stored = 0;
    tensor.given_amax = &amax;
    tensor.scales = &stored;
    tensor.rows = rows;
    return last_variant(make_schedule(builder.build(), {}));
  };
  EXPECT_EQ(variant_of(1), "fp8_tensor_t_tall_shards");
  EXPECT_EQ(variant_of(0), "fp8_tensor_t");
}

TEST(Planner, LeavesARaggedMeetingToPatchesThatSpreadEvenly) {
  pdlq_recipe_options gated = kNvfp4;
  gated.prologue = PDLQ_PROLOGUE_SWIGLU;
  const auto variant_of = [&](int patches) {
    return last_variant(schedule_of({{(patches * 128) - 1, 256}}, gated));
  };
  for (const int patches : {1, 99, 133, 165})
    EXPECT_EQ(variant_of(patches), "nvfp4_t_swiglu_tall_shards_held");
  for (const int patches : {100, 132, 166}) EXPECT_EQ(variant_of(patches), "nvfp4_t_swiglu_held");
}

TEST(Planner, GivesCompactPatchesToAShortLaunchOnlyIfItsFamiliesAreLarge) {
  constexpr pdlq_recipe_options kGated = {
      .block = PDLQ_BLOCK_TENSOR, .transposed = PDLQ_TRANSPOSED_ALSO, .prologue = PDLQ_PROLOGUE_SWIGLU};
  const auto variant_of = [&](size_t tensors, int patches) {
    return last_variant(schedule_of(std::vector(tensors, Extent{patches * 128, 256}), kGated));
  };
  EXPECT_EQ(variant_of(1, 396), "fp8_tensor_t_swiglu_held");
  EXPECT_EQ(variant_of(1, 397), "fp8_tensor_t_swiglu_compact");
  EXPECT_EQ(variant_of(6, 198), "fp8_tensor_t_swiglu_held");
  EXPECT_EQ(variant_of(6, 199), "fp8_tensor_t_swiglu_compact");
  EXPECT_EQ(variant_of(64, 24), "fp8_tensor_t_swiglu_compact");
}

TEST(Planner, SendsNoScoutsForSquareBlocks) {
  pdlq_recipe_options recipe = kNvfp4;
  EXPECT_EQ(last_variant(schedule_of({{4096, 4096}}, recipe)), "nvfp4_t_held");
  recipe.block = PDLQ_BLOCK_16X16;
  EXPECT_EQ(last_variant(schedule_of({{4096, 4096}}, recipe)), "nvfp4_square");
}

TEST(Planner, StagesADynamicScaleOnlyWhereTheValuesFillTheirPatches) {
  EXPECT_EQ(last_variant(schedule_of({{100, 65536}}, kDynamic)), "fp8_tensor_staged");
  EXPECT_EQ(last_variant(schedule_of({{90, 65536}}, kDynamic)), "fp8_tensor_held");
  EXPECT_EQ(last_variant(schedule_of({{65536, 64}}, kDynamic)), "fp8_tensor_held");
  constexpr pdlq_recipe_options kPlain = {.format = PDLQ_FORMAT_NVFP4};
  EXPECT_EQ(last_variant(schedule_of({{71, 65536}}, kPlain)), "nvfp4_staged");
  EXPECT_EQ(last_variant(schedule_of({{70, 65536}}, kPlain)), "nvfp4_held");
  EXPECT_EQ(last_variant(schedule_of({{16384, 160}}, kPlain)), "nvfp4_held");
}

std::string norm_variant(Extent shape, pdlq_recipe_options recipe = {}) {
  GroupBuilder builder;
  alignas(kAlignment) const uint16_t unread = 0;
  const float amax = 1;
  recipe.prologue = PDLQ_PROLOGUE_RMSNORM;
  pdlq_tensor& tensor = builder.add(shape.rows, shape.cols, recipe);
  tensor.weight = &unread;
  if (recipe.format == PDLQ_FORMAT_NVFP4) tensor.given_amax = &amax;
  return last_variant(make_schedule(builder.build(), {}));
}

TEST(Planner, KeepsBriefNormsToOneWave) {
  for (const Extent most : {Extent{132, 12288}, Extent{264, 4608}, Extent{528, 2560}, Extent{1056, 1536}}) {
    EXPECT_EQ(norm_variant(most), "fp8_128_norm_brief") << most.cols;
    EXPECT_EQ(norm_variant({most.rows + 1, most.cols}), "fp8_128_norm") << most.cols;
  }
}

TEST(Planner, GivesThreeChunksToManyRowsThatWouldLeaveThreadsIdle) {
  for (const int cols : {1152, 2304, 5376, 12288}) {
    EXPECT_EQ(norm_variant({8192, cols}), "fp8_128_norm_sparse") << cols;
    EXPECT_EQ(norm_variant({(3 << 20) / cols, cols}), "fp8_128_norm") << cols;
  }
  for (const int cols : {3072, 4096, 7168, 16384})
    EXPECT_EQ(norm_variant({8192, cols}), "fp8_128_norm") << cols;
  EXPECT_EQ(norm_variant({8192, 3072}, kByRow), "fp8_row_norm_sparse");
  EXPECT_EQ(norm_variant({8192, 3088}, kByRow), "fp8_row_norm");
  // The emptier the rows are, the fewer it takes.
  EXPECT_EQ(norm_variant({1024, 3072}, kByRow), "fp8_row_norm");
  EXPECT_EQ(norm_variant({1368, 2304}, kByRow), "fp8_row_norm_sparse");
  EXPECT_NE(norm_variant({8192, 12304}, kByRow), "fp8_row_norm_sparse");
  EXPECT_NE(norm_variant({8192, 16896}, kByRow), "fp8_row_norm_sparse");
}

TEST(Planner, GivesThreeChunksToSparseRowsOfFp4) {
  for (const int32_t format : {PDLQ_FORMAT_MXFP4, PDLQ_FORMAT_NVFP4}) {
    for (const int cols : {160, 320, 640, 1152, 2304, 4608, 12288}) {
      EXPECT_THAT(norm_variant({(6 << 20) / cols, cols}, {.format = format}), EndsWith("4_norm_sparse"))
          << cols;
      EXPECT_THAT(norm_variant({(4 << 20) / cols, cols}, {.format = format}), EndsWith("4_norm")) << cols;
    }
  }
}

TEST(Planner, KeepsTwoChunksWhileWideRowsAllRunAtOnce) {
  for (const int cols : {10240, 12288}) {
    EXPECT_EQ(norm_variant({264, cols}, kByRow), "fp8_row_norm") << cols;
    EXPECT_EQ(norm_variant({265, cols}, kByRow), "fp8_row_norm_sparse") << cols;
  }
}

TEST(Planner, GivesARowAWholeMultiprocessorOnlyIfTheRowsAboutFillTheGpu) {
  const auto threads_for = [](int rows) {
    return schedule_of({{rows, 12288}}, kByRow).launches.at(0).kernel.tiling.threads;
  };
  EXPECT_EQ(threads_for(99), 384);
  EXPECT_EQ(threads_for(100), 1024);
  EXPECT_EQ(threads_for(132), 1024);
  EXPECT_EQ(threads_for(133), 384);
}

TEST(Planner, GivesAClusterNoThreadsForSpansPastItsRow) {
  for (const auto& [cols, threads] :
       {std::pair(16400, 1280U), {20480, 1280U}, {20496, 1536U}, {24592, 2048U}}) {
    const Launch launch = schedule_of({{40, cols}}, kByRow).launches.at(0);
    EXPECT_EQ(launch.ctas, 40U * launch.kernel.cluster) << cols;
    EXPECT_EQ(launch.ctas * launch.kernel.tiling.threads, 40 * threads) << cols;
  }
}

constexpr pdlq_recipe_options kGatedRow = {.block = PDLQ_BLOCK_ROW, .prologue = PDLQ_PROLOGUE_SWIGLU};

TEST(Planner, GivesLongGatedRowsAClusterOnlyInALaunchOfOneTensor) {
  EXPECT_EQ(last_variant(schedule_of({{200, 37888}}, kGatedRow)), "fp8_row_swiglu_brief");
  EXPECT_EQ(last_variant(schedule_of({{500, 37888}}, kGatedRow)), "fp8_row_swiglu_wide");
  EXPECT_EQ(last_variant(schedule_of({{6000, 37888}}, kGatedRow)), "fp8_row_swiglu_long");
  EXPECT_EQ(last_variant(schedule_of({{6000, 57344}}, kGatedRow)), "fp8_row_swiglu_wide");
  EXPECT_EQ(last_variant(schedule_of({{32, 147456}}, kGatedRow)), "fp8_row_swiglu_brief");
  for (const Launch& launch : schedule_of({{200, 75776}, {200, 37888}}, kGatedRow).launches)
    EXPECT_EQ(launch.kernel.cluster, 1);
}

TEST(Planner, CutsAndTrimsGatedRowsThatOverflowTheGpu) {
  const auto ctas_of = [](int rows, int cols) {
    const Kernel kernel = schedule_of({{rows, 2 * cols}}, kGatedRow).launches.at(0).kernel;
    return std::pair(kernel.cluster, kernel.tiling.threads);
  };
  EXPECT_EQ(ctas_of(132, 14336), std::pair(1, 1024));
  EXPECT_EQ(ctas_of(133, 14336), std::pair(4, 256));
  EXPECT_EQ(ctas_of(33, 18944), std::pair(4, 320));
  EXPECT_EQ(ctas_of(66, 18944), std::pair(2, 640));
  EXPECT_EQ(ctas_of(48, 18944), std::pair(4, 512));
  EXPECT_EQ(ctas_of(67, 18944), std::pair(8, 160));
}

TEST(Planner, GivesAGpuWithoutClustersNone) {
  for (const pdlq_recipe_options& recipe : {kDynamic, kByRow}) {
    for (const int cols : {7168, 131072}) {
      EXPECT_GT(schedule_of({{1, cols}}, recipe).launches.back().kernel.cluster, 1);
      for (const Launch& launch : schedule_of({{1, cols}}, recipe, {.gpu = {.has_pdl = false}}).launches)
        EXPECT_EQ(launch.kernel.cluster, 1);
    }
  }
}

constexpr pdlq_recipe_options kBothSides = {.transposed = PDLQ_TRANSPOSED_ALSO};

TEST(Planner, RunsPatchesInWholeClustersOnlyWhereTheyShareSectors) {
  EXPECT_EQ(schedule_of({{160, 384}}, kBothSides).launches.at(0).kernel.cluster, 1);
  const Launch ragged = schedule_of({{160, 384}, {161, 384}}, kBothSides).launches.at(0);
  EXPECT_EQ(ragged.kernel.cluster, 4);
  EXPECT_EQ(ragged.ctas, 8U + 8U);
  const Launch plain = schedule_of({{161, 384}}, kBothSides, {.gpu = {.has_pdl = false}}).launches.at(0);
  EXPECT_EQ(plain.kernel.cluster, 1);
  EXPECT_EQ(plain.ctas, 6U);
  constexpr pdlq_recipe_options kFourBits = {.format = PDLQ_FORMAT_MXFP4, .transposed = PDLQ_TRANSPOSED_ALSO};
  EXPECT_EQ(schedule_of({{161, 384}}, kFourBits).launches.at(0).kernel.cluster, 1);
}

TEST(Planner, GivesNoClusterToTensorsThatAreOnePatchTall) {
  EXPECT_EQ(schedule_of({{127, 384}, {33, 384}}, kBothSides).launches.at(0).kernel.cluster, 1);
  EXPECT_EQ(schedule_of({{129, 384}, {33, 384}}, kBothSides).launches.at(0).kernel.cluster, 4);
}

TEST(Planner, EvictsFirstOnlyASmallInputThatIsReadOnce) {
  EXPECT_EQ(schedule_of({{2816, 4096}}, kBothSides).launches.at(0).reads, Cache::kEvictFirst);
  EXPECT_EQ(schedule_of({{2816, 4096}, {16, 4096}}, kBothSides).launches.at(0).reads, Cache::kNormal);
  constexpr pdlq_recipe_options kTwoPasses = {
      .format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ONLY, .hadamard = 1};
  const Schedule schedule = schedule_of({{128, 4096}}, kTwoPasses);
  ASSERT_THAT(passes(schedule), ElementsAre(Pass::kClear, Pass::kAmax, Pass::kCast));
  EXPECT_EQ(schedule.launches[1].reads, Cache::kNormal);
  EXPECT_EQ(schedule.launches[2].reads, Cache::kEvictFirst);
}

TEST(Planner, EvictsFirstTwiceAsMuchInAMeetingOfLargeFamiliesToNvfp4) {
  const auto evicts = [](size_t tensors, int rows, const pdlq_recipe_options& recipe = kNvfp4) {
    return schedule_of(std::vector(tensors, Extent{rows, 4096}), recipe).launches.at(1).reads ==
           Cache::kEvictFirst;
  };
  EXPECT_TRUE(evicts(8, 704));
  EXPECT_FALSE(evicts(8, 705));
  EXPECT_FALSE(evicts(8, 639));
  EXPECT_FALSE(evicts(1, 4096));
  EXPECT_FALSE(evicts(8, 704, {.block = PDLQ_BLOCK_TENSOR, .transposed = PDLQ_TRANSPOSED_ALSO}));
}

TEST(Planner, StaggersAnUnevenOrFullWaveOfPatchesAndOnlyMoreAfterAnAmax) {
  const auto staggers = [](int32_t block, int patches) {
    const pdlq_recipe_options recipe = {
        .block = block, .transposed = PDLQ_TRANSPOSED_ALSO, .prologue = PDLQ_PROLOGUE_SWIGLU};
    const Launch launch = schedule_of({{patches * kPatch, 2 * kPatch}}, recipe).launches.back();
    EXPECT_EQ(launch.resident, 396U);
    return launch.stagger != 0;
  };
  for (const int even : {198, 264, 331, 395}) EXPECT_FALSE(staggers(PDLQ_BLOCK_1X128, even)) << even;
  for (const int uneven : {265, 330}) EXPECT_TRUE(staggers(PDLQ_BLOCK_1X128, uneven)) << uneven;
  EXPECT_TRUE(staggers(PDLQ_BLOCK_1X128, 396));
  EXPECT_FALSE(staggers(PDLQ_BLOCK_TENSOR, (3 * 396) - 1));
  EXPECT_TRUE(staggers(PDLQ_BLOCK_TENSOR, 3 * 396));
}

TEST(Planner, StaggersAGatedMeetingOfSeveralWavesMoreWidely) {
  constexpr pdlq_recipe_options kGated = {
      .block = PDLQ_BLOCK_TENSOR, .transposed = PDLQ_TRANSPOSED_ALSO, .prologue = PDLQ_PROLOGUE_SWIGLU};
  const Extent each = {150 * kPatch, 2 * kPatch};
  // Each of 132 multiprocessors then gets 64 KiB at 13 bytes a cycle, or at 11.
  EXPECT_EQ(schedule_of({each, each}, kGated).launches.back().stagger, 38);
  EXPECT_EQ(schedule_of(std::vector(4, each), kGated).launches.back().stagger, 45);
}

Schedule under_offsets(Extent shape, int segments, const pdlq_recipe_options& recipe) {
  GroupBuilder builder;
  pdlq_tensor& tensor = builder.add(shape.rows, shape.cols, recipe);
  const int32_t unread = 0;
  tensor.offsets = &unread;
  tensor.segments = segments;
  return make_schedule(builder.build(), {});
}

TEST(Planner, CastsEarlyOnlyInSeveralWavesOfLargeFamilies) {
  const auto variant_of = [](size_t tensors, Extent each) {
    return last_variant(schedule_of(std::vector(tensors, each), kNvfp4));
  };
  EXPECT_EQ(variant_of(9, {384, 4096}), "nvfp4_t_early");
  EXPECT_EQ(variant_of(8, {384, 4096}), "nvfp4_t_held");
  EXPECT_EQ(variant_of(64, {384, 3072}), "nvfp4_t_held");
  EXPECT_EQ(variant_of(1, {5120, 4096}), "nvfp4_t_held");
  EXPECT_EQ(last_variant(under_offsets({24576, 4096}, 64, kNvfp4)), "nvfp4_t_segments_early");
  EXPECT_EQ(last_variant(under_offsets({24576, 4096}, 128, kNvfp4)), "nvfp4_t_segments_held");
}

TEST(Planner, ConveysLargeFamiliesAndAfterSwigluManyUnevenOnes) {
  pdlq_recipe_options gated = kNvfp4;
  gated.prologue = PDLQ_PROLOGUE_SWIGLU;
  const auto after_swiglu = [&](size_t tensors, Extent shape) {
    return last_variant(schedule_of(std::vector(tensors, shape), gated));
  };
  EXPECT_EQ(after_swiglu(33, {376, 4096}), "nvfp4_t_swiglu_conveyor");
  EXPECT_EQ(after_swiglu(32, {376, 4096}), "nvfp4_t_swiglu_held");
  EXPECT_EQ(after_swiglu(33, {384, 4096}), "nvfp4_t_swiglu_held");
  EXPECT_EQ(after_swiglu(33, {4088, 1024}), "nvfp4_t_swiglu_held");
  EXPECT_EQ(after_swiglu(256, {376, 4096}), "nvfp4_t_swiglu_conveyor");
  EXPECT_EQ(after_swiglu(256, {200, 2048}), "nvfp4_t_swiglu_held");
  EXPECT_EQ(last_variant(schedule_of(std::vector(8, Extent{1280, 5120}), kNvfp4)), "nvfp4_t_conveyor");
  EXPECT_EQ(last_variant(schedule_of(std::vector(8, Extent{768, 5120}), kNvfp4)), "nvfp4_t_early");
  EXPECT_EQ(last_variant(schedule_of(std::vector(5, Extent{1280, 5120}), kNvfp4)), "nvfp4_t_early");
  EXPECT_EQ(last_variant(schedule_of({{6144, 4096}}, kNvfp4)), "nvfp4_t_held");
  EXPECT_EQ(last_variant(under_offsets({24576, 4096}, 8, kNvfp4)), "nvfp4_t_segments_conveyor");
  EXPECT_EQ(last_variant(under_offsets({24576, 4096}, 128, gated)), "nvfp4_t_swiglu_segments_conveyor");
  EXPECT_EQ(last_variant(under_offsets({24576, 4096}, 130, gated)), "nvfp4_t_swiglu_segments_held");
}

TEST(Planner, ConveysNothingThatItsBoardOrItsBaysCannotHold) {
  pdlq_recipe_options gated = kNvfp4;
  gated.prologue = PDLQ_PROLOGUE_SWIGLU;
  EXPECT_EQ(last_variant(under_offsets({65536, 4096}, 256, gated)), "nvfp4_t_swiglu_segments_conveyor");
  EXPECT_EQ(last_variant(under_offsets({65536, 4096}, 257, gated)), "nvfp4_t_swiglu_segments_held");
  EXPECT_EQ(last_variant(under_offsets({1280 * 128, 4096}, 64, gated)), "nvfp4_t_swiglu_segments_held");
  const auto variant_of = [&](int64_t stride, const Gpu& gpu) {
    GroupBuilder builder;
    for (int index = 0; index < 33; ++index) builder.add(376, 4096, gated);
    builder.add(1, 4096, gated).input_stride = stride;
    return last_variant(make_schedule(builder.build(), {.gpu = gpu}));
  };
  EXPECT_EQ(variant_of(1 << 23, {}), "nvfp4_t_swiglu_conveyor");
  EXPECT_EQ(variant_of(1 << 24, {}), "nvfp4_t_swiglu_held");
  EXPECT_EQ(variant_of(4096, {.shared_bytes_per_cta = 163 << 10}), "nvfp4_t_swiglu_held");
}

// A flat tensor has few bytes for its tiles, so the limits on a family's bytes do not keep it out.
TEST(Planner, KeepsAListsFamilyOfTooManyTilesOffTheConveyor) {
  GroupBuilder builder;
  for (int index = 0; index < 128; ++index) builder.add(2048, 5120, kNvfp4);
  builder.add(1, int64_t{tuning::kMostConveyedTiles + 1} * kPatch, kNvfp4);
  for (const int multiprocessors : {132, 1024}) {
    const Schedule schedule = make_schedule(builder.build(), {.gpu = {.multiprocessors = multiprocessors}});
    const auto conveyor = std::ranges::find_if(
        schedule.launches, [](const Launch& launch) { return launch.kernel.tiling.conveys(); });
    ASSERT_NE(conveyor, schedule.launches.end()) << multiprocessors;
    EXPECT_EQ(conveyor->tensors, 128U) << multiprocessors;
    EXPECT_EQ(conveyor->ctas, 128U * 16 * 40) << multiprocessors;
  }
}

TEST(Planner, GivesARowItsOwnCtasOnlyIfThereIsOne) {
  const auto variant_of = [](int rows) {
    GroupBuilder builder;
    pdlq_tensor& tensor =
        builder.add(1, 4096, {.block = PDLQ_BLOCK_TENSOR, .prologue = PDLQ_PROLOGUE_RMSNORM});
    alignas(kAlignment) static std::array<uint16_t, 4096> weight;
    alignas(kAlignment) static std::array<uint16_t, 4096> residual;
    const float scale = 1;
    float stored = 0;
    tensor.scales = &stored;
    tensor.weight = weight.data();
    tensor.residual = residual.data();
    tensor.given_scale = &scale;
    tensor.rows = rows;
    return last_variant(make_schedule(builder.build(), {}));
  };
  EXPECT_EQ(variant_of(1), "fp8_static_add_norm_solo");
  EXPECT_EQ(variant_of(0), "fp8_static_add_norm_brief");
}

TEST(Planner, SearchesInOneLaunchOnlyTheScalesOfSmallFamilies) {
  constexpr pdlq_recipe_options kSearch = {.format = PDLQ_FORMAT_NVFP4, .scale_search = 1};
  EXPECT_EQ(last_variant(schedule_of(std::vector(8, Extent{2048, 2048}), kSearch)), "nvfp4_search_staged");
  EXPECT_EQ(last_variant(schedule_of(std::vector(8, Extent{2049, 2048}), kSearch)), "nvfp4_search");
}

// A live row has 8 KiB of input, and is a tile.
Launch masked_swiglu(int slabs, int expected_rows = 0) {
  GroupBuilder builder;
  pdlq_tensor& tensor = builder.add(slabs * 512, 4096, {.prologue = PDLQ_PROLOGUE_SWIGLU});
  const int32_t unread = 0;
  tensor.counts = &unread;
  tensor.segments = slabs;
  tensor.expected_rows = expected_rows;
  return make_schedule(builder.build(), {}).launches.at(0);
}

int guessed_kibibytes(const Launch& launch) {
  return launch.guessers * launch.kernel.tiling.threads * tuning::kGuessBytesPerThread >> 10;
}

TEST(Planner, GuessesHalfAsMuchUnderCountsOfDozensOfSlabs) {
  EXPECT_EQ(guessed_kibibytes(masked_swiglu(16)), 2048);
  EXPECT_EQ(guessed_kibibytes(masked_swiglu(17)), 1024);
  EXPECT_EQ(guessed_kibibytes(masked_swiglu(64)), 1024);
  EXPECT_EQ(guessed_kibibytes(masked_swiglu(65)), 2048);
}

TEST(Planner, GuessesByTheExpectedRows) {
  EXPECT_EQ(guessed_kibibytes(masked_swiglu(32, 3)), 24);
  EXPECT_EQ(guessed_kibibytes(masked_swiglu(32, 256)), 1024);
  EXPECT_EQ(guessed_kibibytes(masked_swiglu(32, 384)), 1536);
  EXPECT_EQ(guessed_kibibytes(masked_swiglu(32, PDLQ_MAX_EXTENT)), 2048);
}

TEST(Planner, StartsHalfAWaveForFewExpectedRows) {
  EXPECT_EQ(masked_swiglu(32).ctas, 1056U);
  EXPECT_EQ(masked_swiglu(32, 32).ctas, 528U);
  EXPECT_EQ(masked_swiglu(256, 256).ctas, 528U);
  EXPECT_EQ(masked_swiglu(128, 128).ctas, 1056U) << "only then is each slab's share likely to hold it";
  EXPECT_EQ(masked_swiglu(32, 1024).ctas, 1056U);
  EXPECT_EQ(masked_swiglu(1, PDLQ_MAX_EXTENT).ctas, masked_swiglu(1).ctas);
}

// Each CTA reads the sizes, so with one for each tile the time would grow with their square.
TEST(Planner, BoundsTheCtasOverThousandsOfSegments) {
  for (const int32_t block : {PDLQ_BLOCK_1X128, PDLQ_BLOCK_TENSOR}) {
    const pdlq_recipe_options recipe = {.block = block, .transposed = PDLQ_TRANSPOSED_ALSO};
    for (const Schedule& schedule :
         {under_offsets({1 << 18, 4096}, 65536, recipe), under_offsets({8, 65536}, 1024, recipe)}) {
      for (const Launch& launch : schedule.launches)
        EXPECT_LE(launch.ctas, 2 * launch.resident) << launch.kernel.variant->name;
    }
  }
}

TEST(Planner, StartsFewCtasForSegmentsThatMustBeEmpty) {
  EXPECT_EQ(under_offsets({8, 4096}, 256, {}).launches.at(0).ctas, 4U);
  const Launch padded =
      under_offsets({1, 65536}, 1024, {.transposed = PDLQ_TRANSPOSED_ALSO, .pad_rows = 16}).launches.at(0);
  EXPECT_LE(padded.ctas, 2 * padded.resident);
}

TEST(Planner, JoinsSegmentsOnlyWhereNoByteDependsOnTheirBounds) {
  const auto joins = [](const pdlq_recipe_options& recipe) {
    return under_offsets({512, 7168}, 256, recipe).launches.back().kernel.tiling.joins_segments;
  };
  EXPECT_TRUE(joins({}));
  EXPECT_TRUE(joins({.layout = PDLQ_LAYOUT_COL_MAJOR_4}));
  EXPECT_TRUE(joins(kByRow));
  EXPECT_FALSE(joins({.block = PDLQ_BLOCK_128X128}));
  EXPECT_FALSE(joins(kDynamic));
  EXPECT_FALSE(joins(kBothSides));
  EXPECT_FALSE(joins({.pad_rows = 16}));
}

TEST(Planner, GivesSegmentsClustersOnlyIfTheyAverageOverAPatch) {
  EXPECT_EQ(under_offsets({159 * 64, 384}, 64, kBothSides).launches.back().kernel.cluster, 1);
  EXPECT_EQ(under_offsets({160 * 64, 384}, 64, kBothSides).launches.back().kernel.cluster, 4);
}

TEST(Tiling, UnderOffsetsEachSegmentHasNumbersForAllItsTiles) {
  uint32_t seed = 0;
  for (const Variant& variant : variants::kAll) {
    if (!variant.walks_segments() || variant.strides()) continue;
    std::mt19937 random(++seed);
    const auto below = [&](unsigned limit) { return static_cast<int>(random() % limit); };
    for (int trial = 0; trial < 5'000; ++trial) {
      const Recipe asked = {.block = {.row_shift = 0, .col_shift = kPatchShift},
                            .layout = Layout::kColMajor4,
                            .pad_shift = trial % 2 == 0 ? 0 : 4 + below(4)};
      const Recipe recipe = scheme_under(variant.pass, {.recipe = asked}).recipe;
      const int cols = 1 + below(1U << below(16));
      const int start = below(1U << below(16));
      const int rows = below(1U << below(12));
      const int segment = below(1024);
      ASSERT_GE(first_tile_at(variant.tiling, recipe, {start + rows, cols}, segment + 1),
                first_tile_at(variant.tiling, recipe, {start, cols}, segment) +
                    tile_count(variant.tiling, recipe, {round_up(rows, recipe.pad_shift), cols}))
          << variant.name << ", trial " << trial;
    }
  }
  EXPECT_GT(seed, 0U);
}

TEST(Planner, GivesAnOddTensorALaunchApartOnlyBesideLargeOnes) {
  EXPECT_EQ(schedule_of({{16, 4096}, {1, 130}, {16, 4096}}, {}).launches.size(), 1U);
  const Schedule schedule = schedule_of({{8192, 4096}, {1, 130}, {16, 4096}}, {});
  ASSERT_EQ(schedule.launches.size(), 2U);
  EXPECT_EQ(schedule.launches[0].tensors, 2U);
  EXPECT_STREQ(schedule.launches[0].kernel.variant->name, "default_bulk");
  EXPECT_STREQ(schedule.launches[1].kernel.variant->name, "fp8_128_unaligned");
}

TEST(Planner, TakesFourBitRowsOfAnyWholeChunksAsAligned) {
  for (const int32_t format : {PDLQ_FORMAT_MXFP4, PDLQ_FORMAT_NVFP4}) {
    EXPECT_EQ(schedule_of({{320, 720}}, {.format = format}).launches.back().kernel.scheme.unaligned, 0);
    EXPECT_EQ(schedule_of({{320, 728}}, {.format = format}).launches.back().kernel.scheme.unaligned, 1);
  }
}

TEST(Planner, GivesLongRowsALaunchApartOnlyWhereARowIsOneBlock) {
  const std::vector<Extent> layer = {{5120, 5120}, {5120, 18944}, {37888, 5120}};
  EXPECT_EQ(schedule_of(layer, {}).launches.size(), 1U);
  const Schedule schedule = schedule_of(layer, kByRow);
  ASSERT_EQ(schedule.launches.size(), 2U);
  EXPECT_EQ(schedule.launches[0].tensors, 2U);
  EXPECT_STREQ(schedule.launches[0].kernel.variant->name, "fp8_row");
  EXPECT_STREQ(schedule.launches[1].kernel.variant->name, "fp8_row_long");
}

TEST(Serves, AnOptionThatIsNotNamedIsOff) {
  constexpr Serves kServes = one_of(&Scheme::type, Type::kBf16, Type::kFp32) + any(&Recipe::layout);
  const auto serves = [&](const Scheme& scheme) {
    return kServes.completed().contains(Serves::just(scheme));
  };
  EXPECT_TRUE(serves({.type = Type::kFp32}));
  EXPECT_TRUE(serves({.recipe = {.layout = Layout::kColMajor4}, .type = Type::kBf16}));
  EXPECT_FALSE(serves({.type = Type::kFp16}));
  EXPECT_FALSE(serves({.recipe = {.saturates = 1}, .type = Type::kBf16}));
  for (const int32_t value : {1, 32, 256, std::bit_cast<int32_t>(7.0F)})
    EXPECT_FALSE(serves({.type = Type::kBf16, .adds_residual = value})) << value;
}

TEST(Plans, TakeAtMost256BytesOfTablesATensor) {
  constexpr size_t kTensors = 100;
  static float scalar = 0;
  for (const int32_t prologue : {PDLQ_PROLOGUE_NONE, PDLQ_PROLOGUE_RMSNORM}) {
    // The most launches, and the largest job.
    GroupBuilder builder;
    for (size_t index = 0; index < kTensors; ++index) {
      pdlq_tensor& tensor = builder.add(65536, 1024, {.block = PDLQ_BLOCK_TENSOR, .prologue = prologue});
      tensor.amax = &scalar;
      if (prologue == PDLQ_PROLOGUE_RMSNORM) tensor.given_scale = &scalar;
    }
    const Group group = builder.build();
    const size_t bytes = plan_tables(group, make_schedule(group, {.tables_in_memory = true})).bytes.size();
    EXPECT_THAT(bytes, testing::AllOf(testing::Gt(0U), testing::Le(256 * kTensors)));
  }
}

TEST(Tiling, TheReciprocalDividesExactlyUpToTheLimits) {
  for (const uint64_t divisor : {1, 2, 3, 448, 7167, (1 << 27) - 1, 1 << 27}) {
    const uint64_t last = PDLQ_MAX_ELEMENTS / 8 / divisor * divisor;
    for (const uint64_t index : {uint64_t{0}, divisor - 1, divisor, last - 1, last}) {
      const auto product = static_cast<__uint128_t>(2 * index) * reciprocal_of(static_cast<int>(divisor));
      EXPECT_EQ(static_cast<uint64_t>(product >> 64), index / divisor) << index << " / " << divisor;
    }
  }
}

// What CUDA promises, and no more. A launch without the attribute starts after the one before it finishes;
// one with it, after that one triggers. A sync or a join waits for the one before it to finish, and is not
// transitive. The caller's previous kernel triggers at once.
class Ordering {
 public:
  static constexpr int kCaller = -1;

  explicit Ordering(const std::vector<uint32_t>& roles) {
    std::set<int> done_at_trigger;
    done_at_finish_ = {kCaller};
    for (const uint32_t role : roles) {
      const bool waits = (role & PDLQ_ROLE_ATTRIBUTE) == 0 || (role & PDLQ_ROLE_SYNC) != 0;
      std::set<int> seen = done_at_trigger;
      if (waits) seen.insert(done_at_finish_.begin(), done_at_finish_.end());
      if ((role & PDLQ_ROLE_JOIN) == 0) done_at_finish_.clear();
      done_at_finish_.insert(seen.begin(), seen.end());
      done_at_finish_.insert(static_cast<int>(done_at_work_.size()));
      done_at_work_.push_back(seen);
      if ((role & PDLQ_ROLE_FENCE) != 0) done_at_trigger = seen;
    }
  }

  [[nodiscard]] bool works_after(size_t launch, int earlier) const {
    return done_at_work_[launch].contains(earlier);
  }
  [[nodiscard]] bool ends_after_everything() const {
    return done_at_finish_.size() == done_at_work_.size() + 1;
  }

 private:
  std::vector<std::set<int>> done_at_work_;
  std::set<int> done_at_finish_;
};

TEST(Ordering, TheModelRejectsAChainWithoutItsSyncFenceOrJoin) {
  EXPECT_FALSE(Ordering({kMiddle, kLast}).works_after(0, Ordering::kCaller));
  EXPECT_FALSE(Ordering({kFirst & ~uint32_t{PDLQ_ROLE_FENCE}, kLast}).works_after(1, Ordering::kCaller));
  EXPECT_FALSE(Ordering({kFirst, PDLQ_ROLE_ATTRIBUTE}).ends_after_everything());
}

Group random_group(std::mt19937& random) {
  static const int32_t kSizes = 0;
  static float amax = 0;
  constexpr std::array<pdlq_recipe_options, 5> kRecipes = {
      {{}, {.block = PDLQ_BLOCK_128X128}, kByRow, kDynamic, {.format = PDLQ_FORMAT_NVFP4}}};
  constexpr std::array kRows = {0, 1, 300, 20000};
  GroupBuilder builder;
  for (auto left = random() % (random() % 20 == 0 ? 900 : 9); left > 0; --left) {
    pdlq_tensor& tensor =
        builder.add(kRows[random() % kRows.size()], 1024, kRecipes[random() % kRecipes.size()]);
    if (random() % 5 == 0) {
      tensor.offsets = &kSizes;
      tensor.segments = 1;
    }
    if (!tensor.recipe->recipe.has_whole_scale()) continue;
    if (random() % 3 == 0) tensor.amax = &amax;
    if (random() % 3 == 0) {
      tensor.given_amax = &amax;
    } else {
      tensor.share_id = static_cast<int64_t>(random() % 2 * (random() % 40));
    }
  }
  return builder.build();
}

// Launches that touch one amax are ordered, unless both only clear it, add to it or read it.
void expect_amaxes_ordered(const Group& group, const Schedule& schedule, const Ordering& ordering) {
  std::map<uint32_t, std::set<size_t>> users;
  for (size_t index = 0; index < schedule.launches.size(); ++index) {
    const Launch& launch = schedule.launches[index];
    for (const Member& member : schedule.members_of(launch)) {
      const Item& item = group.items[member.item];
      if (needs_clear(item)) users[item.dynamic ? item.family : member.item].insert(index);
      EXPECT_LE(member.family.first + member.family.count, launch.ctas);
    }
  }
  for (const auto& [family, launches] : users) {
    std::string steps;
    for (const size_t launch : launches) {
      const Pass pass = schedule.launches[launch].kernel.pass();
      steps += std::to_string(static_cast<int>(pass));
      for (const size_t earlier : launches) {
        EXPECT_TRUE(earlier >= launch || schedule.launches[earlier].kernel.pass() == pass ||
                    ordering.works_after(launch, static_cast<int>(earlier)));
      }
    }
    EXPECT_THAT(steps, testing::MatchesRegex("3|1+(3|2*0*)"))
        << "one cluster; or clears, then one launch for both or amaxes before casts";
  }
}

TEST(Ordering, EveryLaunchLiesBetweenTheCallersKernels) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Group group = random_group(random);
    const Policy policy = {.fuses = group.items.size() > 100 || random() % 2 == 0,
                           .tables_in_memory = seed % 5 == 0};
    const Schedule schedule = make_schedule(group, policy);
    const uint32_t flags = (random() % 4 == 0 ? PDLQ_FLAG_NO_PDL : 0) |
                           (random() % 4 == 0 ? PDLQ_FLAG_TRIGGER_LAST : 0) |
                           (random() % 4 == 0 ? PDLQ_FLAG_SKIP_SYNC : 0);
    const std::vector<uint32_t> roles = all_roles(schedule, flags);
    const Ordering ordering(roles);
    EXPECT_TRUE(ordering.ends_after_everything());
    EXPECT_TRUE(roles.empty() || (flags & PDLQ_FLAG_TRIGGER_LAST) != 0 ||
                (roles.back() & PDLQ_ROLE_TRIGGER) == 0);
    for (size_t index = 0; index < roles.size(); ++index) {
      const Launch& launch = schedule.launches[index];
      const bool may_skip = (flags & PDLQ_FLAG_SKIP_SYNC) != 0 && group.workspace_bytes == 0;
      EXPECT_TRUE(may_skip || ordering.works_after(index, Ordering::kCaller));
      EXPECT_GT(launch.ctas, 0U);
      const Header header = header_of(launch, 0);
      const size_t last_job = header.jobs_offset + size_t{header.tensors - 1} * header.job_bytes;
      EXPECT_TRUE(policy.tables_in_memory || last_job + sizeof(Job) <= kMostTableBytes);
    }
    expect_amaxes_ordered(group, schedule, ordering);
  }
}

}  // namespace
}  // namespace pdlq
