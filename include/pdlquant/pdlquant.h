/* pdlquant: quantize a whole group of tensors in one call, with the same bytes on the CPU and the GPU.
 * SPDX-License-Identifier: Apache-2.0
 *
 *   pdlq_context* cpu;
 *   pdlq_recipe* fp8;
 *   pdlq_context_create(NULL, 0, &cpu);
 *   pdlq_recipe_create(NULL, 0, &fp8);          // E4M3, one float32 scale for each 128 values of a row
 *   pdlq_tensor t = {.recipe = fp8, .input = x, .input_type = PDLQ_TYPE_BF16, .rows = 16, .cols = 256,
 *                    .codes = codes, .scales = scales};
 *   if (pdlq_quantize_group(cpu, &t, 1, sizeof t, NULL, 0) != PDLQ_OK) puts(pdlq_last_error());
 *
 * The size rule. Zero is every field's default, structs grow only at the end, and each travels with its
 * size. The library zero-extends a shorter struct and accepts a longer one whose unknown tail is zero.
 * Where it fills a struct, it writes the size you give: the fields it knows, then zeros. NULL options mean
 * all defaults.
 */
#ifndef PDLQUANT_PDLQUANT_H
#define PDLQUANT_PDLQUANT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version of this header. pdlq_version gives that of the loaded library. */
#define PDLQ_VERSION_MAJOR 0
#define PDLQ_VERSION_MINOR 2
#define PDLQ_VERSION_PATCH 0

/* ---- Errors --------------------------------------------------------------------------------------- */

/* Every argument is checked before any work starts, so the first three errors write no output. After the
 * last three the outputs (and a residual updated in place) may be partly written, nothing outside them is,
 * and every handle stays usable. The exception is a sticky CUDA error, such as an illegal address in any
 * kernel of the process: all CUDA work then fails until the process restarts, and the message says so. */
typedef int32_t pdlq_status;
enum {
  PDLQ_OK = 0,
  PDLQ_ERROR_INVALID_ARGUMENT = 1,
  PDLQ_ERROR_UNSUPPORTED = 2, /* options that are each valid but have no meaning together */
  PDLQ_ERROR_NO_DEVICE = 3,   /* no driver or too old a one, no such GPU, or a build without code for it */
  PDLQ_ERROR_OUT_OF_MEMORY = 4,
  PDLQ_ERROR_CUDA = 5,
  PDLQ_ERROR_INTERNAL = 6
};

/* Why this thread's latest failed call failed: the tensor, the field, its value and what is allowed.
 * Never NULL. The text holds until the thread's next failure. */
const char* pdlq_last_error(void);

/* The constant's name, such as "PDLQ_OK". Never NULL. */
const char* pdlq_status_name(pdlq_status status);

/* "major.minor.patch" of the loaded library. */
const char* pdlq_version(void);

/* ---- Contexts: where to run ----------------------------------------------------------------------- */

/* Immutable, so threads may share one. It reads PDLQ_PDL and PDLQ_CHECK, each 0 or 1, and PDLQ_CPU_ISA when
 * it is created. Neither it nor its plans survive cudaDeviceReset. Creating one for a GPU loads every kernel,
 * which is slow where the driver must compile them (docs/install.md). Calls launch in the current CUDA
 * context if that is of this device; in one that is new to the library, the first launch with over 40 KB of
 * shared memory loads the kernels again, and may block. */
typedef struct pdlq_context pdlq_context;

enum { PDLQ_DEVICE_CPU = 0, PDLQ_DEVICE_CUDA = 1 };

typedef struct pdlq_context_options {
  int32_t device_kind;    /* PDLQ_DEVICE_* */
  int32_t device_ordinal; /* CUDA only */
  int32_t cpu_threads;    /* CPU only: the most threads a call uses; 0: all that affinity and quota allow */
} pdlq_context_options;

/* Each `_create` sets its handle to NULL when it fails. Each `_destroy` accepts NULL. */
pdlq_status pdlq_context_create(const pdlq_context_options* options, size_t options_size,
                                pdlq_context** context);
void pdlq_context_destroy(pdlq_context* context);

/* The number of CUDA devices: 0, and PDLQ_OK, with no driver or too old a one, or in a build without CUDA.
 * pdlq_context_create then says which it is. */
pdlq_status pdlq_device_count(int32_t* count);

/* ---- Recipes: how to quantize --------------------------------------------------------------------- */

/* Immutable, so threads may share one, and tied to no device. A value decodes as code * scale, for NVFP4
 * (code * scale) * global_scale, and with zero points (code - zero point) * scale. docs/formats.md has the
 * formulas. */
typedef struct pdlq_recipe pdlq_recipe;

enum {
  PDLQ_FORMAT_FP8 = 0, /* E4M3. This and the next two have float32 scales */
  PDLQ_FORMAT_FP8_E5M2 = 1,
  PDLQ_FORMAT_INT8 = 2,
  PDLQ_FORMAT_MXFP8 = 3, /* E4M3. This and the next two have E8M0 scales */
  PDLQ_FORMAT_MXFP8_E5M2 = 4,
  PDLQ_FORMAT_MXFP4 = 5, /* E2M1, two codes a byte, the even column in the low nibble */
  PDLQ_FORMAT_NVFP4 = 6, /* E2M1 likewise, with E4M3 scales under a float32 global scale */
  /* Codes from -8 to 7, packed likewise as code + 8. Its float32 scales hold values of the input's type. For
   * blocks 1X128, 1X64 and 1X32, and not with the transpose. */
  PDLQ_FORMAT_INT4 = 7
};

/* The values that share a scale, as rows x columns. Blocks at an edge may be partial. */
enum {
  PDLQ_BLOCK_DEFAULT = 0, /* the first that the format allows */
  PDLQ_BLOCK_1X128 = 1,   /* this and the next four: float32 scales */
  PDLQ_BLOCK_128X128 = 2,
  PDLQ_BLOCK_1X64 = 3,
  PDLQ_BLOCK_ROW = 4,
  PDLQ_BLOCK_TENSOR = 5,
  PDLQ_BLOCK_1X32 = 6, /* MX, and float32 scales */
  PDLQ_BLOCK_1X16 = 7, /* NVFP4 */
  PDLQ_BLOCK_16X16 = 8 /* NVFP4; the scale is stored once for each of its rows */
};

/* Whose bytes to give, for finite blocks with a normal, non-zero amax. */
enum {
  PDLQ_NUMERICS_TE = 0,      /* TransformerEngine: with everything */
  PDLQ_NUMERICS_VLLM = 1,    /* FP8 with TENSOR, ROW, 1X128, 1X64 or 1X32; INT8 with ROW */
  PDLQ_NUMERICS_DEEPGEMM = 2 /* FP8 with 1X128 or 128X128 */
};

enum {
  PDLQ_ROUNDING_DEFAULT = 0, /* UP for MX, else NONE */
  PDLQ_ROUNDING_NONE = 1,    /* float32 scales and NVFP4 */
  PDLQ_ROUNDING_UP = 2,      /* float32 scales and MX: up to a power of two, which never clips */
  PDLQ_ROUNDING_FLOOR = 3,   /* MX: the OCP rule */
  PDLQ_ROUNDING_EVEN = 4     /* MXFP4: as FLOOR, but one higher once the amax's significand reaches 1.75 */
};

/* Where scale (r, c) lies, counted in scales. The call writes the padding, as zeros, unless you give a
 * scale stride. */
enum {
  PDLQ_LAYOUT_ROW_MAJOR = 0,   /* r * stride + c */
  PDLQ_LAYOUT_ROW_MAJOR_4 = 1, /* float32 scales: the same, with the columns padded to a multiple of 4 */
  PDLQ_LAYOUT_COL_MAJOR_4 = 2, /* float32 scales: c * stride + r, with the rows padded to a multiple of 4 */
  /* Power-of-two scales of blocks one row high, as E8M0 bytes: (c / 4 * stride + r) * 4 + c % 4, with rows
   * and columns padded to multiples of 4. Its stride counts 32-bit words. */
  PDLQ_LAYOUT_PACKED_UE8M0 = 3,
  PDLQ_LAYOUT_SWIZZLED_128X4 = 4, /* MX and NVFP4: cuBLASLt's tiles of 128 x 4 scales. Takes no stride */
  PDLQ_LAYOUT_COL_MAJOR = 5       /* float32 scales: c * stride + r, with no padding */
};

/* The transposed output is exactly what the recipe gives for the transposed tensor. Not for block ROW. */
enum { PDLQ_TRANSPOSED_NO = 0, PDLQ_TRANSPOSED_ALSO = 1, PDLQ_TRANSPOSED_ONLY = 2 };

enum {
  /* A block that holds NaN or Inf gets a NaN scale and zero codes; under a dynamic whole-tensor scale,
   * every block does. With block TENSOR and a given scale or amax, Inf saturates and NaN stays NaN (code
   * 0x7F; INT8 has none, and gives 0). */
  PDLQ_NONFINITE_PROPAGATE = 0,
  PDLQ_NONFINITE_SATURATE = 1 /* both stay out of the amax; NaN becomes 0, Inf the largest code */
};

/* A step in float32 before quantizing. */
enum {
  PDLQ_PROLOGUE_NONE = 0,
  PDLQ_PROLOGUE_SWIGLU = 1, /* a row is [gate | up]; silu(gate) * up, of cols / 2 values, is quantized */
  /* s = input + residual, then s / sqrt(mean(s * s) + epsilon) * weight. Not with the transpose, with
   * segments or with a dynamic whole-tensor scale. */
  PDLQ_PROLOGUE_RMSNORM = 2,
  PDLQ_PROLOGUE_GEGLU = 3, /* as SWIGLU, with GELU in its tanh form for silu */
  PDLQ_PROLOGUE_RELU2 = 4, /* max(input, 0) squared */
  /* A row is [gate | up], and `grad` is the gradient of SwiGLU's result; [d gate | d up] is quantized. */
  PDLQ_PROLOGUE_SWIGLU_BACKWARD = 5
};

/* How a scaled value becomes a code. */
enum {
  PDLQ_ROUND_NEAREST = 0,   /* ties to even */
  PDLQ_ROUND_STOCHASTIC = 1 /* E4M3 and E2M1: up or down at random, by the tensor's `seed` */
};

typedef struct pdlq_recipe_options {
  int32_t format;         /* PDLQ_FORMAT_* */
  int32_t block;          /* PDLQ_BLOCK_* */
  int32_t numerics;       /* PDLQ_NUMERICS_* */
  int32_t scale_rounding; /* PDLQ_ROUNDING_* */
  int32_t layout;         /* PDLQ_LAYOUT_* */
  int32_t transposed;     /* PDLQ_TRANSPOSED_* */
  int32_t nonfinite;      /* PDLQ_NONFINITE_* */
  int32_t prologue;       /* PDLQ_PROLOGUE_* */

  /* A power of two up to 256; 0: 1. The result is that of the values, after the prologue, followed by zero
   * rows up to a multiple of this. Each segment is padded alone: see `sizes_out`. */
  int32_t pad_rows;
  int32_t rounding; /* PDLQ_ROUND_* */

  /* Each of these is 0 or 1. */
  /* NVFP4 with 1X16 and the transpose: each 16 values of a transposed row go through a Hadamard transform
   * first, and that output has a whole-tensor scale of its own. The rows must be a multiple of 16, or be
   * padded to one; a segment that is not loses the end of its last transform. */
  int32_t hadamard;
  int32_t asymmetric;   /* INT4, and INT8 with ROW: each block has a zero point */
  int32_t scale_search; /* INT4, and NVFP4 with 1X16: the best of a few scales. Not with the transpose */
} pdlq_recipe_options;

pdlq_status pdlq_recipe_create(const pdlq_recipe_options* options, size_t options_size, pdlq_recipe** recipe);
void pdlq_recipe_destroy(pdlq_recipe* recipe);

/* The recipe's options, with the default block, scale rounding and pad_rows resolved. */
pdlq_status pdlq_recipe_get_options(const pdlq_recipe* recipe, pdlq_recipe_options* options,
                                    size_t options_size);

/* The name of a value of a field of pdlq_recipe_options, such as "1x128" for "block" and PDLQ_BLOCK_1X128.
 * NULL if the library has no such field or value, so counting up from 0 lists all that it has. pad_rows is a
 * number, and has no names. */
const char* pdlq_recipe_option_name(const char* field, int32_t value);

enum {
  PDLQ_ORDER_ROWS = 0,    /* scales lie row by row, a stride apart */
  PDLQ_ORDER_COLUMNS = 1, /* column by column */
  PDLQ_ORDER_TILES = 2    /* in tiles, which take no stride */
};

/* What follows from a recipe's options, so that a binding need restate no rule. The strings hold as long as
 * the recipe does. */
typedef struct pdlq_recipe_traits {
  /* The element types of arrays that hold the codes and the scales, under torch's names: "float8_e4m3fn",
   * "float4_e2m1fn_x2", "uint8" for two INT4 codes, "float32", and "int32" for four packed scales. */
  const char* codes_dtype;
  const char* scales_dtype;
  const char* operands; /* the buffers of pdlq_tensor that the recipe takes, by name, parted by spaces */

  int32_t code_bits;  /* a row of n codes takes (n * code_bits + 7) / 8 bytes */
  float largest_code; /* the largest finite value of one */

  int32_t block_rows; /* the values that share a scale; 0: all along that side */
  int32_t block_cols;
  int32_t rows_per_scale; /* block_rows, or 1 where the scale is stored once for each of them */

  int32_t scale_bytes;         /* of one stored scale */
  int32_t scales_per_element;  /* the neighbours in a row that one element of scales_dtype holds */
  int32_t scale_order;         /* PDLQ_ORDER_* */
  int32_t scale_rows_multiple; /* the scale matrix is padded to multiples of these */
  int32_t scale_cols_multiple;

  int32_t input_width; /* the input's columns for each column that is quantized */

  /* Each of these is 0 or 1. */
  int32_t writes_plain;
  int32_t writes_transposed;
  int32_t has_whole_tensor_scale;
  int32_t has_global_scale;        /* which is then the whole-tensor scale */
  int32_t allows_dynamic_scale;    /* the whole-tensor scale need not be given */
  int32_t normalizes;              /* the prologue divides by a statistic of the row, and takes an epsilon */
  int32_t offsets_keep_one_matrix; /* under offsets, the plain scales are still one matrix over all rows */
  int32_t takes_gate;              /* the prologue takes limit, alpha and beta */
  int32_t has_zero_points;
  int32_t has_transposed_scale; /* the transposed output has a whole-tensor scale of its own */

  int32_t rows_multiple; /* the values are padded to a multiple of this many rows */
} pdlq_recipe_traits;

pdlq_status pdlq_recipe_get_traits(const pdlq_recipe* recipe, pdlq_recipe_traits* traits, size_t traits_size);

/* ---- Quantizing ----------------------------------------------------------------------------------- */

enum { PDLQ_TYPE_BF16 = 1, PDLQ_TYPE_FP16 = 2, PDLQ_TYPE_FP32 = 3 };
enum { PDLQ_TYPE_INT32 = 4, PDLQ_TYPE_INT64 = 5 }; /* of slots */

/* One matrix of a group. Pointers are to memory of the context's device, aligned for their element type.
 * Strides count elements (codes: bytes) from one row to the next, and 0 means dense. A tensor with no rows
 * or no columns needs no data pointers. A field that the recipe has no use for must be zero.
 *
 * An output shares no byte with another output or any input of its group; strided slices may interleave.
 * Every call refuses a pointer that one tensor has twice where that would corrupt a result, and an output
 * that would overwrite another tensor's given value. Only PDLQ_FLAG_CHECK refuses every overlap. */
typedef struct pdlq_tensor {
  const pdlq_recipe* recipe;
  const void* input;
  int64_t input_type; /* PDLQ_TYPE_* */
  int64_t rows;
  int64_t cols; /* of the input: the outputs of SWIGLU and GEGLU have half as many */
  int64_t input_stride;

  /* The outputs; pdlq_output_sizes gives their sizes. */
  void* codes;
  void* scales;
  int64_t codes_stride;
  int64_t scales_stride; /* see PDLQ_LAYOUT_* */
  void* transposed_codes;
  void* transposed_scales;
  int64_t transposed_codes_stride;
  int64_t transposed_scales_stride;

  /* The whole-tensor scale: that of block TENSOR, or NVFP4's global scale. Each pointer is to one float, or
   * one for each segment. The scale is dynamic, from this tensor's amax, unless you set one of given_scale,
   * given_amax and share_id. Given values are read when the work runs, so a replayed graph follows them.
   * With given_scale, the outputs that would only repeat it may be NULL. An empty tensor or segment has
   * amax 0, and writes its amax and whole-tensor scale where those pointers are set. */
  float* global_scale;      /* output, NVFP4 only */
  const float* given_scale; /* multiplies by its reciprocal, kept finite; not with PDLQ_ROUNDING_UP */
  const float* given_amax;  /* its magnitude stands in for the amax */
  float* amax;              /* optional output: this tensor's own largest magnitude, after the prologue */
  /* Tensors of a call with the same non-zero id use their joint amax, segment by segment. They must be alike
   * in their number of segments and in `nonfinite`. */
  int64_t share_id;

  /* Segments: runs of rows, each quantized as if alone, whose sizes only the device reads. Set one pointer.
   * Sizes that are negative, decreasing or too large are clamped. Dead rows are neither read nor written.
   * docs/segments.md says where each segment's outputs lie. The transposed outputs take no strides, and
   * the scales take one only where they are a single matrix. */
  const int32_t* offsets; /* each segment's end row; rows after the last are dead */
  const int32_t* counts;  /* the live rows at the start of each of `segments` equal slabs of rows */
  int64_t segments;

  /* RMSNorm. The residual has the input's type and shape. The unrounded float32 sum is normalized. */
  void* residual; /* optional; the sum is written back here, unless residual_out is set */
  void* residual_out;
  int64_t residual_stride;
  int64_t residual_out_stride;
  const void* weight;  /* `cols` values; NULL: all ones */
  int32_t weight_type; /* PDLQ_TYPE_*; 0: the input's */
  float epsilon;       /* 0: 1e-6 */

  /* SWIGLU in general: with g = min(gate, limit) and u = clamp(up, -limit, limit), the value is
   * g * sigmoid(alpha * g) * (u + beta). */
  float limit; /* 0: none */
  float alpha; /* 0: 1 */
  float beta;

  /* No scale is made from a larger amax, so larger values may saturate; 0: none. The `amax` output is not
   * capped. Not with zero points, the search, or a given scale of block TENSOR. */
  float amax_cap;

  /* Optional output: the prologue's result in 16 bits. Those rounded values are then what is quantized. */
  void* values_out;
  int64_t values_out_stride;
  int32_t values_out_type; /* PDLQ_TYPE_BF16 or PDLQ_TYPE_FP16; 0: the input's */

  /* Slots, for a cache: row i goes to row slots[i] of the codes, scales and zero points, which have
   * slot_count rows. A slot that is negative or too large is skipped; one that is named twice holds
   * unspecified bytes. For layout ROW_MAJOR with blocks one row high, or block TENSOR. Not with segments,
   * pad_rows, the transpose or a dynamic whole-tensor scale. */
  int32_t slots_type; /* PDLQ_TYPE_INT32 or PDLQ_TYPE_INT64; 0: no slots */
  const void* slots;  /* `rows` values, read when the work runs */
  int64_t slot_count;
  /* The rows of codes and scales may lie in pages. A page stride counts from one page's start to the next. */
  int64_t page_rows; /* divides slot_count; 0: one page */
  int64_t codes_page_stride;
  int64_t scales_page_stride;

  /* Optional output, under pad_rows: the padded offsets or counts, which describe the outputs. Under offsets
   * those have room for rows + segments * (pad_rows - 1) rows; under counts, pad_rows must divide a slab. */
  int32_t* sizes_out;

  /* Output of an asymmetric recipe: a dense row-major matrix with one for each scale. */
  int32_t* zero_points;

  /* Stochastic rounding: a seed and an offset, read when the work runs. The transposed output adds 1 to the
   * offset, and segment e adds 2 * e. */
  const int64_t* seed;
  int64_t seed_offset; /* is added to it too, so that the tensors of a group can share one `seed` */

  /* SWIGLU_BACKWARD: the input's type and rows, and half its columns. */
  const void* grad;
  int64_t grad_stride;

  /* Under `hadamard`, the whole-tensor scale above is the plain output's, and these are the transposed one's.
   * Its amax is that of the transformed values. A share_id joins each side apart. */
  float* transposed_global_scale;
  const float* transposed_given_scale;
  const float* transposed_given_amax;
  float* transposed_amax;

  /* Under counts: about what they add up to; 0: unknown. It sizes the launch, so a wrong guess costs time and
   * changes no byte. */
  int64_t expected_rows;
} pdlq_tensor;

/* Past a limit, a call is refused at once. */
#define PDLQ_MAX_TENSORS (INT64_C(1) << 20)     /* in one group */
#define PDLQ_MAX_EXTENT (INT64_C(1) << 30)      /* rows, columns, and a stride of scales */
#define PDLQ_MAX_ELEMENTS (INT64_C(1) << 38)    /* rows * (cols rounded up to a multiple of 128) */
#define PDLQ_MAX_SPAN (INT64_C(1) << 46)        /* rows * stride */
#define PDLQ_MAX_SEGMENTS (INT64_C(1) << 16)    /* of one tensor */
#define PDLQ_MAX_STRUCT_SIZE (INT64_C(1) << 12) /* bytes; a size also ends at a field */
#define PDLQ_MAX_CPU_THREADS (INT64_C(1) << 10)

/* How many tensors share a kernel launch. The bytes never depend on it. */
enum {
  PDLQ_SCHEDULE_AUTO = 0,   /* the fastest */
  PDLQ_SCHEDULE_SERIAL = 1, /* a launch for each tensor, without Programmatic Dependent Launch (PDL) */
  PDLQ_SCHEDULE_CHAIN = 2,  /* a launch for each tensor, overlapped by PDL */
  PDLQ_SCHEDULE_FUSED = 3   /* tensors of a recipe and type share launches, overlapped by PDL */
};

enum {
  PDLQ_FLAG_NO_PDL = 1,       /* ordinary launches; also set by PDLQ_PDL=0 in the environment */
  PDLQ_FLAG_TRIGGER_LAST = 2, /* you promise that the next kernel syncs, so it may start early */
  /* You promise that no kernel that may still be running touches this call's buffers, so the call need not
   * wait for it. A call that uses a workspace or writes an amax waits regardless. */
  PDLQ_FLAG_SKIP_SYNC = 4,
  PDLQ_FLAG_CHECK = 8 /* also check overlaps and each pointer's device; also set by PDLQ_CHECK=1 */
};

typedef struct pdlq_call_options {
  void* stream; /* a cudaStream_t of the context's device; NULL: the legacy default stream, or the CPU */
  /* Scratch memory on the context's device, aligned to 4 bytes, for dynamic whole-tensor scales alone. It
   * needs no initializing. Calls on one stream may share it; calls that may run at once may not. */
  void* workspace;
  uint64_t workspace_bytes;
  int32_t schedule; /* PDLQ_SCHEDULE_* */
  uint32_t flags;   /* PDLQ_FLAG_* */
} pdlq_call_options;

/* Quantizes `count` tensors, which may differ in every field. On the CPU the work is done on return. On a
 * GPU it is all on the stream, in stream order: the call never synchronizes, allocates no device memory,
 * leaves the current device as it was, and can be captured in a CUDA graph. The descriptors, recipes and
 * context may be changed or destroyed as soon as it returns. */
pdlq_status pdlq_quantize_group(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                                size_t tensor_size, const pdlq_call_options* options, size_t options_size);

/* ---- Sizes ---------------------------------------------------------------------------------------- */

/* Bytes run from the pointer to the end of the last row, under the tensor's strides and its worst split
 * into segments. All of an output's fields are 0 if the recipe does not make it. */
typedef struct pdlq_sizes {
  int64_t codes_bytes;
  int64_t codes_row_bytes; /* the live bytes of one row */
  int64_t scales_bytes;
  int64_t scale_rows; /* the scale matrix, unpadded: of one slab for counts, else of all rows as one run */
  int64_t scale_cols;
  int64_t scales_stride; /* of that matrix: the one given, or the layout's own; swizzled: padded columns */
  int64_t transposed_codes_bytes;
  int64_t transposed_codes_row_bytes;
  int64_t transposed_scales_bytes;
  int64_t transposed_scale_rows;
  int64_t transposed_scale_cols;
  int64_t transposed_scales_stride;
  int64_t whole_tensor_scales; /* floats behind global_scale, amax and the given ones; 0: no such scale */
  int64_t rows;                /* of the plain outputs: with any that pad_rows adds, or the slot_count */
  int64_t zero_points_bytes;
} pdlq_sizes;

/* This query, the next and pdlq_describe_group follow no pointer and need no buffers. They only note which
 * of the optional ones are set and, for an empty tensor, whether the scales are. */
pdlq_status pdlq_output_sizes(const pdlq_tensor* tensor, size_t tensor_size, pdlq_sizes* sizes,
                              size_t sizes_size);

/* The workspace that pdlq_quantize_group needs for this group, under any schedule and on any device. */
pdlq_status pdlq_workspace_size(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                                size_t tensor_size, uint64_t* bytes);

/* ---- The amax alone ------------------------------------------------------------------------------- */

/* Writes each tensor's `amax` and nothing else: a float, or one a segment, under any recipe. Ranks can
 * all-reduce it and pass it back as given_amax. It uses the input, the segments, the recipe's `nonfinite` and
 * the prologue, with the rounding of values_out; the recipe may be any without RMSNorm, or NULL. Under
 * `hadamard` it writes whichever of `amax` and transposed_amax are set. The other fields may stay set for the
 * next step, but the given scales and amaxes and share_id must be zero. It needs no workspace, and makes the
 * promises of pdlq_quantize_group. */
pdlq_status pdlq_amax_group(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                            size_t tensor_size, const pdlq_call_options* options, size_t options_size);

/* ---- Dequantizing --------------------------------------------------------------------------------- */

/* Codes and scales as pdlq_quantize_group wrote them. The transposed output of a tensor without segments
 * decodes as a matrix of its own: pass its buffers, with rows and cols swapped. A Hadamard transform is not
 * undone. After pad_rows, pass the padded rows and sizes. */
typedef struct pdlq_quantized {
  const pdlq_recipe* recipe; /* its format, block and layout say how to read the buffers */
  void* output;
  int64_t output_type; /* PDLQ_TYPE_*; values saturate at its largest finite one */
  int64_t rows;
  int64_t cols; /* of the output */
  int64_t output_stride;
  const void* codes;
  const void* scales;
  int64_t codes_stride;
  int64_t scales_stride;
  const float* global_scale; /* NVFP4 only */
  const int32_t* offsets;
  const int32_t* counts;
  int64_t segments;
  const int32_t* zero_points;

  /* Gathers: row i of the output is row slots[i] of the stored ones, or zeros if that slot is skipped. */
  int64_t slots_type;
  const void* slots;
  int64_t slot_count;
  int64_t page_rows;
  int64_t codes_page_stride;
  int64_t scales_page_stride;
} pdlq_quantized;

/* Needs no workspace, and makes the promises of pdlq_quantize_group. */
pdlq_status pdlq_dequantize_group(const pdlq_context* context, const pdlq_quantized* tensors, size_t count,
                                  size_t tensor_size, const pdlq_call_options* options, size_t options_size);

/* ---- Plans: check once, run many times ------------------------------------------------------------ */

/* A checked group, bound to its buffers, with its own tables and workspace. It outlives its context,
 * recipes and descriptors. Its buffers must outlive its runs, and it must outlive its own runs and every
 * graph that captured one. Runs write the same memory, so two must never execute at once: put them on one
 * stream, or order the streams. */
typedef struct pdlq_plan pdlq_plan;

/* Checks as PDLQ_FLAG_CHECK does. Takes the schedule, and flags for every run; the stream and workspace
 * must be zero. On a GPU it may allocate and block. */
pdlq_status pdlq_plan_create(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                             size_t tensor_size, const pdlq_call_options* options, size_t options_size,
                             pdlq_plan** plan);

/* Takes the stream, and further flags; the schedule and workspace must be zero. Makes the promises of
 * pdlq_quantize_group. */
pdlq_status pdlq_plan_run(const pdlq_plan* plan, const pdlq_call_options* options, size_t options_size);

/* On a GPU it may block. */
void pdlq_plan_destroy(pdlq_plan* plan);

/* ---- Looking inside ------------------------------------------------------------------------------- */

enum {
  PDLQ_PASS_CAST = 0,
  PDLQ_PASS_CLEAR = 1, /* zeroes the workspace and the amax outputs */
  PDLQ_PASS_AMAX = 2,
  PDLQ_PASS_AMAX_THEN_CAST = 3, /* both in one launch, so that the input is read from memory once */
  PDLQ_PASS_DEQUANTIZE = 4
};

enum {
  PDLQ_ROLE_ATTRIBUTE = 1, /* may start before the previous kernel has finished */
  PDLQ_ROLE_SYNC = 2,      /* waits for the previous kernel before it touches memory */
  PDLQ_ROLE_TRIGGER = 4,   /* lets the next kernel start */
  PDLQ_ROLE_JOIN = 8,      /* does not finish before the previous kernel has */
  PDLQ_ROLE_FENCE = 16     /* passes on what its sync saw, because the next launch does not sync */
};

typedef struct pdlq_launch {
  const uint32_t* tensors; /* indices into the group */
  uint64_t tensor_count;
  int32_t pass;   /* PDLQ_PASS_* */
  uint32_t roles; /* PDLQ_ROLE_* */
  /* The name of the compiled kernel that runs it, for people to read: names may change between versions. It
   * holds while the library is loaded. */
  const char* variant;
} pdlq_launch;

/* `launch` and its indices hold only until the visitor returns. */
typedef void (*pdlq_launch_visitor)(const pdlq_launch* launch, size_t launch_size, void* user);

/* Visits, in order, the launches that pdlq_quantize_group would make, and runs nothing. On a CPU context
 * they are those that an sm_90 GPU would get. */
pdlq_status pdlq_describe_group(const pdlq_context* context, const pdlq_tensor* tensors, size_t count,
                                size_t tensor_size, const pdlq_call_options* options, size_t options_size,
                                pdlq_launch_visitor visit, void* user);

enum { PDLQ_LOG_OFF = 0, PDLQ_LOG_ERROR = 1, PDLQ_LOG_INFO = 2, PDLQ_LOG_DEBUG = 3 };

/* Called on the thread that logs, one message at a time. It must not call the library. */
typedef void (*pdlq_log_callback)(int32_t level, const char* message, void* user);

/* Sends messages up to `level` to `callback`, or to stderr if that is NULL, for the whole process. Until it
 * is called, PDLQ_LOG (off, error, info or debug) sets the level, and the default is off. `error` logs each
 * failure, `info` each context and plan, `debug` each launch with its roles. */
pdlq_status pdlq_set_log_callback(int32_t level, pdlq_log_callback callback, void* user);

#ifdef __cplusplus
}
#endif

#endif /* PDLQUANT_PDLQUANT_H */
