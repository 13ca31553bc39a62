// One buffer given twice, without PDLQ_FLAG_CHECK: refused where it would corrupt a result, and else right.
#include <algorithm>
#include <set>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EACH_BACKEND(Aliases);

using Pair = std::pair<Slot, Slot>;

// Gives a tensor the buffer `at` in place of its own.
void point(Job& job, const Group& group, std::size_t tensor, Slot slot, std::uint8_t* at) {
  Addresses addresses = job.addresses_of(tensor);
  addresses[slot] = at;
  job.tensors[tensor] = tensor_at(group.members()[tensor], addresses);
}

std::uint8_t* address_of(const Job& job, const Group& group, std::size_t tensor, Slot slot) {
  return job.base() + group.region(tensor, slot).offset;
}

void copy_region(Bytes& to, const Region& there, const Bytes& from, const Region& here) {
  std::copy_n(from.begin() + here.offset, here.bytes, to.begin() + there.offset);
}

bool is_written(const Case& c, Slot slot) {
  const std::set read = {kInput, kGivenScale, kGivenAmax, kSizes, kWeight};
  return slot == kResidual ? c.residual == Residual::kInPlace : !read.contains(slot);
}

// With `moved` in the buffer of `host`, that buffer ends as `moved` would have, and all else is as usual.
void expect_right(Backend backend, const Group& group, std::size_t tensor, Slot host, Slot moved) {
  const Region& shared = group.region(tensor, host);
  const Region& own = group.region(tensor, moved);
  Bytes before = group.image();
  copy_region(before, own, before, shared);
  Job job(group, backend);
  const auto run = [&] {
    const Stream stream(backend);
    job.write(before);
    job.prepare({}, stream)();
    stream.wait();
    return job.read();
  };
  Bytes expected = run();
  copy_region(expected, shared, expected, own);
  copy_region(expected, own, before, own);
  point(job, group, tensor, moved, address_of(job, group, tensor, host));
  EXPECT_TRUE(same(group, run(), expected));
}

// Tries each pair of buffers in the last of three tensors, which on a GPU may be a twin of the first.
void expect_only(Backend backend, const Case& c, const std::set<Pair>& harmless) {
  const Group group({c, c, c});
  std::set<Pair> accepted;
  for (std::size_t index = 0; index < std::size_t{kDecoded} * kDecoded; ++index) {
    const auto [host, moved] = Pair(Slot(index / kDecoded), Slot(index % kDecoded));
    if (host == moved || group.region(2, host).bytes == 0 || group.region(2, moved).bytes == 0) continue;
    if (!is_written(c, moved) || (is_written(c, host) && host > moved)) continue;
    SCOPED_TRACE(group.locate(group.region(2, moved).offset) + " on " +
                 group.locate(group.region(2, host).offset));
    if (harmless.contains({host, moved})) {
      expect_right(backend, group, 2, host, moved);
      accepted.emplace(host, moved);
      continue;
    }
    Job job(group, backend);
    point(job, group, 2, moved, address_of(job, group, 2, host));
    ASSERT_TRUE(refused(job.quantize(), {"tensors[2].", "overlaps tensors[2]."}));
    EXPECT_TRUE(same(group, job.read(), group.image()));
  }
  EXPECT_EQ(accepted, harmless);
}

TEST_P(Aliases, AmongInputCodesAndScalesNoneIsHarmless) {
  expect_only(backend(), simple_case({}, 4, 256), {});
  expect_only(backend(), simple_case({.transposed = PDLQ_TRANSPOSED_ALSO}, 16, 16), {});
  expect_only(backend(), {.rows = 4, .cols = 256, .split = Split::kOffsets, .sizes = {1, 4}}, {});
}

TEST_P(Aliases, AGivenAmaxMustNotBeAnyOutput) {
  expect_only(backend(), {.recipe = kPerTensor, .rows = 4, .cols = 256, .given_amax = {3}, .amax = true}, {});
  expect_only(backend(), {.recipe = {.format = PDLQ_FORMAT_NVFP4}, .rows = 4, .cols = 256, .amax = true}, {});
}

TEST_P(Aliases, AGivenScaleMayBeTheOutputsThatRepeatIt) {
  Case c = {.recipe = {.block = PDLQ_BLOCK_TENSOR, .transposed = PDLQ_TRANSPOSED_ALSO},
            .rows = 300,
            .cols = 256,
            .split = Split::kOffsets,
            .sizes = {100, 300},
            .given_scale = {0.5, 3},
            .amax = true};
  expect_only(backend(), c,
              {{kGivenScale, kScales}, {kGivenScale, kTransposedScales}, {kScales, kTransposedScales}});
  c.recipe = {.format = PDLQ_FORMAT_NVFP4};
  expect_only(backend(), c, {{kGivenScale, kGlobalScale}});
  // The first segment's padding would wipe out the second's scale.
  c.recipe = {.block = PDLQ_BLOCK_TENSOR, .layout = PDLQ_LAYOUT_ROW_MAJOR_4};
  expect_only(backend(), c, {});
}

TEST_P(Aliases, TheSumMayReplaceEitherOfItsTerms) {
  for (const std::int32_t block : {PDLQ_BLOCK_1X128, PDLQ_BLOCK_ROW, PDLQ_BLOCK_128X128}) {
    Case c = simple_case({.block = block, .prologue = PDLQ_PROLOGUE_RMSNORM}, 9, 4096);
    c.weight_type = c.type;
    c.residual = Residual::kSeparate;
    expect_only(backend(), c, {{kInput, kResidualOut}, {kResidual, kResidualOut}});
    c.residual = Residual::kInPlace;
    expect_only(backend(), c, {{kInput, kResidual}});

    const Group group({c});
    Job job(group, backend());
    job.tensors[0].residual_out = job.tensors[0].residual;
    job.tensors[0].residual_out_stride = c.cols + 16;
    EXPECT_TRUE(refused(job.quantize(), {"residual_out", "overlaps"})) << "its rows lie elsewhere";
  }
}

TEST_P(Aliases, NoTensorMayOverwriteAnothersGivenValue) {
  const Case reader = {.recipe = kPerTensor, .rows = 4, .cols = 256, .given_scale = {2}};
  const Case alike = simple_case({}, 4, 256);
  const Case nvfp4 = {.recipe = {.format = PDLQ_FORMAT_NVFP4}, .rows = 4, .cols = 256, .amax = true};
  const Group group({alike, alike, reader, nvfp4, reader});
  for (const auto& [writer, slot, name] : {std::tuple{3U, kAmax, "tensors[3].amax"},
                                           {3U, kGlobalScale, "tensors[3].global_scale"},
                                           {4U, kScales, "tensors[4].scales"}}) {
    Job job(group, backend());
    point(job, group, 2, kGivenScale, address_of(job, group, writer, slot));
    EXPECT_TRUE(refused(job.quantize(), {name, "tensors[2].given_scale"}));
    EXPECT_TRUE(same(group, job.read(), group.image()));
  }
}

TEST_P(Aliases, TensorsMayShareAnAmaxAndAScaleThatTheyWriteBack) {
  Case c = {.recipe = kPerTensor, .rows = 1, .cols = 1, .values = {4}, .given_scale = {2}, .amax = true};
  Case larger = c;
  larger.values = {8};
  const Group group({c, larger});
  Job job(group, backend());
  auto* scale = reinterpret_cast<float*>(address_of(job, group, 0, kGivenScale));
  for (pdlq_tensor& tensor : job.tensors) {
    tensor.given_scale = scale;
    tensor.scales = scale;
    tensor.amax = job.tensors[0].amax;
  }
  const Bytes& image = job.run();
  EXPECT_EQ(group.read<float>(image, 0, kGivenScale), std::vector<float>{2});
  EXPECT_EQ(group.read<float>(image, 0, kAmax), std::vector<float>{8});
  EXPECT_EQ(group.read(image, 0, kCodes), Bytes{0x40});
  EXPECT_EQ(group.read(image, 1, kCodes), Bytes{0x48});
}

TEST_P(Aliases, TheWorkspaceAndTheOtherCallsAreCheckedToo) {
  const Group group(
      {{.recipe = kPerTensor, .rows = 4, .cols = 128, .amax = true, .decoded_type = PDLQ_TYPE_BF16}});
  Job job(group, backend());
  job.options.workspace = job.quantized[0].output = job.tensors[0].codes;
  EXPECT_TRUE(refused(job.quantize(), {"tensors[0].codes", "options.workspace"}));
  EXPECT_TRUE(refused(job.dequantize(), {"tensors[0].codes", "tensors[0].output"}));
  job.tensors[0].input = job.tensors[0].amax;
  EXPECT_TRUE(refused(job.amax(), {"tensors[0].input", "tensors[0].amax"}));
  EXPECT_TRUE(same(group, job.read(), group.image()));
}

TEST_P(Aliases, TheWorkspaceMayNotBeABufferOfTheSideWhoseScaleIsGiven) {
  const Group group(
      {simple_case({.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO, .hadamard = 1}, 16, 16),
       {.recipe = kPerTensor, .rows = 1, .cols = 1, .given_scale = {2}}});
  for (const bool is_transposed : {false, true}) {
    Job job(group, backend());
    pdlq_tensor& tensor = job.tensors[0];
    (is_transposed ? tensor.transposed_given_scale : tensor.given_scale) = job.tensors[1].given_scale;
    job.options.workspace = is_transposed ? tensor.transposed_codes : tensor.codes;
    const char* name = is_transposed ? "tensors[0].transposed_codes" : "tensors[0].codes";
    EXPECT_TRUE(refused(job.quantize(), {name, "options.workspace"}));
    EXPECT_TRUE(same(group, job.read(), group.image()));
  }
}

}  // namespace
}  // namespace pdlq::test
