// What the library tells of a recipe. The other tests take it on trust, so here it is held to the header's
// words, and to what calls do.
#include <map>
#include <sstream>

#include "support/fixtures.h"

namespace pdlq::test {
namespace {

TEST(Traits, GiveEachFormatsTypes) {
  const std::map<std::int32_t, std::string> expected = {
      {PDLQ_FORMAT_FP8, "fp8: float8_e4m3fn 8 448, float32 4"},
      {PDLQ_FORMAT_FP8_E5M2, "fp8_e5m2: float8_e5m2 8 57344, float32 4"},
      {PDLQ_FORMAT_INT8, "int8: int8 8 127, float32 4"},
      {PDLQ_FORMAT_MXFP8, "mxfp8: float8_e4m3fn 8 448, float8_e8m0fnu 1"},
      {PDLQ_FORMAT_MXFP8_E5M2, "mxfp8_e5m2: float8_e5m2 8 57344, float8_e8m0fnu 1"},
      {PDLQ_FORMAT_MXFP4, "mxfp4: float4_e2m1fn_x2 4 6, float8_e8m0fnu 1"},
      {PDLQ_FORMAT_NVFP4, "nvfp4: float4_e2m1fn_x2 4 6, float8_e4m3fn 1, global"}};
  for (const auto& [format, text] : expected) {
    const pdlq_recipe_traits t = traits_of({.format = format});
    std::ostringstream told;
    told << pdlq_recipe_option_name("format", format) << ": " << t.codes_dtype << ' ' << t.code_bits << ' '
         << t.largest_code << ", " << t.scales_dtype << ' ' << t.scale_bytes
         << (t.has_global_scale != 0 ? ", global" : "");
    EXPECT_EQ(told.str(), text);
  }
  const pdlq_recipe_traits packed =
      traits_of({.scale_rounding = PDLQ_ROUNDING_UP, .layout = PDLQ_LAYOUT_PACKED_UE8M0});
  EXPECT_STREQ(packed.scales_dtype, "int32");
  EXPECT_EQ(packed.scale_bytes, 1);
  EXPECT_EQ(packed.scales_per_element, 4);
}

TEST(Traits, GiveTheSidesThatABlockIsNamedFor) {
  for (const Recipe& recipe : basic_recipes()) {
    const pdlq_recipe_traits t = traits_of(recipe);
    const std::string name = pdlq_recipe_option_name("block", recipe.block);
    const std::string sides = name == "row" ? "1x0" : name == "tensor" ? "0x0" : name;
    EXPECT_EQ(std::to_string(t.block_rows) + "x" + std::to_string(t.block_cols), sides);
    EXPECT_EQ(t.rows_per_scale, name == "16x16" ? 1 : t.block_rows) << name;
  }
}

std::int64_t blocks_in(std::int64_t extent, std::int64_t side) {
  return side == 0 ? 1 : (extent + side - 1) / side;
}

TEST(Traits, AreEnoughToWorkOutEveryRecipesSizes) {
  constexpr std::int64_t kRows = 259;
  constexpr std::int64_t kCols = 334;
  const float given = 1;
  for (const Recipe& recipe : all_recipes()) {
    SCOPED_TRACE(name_of(recipe));
    const pdlq_recipe_traits t = traits_of(recipe);
    pdlq_tensor tensor = {.recipe = handle_of(recipe),
                          .input_type = PDLQ_TYPE_BF16,
                          .rows = kRows,
                          .cols = kCols * t.input_width};
    pdlq_sizes sizes;
    const auto ask = [&] { return pdlq_output_sizes(&tensor, sizeof tensor, &sizes, sizeof sizes); };
    ASSERT_EQ(ask() == PDLQ_OK, t.allows_dynamic_scale == t.has_whole_tensor_scale);
    if (t.has_whole_tensor_scale != 0) tensor.given_amax = &given;
    require(ask());
    EXPECT_EQ(sizes.whole_tensor_scales, t.has_whole_tensor_scale);
    EXPECT_EQ(sizes.transposed_codes_bytes != 0, t.writes_transposed != 0);
    ASSERT_EQ(sizes.codes_bytes != 0, t.writes_plain != 0);
    if (t.writes_plain == 0) continue;

    const std::int64_t rows =
        blocks_in(blocks_in(kRows, t.rows_per_scale), t.scale_rows_multiple) * t.scale_rows_multiple;
    const std::int64_t cols =
        blocks_in(blocks_in(kCols, t.block_cols), t.scale_cols_multiple) * t.scale_cols_multiple;
    EXPECT_EQ(sizes.codes_row_bytes, ((kCols * t.code_bits) + 7) / 8);
    EXPECT_EQ(sizes.scales_bytes, rows * cols * t.scale_bytes);
    EXPECT_EQ(sizes.scales_stride, t.scale_order == PDLQ_ORDER_COLUMNS ? rows : cols);
    tensor.scales_stride = 1024;
    EXPECT_EQ(ask() == PDLQ_OK, t.scale_order != PDLQ_ORDER_TILES);
    tensor.offsets = reinterpret_cast<const std::int32_t*>(&given);
    tensor.segments = 2;
    EXPECT_EQ(ask() == PDLQ_OK, t.offsets_keep_one_matrix != 0 && t.normalizes == 0);
  }
}

TEST(Traits, ListTheOperandsThatARecipeTakes) {
  EXPECT_STREQ(traits_of({}).operands, "input codes scales offsets counts slots");
  EXPECT_STREQ(
      traits_of({.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ONLY}).operands,
      "input transposed_codes transposed_scales global_scale given_scale given_amax amax offsets counts");
  const Recipe normed = {
      .block = PDLQ_BLOCK_TENSOR, .scale_rounding = PDLQ_ROUNDING_UP, .prologue = PDLQ_PROLOGUE_RMSNORM};
  EXPECT_STREQ(traits_of(normed).operands,
               "input codes scales given_amax amax residual residual_out weight values_out slots");
}

TEST(Traits, NeedARecipeAndRoom) {
  pdlq_recipe_traits traits;
  EXPECT_TRUE(refused(pdlq_recipe_get_traits(nullptr, &traits, sizeof traits), {"recipe"}));
  EXPECT_TRUE(refused(pdlq_recipe_get_traits(handle_of({}), nullptr, sizeof traits), {"traits"}));
}

TEST(OptionNames, AreNullForWhatTheLibraryLacks) {
  EXPECT_STREQ(pdlq_recipe_option_name("scale_rounding", PDLQ_ROUNDING_FLOOR), "floor");
  EXPECT_EQ(pdlq_recipe_option_name("format", -1), nullptr);
  EXPECT_EQ(pdlq_recipe_option_name("format", 1000), nullptr);
  EXPECT_EQ(pdlq_recipe_option_name("colour", 0), nullptr);
  EXPECT_EQ(pdlq_recipe_option_name(nullptr, 0), nullptr);
}

}  // namespace
}  // namespace pdlq::test
