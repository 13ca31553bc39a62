// A C++ program as it was written against version 0.2. It uses the names that the wrapper gained.
#include <pdlquant/pdlquant.hpp>

#include <array>
#include <cstdlib>
#include <iostream>

#define EXPECT(...) expect(__VA_ARGS__, #__VA_ARGS__)

namespace {

void expect(bool holds, const char* text) {
  if (holds) return;
  std::cerr << "failed: " << text << '\n';
  std::exit(EXIT_FAILURE);
}

}  // namespace

int main() {
  const pdlquant::Context cpu({PDLQ_DEVICE_CPU, 0, 1});
  const pdlquant::Recipe squared(
      {.layout = PDLQ_LAYOUT_COL_MAJOR, .prologue = PDLQ_PROLOGUE_RELU2, .pad_rows = 2});
  const pdlq_recipe_traits traits = squared.traits();
  EXPECT(std::string_view(traits.codes_dtype) == "float8_e4m3fn" && traits.largest_code == 448);
  EXPECT(traits.scale_order == PDLQ_ORDER_COLUMNS && traits.rows_multiple == 2);

  // One segment of one row, which is padded to two. The cap makes 32 * 32 saturate.
  const std::array<float, 3> x = {32, 2, -5};
  const std::int32_t end = 1;
  std::int32_t padded_end = 0;
  std::array<std::uint8_t, 6> codes = {9, 9, 9, 9, 9, 9};
  std::array<float, 2> scales = {};
  std::array<std::uint16_t, 3> values = {};
  const std::array group = {pdlq_tensor{.recipe = squared.get(),
                                        .input = x.data(),
                                        .input_type = PDLQ_TYPE_FP32,
                                        .rows = 1,
                                        .cols = 3,
                                        .codes = codes.data(),
                                        .scales = scales.data(),
                                        .offsets = &end,
                                        .segments = 1,
                                        .amax_cap = 896,
                                        .values_out = values.data(),
                                        .values_out_type = PDLQ_TYPE_BF16,
                                        .sizes_out = &padded_end}};
  cpu.quantize(group);
  EXPECT(codes == decltype(codes){0x7E, 0x40, 0, 0, 0, 0} && scales == decltype(scales){2, 1});
  EXPECT(values == decltype(values){0x4480, 0x4080, 0} && padded_end == 2);

  const std::vector<std::string_view> variants = cpu.variants(group, {.schedule = PDLQ_SCHEDULE_SERIAL});
  EXPECT(variants.size() == 1 && !variants[0].empty());
  return EXIT_SUCCESS;
}
