#include <gtest/gtest.h>

#include <random>

#include "check/sizes.h"
#include "cpu/backend.h"
#include "groups.h"

namespace pdlq {
namespace {

constexpr int kRows = 37;
constexpr int kCols = 1302;

// Codes, scales and the dequantized values, one after another.
std::vector<uint8_t> round_trip(cpu::Isa isa, const pdlq_recipe_options& options, int32_t type) {
  std::mt19937 random(static_cast<uint32_t>(type));
  std::vector<uint16_t> input(size_t{2} * kRows * kCols);
  for (uint16_t& half : input)
    half = static_cast<uint16_t>(random() % 500 == 0 ? random() : (random() & 0x8FFFU) | 0x3000U);

  GroupBuilder builder;
  builder.add(kRows, kCols, options).input_type = type;
  Group group = builder.build();
  const pdlq_sizes sizes = output_sizes(group);
  std::vector<uint8_t> bytes(static_cast<size_t>(sizes.scales_bytes + sizes.codes_bytes) +
                             sizeof(float) * kRows * kCols);
  std::vector<uint8_t> workspace(group.workspace_bytes);
  float global_scale = 0;
  Job& job = group.items[0].job;
  job.values = reinterpret_cast<uint8_t*>(input.data());
  job.plain.scales = bytes.data();
  job.plain.codes = job.plain.scales + sizes.scales_bytes;
  job.global_scale = &global_scale;
  group.bind_workspace(workspace.data());
  cpu::run(group, 1, isa);

  group.operation = Operation::kDequantize;
  group.items[0].dynamic = false;
  job.values = job.plain.codes + sizes.codes_bytes;
  cpu::run(group, 1, isa);
  return bytes;
}

class EveryIsa : public testing::TestWithParam<cpu::Isa> {};

TEST_P(EveryIsa, GivesTheBaselinesBytes) {
  if (GetParam() > cpu::best_isa()) GTEST_SKIP() << "this processor lacks the instructions";
  for (int32_t format = PDLQ_FORMAT_FP8; format <= PDLQ_FORMAT_NVFP4; ++format) {
    for (int32_t type = PDLQ_TYPE_BF16; type <= PDLQ_TYPE_FP32; ++type) {
      for (int32_t prologue = PDLQ_PROLOGUE_NONE;
           prologue <= (format == PDLQ_FORMAT_NVFP4 ? PDLQ_PROLOGUE_SWIGLU : PDLQ_PROLOGUE_RMSNORM);
           ++prologue) {
        const pdlq_recipe_options options = {.format = format,
                                             .numerics = format == PDLQ_FORMAT_FP8 ? type - 1 : 0,
                                             .nonfinite = (type + prologue) % 2,
                                             .prologue = prologue};
        EXPECT_TRUE(round_trip(GetParam(), options, type) == round_trip(cpu::Isa::kBaseline, options, type))
            << "format " << format << ", type " << type << ", prologue " << prologue;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, EveryIsa, testing::Values(cpu::Isa::kAvx2, cpu::Isa::kAvx512),
                         [](const auto& instance) {
                           return instance.param == cpu::Isa::kAvx2 ? "avx2" : "avx512";
                         });

}  // namespace
}  // namespace pdlq
