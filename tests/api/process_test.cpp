// Living in someone else's process: limits, failed allocations, threads, fork, unloading, floating-point
// modes.
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <cstdlib>
#include <filesystem>
#include <future>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "api/heap.h"
#include "support/fixtures.h"
#include "support/library.h"

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EACH_BACKEND(Limits);
PDLQ_SUITE_ON_EVERY_SCHEDULE(Threads);

bool heap_is_counted() { return heap().bytes_requested > 0; }

// Large enough that the CPU backend shares it between threads.
Group large_group() { return Group({simple_case({}, 1024, 1024), simple_case({}, 300, 1000, 1)}); }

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

TEST_P(Threads, EightShareOneContextAndItsRecipes) {
  Random random = seeded(17);
  std::vector<Case> cases = random_group(random, 8, 60);
  cases.push_back(simple_case({}, 512, 1024));
  const Group group(cases);
  const Bytes expected = run_on_cpu(group);
  std::array<std::future<void>, 8> threads;
  for (std::size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::async(std::launch::async, [&, i] {
      Job job(group, backend());
      for (int round = 0; round < 3; ++round) {
        EXPECT_TRUE(same(group, job.run({.schedule = way().schedule, .plan = i % 2 == 0}), expected));
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST(Cpu, TheNumberOfThreadsDoesNotChangeTheBytes) {
  Random random(18);
  std::vector<Case> cases = random_group(random, 30);
  for (const Recipe& recipe :
       {Recipe{}, Recipe{.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO}}) {
    cases.push_back(simple_case(recipe, 1001, 1001));
  }
  const Group group(cases);
  const Bytes expected = run_on_cpu(group);
  Job job(group, Backend::kCpu);
  for (const std::int32_t threads : {1, 3, 16}) {
    const Context context = make_context({.cpu_threads = threads});
    job.context = context.get();
    EXPECT_TRUE(same(group, job.run(), expected)) << threads << " threads";
  }
}

TEST(Cpu, AContextWorksAfterFork) {
  if (kSanitized) GTEST_SKIP() << "sanitizers do not support new threads in the child of a threaded process";
  const Group group = large_group();
  const Context context = make_context({.cpu_threads = 4});
  Job job(group, Backend::kCpu);
  job.context = context.get();
  const Bytes expected = job.run();

  const pid_t child = fork();
  if (child == 0) {
    alarm(20);  // Waiting for threads that the child lacks is the fault to catch.
    _exit(job.run() == expected ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(same(group, job.run(), expected));
}

TEST(Cpu, TheCallersFloatingPointModeChangesNothingAndIsKept) {
#ifdef __SSE__
  Random random(19);
  std::vector<Case> cases = random_group(random, 60, 60);
  cases.push_back(simple_case({.format = PDLQ_FORMAT_MXFP8}, 1024, 1024));
  for (Case& c : cases) c.fill = Fill::kExtreme;
  const Group group(cases);
  const Bytes expected = run_on_cpu(group);
  Job job(group, Backend::kCpu);

  constexpr unsigned kFlushToZero = 0x8040;  // with denormals-are-zero
  constexpr unsigned kRoundTowardZero = 0x6000;
  constexpr unsigned kTrapOnInvalid = 0x80;
  constexpr unsigned kStickyFlags = 0x3F;
  const unsigned usual = _mm_getcsr();
  for (const unsigned change : {kFlushToZero, kRoundTowardZero, kTrapOnInvalid}) {
    const unsigned mode = (usual ^ change) & ~kStickyFlags;
    _mm_setcsr(mode);
    const Context context = make_context({.cpu_threads = 4});  // Its threads may inherit the mode.
    job.context = context.get();
    const Bytes& actual = job.run();
    const unsigned after = _mm_getcsr();
    _mm_setcsr(usual);
    EXPECT_EQ(after & ~kStickyFlags, mode);
    EXPECT_TRUE(same(group, actual, expected)) << "MXCSR " << mode;
  }
#else
  GTEST_SKIP() << "sets the mode through x86's MXCSR";
#endif
}

// The linked library can never unload, and has read its environment. A copy of its file starts afresh.
class FreshCopy : public testing::Test {
 protected:
  void SetUp() override {
    Dl_info linked = {};
    dladdr(pdlq_version(), &linked);
    std::filesystem::copy_file(linked.dli_fname, path);
  }
  void TearDown() override { unlink(path.c_str()); }

  std::string path = testing::TempDir() + "libpdlquant_copy_" + std::to_string(getpid()) + ".so";
};

TEST_F(FreshCopy, UnloadsAndLoadsAgain) {
  const Group group = large_group();
  const Bytes expected = run_on_cpu(group);
  for (int round = 0; round < 3; ++round) {
    Job job(group, Backend::kCpu);
    {
      const Library library(path, Backend::kCpu);
      library.quantize(job);
      job.tensors[0].rows = -1;
      EXPECT_THROW(library.quantize(job), std::runtime_error);  // The thread's last error must not pin it.
    }
    EXPECT_EQ(dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD), nullptr) << "still loaded in round " << round;
    EXPECT_TRUE(same(group, job.read(), expected));
  }
}

std::string printed_by_a_failure(const std::string& path) {
  const Group group({simple_case({}, 4, 128)});
  Job job(group, Backend::kCpu);
  job.tensors[0].rows = -1;
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  EXPECT_THROW(Library(path, Backend::kCpu).quantize(job), std::runtime_error);
  return testing::internal::GetCapturedStderr() + testing::internal::GetCapturedStdout();
}

TEST_F(FreshCopy, PrintsOnlyWhenPdlqLogAsks) {
  unsetenv("PDLQ_LOG");
  EXPECT_EQ(printed_by_a_failure(path), "");
  setenv("PDLQ_LOG", "error", 1);
  const std::string printed = printed_by_a_failure(path);
  unsetenv("PDLQ_LOG");
  EXPECT_NE(printed.find("tensors[0].rows"), std::string::npos) << printed;
}

}  // namespace
}  // namespace pdlq::test
