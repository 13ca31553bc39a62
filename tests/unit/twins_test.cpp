// Twins and alignment change how fast a group runs, and nothing else.
#include <gmock/gmock.h>

#include <functional>

#include "check/formats.h"
#include "check/validate.h"
#include "schedule/planner.h"
#include "schedule/table.h"

namespace pdlq {
namespace {

auto refuses(const char* words) {
  return testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr(words));
}

// Each launch's table, up to its last job.
std::vector<std::vector<std::byte>> tables_of(Descriptors<pdlq_tensor> tensors, Purpose purpose, bool fuses) {
  const Group group = check_group(Operation::kQuantize, tensors, purpose);
  const Schedule schedule = make_schedule(group, {.fuses = fuses});
  std::vector<std::vector<std::byte>> tables;
  tables.reserve(schedule.launches.size());
  for (const Launch& launch : schedule.launches) {
    write_table(group, schedule, launch,
                tables.emplace_back(table_bytes(launch.kernel.scheme, launch.tensors)).data());
  }
  return tables;
}

TEST(Twins, ChangeNoLaunchAndEscapeNoCheck) {
  const std::array recipes = {make_recipe({}), make_recipe({.format = PDLQ_FORMAT_MXFP8})};
  std::vector<float> memory(1300);
  std::vector<pdlq_tensor> tensors(1200);
  for (size_t index = 0; index < tensors.size(); ++index) {
    tensors[index] = {.recipe = &recipes[index / 40 == 1 ? 1 : 0],
                      .input = &memory[index],
                      .input_type = PDLQ_TYPE_BF16,
                      .rows = index < 100 ? 3 : 40,
                      .cols = 128,
                      .codes = &memory[index + 1],
                      .scales = &memory[index + 2],
                      .codes_stride = index == 7 ? 256 : 0};
  }
  EXPECT_EQ(check_group(Operation::kQuantize, tensors, Purpose::kLaunch).items.size(), 6U);
  for (const bool fuses : {false, true}) {
    EXPECT_TRUE(tables_of(tensors, Purpose::kLaunch, fuses) == tables_of(tensors, Purpose::kRun, fuses));
  }
  for (void* pdlq_tensor::* field : {&pdlq_tensor::codes, &pdlq_tensor::scales}) {
    std::vector<pdlq_tensor> faulty = tensors;
    faulty[500].*field = nullptr;
    EXPECT_THAT([&] { check_group(Operation::kQuantize, faulty, Purpose::kLaunch); },
                refuses("tensors[500]"));
  }
}

TEST(Twins, AreFoundInDescriptorsOfEverySize) {
  const pdlq_recipe recipe = make_recipe({});
  std::vector<float> memory(200);
  std::vector<pdlq_tensor> tensors(50);
  for (size_t index = 0; index < tensors.size(); ++index) {
    float* own = &memory[4 * index];
    tensors[index] = {&recipe, own, PDLQ_TYPE_FP32, index < 20 ? 3 : 4, 100, 0, own + 1, own + 2};
  }
  for (size_t size = offsetof(pdlq_tensor, codes_stride); size < sizeof(pdlq_tensor) + 32; size += 4) {
    std::vector<std::byte> bytes(tensors.size() * size);
    for (size_t index = 0; index < tensors.size(); ++index)
      std::memcpy(&bytes[index * size], &tensors[index], std::min(size, sizeof(pdlq_tensor)));
    const Descriptors<pdlq_tensor> given(bytes.data(), tensors.size(), size);
    EXPECT_EQ(check_group(Operation::kQuantize, given, Purpose::kLaunch).items.size(), 2U) << size;
    EXPECT_TRUE(tables_of(given, Purpose::kLaunch, true) == tables_of(tensors, Purpose::kRun, true)) << size;

    // No byte after the buffers escapes the comparison, be it of a field or of an unknown tail.
    for (size_t at = offsetof(pdlq_tensor, transposed_codes); at < size; ++at) {
      bytes[30 * size + at] = std::byte{1};
      const auto check = [&] { return check_group(Operation::kQuantize, given, Purpose::kLaunch); };
      if (at - offsetof(pdlq_tensor, amax_cap) < sizeof(float)) {
        EXPECT_EQ(check().items.size(), 4U) << size;
      } else {
        EXPECT_THAT(check, refuses("tensors[30]")) << "byte " << at << " of " << size;
      }
      bytes[30 * size + at] = std::byte{0};
    }
  }
}

TEST(Twins, EscapeNoCheckForAliases) {
  const pdlq_recipe recipe = make_recipe({});
  std::vector<int32_t> memory(100);
  std::vector<pdlq_tensor> tensors(9);
  for (size_t index = 0; index < tensors.size(); ++index) {
    int32_t* own = &memory[4 * index + 1];
    tensors[index] = {&recipe, own, PDLQ_TYPE_FP32, 3, 100, 0, own + 1, own + 2};
    tensors[index].offsets = memory.data();
    tensors[index].segments = 1;
  }
  EXPECT_EQ(check_group(Operation::kQuantize, tensors, Purpose::kLaunch).items.size(), 1U);
  const pdlq_tensor& fifth = tensors[5];
  for (const auto& [field, taken] : {std::pair{&pdlq_tensor::codes, fifth.input},
                                     {&pdlq_tensor::codes, fifth.offsets},
                                     {&pdlq_tensor::scales, fifth.input},
                                     {&pdlq_tensor::scales, fifth.codes},
                                     {&pdlq_tensor::scales, fifth.offsets}}) {
    std::vector<pdlq_tensor> faulty = tensors;
    faulty[5].*field = job_pointer(taken);
    EXPECT_THAT([&] { check_group(Operation::kQuantize, faulty, Purpose::kLaunch); },
                refuses("overlaps tensors[5]"));
  }
}

using Change = std::function<void(pdlq_tensor&)>;

class Alignment : public testing::Test {
 protected:
  // Three such tensors make one launch, whichever of them is changed.
  void expect(bool aligned, const std::vector<Change>& changes) const {
    for (size_t change = 0; change < changes.size(); ++change) {
      for (size_t changed = 0; changed < 3; ++changed) {
        std::vector<pdlq_tensor> tensors(3, tensor);
        changes[change](tensors[changed]);
        const Schedule schedule =
            make_schedule(check_group(Operation::kQuantize, tensors, Purpose::kLaunch), {});
        ASSERT_EQ(schedule.launches.size(), 1U);
        EXPECT_EQ(schedule.launches[0].kernel.scheme.unaligned == 0, aligned)
            << "change " << change << " to tensor " << changed;
      }
    }
  }

  template <class Field, class Value>
  static Change set(Field pdlq_tensor::* field, Value value) {
    return [=](pdlq_tensor& changed) { changed.*field = value; };
  }

  // Each is a buffer of its own, which nothing reads.
  void* even() { return &memory.at(taken += kAlignment); }
  void* odd() { return static_cast<uint8_t*>(even()) + kAlignment / 2; }

  alignas(kAlignment) std::array<uint8_t, 16 * kAlignment> memory{};
  size_t taken = 0;
  pdlq_recipe recipe = make_recipe({});
  pdlq_tensor tensor = {.recipe = &recipe,
                        .input = even(),
                        .input_type = PDLQ_TYPE_BF16,
                        .rows = 16,
                        .cols = 32,
                        .codes = even(),
                        .scales = even()};
};

TEST_F(Alignment, NeedsEveryInputAndItsCodes) {
  expect(true,
         {set(&pdlq_tensor::rows, 5), set(&pdlq_tensor::scales, odd()), set(&pdlq_tensor::input_stride, 40)});
  expect(false, {set(&pdlq_tensor::input, odd()), set(&pdlq_tensor::codes, odd()),
                 set(&pdlq_tensor::input_stride, 36), set(&pdlq_tensor::codes_stride, 40)});
  tensor.input_stride = tensor.codes_stride = 32;
  expect(false, {set(&pdlq_tensor::cols, 24)});
}

TEST_F(Alignment, AsksNothingOfTheTranspose) {
  recipe = make_recipe({.transposed = PDLQ_TRANSPOSED_ALSO});
  tensor.transposed_codes = even();
  tensor.transposed_scales = even();
  tensor.transposed_codes_stride = 32;
  expect(true, {set(&pdlq_tensor::rows, 8), set(&pdlq_tensor::transposed_codes, odd()),
                set(&pdlq_tensor::transposed_codes_stride, 24)});
}

TEST_F(Alignment, NeedsTheOperandsOfRmsnormToo) {
  recipe = make_recipe({.prologue = PDLQ_PROLOGUE_RMSNORM});
  tensor.weight = even();
  tensor.residual = even();
  tensor.residual_out = even();
  expect(true, {set(&pdlq_tensor::residual_stride, 40)});
  expect(false, {set(&pdlq_tensor::weight, odd()), set(&pdlq_tensor::residual, odd()),
                 set(&pdlq_tensor::residual_out, odd()), set(&pdlq_tensor::residual_stride, 36),
                 set(&pdlq_tensor::residual_out_stride, 36)});
}

}  // namespace
}  // namespace pdlq
