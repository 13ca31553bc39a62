// The stated limits, and failed allocations.
#include "api/heap.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EACH_BACKEND(Limits);

bool heap_is_counted() { return heap().bytes_requested > 0; }

TEST_P(Limits, PastOneTheRefusalAllocatesOnlyItsMessage) {
  if (!heap_is_counted()) GTEST_SKIP() << "operator new belongs to the sanitizer";
  const Group group({{.recipe = {.block = PDLQ_BLOCK_TENSOR}, .split = Split::kOffsets, .sizes = {1}}});
  Job job(group, backend());
  const auto expect_immediate = [&](const pdlq_tensor& t, std::int64_t count, std::int64_t size,
                                    const char* word) {
    const auto n = static_cast<std::size_t>(count);
    const auto bytes = static_cast<std::size_t>(size);
    pdlq_plan* plan = nullptr;
    const std::int64_t before = heap().bytes_requested;
    EXPECT_TRUE(
        refused(pdlq_quantize_group(job.context, &t, n, bytes, &job.options, sizeof job.options), {word}));
    EXPECT_TRUE(refused(pdlq_plan_create(job.context, &t, n, bytes, nullptr, 0, &plan), {word}));
    EXPECT_LT(heap().bytes_requested - before, 8192) << word;
  };
  const pdlq_tensor valid = job.tensors[0];
  const auto with = [&valid](std::int64_t pdlq_tensor::* field, std::int64_t value) {
    pdlq_tensor t = valid;
    t.rows = 1 << 20;
    t.*field = value;
    return t;
  };
  expect_immediate(valid, PDLQ_MAX_TENSORS + 1, sizeof valid, "count");
  expect_immediate(valid, -1, sizeof valid, "count");
  expect_immediate(valid, 1, PDLQ_MAX_STRUCT_SIZE + 4, "size");
  expect_immediate(with(&pdlq_tensor::rows, PDLQ_MAX_EXTENT + 1), 1, sizeof valid, "rows");
  expect_immediate(with(&pdlq_tensor::cols, (PDLQ_MAX_ELEMENTS >> 20) + 1), 1, sizeof valid, "cols");
  expect_immediate(with(&pdlq_tensor::input_stride, (PDLQ_MAX_SPAN >> 20) + 1), 1, sizeof valid,
                   "input_stride");
  expect_immediate(with(&pdlq_tensor::segments, PDLQ_MAX_SEGMENTS + 1), 1, sizeof valid, "segments");
  EXPECT_TRUE(same(group, job.read(), group.image()));
}

TEST_P(Limits, TheLargestShapesAreAccepted) {
  for (const std::int64_t rows : {PDLQ_MAX_EXTENT, PDLQ_MAX_ELEMENTS / PDLQ_MAX_EXTENT}) {
    const pdlq_tensor t = {.recipe = handle_of({}),
                           .input_type = PDLQ_TYPE_BF16,
                           .rows = rows,
                           .cols = PDLQ_MAX_ELEMENTS / rows,
                           .input_stride = PDLQ_MAX_SPAN / rows};
    pdlq_sizes sizes = {};
    require(pdlq_output_sizes(&t, sizeof t, &sizes, sizeof sizes));
    EXPECT_EQ(sizes.codes_bytes, PDLQ_MAX_ELEMENTS);
    EXPECT_EQ(sizes.scales_bytes, PDLQ_MAX_ELEMENTS / 32);
    std::vector<Launch> launches;
    require(
        pdlq_describe_group(context_of(backend()), &t, 1, sizeof t, nullptr, 0, collect_launch, &launches));
    EXPECT_FALSE(launches.empty());
  }
}

TEST_P(Limits, TheMostSegmentsAreExact) {
  Case c = simple_case({}, PDLQ_MAX_SEGMENTS, 8);
  const Result whole = quantize({c});
  c.split = Split::kOffsets;
  for (std::int32_t end = 1; end <= PDLQ_MAX_SEGMENTS; ++end) c.sizes.push_back(end);
  const Result split = quantize({c});
  EXPECT_TRUE(split.bytes(kCodes) == whole.bytes(kCodes));
  EXPECT_TRUE(split.bytes(kScales) == whole.bytes(kScales));
}

// Fails the call's first allocation, then its second, and so on. Returns how many calls that made fail.
int fail_each_allocation(const std::function<pdlq_status()>& call) {
  int failures = 0;
  for (std::int64_t successes = 0;; ++successes) {
    heap().successes_before_failure = successes;
    const pdlq_status status = call();
    const bool injected = heap().successes_before_failure.exchange(-1) < 0;
    EXPECT_TRUE(status == PDLQ_OK || (injected && status == PDLQ_ERROR_OUT_OF_MEMORY))
        << pdlq_status_name(status) << " after " << successes << " allocations: " << pdlq_last_error();
    if (!injected) return failures;
    failures += status == PDLQ_OK ? 0 : 1;
  }
}

TEST_P(Limits, AFailedAllocationGivesAStatusLeaksNothingAndLeavesHandlesUsable) {
  if (!heap_is_counted()) GTEST_SKIP() << "operator new belongs to the sanitizer";
  const Case dynamic = {.recipe = {.format = PDLQ_FORMAT_NVFP4},
                        .rows = 9,
                        .cols = 40,
                        .split = Split::kOffsets,
                        .sizes = {2, 9},
                        .amax = true,
                        .share_id = 1,
                        .decoded_type = PDLQ_TYPE_BF16};
  const Group group({dynamic, simple_case({}, 512, 1024), dynamic});
  const Bytes expected = run_on_cpu(group);
  Job job(group, backend());
  job.run();  // CUDA loads its kernels now, since its own allocations are not ours to fail.
  const Stream stream(backend());
  job.options.stream = stream.get();
  job.options.flags = PDLQ_FLAG_CHECK;

  const std::function<pdlq_status()> use_everything = [&job] {
    pdlq_context* context = nullptr;
    pdlq_recipe* recipe = nullptr;
    pdlq_plan* plan = nullptr;
    pdlq_status status = pdlq_context_create(nullptr, 0, &context);
    if (status == PDLQ_OK) status = pdlq_recipe_create(nullptr, 0, &recipe);
    if (status == PDLQ_OK)
      status = pdlq_plan_create(job.context, job.tensors.data(), 3, sizeof(pdlq_tensor), nullptr, 0, &plan);
    if (status == PDLQ_OK) status = job.quantize();
    if (status == PDLQ_OK) status = job.dequantize();
    pdlq_plan_destroy(plan);
    pdlq_recipe_destroy(recipe);
    pdlq_context_destroy(context);
    return status;
  };
  EXPECT_GT(fail_each_allocation(use_everything), 3);
  const std::int64_t live = heap().live_blocks;  // The first round has filled whatever the library keeps.
  fail_each_allocation(use_everything);
  EXPECT_EQ(heap().live_blocks, live);
  stream.wait();
  EXPECT_TRUE(same(group, job.run(), expected));
}

}  // namespace
}  // namespace pdlq::test
