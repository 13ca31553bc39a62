// Drivers, CUDA contexts and errors that no test machine has at hand.
#include <gtest/gtest.h>

#include <string>

#include "runtime/fake_runtime.h"
#include "support/backend.h"
#include "support/recipes.h"

namespace pdlq::test {
namespace {

constexpr pdlq_context_options kCuda = {.device_kind = PDLQ_DEVICE_CUDA};

class Devices : public testing::Test {
 protected:
  void TearDown() override { runtime = {}; }

  void fail_next_call(cudaError_t error) {
    runtime.failure = error;
    runtime.successes_before_failure = 0;
  }

  // Nothing reads these.
  static void* buffer(std::uintptr_t index) { return reinterpret_cast<void*>(index << 30); }

  // A row is staged in shared memory.
  static pdlq_tensor row_of(std::int64_t cols) {
    return {
        handle_of({.block = PDLQ_BLOCK_ROW}), buffer(1), PDLQ_TYPE_BF16, 1, cols, 0, buffer(2), buffer(3)};
  }

  pdlq_status quantize(const pdlq_tensor& tensor) {
    return pdlq_quantize_group(context.get(), &tensor, 1, sizeof tensor, nullptr, 0);
  }

  FakeRuntime& runtime = fake_runtime();
  Context context = make_context(kCuda);
};

bool holds(const std::string& text, const std::string& words) {
  return text.find(words) != std::string::npos;
}

TEST_F(Devices, AnOldDriverIsReportedWithBothVersions) {
  const std::string versions = "supports CUDA 11.8, and pdlquant was built with CUDA " +
                               std::to_string(CUDART_VERSION / 1000) + "." +
                               std::to_string(CUDART_VERSION % 1000 / 10);
  runtime.driver_version = 11080;
  for (const cudaError_t error : {cudaErrorInsufficientDriver, cudaErrorUnsupportedPtxVersion}) {
    pdlq_context* refused = nullptr;
    fail_next_call(error);
    EXPECT_EQ(pdlq_context_create(&kCuda, sizeof kCuda, &refused), PDLQ_ERROR_NO_DEVICE);
    EXPECT_PRED2(holds, pdlq_last_error(), versions);
  }

  std::string logged;
  const auto remember = [](std::int32_t, const char* message, void* text) {
    *static_cast<std::string*>(text) = message;
  };
  require(pdlq_set_log_callback(PDLQ_LOG_ERROR, remember, &logged));
  fail_next_call(cudaErrorInsufficientDriver);
  EXPECT_FALSE(has_gpu());
  require(pdlq_set_log_callback(PDLQ_LOG_OFF, nullptr, nullptr));
  EXPECT_PRED2(holds, logged, versions);
}

TEST_F(Devices, AMissingDriverIsNotCalledOld) {
  pdlq_context* refused = nullptr;
  runtime.driver_version = 0;
  fail_next_call(cudaErrorInsufficientDriver);
  EXPECT_EQ(pdlq_context_create(&kCuda, sizeof kCuda, &refused), PDLQ_ERROR_NO_DEVICE);
  EXPECT_PRED2(holds, pdlq_last_error(), "No NVIDIA driver is installed");
}

TEST_F(Devices, OnlyAStickyErrorSaysThatTheProcessMustRestart) {
  for (const cudaError_t error : {cudaErrorIllegalAddress, cudaErrorLaunchFailure, cudaErrorInvalidValue}) {
    fail_next_call(error);
    EXPECT_EQ(quantize(row_of(128)), PDLQ_ERROR_CUDA);
    EXPECT_EQ(holds(pdlq_last_error(), "until the process is restarted"), error != cudaErrorInvalidValue)
        << pdlq_last_error();
  }
}

TEST_F(Devices, EachNewCudaContextGetsTheLimitsOnSharedMemoryOnceItNeedsThem) {
  pdlq_tensor wide = row_of(32768);
  wide.rows = 512;  // fewer would stay in registers
  pdlq_plan* created = nullptr;
  require(pdlq_plan_create(context.get(), &wide, 1, sizeof wide, nullptr, 0, &created));
  const Plan plan(created, pdlq_plan_destroy);
  const auto raises_limits = [&](const std::function<pdlq_status()>& call) {
    runtime.raised_limits = 0;
    require(call());
    return runtime.raised_limits > 0;
  };
  const auto call = [&] { return quantize(wide); };
  const auto run = [&] { return pdlq_plan_run(plan.get(), nullptr, 0); };
  std::size_t shared_bytes = 0;
  runtime.on_launch = [&](const cudaLaunchConfig_t& config, const void*, const void*) {
    shared_bytes = config.dynamicSmemBytes;
  };
  EXPECT_FALSE(raises_limits(call));
  ASSERT_GT(shared_bytes, 48U << 10);

  // The library remembers every id, so a repeated test needs new ones.
  static std::uint64_t last_id = 1;
  runtime.current_context = ++last_id;
  EXPECT_FALSE(raises_limits([&] { return quantize(row_of(128)); }));
  EXPECT_TRUE(raises_limits(call));
  EXPECT_FALSE(raises_limits(run));
  runtime.current_context = ++last_id;
  EXPECT_TRUE(raises_limits(run));
  runtime.current_context = 1;
  EXPECT_FALSE(raises_limits(call));

  // With the kernel's own lists of segments, less than 48 KB is too much.
  pdlq_tensor experts = row_of(256);
  experts.rows = 160;  // enough for clusters, whose CTAs ask for more than they use
  const std::int32_t unread = 0;
  experts.recipe = handle_of({.transposed = PDLQ_TRANSPOSED_ALSO});
  experts.transposed_codes = buffer(4);
  experts.transposed_scales = buffer(5);
  experts.offsets = &unread;
  experts.segments = 1;
  runtime.current_context = ++last_id;
  EXPECT_TRUE(raises_limits([&] { return quantize(experts); }));
  EXPECT_LT(shared_bytes, 48U << 10);
}

}  // namespace
}  // namespace pdlq::test
