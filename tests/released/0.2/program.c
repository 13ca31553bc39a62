/* A C99 program as it was written against version 0.2. It calls the functions that this release added, and
 * reaches the new end of every struct that grew. */
#include <pdlquant/pdlquant.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition)
#define SUCCEEDS(call) EXPECT((call) == PDLQ_OK)

static void expect(int holds, const char* text) {
  if (holds) return;
  fprintf(stderr, "failed: %s (last error: %s)\n", text, pdlq_last_error());
  exit(EXIT_FAILURE);
}

static pdlq_recipe* create(pdlq_recipe_options how) {
  pdlq_recipe* recipe = NULL;
  SUCCEEDS(pdlq_recipe_create(&how, sizeof how, &recipe));
  return recipe;
}

static void count_named(const pdlq_launch* launch, size_t launch_size, void* user) {
  if (launch_size >= sizeof *launch && strlen(launch->variant) > 0) ++*(int*)user;
}

static void int4_goes_to_a_paged_cache_and_back(const pdlq_context* cpu) {
  pdlq_recipe* int4 =
      create((pdlq_recipe_options){.format = PDLQ_FORMAT_INT4, .asymmetric = 1, .scale_search = 1});
  pdlq_recipe_options how;
  pdlq_recipe_traits traits;
  SUCCEEDS(pdlq_recipe_get_options(int4, &how, sizeof how));
  SUCCEEDS(pdlq_recipe_get_traits(int4, &traits, sizeof traits));
  EXPECT(how.pad_rows == 1 && how.scale_search == 1);
  EXPECT(strcmp(traits.codes_dtype, "uint8") == 0 && traits.code_bits == 4 && traits.has_zero_points == 1);
  EXPECT(traits.scale_order == PDLQ_ORDER_ROWS && traits.rows_multiple == 1);

  /* Two pages of two rows, with a gap after each. The second row of `x` is skipped. */
  const float x[4] = {-6, 24, 1, 1};
  const int64_t slots[2] = {3, -1};
  uint8_t codes[8] = {0};
  float scales[6] = {0};
  int32_t zero_points[4] = {0};
  const pdlq_tensor t = {.recipe = int4,
                         .input = x,
                         .input_type = PDLQ_TYPE_FP32,
                         .rows = 2,
                         .cols = 2,
                         .codes = codes,
                         .scales = scales,
                         .zero_points = zero_points,
                         .slots = slots,
                         .slots_type = PDLQ_TYPE_INT64,
                         .slot_count = 4,
                         .page_rows = 2,
                         .codes_page_stride = 4,
                         .scales_page_stride = 3};
  pdlq_sizes sizes;
  int named = 0;
  SUCCEEDS(pdlq_output_sizes(&t, sizeof t, &sizes, sizeof sizes));
  SUCCEEDS(pdlq_describe_group(cpu, &t, 1, sizeof t, NULL, 0, count_named, &named));
  EXPECT(sizes.rows == 4 && sizes.zero_points_bytes == 16 && named == 1);
  SUCCEEDS(pdlq_quantize_group(cpu, &t, 1, sizeof t, NULL, 0));
  EXPECT(codes[5] == 0xF0 && scales[4] == 2 && zero_points[3] == -5);

  float y[4] = {9, 9, 9, 9};
  const pdlq_quantized q = {.recipe = int4,
                            .output = y,
                            .output_type = PDLQ_TYPE_FP32,
                            .rows = 2,
                            .cols = 2,
                            .codes = codes,
                            .scales = scales,
                            .zero_points = zero_points,
                            .slots = slots,
                            .slots_type = PDLQ_TYPE_INT64,
                            .slot_count = 4,
                            .page_rows = 2,
                            .codes_page_stride = 4,
                            .scales_page_stride = 3};
  SUCCEEDS(pdlq_dequantize_group(cpu, &q, 1, sizeof q, NULL, 0));
  EXPECT(y[0] == -6 && y[1] == 24 && y[2] == 0 && y[3] == 0);
  pdlq_recipe_destroy(int4);
}

/* One value among 15 rows of padding spreads into 16 values of a quarter its size. */
static void hadamard_has_a_scale_of_its_own(const pdlq_context* cpu) {
  pdlq_recipe* nvfp4 = create((pdlq_recipe_options){
      .format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ONLY, .pad_rows = 16, .hadamard = 1});
  const float x = 24, given = 5376;
  uint8_t codes[8] = {0}, scale = 0;
  float global_scale = 0, amax = 0;
  const pdlq_tensor t = {.recipe = nvfp4,
                         .input = &x,
                         .input_type = PDLQ_TYPE_FP32,
                         .rows = 1,
                         .cols = 1,
                         .transposed_codes = codes,
                         .transposed_scales = &scale,
                         .transposed_global_scale = &global_scale,
                         .transposed_given_amax = &given,
                         .transposed_amax = &amax};
  SUCCEEDS(pdlq_quantize_group(cpu, &t, 1, sizeof t, NULL, 0));
  EXPECT(amax == 6 && global_scale == 2 && scale == 0x30 && codes[0] == 0x77 && codes[7] == 0x77);
  pdlq_recipe_destroy(nvfp4);
}

int main(void) {
  pdlq_context* cpu = NULL;
  SUCCEEDS(pdlq_context_create(NULL, 0, &cpu));
  EXPECT(PDLQ_VERSION_MAJOR == 0 && PDLQ_VERSION_MINOR >= 2);
  EXPECT(strcmp(pdlq_recipe_option_name("layout", PDLQ_LAYOUT_COL_MAJOR), "col_major") == 0);
  EXPECT(pdlq_recipe_option_name("pad_rows", 1) == NULL);
  int4_goes_to_a_paged_cache_and_back(cpu);
  hadamard_has_a_scale_of_its_own(cpu);
  pdlq_context_destroy(cpu);
  return EXIT_SUCCESS;
}
