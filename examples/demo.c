/* Quantizes the expert weights of a Qwen3-30B-A3B layer to block FP8 in one call, on the GPU if there is
 * one. Prints the launches with their roles, the speed of each schedule, and the error. */
#include <math.h>
#include <pdlquant/pdlquant.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef PDLQ_DEMO_CUDA
#include <cuda_runtime_api.h>
#endif

enum { HIDDEN = 2048, INNER = 768, VALUES = HIDDEN * INNER, SCALES = VALUES / (128 * 128) };
enum { EXPERTS = 128, EXPERTS_ON_CPU = 16, MOST_TENSORS = 3 * EXPERTS };

static int on_gpu;

static void expect(int ok, const char* why) {
  if (ok) return;
  fprintf(stderr, "pdlq_demo: %s\n", why);
  exit(EXIT_FAILURE);
}

static void check(pdlq_status status) { expect(status == PDLQ_OK, pdlq_last_error()); }

/* ---- Memory on either device ---- */

#ifdef PDLQ_DEMO_CUDA
static void check_cuda(cudaError_t error) { expect(error == cudaSuccess, cudaGetErrorString(error)); }
#define ON_GPU(call) (on_gpu ? (check_cuda(call), 1) : 0)
#else
#define ON_GPU(call) 0
#endif

static void* allocate(size_t bytes) {
  void* memory = NULL;
  if (!ON_GPU(cudaMalloc(&memory, bytes))) memory = malloc(bytes);
  expect(memory != NULL, "out of memory");
  return memory;
}

static void release(void* memory) {
  if (!ON_GPU(cudaFree(memory))) free(memory);
}

static void copy(void* to, const void* from, size_t bytes) {
  if (!ON_GPU(cudaMemcpy(to, from, bytes, cudaMemcpyDefault))) memcpy(to, from, bytes);
}

static double seconds_when_idle(void) {
  struct timespec now;
  (void)ON_GPU(cudaDeviceSynchronize());
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* ---- The weights: bf16, bell-shaped. Tensor t is the window of the pool that starts at t. ---- */

static uint16_t pool[VALUES + MOST_TENSORS];

static void fill_pool(void) {
  uint64_t state = 1;
  for (size_t i = 0; i < sizeof pool / sizeof *pool; ++i) {
    float value = -0.06F;
    uint32_t bits = 0;
    for (int term = 0; term < 4; ++term) {
      state = state * 6364136223846793005U + 1442695040888963407U;
      value += 0.03F * (float)(state >> 40) * 0x1p-24F;
    }
    memcpy(&bits, &value, sizeof bits);
    pool[i] = (uint16_t)(bits >> 16);
  }
}

static float widen(uint16_t bf16) {
  const uint32_t bits = (uint32_t)bf16 << 16;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* ---- The three reports ---- */

static void print_launch(const pdlq_launch* launch, size_t launch_size, void* count) {
  static const char* const roles[] = {"attribute", "sync", "trigger", "join", "fence"};
  const int index = (*(int*)count)++;
  (void)launch_size;
  if (index >= 2 && (launch->roles & PDLQ_ROLE_TRIGGER)) { /* One middle launch stands for them all. */
    if (index == 2) puts("    ...");
    return;
  }
  printf("    launch %3d  tensors %3u to %3u ", index, launch->tensors[0],
         launch->tensors[launch->tensor_count - 1]);
  for (unsigned bit = 0; bit < sizeof roles / sizeof *roles; ++bit) {
    if (launch->roles & (1U << bit)) printf(" %s", roles[bit]);
  }
  putchar('\n');
}

static void print_launches(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                           int32_t schedule, const char* name) {
  const pdlq_call_options options = {.schedule = schedule};
  int launches = 0;
  printf("  %s\n", name);
  check(pdlq_describe_group(context, tensors, count, sizeof *tensors, &options, sizeof options, print_launch,
                            &launches));
}

static void print_speed(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                        int32_t schedule, const char* name) {
  const pdlq_call_options options = {.schedule = schedule};
  const int calls = on_gpu ? 50 : 3;
  double start = 0;
  for (int call = -1; call < calls; ++call) { /* The first call warms up. */
    if (call == 0) start = seconds_when_idle();
    check(pdlq_quantize_group(context, tensors, count, sizeof *tensors, &options, sizeof options));
  }
  const double seconds = (seconds_when_idle() - start) / calls;
  const double bytes = (double)count * (3.0 * VALUES + 4.0 * SCALES);
  printf("  %-7s %10.1f us %8.1f GB/s\n", name, 1e6 * seconds, 1e-9 * bytes / seconds);
}

/* The root-mean-square error of the round trip, over that of the weights. */
static double relative_error(const pdlq_context* context, const pdlq_tensor* tensors, size_t count) {
  static float decoded[VALUES];
  void* output = allocate(sizeof decoded);
  double error = 0;
  double size = 0;
  for (size_t t = 0; t < count; ++t) {
    const pdlq_quantized quantized = {.recipe = tensors[t].recipe,
                                      .output = output,
                                      .output_type = PDLQ_TYPE_FP32,
                                      .rows = tensors[t].rows,
                                      .cols = tensors[t].cols,
                                      .codes = tensors[t].codes,
                                      .scales = tensors[t].scales};
    check(pdlq_dequantize_group(context, &quantized, 1, sizeof quantized, NULL, 0));
    copy(decoded, output, sizeof decoded);
    for (size_t i = 0; i < VALUES; ++i) {
      const double weight = widen(pool[t + i]);
      error += (decoded[i] - weight) * (decoded[i] - weight);
      size += weight * weight;
    }
  }
  release(output);
  return sqrt(error / size);
}

int main(void) {
  int32_t gpus = 0;
  check(pdlq_device_count(&gpus));
  on_gpu = gpus > 0;

  const pdlq_context_options where = {.device_kind = on_gpu ? PDLQ_DEVICE_CUDA : PDLQ_DEVICE_CPU};
  const pdlq_recipe_options how = {.format = PDLQ_FORMAT_FP8, .block = PDLQ_BLOCK_128X128};
  pdlq_context* context = NULL;
  pdlq_recipe* recipe = NULL;
  check(pdlq_context_create(&where, sizeof where, &context));
  check(pdlq_recipe_create(&how, sizeof how, &recipe));

  /* Each expert has a gate, an up and a down projection, in allocations of their own. */
  static pdlq_tensor tensors[MOST_TENSORS];
  const size_t count = on_gpu ? MOST_TENSORS : 3 * EXPERTS_ON_CPU;
  fill_pool();
  for (size_t t = 0; t < count; ++t) {
    void* input = allocate(VALUES * sizeof *pool);
    copy(input, pool + t, VALUES * sizeof *pool);
    tensors[t] = (pdlq_tensor){.recipe = recipe,
                               .input = input,
                               .input_type = PDLQ_TYPE_BF16,
                               .rows = t % 3 == 2 ? HIDDEN : INNER,
                               .cols = t % 3 == 2 ? INNER : HIDDEN,
                               .codes = allocate(VALUES),
                               .scales = allocate(SCALES * sizeof(float))};
  }
  printf("pdlquant %s on the %s: %zu of a layer's %d experts, %zu tensors, bf16 to FP8 in 128x128 blocks\n",
         pdlq_version(), on_gpu ? "GPU" : "CPU", count / 3, EXPERTS, count);

  printf("\nLaunches%s\n", on_gpu ? "" : " that an sm_90 GPU would get");
  print_launches(context, tensors, count, PDLQ_SCHEDULE_CHAIN, "chain");
  print_launches(context, tensors, count, PDLQ_SCHEDULE_FUSED, "fused");

  printf("\nTime of a call, %s\n", on_gpu ? "host time included" : "which on the CPU no schedule changes");
  print_speed(context, tensors, count, PDLQ_SCHEDULE_SERIAL, "serial");
  print_speed(context, tensors, count, PDLQ_SCHEDULE_CHAIN, "chain");
  print_speed(context, tensors, count, PDLQ_SCHEDULE_FUSED, "fused");
  print_speed(context, tensors, count, PDLQ_SCHEDULE_AUTO, "auto");

  const double error = relative_error(context, tensors, count);
  printf("\nRelative RMS error of the round trip: %.2f%%\n", 100 * error);
  expect(error < 1.0 / 16, "that is more than E4M3's three mantissa bits allow");

  for (size_t t = 0; t < count; ++t) {
    release((void*)tensors[t].input);
    release(tensors[t].codes);
    release(tensors[t].scales);
  }
  pdlq_recipe_destroy(recipe);
  pdlq_context_destroy(context);
  return EXIT_SUCCESS;
}
