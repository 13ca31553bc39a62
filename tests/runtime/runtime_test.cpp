// The host side of the CUDA backend, without a GPU: what it hands to each launch, and what a failure leaves.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "api/heap.h"
#include "cuda/variants/entries.h"
#include "runtime/fake_runtime.h"
#include "schedule/table.h"
#include "schedule/variants.h"
#include "support/backend.h"
#include "support/recipes.h"

namespace pdlq::test {
namespace {

// Tensors whose buffers lie far apart, at addresses that nothing reads.
class Calls : public testing::Test {
 protected:
  void TearDown() override { fake_runtime() = {}; }

  template <class T = void>
  T* buffer() {
    return reinterpret_cast<T*>(last_address_ += 1U << 30);  // NOLINT(performance-no-int-to-ptr)
  }

  pdlq_tensor tensor(const Recipe& recipe, std::int64_t rows, std::int64_t cols) {
    pdlq_tensor t = {.recipe = handle_of(recipe),
                     .input = buffer(),
                     .input_type = PDLQ_TYPE_BF16,
                     .rows = rows,
                     .cols = cols};
    if (recipe.transposed != PDLQ_TRANSPOSED_ONLY) {
      t.codes = buffer();
      t.scales = buffer();
    }
    if (recipe.transposed != PDLQ_TRANSPOSED_NO) {
      t.transposed_codes = buffer();
      t.transposed_scales = buffer();
    }
    if (recipe.format == PDLQ_FORMAT_NVFP4) t.global_scale = buffer<float>();
    if (recipe.prologue == PDLQ_PROLOGUE_RMSNORM && has_whole_scale(recipe)) t.given_amax = buffer<float>();
    if (recipe.prologue == PDLQ_PROLOGUE_SWIGLU_BACKWARD) t.grad = buffer();
    return t;
  }

  [[nodiscard]] pdlq_status quantize(const std::vector<pdlq_tensor>& tensors, std::uint32_t flags = 0) {
    const pdlq_call_options options = {.workspace = buffer(), .workspace_bytes = 1U << 20, .flags = flags};
    return pdlq_quantize_group(context.get(), tensors.data(), tensors.size(), sizeof(pdlq_tensor), &options,
                               sizeof options);
  }

  static constexpr pdlq_context_options kCuda = {.device_kind = PDLQ_DEVICE_CUDA};
  Context context = make_context(kCuda);

 private:
  std::uintptr_t last_address_ = 0;
};

TableForm form_of(const void* kernel) {
  for (const Variant& variant : variants::kAll) {
    for (size_t form = 0; form < kTableForms; ++form) {
      if (cuda::entry_of(variant, static_cast<TableForm>(form)) == kernel)
        return static_cast<TableForm>(form);
    }
  }
  throw std::invalid_argument("no variant has this kernel");
}

// The bytes of table that the kernel's parameter holds.
std::size_t capacity_of(const void* kernel) {
  return kTableCapacities.at(static_cast<size_t>(form_of(kernel)));
}

bool takes_twins(const void* kernel) { return form_of(kernel) == TableForm::kTwins; }

TEST(Variants, HaveAKernelForEachFormOfTableThatTheyName) {
  for (const Variant& variant : variants::kAll) {
    for (size_t number = 0; number < kTableForms; ++number) {
      const auto form = static_cast<TableForm>(number);
      EXPECT_EQ(cuda::entry_of(variant, form) != nullptr, variant.tables.has(form)) << variant.name;
    }
  }
}

// Reads a parameter as its kernel does, and appends each job's input.
void collect_inputs(const cudaLaunchConfig_t& config, const void* kernel, const void* parameter,
                    std::vector<const void*>& inputs) {
  const Header& header = *static_cast<const Header*>(parameter);
  const auto* first = static_cast<const std::byte*>(parameter) + sizeof header;
  if (takes_twins(kernel)) {
    const Twins& twins = *reinterpret_cast<const Twins*>(first);
    EXPECT_EQ(header.tensors * twins.ctas, config.gridDim.x);
    for (std::size_t index = 0; index < header.tensors; ++index)
      inputs.push_back(twins.buffers.at(index).values);
    return;
  }
  const std::vector<std::byte> table(first, first + capacity_of(kernel));
  const auto job_at = [&](std::size_t index) { return header.jobs_offset + (index * header.job_bytes); };
  ASSERT_LE(job_at(header.tensors - 1) + sizeof(Job), table.size());
  std::vector<std::uint32_t> first_ctas(header.tensors + 1);
  std::memcpy(first_ctas.data(), table.data(), first_ctas.size() * sizeof first_ctas[0]);
  EXPECT_EQ(first_ctas.front(), 0U);
  EXPECT_EQ(first_ctas.back(), config.gridDim.x);
  for (std::size_t index = 0; index < header.tensors; ++index) {
    EXPECT_LT(first_ctas[index], first_ctas[index + 1]);
    Job job = {};
    std::memcpy(&job, &table[job_at(index)], sizeof job);
    inputs.push_back(job.values);
  }
}

TEST_F(Calls, EachKernelGetsATableThatFitsItAndHoldsEveryTensorOnce) {
  std::vector<const void*> launched;
  fake_runtime().on_launch = [&](const auto&... launch) { collect_inputs(launch..., launched); };
  for (const Recipe& recipe :
       {Recipe{}, Recipe{.block = PDLQ_BLOCK_ROW}, Recipe{.transposed = PDLQ_TRANSPOSED_ALSO},
        Recipe{.prologue = PDLQ_PROLOGUE_RMSNORM}}) {
    for (const std::int64_t rows : {16, 32, 16384}) {  // with 32 all are twins
      std::vector<pdlq_tensor> tensors;
      std::vector<const void*> given;
      while (tensors.size() < 600) {
        given.push_back(
            tensors.emplace_back(tensor(recipe, tensors.size() % 7 == 3 ? 32 : rows, 1024)).input);
        launched.clear();
        require(quantize(tensors));
        ASSERT_EQ(launched, given) << tensors.size() << " tensors of " << name_of(recipe);
      }
    }
  }
}

TEST_F(Calls, TwinsThatOverflowTheSmallTableShareAJob) {
  std::vector<pdlq_tensor> tensors;
  bool shared = false;
  fake_runtime().on_launch = [&](const cudaLaunchConfig_t&, const void* kernel, const void* parameter) {
    shared = takes_twins(kernel);
    if (!shared) return;
    const Twins& twins = *reinterpret_cast<const Twins*>(static_cast<const Header*>(parameter) + 1);
    EXPECT_EQ(twins.reciprocal, reciprocal_of(16 * 1024 / 4096));
    EXPECT_EQ(twins.job.reciprocal, reciprocal_of(1024 / kChunk));
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      EXPECT_EQ(twins.buffers.at(index).codes, tensors[index].codes);
      EXPECT_EQ(twins.buffers.at(index).scales, tensors[index].scales);
    }
  };
  for (const auto& [count, shares] : {std::pair{32U, false}, {40U, true}, {256U, true}, {257U, false}}) {
    while (tensors.size() < count) tensors.push_back(tensor({}, 16, 1024));
    require(quantize(tensors));
    EXPECT_EQ(shared, shares) << count << " tensors";
  }
}

TEST_F(Calls, APairHasAsManyCtasForEachAsTheLargerNeeds) {
  std::vector<pdlq_tensor> tensors = {tensor(kPerTensor, 1, 1024), tensor(kPerTensor, 200, 1024)};
  for (pdlq_tensor& each : tensors) {
    each.given_scale = static_cast<const float*>(each.scales);
    each.slots = buffer();
    each.slots_type = PDLQ_TYPE_INT64;
    each.slot_count = 512;
  }
  tensors[1].scales = buffer();
  int launches = 0;
  fake_runtime().on_launch = [&](const cudaLaunchConfig_t& config, const void* kernel,
                                 const void* parameter) {
    ++launches;
    ASSERT_EQ(form_of(kernel), TableForm::kPair);
    EXPECT_EQ(config.gridDim.x, 2 * 200 * 1024 / 2048);
    const auto* jobs = reinterpret_cast<const pdlq::Job*>(static_cast<const Header*>(parameter) + 1);
    EXPECT_EQ(jobs[0].values, tensors[0].input);
    EXPECT_EQ(jobs[1].values, tensors[1].input);
    EXPECT_EQ(jobs[0].plain.scales, nullptr);
    EXPECT_EQ(jobs[1].plain.scales, tensors[1].scales);
  };
  require(quantize(tensors));
  EXPECT_EQ(launches, 1);
}

TEST_F(Calls, EveryRecipeHasAKernelForEachTypeWidthAndSplit) {
  for (const Recipe& recipe : all_recipes()) {
    for (const std::int32_t type : {PDLQ_TYPE_BF16, PDLQ_TYPE_FP16, PDLQ_TYPE_FP32}) {
      for (const std::int64_t cols : {256, 260}) {
        pdlq_tensor whole = tensor(recipe, 32, cols);
        whole.input_type = type;
        std::vector<pdlq_tensor> forms(3, whole);
        if (recipe.prologue == PDLQ_PROLOGUE_RMSNORM) {
          forms[1].residual = forms[2].residual = buffer();
          forms[2].weight = buffer();
          forms[2].weight_type = type;
        } else {
          forms[1].offsets = forms[2].counts = buffer<std::int32_t>();
          forms[1].segments = forms[2].segments = 2;
        }
        for (const pdlq_tensor& form : forms) {
          fake_runtime().launches = 0;
          ASSERT_EQ(quantize({form}), PDLQ_OK) << name_of(recipe) << ": " << pdlq_last_error();
          ASSERT_GT(fake_runtime().launches, 0);
        }
      }
    }
  }
}

TEST_F(Calls, EachFailedCudaCallGivesAStatusLeaksNothingAndLeavesHandlesUsable) {
  FakeRuntime& runtime = fake_runtime();
  std::vector<pdlq_tensor> tensors;  // so many that a plan uploads its tables
  while (tensors.size() < 100) tensors.push_back(tensor(kPerTensor, 2, 128));
  const auto create_plan = [&](pdlq_plan** plan) {
    return pdlq_plan_create(context.get(), tensors.data(), tensors.size(), sizeof(pdlq_tensor), nullptr, 0,
                            plan);
  };
  pdlq_plan* created = nullptr;
  require(create_plan(&created));
  const Plan kept(created, pdlq_plan_destroy);
  ASSERT_EQ(runtime.live_allocations, 2) << "a workspace and the tables";

  // Returns whether there were that many calls.
  const auto fail_after = [&](std::int64_t successes) {
    pdlq_context* other = nullptr;
    pdlq_plan* plan = nullptr;
    runtime.successes_before_failure = successes;
    pdlq_status status = pdlq_context_create(&kCuda, sizeof kCuda, &other);
    if (status == PDLQ_OK) status = create_plan(&plan);
    if (status == PDLQ_OK) status = pdlq_plan_run(kept.get(), nullptr, 0);
    if (status == PDLQ_OK) status = quantize(tensors, PDLQ_FLAG_CHECK);
    const bool failed = std::exchange(runtime.successes_before_failure, -1) < 0;
    EXPECT_EQ(status, failed ? PDLQ_ERROR_CUDA : PDLQ_OK);
    EXPECT_TRUE(!failed || std::strstr(pdlq_last_error(), "a planted failure") != nullptr);
    pdlq_plan_destroy(plan);
    pdlq_context_destroy(other);
    return failed;
  };
  ASSERT_TRUE(fail_after(0));  // which fills whatever the library keeps
  for (std::int64_t successes = 1; !HasFailure(); ++successes) {
    const std::int64_t host_blocks = heap().live_blocks;
    if (!fail_after(successes)) break;
    EXPECT_EQ(heap().live_blocks, host_blocks) << pdlq_last_error();
    EXPECT_EQ(runtime.live_allocations, 2) << pdlq_last_error();
    EXPECT_EQ(runtime.live_streams, 0) << pdlq_last_error();
    EXPECT_EQ(runtime.capture_mode, cudaStreamCaptureModeGlobal) << pdlq_last_error();
    runtime.launches = 0;
    require(pdlq_plan_run(kept.get(), nullptr, 0));
    require(quantize(tensors));
    EXPECT_EQ(runtime.launches, 4) << "each clears the workspace, then casts";
  }
}

}  // namespace
}  // namespace pdlq::test
