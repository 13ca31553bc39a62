// What a kernel finds in its table, and what the index finds in the table of variants.
#include "schedule/table.h"

#include <gtest/gtest.h>

#include "check/operands.h"
#include "groups.h"
#include "schedule/candidates.h"
#include "schedule/planner.h"

namespace pdlq {
namespace {

TEST(Tables, OneLaunchClearsTheWordsOfManyTensors) {
  for (const size_t count : {2, 3, 60, 66, 67, 512, 890}) {
    std::vector<float> amaxes(count);
    GroupBuilder builder;
    for (size_t index = 0; index < count; ++index)
      builder.add(64, 4096, {.block = PDLQ_BLOCK_TENSOR}).amax = index % 3 == 0 ? &amaxes[index] : nullptr;
    Group group = builder.build();
    std::vector<Magnitude> workspace(group.workspace_bytes / sizeof(Magnitude));
    group.bind_workspace(workspace.data());
    const Schedule schedule = make_schedule(group, {});
    const Launch& clear = schedule.launches.front();
    ASSERT_EQ(clear.kernel.pass(), Pass::kClear);
    ASSERT_EQ(clear.tensors, count);

    std::vector<std::byte> table(kTableCapacities.at(static_cast<size_t>(clear.table)));
    const Header header = header_of(clear, 0);
    ASSERT_LE(header.jobs_offset + (count - 1) * header.job_bytes + sizeof(Job), table.size());
    write_table(group, schedule, clear, table.data());
    for (size_t index = 0; index < count; ++index) {
      const auto job = load_field<Job>(table.data(), header.jobs_offset + index * header.job_bytes);
      EXPECT_EQ(job.segment_count, 1);
      EXPECT_EQ(job.whole.amax, group.items[index].job.whole.amax);
      EXPECT_EQ(job.whole.joint_amax, group.items[index].job.whole.joint_amax);
      EXPECT_EQ(load_field<uint32_t>(table.data(), index * sizeof(uint32_t)), index);
    }
    EXPECT_EQ(load_field<uint32_t>(table.data(), count * sizeof(uint32_t)), clear.ctas);
  }
}

TEST(Candidates, AreTheVariantsThatServeASchemeInTheirOrder) {
  for (const Variant& variant : variants::kAll) {
    Options least{};
    for (size_t option = 0; option < kOptions; ++option)
      least[option] = static_cast<uint32_t>(std::countr_zero(variant.serves.values[option]));
    const auto scheme = std::bit_cast<Scheme>(least);

    std::vector<const Variant*> found;
    for (const Variant& each : variants_for(variant.pass, scheme)) found.push_back(&each);
    std::vector<const Variant*> serving;
    for (const Variant& each : variants::kAll) {
      if (each.pass == variant.pass && each.serves.contains(Serves::just(scheme))) serving.push_back(&each);
    }
    EXPECT_EQ(found, serving) << variant.name;
    EXPECT_EQ(std::ranges::count(found, &variant), 1) << variant.name;
  }
}

}  // namespace
}  // namespace pdlq
