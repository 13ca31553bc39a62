"""The C ABI in ctypes: every constant, struct and function under its C name, and nothing else.

Written by bindings/generate.py from pdlquant.h, which documents it. Do not edit.
"""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

PDLQ_OK = 0
PDLQ_ERROR_INVALID_ARGUMENT = 1
PDLQ_ERROR_UNSUPPORTED = 2
PDLQ_ERROR_NO_DEVICE = 3
PDLQ_ERROR_OUT_OF_MEMORY = 4
PDLQ_ERROR_CUDA = 5
PDLQ_ERROR_INTERNAL = 6

PDLQ_DEVICE_CPU = 0
PDLQ_DEVICE_CUDA = 1

PDLQ_FORMAT_FP8 = 0
PDLQ_FORMAT_FP8_E5M2 = 1
PDLQ_FORMAT_INT8 = 2
PDLQ_FORMAT_MXFP8 = 3
PDLQ_FORMAT_MXFP8_E5M2 = 4
PDLQ_FORMAT_MXFP4 = 5
PDLQ_FORMAT_NVFP4 = 6
PDLQ_FORMAT_INT4 = 7

PDLQ_BLOCK_DEFAULT = 0
PDLQ_BLOCK_1X128 = 1
PDLQ_BLOCK_128X128 = 2
PDLQ_BLOCK_1X64 = 3
PDLQ_BLOCK_ROW = 4
PDLQ_BLOCK_TENSOR = 5
PDLQ_BLOCK_1X32 = 6
PDLQ_BLOCK_1X16 = 7
PDLQ_BLOCK_16X16 = 8

PDLQ_NUMERICS_TE = 0
PDLQ_NUMERICS_VLLM = 1
PDLQ_NUMERICS_DEEPGEMM = 2

PDLQ_ROUNDING_DEFAULT = 0
PDLQ_ROUNDING_NONE = 1
PDLQ_ROUNDING_UP = 2
PDLQ_ROUNDING_FLOOR = 3
PDLQ_ROUNDING_EVEN = 4

PDLQ_LAYOUT_ROW_MAJOR = 0
PDLQ_LAYOUT_ROW_MAJOR_4 = 1
PDLQ_LAYOUT_COL_MAJOR_4 = 2
PDLQ_LAYOUT_PACKED_UE8M0 = 3
PDLQ_LAYOUT_SWIZZLED_128X4 = 4
PDLQ_LAYOUT_COL_MAJOR = 5

PDLQ_TRANSPOSED_NO = 0
PDLQ_TRANSPOSED_ALSO = 1
PDLQ_TRANSPOSED_ONLY = 2

PDLQ_NONFINITE_PROPAGATE = 0
PDLQ_NONFINITE_SATURATE = 1

PDLQ_PROLOGUE_NONE = 0
PDLQ_PROLOGUE_SWIGLU = 1
PDLQ_PROLOGUE_RMSNORM = 2
PDLQ_PROLOGUE_GEGLU = 3
PDLQ_PROLOGUE_RELU2 = 4
PDLQ_PROLOGUE_SWIGLU_BACKWARD = 5

PDLQ_ROUND_NEAREST = 0
PDLQ_ROUND_STOCHASTIC = 1

PDLQ_ORDER_ROWS = 0
PDLQ_ORDER_COLUMNS = 1
PDLQ_ORDER_TILES = 2

PDLQ_TYPE_BF16 = 1
PDLQ_TYPE_FP16 = 2
PDLQ_TYPE_FP32 = 3

PDLQ_TYPE_INT32 = 4
PDLQ_TYPE_INT64 = 5

PDLQ_SCHEDULE_AUTO = 0
PDLQ_SCHEDULE_SERIAL = 1
PDLQ_SCHEDULE_CHAIN = 2
PDLQ_SCHEDULE_FUSED = 3

PDLQ_FLAG_NO_PDL = 1
PDLQ_FLAG_TRIGGER_LAST = 2
PDLQ_FLAG_SKIP_SYNC = 4
PDLQ_FLAG_CHECK = 8

PDLQ_PASS_CAST = 0
PDLQ_PASS_CLEAR = 1
PDLQ_PASS_AMAX = 2
PDLQ_PASS_AMAX_THEN_CAST = 3
PDLQ_PASS_DEQUANTIZE = 4

PDLQ_ROLE_ATTRIBUTE = 1
PDLQ_ROLE_SYNC = 2
PDLQ_ROLE_TRIGGER = 4
PDLQ_ROLE_JOIN = 8
PDLQ_ROLE_FENCE = 16

PDLQ_LOG_OFF = 0
PDLQ_LOG_ERROR = 1
PDLQ_LOG_INFO = 2
PDLQ_LOG_DEBUG = 3

PDLQ_VERSION_MAJOR = 0
PDLQ_VERSION_MINOR = 2
PDLQ_VERSION_PATCH = 0

PDLQ_MAX_TENSORS = 1 << 20
PDLQ_MAX_EXTENT = 1 << 30
PDLQ_MAX_ELEMENTS = 1 << 38
PDLQ_MAX_SPAN = 1 << 46
PDLQ_MAX_SEGMENTS = 1 << 16
PDLQ_MAX_STRUCT_SIZE = 1 << 12
PDLQ_MAX_CPU_THREADS = 1 << 10


class pdlq_context_options(Structure):
    _fields_ = (
        ("device_kind", c_int32),
        ("device_ordinal", c_int32),
        ("cpu_threads", c_int32),
    )


class pdlq_recipe_options(Structure):
    _fields_ = (
        ("format", c_int32),
        ("block", c_int32),
        ("numerics", c_int32),
        ("scale_rounding", c_int32),
        ("layout", c_int32),
        ("transposed", c_int32),
        ("nonfinite", c_int32),
        ("prologue", c_int32),
        ("pad_rows", c_int32),
        ("rounding", c_int32),
        ("hadamard", c_int32),
        ("asymmetric", c_int32),
        ("scale_search", c_int32),
    )


class pdlq_recipe_traits(Structure):
    _fields_ = (
        ("codes_dtype", c_char_p),
        ("scales_dtype", c_char_p),
        ("operands", c_char_p),
        ("code_bits", c_int32),
        ("largest_code", c_float),
        ("block_rows", c_int32),
        ("block_cols", c_int32),
        ("rows_per_scale", c_int32),
        ("scale_bytes", c_int32),
        ("scales_per_element", c_int32),
        ("scale_order", c_int32),
        ("scale_rows_multiple", c_int32),
        ("scale_cols_multiple", c_int32),
        ("input_width", c_int32),
        ("writes_plain", c_int32),
        ("writes_transposed", c_int32),
        ("has_whole_tensor_scale", c_int32),
        ("has_global_scale", c_int32),
        ("allows_dynamic_scale", c_int32),
        ("normalizes", c_int32),
        ("offsets_keep_one_matrix", c_int32),
        ("takes_gate", c_int32),
        ("has_zero_points", c_int32),
        ("has_transposed_scale", c_int32),
        ("rows_multiple", c_int32),
    )


class pdlq_tensor(Structure):
    _fields_ = (
        ("recipe", c_void_p),
        ("input", c_void_p),
        ("input_type", c_int64),
        ("rows", c_int64),
        ("cols", c_int64),
        ("input_stride", c_int64),
        ("codes", c_void_p),
        ("scales", c_void_p),
        ("codes_stride", c_int64),
        ("scales_stride", c_int64),
        ("transposed_codes", c_void_p),
        ("transposed_scales", c_void_p),
        ("transposed_codes_stride", c_int64),
        ("transposed_scales_stride", c_int64),
        ("global_scale", c_void_p),
        ("given_scale", c_void_p),
        ("given_amax", c_void_p),
        ("amax", c_void_p),
        ("share_id", c_int64),
        ("offsets", c_void_p),
        ("counts", c_void_p),
        ("segments", c_int64),
        ("residual", c_void_p),
        ("residual_out", c_void_p),
        ("residual_stride", c_int64),
        ("residual_out_stride", c_int64),
        ("weight", c_void_p),
        ("weight_type", c_int32),
        ("epsilon", c_float),
        ("limit", c_float),
        ("alpha", c_float),
        ("beta", c_float),
        ("amax_cap", c_float),
        ("values_out", c_void_p),
        ("values_out_stride", c_int64),
        ("values_out_type", c_int32),
        ("slots_type", c_int32),
        ("slots", c_void_p),
        ("slot_count", c_int64),
        ("page_rows", c_int64),
        ("codes_page_stride", c_int64),
        ("scales_page_stride", c_int64),
        ("sizes_out", c_void_p),
        ("zero_points", c_void_p),
        ("seed", c_void_p),
        ("seed_offset", c_int64),
        ("grad", c_void_p),
        ("grad_stride", c_int64),
        ("transposed_global_scale", c_void_p),
        ("transposed_given_scale", c_void_p),
        ("transposed_given_amax", c_void_p),
        ("transposed_amax", c_void_p),
        ("expected_rows", c_int64),
    )


class pdlq_call_options(Structure):
    _fields_ = (
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_uint64),
        ("schedule", c_int32),
        ("flags", c_uint32),
    )


class pdlq_sizes(Structure):
    _fields_ = (
        ("codes_bytes", c_int64),
        ("codes_row_bytes", c_int64),
        ("scales_bytes", c_int64),
        ("scale_rows", c_int64),
        ("scale_cols", c_int64),
        ("scales_stride", c_int64),
        ("transposed_codes_bytes", c_int64),
        ("transposed_codes_row_bytes", c_int64),
        ("transposed_scales_bytes", c_int64),
        ("transposed_scale_rows", c_int64),
        ("transposed_scale_cols", c_int64),
        ("transposed_scales_stride", c_int64),
        ("whole_tensor_scales", c_int64),
        ("rows", c_int64),
        ("zero_points_bytes", c_int64),
    )


class pdlq_quantized(Structure):
    _fields_ = (
        ("recipe", c_void_p),
        ("output", c_void_p),
        ("output_type", c_int64),
        ("rows", c_int64),
        ("cols", c_int64),
        ("output_stride", c_int64),
        ("codes", c_void_p),
        ("scales", c_void_p),
        ("codes_stride", c_int64),
        ("scales_stride", c_int64),
        ("global_scale", c_void_p),
        ("offsets", c_void_p),
        ("counts", c_void_p),
        ("segments", c_int64),
        ("zero_points", c_void_p),
        ("slots_type", c_int64),
        ("slots", c_void_p),
        ("slot_count", c_int64),
        ("page_rows", c_int64),
        ("codes_page_stride", c_int64),
        ("scales_page_stride", c_int64),
    )


class pdlq_launch(Structure):
    _fields_ = (
        ("tensors", POINTER(c_uint32)),
        ("tensor_count", c_uint64),
        ("pass", c_int32),
        ("roles", c_uint32),
        ("variant", c_char_p),
    )


pdlq_status = c_int32
pdlq_launch_visitor = CFUNCTYPE(None, POINTER(pdlq_launch), c_size_t, c_void_p)
pdlq_log_callback = CFUNCTYPE(None, c_int32, c_char_p, c_void_p)

# Each function's result type, then its parameter types.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "pdlq_last_error": (c_char_p,),
    "pdlq_status_name": (c_char_p, pdlq_status),
    "pdlq_version": (c_char_p,),
    "pdlq_context_create": (pdlq_status, POINTER(pdlq_context_options), c_size_t, POINTER(c_void_p)),
    "pdlq_context_destroy": (None, c_void_p),
    "pdlq_device_count": (pdlq_status, POINTER(c_int32)),
    "pdlq_recipe_create": (pdlq_status, POINTER(pdlq_recipe_options), c_size_t, POINTER(c_void_p)),
    "pdlq_recipe_destroy": (None, c_void_p),
    "pdlq_recipe_get_options": (pdlq_status, c_void_p, POINTER(pdlq_recipe_options), c_size_t),
    "pdlq_recipe_option_name": (c_char_p, c_char_p, c_int32),
    "pdlq_recipe_get_traits": (pdlq_status, c_void_p, POINTER(pdlq_recipe_traits), c_size_t),
    "pdlq_quantize_group": (
        pdlq_status,
        c_void_p,
        POINTER(pdlq_tensor),
        c_size_t,
        c_size_t,
        POINTER(pdlq_call_options),
        c_size_t,
    ),
    "pdlq_output_sizes": (pdlq_status, POINTER(pdlq_tensor), c_size_t, POINTER(pdlq_sizes), c_size_t),
    "pdlq_workspace_size": (
        pdlq_status,
        c_void_p,
        POINTER(pdlq_tensor),
        c_size_t,
        c_size_t,
        POINTER(c_uint64),
    ),
    "pdlq_amax_group": (
        pdlq_status,
        c_void_p,
        POINTER(pdlq_tensor),
        c_size_t,
        c_size_t,
        POINTER(pdlq_call_options),
        c_size_t,
    ),
    "pdlq_dequantize_group": (
        pdlq_status,
        c_void_p,
        POINTER(pdlq_quantized),
        c_size_t,
        c_size_t,
        POINTER(pdlq_call_options),
        c_size_t,
    ),
    "pdlq_plan_create": (
        pdlq_status,
        c_void_p,
        POINTER(pdlq_tensor),
        c_size_t,
        c_size_t,
        POINTER(pdlq_call_options),
        c_size_t,
        POINTER(c_void_p),
    ),
    "pdlq_plan_run": (pdlq_status, c_void_p, POINTER(pdlq_call_options), c_size_t),
    "pdlq_plan_destroy": (None, c_void_p),
    "pdlq_describe_group": (
        pdlq_status,
        c_void_p,
        POINTER(pdlq_tensor),
        c_size_t,
        c_size_t,
        POINTER(pdlq_call_options),
        c_size_t,
        pdlq_launch_visitor,
        c_void_p,
    ),
    "pdlq_set_log_callback": (pdlq_status, c_int32, pdlq_log_callback, c_void_p),
}
