// Streams, graphs and threads. The tests link a CUDA runtime of their own, as PyTorch does.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <thread>

#include "gpu/neighbours.h"
#include "support/fixtures.h"

namespace pdlq::test {
namespace {

class Streams : public OnGpu, public testing::WithParamInterface<Way> {};
INSTANTIATE_TEST_SUITE_P(, Streams, testing::ValuesIn(every_way()),
                         [](const auto& way) { return name_of(way.param); });

using Runtime = OnGpu;

// A dynamic scale, a shared one, a given one, segments and dequantizing, whose values follow `variant`.
std::vector<Case> assorted(std::int32_t variant = 0) {
  const auto seed = static_cast<std::uint64_t>(variant);
  const float amax = variant == 0 ? 100 : 1;
  return {{.rows = 16, .cols = 512, .seed = seed, .decoded_type = PDLQ_TYPE_BF16},
          {.recipe = kPerTensor, .rows = 9, .cols = 300, .values = {amax, 0.25}, .amax = true},
          {.recipe = kPerTensor, .rows = 9, .cols = 300, .values = {0.5}, .share_id = 1},
          {.recipe = {.format = PDLQ_FORMAT_NVFP4}, .rows = 9, .cols = 300, .values = {amax}, .share_id = 1},
          {.recipe = kPerTensor,
           .rows = 9,
           .cols = 128,
           .values = {amax, 1},
           .given_scale = {amax / 64},
           .amax = true},
          {.rows = 64, .cols = 256, .split = Split::kCounts, .sizes = {3 + variant, 32 - (20 * variant)}},
          {.recipe = kPerTensor,
           .rows = 64,
           .cols = 256,
           .split = Split::kOffsets,
           .sizes = {30 * variant, 60 - variant}}};
}

std::function<void()> starter(Job& job, const Way& way, const Stream& stream) {
  std::function<void()> work = job.prepare(way, stream);
  if (!way.graph) return work;
  return [work, replay = stream.capture(work)] { replay(); };  // `work` keeps the plan alive.
}

TEST_P(Streams, ACallReturnsAtOnceAndAllItsWorkWaitsOnTheStream) {
  const Group group(assorted());
  Job job(group, Backend::kCuda);
  const Stream stream(Backend::kCuda);
  const auto start = starter(job, GetParam(), stream);
  void* mapped = nullptr;
  require_cuda(cudaHostAlloc(&mapped, sizeof(int), cudaHostAllocMapped));
  const std::shared_ptr<void> owner(mapped, cudaFreeHost);
  auto* released = static_cast<volatile int*>(mapped);

  hold(stream.get(), 0);  // CUDA may wait for the device when it first loads a kernel.
  start();
  stream.wait();
  job.write(group.image());

  *released = 0;
  hold(stream.get(), 500'000, released);
  start();
  const Bytes early = download(Backend::kCuda, job.base(), group.image().size());
  EXPECT_EQ(cudaStreamQuery(static_cast<cudaStream_t>(stream.get())), cudaErrorNotReady) << "the call waited";
  *released = 1;
  stream.wait();
  EXPECT_TRUE(same(group, early, group.image()));
  EXPECT_TRUE(same(group, job.read(), run_on_cpu(group)));
}

TEST_P(Streams, EachRunFollowsNewInputsScalesAndSizes) {
  const std::array<Group, 2> groups = {Group(assorted(0)), Group(assorted(1))};
  Job job(groups[0], Backend::kCuda);
  const Stream stream(Backend::kCuda);
  const auto start = starter(job, GetParam(), stream);
  for (const std::size_t variant : {0U, 1U, 0U}) {
    // The workspace keeps what the last run left in it: an amax of 100 must not outlive its run.
    const Group& group = groups[variant];
    copy(Backend::kCuda, job.base(), group.image().data(),
         static_cast<std::size_t>(group.workspace().offset));
    start();
    stream.wait();
    EXPECT_TRUE(same(group, job.read(), run_on_cpu(group))) << "variant " << variant;
  }
}

TEST_P(Streams, CallsInARowShareOneWorkspace) {
  const std::array<Group, 2> groups = {Group(assorted(0)), Group(assorted(1))};
  Job first(groups[0], Backend::kCuda);
  Job second(groups[1], Backend::kCuda);
  second.options.workspace = first.options.workspace;
  Way way = GetParam();
  way.flags = PDLQ_FLAG_TRIGGER_LAST;
  const Stream stream(Backend::kCuda);
  const std::array starts = {starter(first, way, stream), starter(second, way, stream)};
  hold(stream.get(), 1000);
  for (std::size_t call = 0; call < 6; ++call) starts[call % 2]();
  stream.wait();
  EXPECT_TRUE(same(groups[0], first.read(), run_on_cpu(groups[0])));
  EXPECT_TRUE(same(groups[1], second.read(), run_on_cpu(groups[1])));
}

TEST_P(Streams, AGraphOrPlanKeepsNoReferenceToTheDescriptors) {
  Random random(31);
  std::vector<Case> cases = assorted();
  cases.insert(cases.end(), 200, tidy_case(random, {}, 4));
  for (Case& c : cases) c.decoded_type = 0;
  const Group group(cases);
  Job job(group, Backend::kCuda);
  const Stream stream(Backend::kCuda);
  const auto start = starter(job, GetParam(), stream);
  const bool deferred = GetParam().graph || GetParam().plan;
  if (!deferred) {
    hold(stream.get(), 2000);
    start();
  }
  std::ranges::fill(job.tensors, pdlq_tensor{});
  const Group other(random_group(random, 100, 4));  // Another call reuses whatever the library stages in.
  Job(other, Backend::kCuda).run();
  if (deferred) start();
  stream.wait();
  EXPECT_TRUE(same(group, job.read(), run_on_cpu(group)));
}

TEST_F(Runtime, ASharedAmaxMaySpanLaunches) {
  std::vector<Case> cases(900);
  for (std::size_t t = 0; t < cases.size(); ++t) {
    cases[t] = {.recipe = kPerTensor, .rows = 2, .cols = 128, .seed = t, .share_id = t % 5 == 0 ? 1 : 2};
  }
  EXPECT_TRUE(gpu_equals_cpu(Group(cases)));
}

TEST_F(Runtime, AGraphHoldsTheDescribedKernelsAndNothingElse) {
  const Group group(assorted());
  Job job(group, Backend::kCuda);
  const Stream stream(Backend::kCuda);
  auto* raw = static_cast<cudaStream_t>(stream.get());
  job.options.stream = raw;
  for (const std::int32_t schedule : kSchedules) {
    job.options.schedule = schedule;
    cudaGraph_t graph = nullptr;
    require_cuda(cudaStreamBeginCapture(raw, cudaStreamCaptureModeGlobal));
    EXPECT_EQ(job.quantize(), PDLQ_OK) << pdlq_last_error();
    require_cuda(cudaStreamEndCapture(raw, &graph));
    std::size_t nodes = 0;
    require_cuda(cudaGraphGetNodes(graph, nullptr, &nodes));
    EXPECT_EQ(nodes, job.describe().size()) << "schedule " << schedule;
    require_cuda(cudaGraphDestroy(graph));
  }
}

TEST_F(Runtime, AFreshThreadMayUseEachKindOfStreamInItsFirstCall) {
  const Group group(assorted());
  const Bytes expected = run_on_cpu(group);
  Job job(group, Backend::kCuda);
  const Stream own(Backend::kCuda);
  for (void* stream : std::array<void*, 4>{nullptr, cudaStreamLegacy, cudaStreamPerThread, own.get()}) {
    job.write(group.image());
    job.options.stream = stream;
    std::thread([&job] {
      EXPECT_EQ(job.quantize(), PDLQ_OK) << pdlq_last_error();
      EXPECT_EQ(job.dequantize(), PDLQ_OK) << pdlq_last_error();
      EXPECT_EQ(cudaStreamSynchronize(static_cast<cudaStream_t>(job.options.stream)), cudaSuccess);
    }).join();
    EXPECT_TRUE(same(group, job.read(), expected)) << "stream " << stream;
  }
}

TEST_F(Runtime, AnUnrelatedCudaErrorIsNeitherBorrowedNorCleared) {
  const Group group({simple_case({}, 16, 512)});
  Job job(group, Backend::kCuda);
  ASSERT_EQ(cudaSetDevice(9999), cudaErrorInvalidDevice);
  EXPECT_EQ(job.quantize(), PDLQ_OK) << pdlq_last_error();
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
  require_cuda(cudaDeviceSynchronize());
  EXPECT_TRUE(same(group, job.read(), run_on_cpu(group)));
}

TEST_F(Runtime, AFailedLaunchGivesAStatusAndLeavesTheHandlesUsable) {
  const Group group(assorted());
  Job job(group, Backend::kCuda);
  const Stream stream(Backend::kCuda);
  auto* raw = static_cast<cudaStream_t>(stream.get());
  job.options.stream = raw;
  require_cuda(cudaStreamBeginCapture(raw, cudaStreamCaptureModeGlobal));
  EXPECT_NE(cudaStreamSynchronize(raw), cudaSuccess);  // This spoils the capture, so every launch fails.
  EXPECT_TRUE(refused(job.quantize(), {}, PDLQ_ERROR_CUDA));
  cudaGraph_t graph = nullptr;
  EXPECT_NE(cudaStreamEndCapture(raw, &graph), cudaSuccess);
  cudaGetLastError();
  EXPECT_TRUE(same(group, job.run(), run_on_cpu(group)));
}

// So many tensors that a plan needs device memory.
Group many_dynamic_tensors() { return Group(std::vector(100, simple_case(kPerTensor, 2, 128))); }

TEST_F(Runtime, HandlesMayComeAndGoDuringACapture) {
  const Group group = many_dynamic_tensors();
  Job job(group, Backend::kCuda);
  const Stream stream(Backend::kCuda);
  Plan kept;
  stream.capture([&] {
    const Context context = make_context({.device_kind = PDLQ_DEVICE_CUDA});
    Plan dropped;
    require(job.create_plan(dropped));
    require(job.create_plan(kept));
    const pdlq_call_options options = {.stream = stream.get()};
    require(pdlq_plan_run(kept.get(), &options, sizeof options));
  })();
  stream.wait();
  EXPECT_TRUE(same(group, job.read(), run_on_cpu(group)));
}

TEST_F(Runtime, APlanOnAFullDeviceGivesAStatusAndLeavesTheHandlesUsable) {
  Case widest = simple_case(kPerTensor, 1, 1);
  widest.split = Split::kOffsets;
  widest.sizes.assign(PDLQ_MAX_SEGMENTS, 1);
  const Group group(std::vector(20, widest));
  Job job(group, Backend::kCuda);
  std::vector<std::shared_ptr<void>> ballast;
  for (std::size_t bytes = std::size_t{1} << 36; bytes >= 1U << 21; bytes /= 2) {
    for (void* memory = nullptr; cudaMalloc(&memory, bytes) == cudaSuccess;)
      ballast.emplace_back(memory, cudaFree);
  }
  cudaGetLastError();
  Plan plan;
  EXPECT_TRUE(refused(job.create_plan(plan), {"device memory"}, PDLQ_ERROR_OUT_OF_MEMORY));
  ballast.clear();
  EXPECT_TRUE(same(group, job.run({.plan = true}), run_on_cpu(group)));
}

TEST_F(Runtime, CheckRefusesAPointerToHostMemory) {
  const Group group({simple_case({}, 4, 128), simple_case({}, 4, 128)});
  Job job(group, Backend::kCuda);
  const Job on_host(group, Backend::kCpu);
  job.tensors[1].scales = on_host.tensors[1].scales;
  job.options.flags = PDLQ_FLAG_CHECK;
  Plan plan;
  EXPECT_TRUE(refused(job.create_plan(plan), {"tensors[1]", "scales"}));
  ASSERT_FALSE(HasFailure()) << "a launch would now spoil the CUDA context for every later test";
  EXPECT_TRUE(refused(job.quantize(), {"tensors[1]", "scales"}));
  EXPECT_TRUE(same(group, job.read(), group.image()));
}

TEST_F(Runtime, CheckRefusesDeviceMemoryOnACpuContext) {
  const Group group({simple_case({}, 4, 128), simple_case({}, 4, 128)});
  Job job(group, Backend::kCpu);
  const Job on_device(group, Backend::kCuda);
  job.tensors[1].scales = on_device.tensors[1].scales;
  job.options.flags = PDLQ_FLAG_CHECK;
  EXPECT_TRUE(refused(job.quantize(), {"tensors[1]", "scales", "host memory"}));
  EXPECT_TRUE(same(group, job.read(), group.image()));
}

TEST_F(Runtime, TheCurrentDeviceIsLeftAsItWas) {
  int devices = 0;
  require_cuda(cudaGetDeviceCount(&devices));
  if (devices < 2) GTEST_SKIP() << "needs two CUDA devices";
  const Group group({simple_case({}, 16, 512)});
  Job job(group, Backend::kCuda);
  require_cuda(cudaSetDevice(1));
  EXPECT_EQ(job.quantize(), PDLQ_OK) << pdlq_last_error();
  int current = -1;
  require_cuda(cudaGetDevice(&current));
  EXPECT_EQ(current, 1);
  require_cuda(cudaSetDevice(0));
  require_cuda(cudaDeviceSynchronize());
  EXPECT_TRUE(same(group, job.read(), run_on_cpu(group)));
}

}  // namespace
}  // namespace pdlq::test
