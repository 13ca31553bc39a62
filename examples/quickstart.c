/* Quantizes one matrix to FP8 on the CPU, and decodes a value by hand. */
#include <pdlquant/pdlquant.h>
#include <stdio.h>

enum { ROWS = 4, COLS = 256 };

int main(void) {
  static float input[ROWS][COLS];
  static unsigned char codes[ROWS][COLS];
  static float scales[ROWS][COLS / 128];
  for (int row = 0; row < ROWS; ++row) {
    for (int col = 0; col < COLS; ++col) input[row][col] = (float)(row * col);
  }

  pdlq_context* cpu = NULL;
  pdlq_recipe* fp8 = NULL; /* The defaults: E4M3, with a float32 scale for each 128 values of a row. */
  pdlq_status status = pdlq_context_create(NULL, 0, &cpu);
  if (status == PDLQ_OK) status = pdlq_recipe_create(NULL, 0, &fp8);
  if (status == PDLQ_OK) {
    const pdlq_tensor tensor = {.recipe = fp8,
                                .input = input,
                                .input_type = PDLQ_TYPE_FP32,
                                .rows = ROWS,
                                .cols = COLS,
                                .codes = codes,
                                .scales = scales};
    status = pdlq_quantize_group(cpu, &tensor, 1, sizeof tensor, NULL, 0);
  }
  pdlq_recipe_destroy(fp8);
  pdlq_context_destroy(cpu);
  if (status != PDLQ_OK) {
    fprintf(stderr, "%s: %s\n", pdlq_status_name(status), pdlq_last_error());
    return 1;
  }

  /* The largest value of a block gets the largest code, 0x7E, which stands for 448. */
  printf("%g is code 0x%02X times scale %g, or %g\n", input[3][255], codes[3][255], scales[3][1],
         448 * scales[3][1]);
  return 0;
}
