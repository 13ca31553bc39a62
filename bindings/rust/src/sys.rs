//! The C ABI, name for name.
//!
//! Written by bindings/generate.py from pdlquant.h, which documents it. Do not edit.
#![allow(non_camel_case_types, missing_docs)]

use std::ffi::{c_char, c_void};

pub type pdlq_status = i32;
pub type pdlq_launch_visitor =
    Option<unsafe extern "C" fn(launch: *const pdlq_launch, launch_size: usize, user: *mut c_void)>;
pub type pdlq_log_callback =
    Option<unsafe extern "C" fn(level: i32, message: *const c_char, user: *mut c_void)>;

pub const PDLQ_OK: i32 = 0;
pub const PDLQ_ERROR_INVALID_ARGUMENT: i32 = 1;
pub const PDLQ_ERROR_UNSUPPORTED: i32 = 2;
pub const PDLQ_ERROR_NO_DEVICE: i32 = 3;
pub const PDLQ_ERROR_OUT_OF_MEMORY: i32 = 4;
pub const PDLQ_ERROR_CUDA: i32 = 5;
pub const PDLQ_ERROR_INTERNAL: i32 = 6;

pub const PDLQ_DEVICE_CPU: i32 = 0;
pub const PDLQ_DEVICE_CUDA: i32 = 1;

pub const PDLQ_FORMAT_FP8: i32 = 0;
pub const PDLQ_FORMAT_FP8_E5M2: i32 = 1;
pub const PDLQ_FORMAT_INT8: i32 = 2;
pub const PDLQ_FORMAT_MXFP8: i32 = 3;
pub const PDLQ_FORMAT_MXFP8_E5M2: i32 = 4;
pub const PDLQ_FORMAT_MXFP4: i32 = 5;
pub const PDLQ_FORMAT_NVFP4: i32 = 6;
pub const PDLQ_FORMAT_INT4: i32 = 7;

pub const PDLQ_BLOCK_DEFAULT: i32 = 0;
pub const PDLQ_BLOCK_1X128: i32 = 1;
pub const PDLQ_BLOCK_128X128: i32 = 2;
pub const PDLQ_BLOCK_1X64: i32 = 3;
pub const PDLQ_BLOCK_ROW: i32 = 4;
pub const PDLQ_BLOCK_TENSOR: i32 = 5;
pub const PDLQ_BLOCK_1X32: i32 = 6;
pub const PDLQ_BLOCK_1X16: i32 = 7;
pub const PDLQ_BLOCK_16X16: i32 = 8;

pub const PDLQ_NUMERICS_TE: i32 = 0;
pub const PDLQ_NUMERICS_VLLM: i32 = 1;
pub const PDLQ_NUMERICS_DEEPGEMM: i32 = 2;

pub const PDLQ_ROUNDING_DEFAULT: i32 = 0;
pub const PDLQ_ROUNDING_NONE: i32 = 1;
pub const PDLQ_ROUNDING_UP: i32 = 2;
pub const PDLQ_ROUNDING_FLOOR: i32 = 3;
pub const PDLQ_ROUNDING_EVEN: i32 = 4;

pub const PDLQ_LAYOUT_ROW_MAJOR: i32 = 0;
pub const PDLQ_LAYOUT_ROW_MAJOR_4: i32 = 1;
pub const PDLQ_LAYOUT_COL_MAJOR_4: i32 = 2;
pub const PDLQ_LAYOUT_PACKED_UE8M0: i32 = 3;
pub const PDLQ_LAYOUT_SWIZZLED_128X4: i32 = 4;
pub const PDLQ_LAYOUT_COL_MAJOR: i32 = 5;

pub const PDLQ_TRANSPOSED_NO: i32 = 0;
pub const PDLQ_TRANSPOSED_ALSO: i32 = 1;
pub const PDLQ_TRANSPOSED_ONLY: i32 = 2;

pub const PDLQ_NONFINITE_PROPAGATE: i32 = 0;
pub const PDLQ_NONFINITE_SATURATE: i32 = 1;

pub const PDLQ_PROLOGUE_NONE: i32 = 0;
pub const PDLQ_PROLOGUE_SWIGLU: i32 = 1;
pub const PDLQ_PROLOGUE_RMSNORM: i32 = 2;
pub const PDLQ_PROLOGUE_GEGLU: i32 = 3;
pub const PDLQ_PROLOGUE_RELU2: i32 = 4;
pub const PDLQ_PROLOGUE_SWIGLU_BACKWARD: i32 = 5;

pub const PDLQ_ROUND_NEAREST: i32 = 0;
pub const PDLQ_ROUND_STOCHASTIC: i32 = 1;

pub const PDLQ_ORDER_ROWS: i32 = 0;
pub const PDLQ_ORDER_COLUMNS: i32 = 1;
pub const PDLQ_ORDER_TILES: i32 = 2;

pub const PDLQ_TYPE_BF16: i32 = 1;
pub const PDLQ_TYPE_FP16: i32 = 2;
pub const PDLQ_TYPE_FP32: i32 = 3;

pub const PDLQ_TYPE_INT32: i32 = 4;
pub const PDLQ_TYPE_INT64: i32 = 5;

pub const PDLQ_SCHEDULE_AUTO: i32 = 0;
pub const PDLQ_SCHEDULE_SERIAL: i32 = 1;
pub const PDLQ_SCHEDULE_CHAIN: i32 = 2;
pub const PDLQ_SCHEDULE_FUSED: i32 = 3;

pub const PDLQ_FLAG_NO_PDL: u32 = 1;
pub const PDLQ_FLAG_TRIGGER_LAST: u32 = 2;
pub const PDLQ_FLAG_SKIP_SYNC: u32 = 4;
pub const PDLQ_FLAG_CHECK: u32 = 8;

pub const PDLQ_PASS_CAST: i32 = 0;
pub const PDLQ_PASS_CLEAR: i32 = 1;
pub const PDLQ_PASS_AMAX: i32 = 2;
pub const PDLQ_PASS_AMAX_THEN_CAST: i32 = 3;
pub const PDLQ_PASS_DEQUANTIZE: i32 = 4;

pub const PDLQ_ROLE_ATTRIBUTE: u32 = 1;
pub const PDLQ_ROLE_SYNC: u32 = 2;
pub const PDLQ_ROLE_TRIGGER: u32 = 4;
pub const PDLQ_ROLE_JOIN: u32 = 8;
pub const PDLQ_ROLE_FENCE: u32 = 16;

pub const PDLQ_LOG_OFF: i32 = 0;
pub const PDLQ_LOG_ERROR: i32 = 1;
pub const PDLQ_LOG_INFO: i32 = 2;
pub const PDLQ_LOG_DEBUG: i32 = 3;

pub const PDLQ_VERSION_MAJOR: i32 = 0;
pub const PDLQ_VERSION_MINOR: i32 = 2;
pub const PDLQ_VERSION_PATCH: i32 = 0;

pub const PDLQ_MAX_TENSORS: i64 = 1 << 20;
pub const PDLQ_MAX_EXTENT: i64 = 1 << 30;
pub const PDLQ_MAX_ELEMENTS: i64 = 1 << 38;
pub const PDLQ_MAX_SPAN: i64 = 1 << 46;
pub const PDLQ_MAX_SEGMENTS: i64 = 1 << 16;
pub const PDLQ_MAX_STRUCT_SIZE: i64 = 1 << 12;
pub const PDLQ_MAX_CPU_THREADS: i64 = 1 << 10;

#[repr(C)]
pub struct pdlq_context {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct pdlq_recipe {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct pdlq_plan {
    _opaque: [u8; 0],
}

/// Declares C structs whose default, as the ABI has it, is all zeros.
macro_rules! structs {
    ($(struct $name:ident { $($field:ident: $kind:ty,)* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        pub struct $name { $(pub $field: $kind,)* }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is a number or a raw pointer.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

structs! {
    struct pdlq_context_options {
        device_kind: i32,
        device_ordinal: i32,
        cpu_threads: i32,
    }

    struct pdlq_recipe_options {
        format: i32,
        block: i32,
        numerics: i32,
        scale_rounding: i32,
        layout: i32,
        transposed: i32,
        nonfinite: i32,
        prologue: i32,
        pad_rows: i32,
        rounding: i32,
        hadamard: i32,
        asymmetric: i32,
        scale_search: i32,
    }

    struct pdlq_recipe_traits {
        codes_dtype: *const c_char,
        scales_dtype: *const c_char,
        operands: *const c_char,
        code_bits: i32,
        largest_code: f32,
        block_rows: i32,
        block_cols: i32,
        rows_per_scale: i32,
        scale_bytes: i32,
        scales_per_element: i32,
        scale_order: i32,
        scale_rows_multiple: i32,
        scale_cols_multiple: i32,
        input_width: i32,
        writes_plain: i32,
        writes_transposed: i32,
        has_whole_tensor_scale: i32,
        has_global_scale: i32,
        allows_dynamic_scale: i32,
        normalizes: i32,
        offsets_keep_one_matrix: i32,
        takes_gate: i32,
        has_zero_points: i32,
        has_transposed_scale: i32,
        rows_multiple: i32,
    }

    struct pdlq_tensor {
        recipe: *const pdlq_recipe,
        input: *const c_void,
        input_type: i64,
        rows: i64,
        cols: i64,
        input_stride: i64,
        codes: *mut c_void,
        scales: *mut c_void,
        codes_stride: i64,
        scales_stride: i64,
        transposed_codes: *mut c_void,
        transposed_scales: *mut c_void,
        transposed_codes_stride: i64,
        transposed_scales_stride: i64,
        global_scale: *mut f32,
        given_scale: *const f32,
        given_amax: *const f32,
        amax: *mut f32,
        share_id: i64,
        offsets: *const i32,
        counts: *const i32,
        segments: i64,
        residual: *mut c_void,
        residual_out: *mut c_void,
        residual_stride: i64,
        residual_out_stride: i64,
        weight: *const c_void,
        weight_type: i32,
        epsilon: f32,
        limit: f32,
        alpha: f32,
        beta: f32,
        amax_cap: f32,
        values_out: *mut c_void,
        values_out_stride: i64,
        values_out_type: i32,
        slots_type: i32,
        slots: *const c_void,
        slot_count: i64,
        page_rows: i64,
        codes_page_stride: i64,
        scales_page_stride: i64,
        sizes_out: *mut i32,
        zero_points: *mut i32,
        seed: *const i64,
        seed_offset: i64,
        grad: *const c_void,
        grad_stride: i64,
        transposed_global_scale: *mut f32,
        transposed_given_scale: *const f32,
        transposed_given_amax: *const f32,
        transposed_amax: *mut f32,
        expected_rows: i64,
    }

    struct pdlq_call_options {
        stream: *mut c_void,
        workspace: *mut c_void,
        workspace_bytes: u64,
        schedule: i32,
        flags: u32,
    }

    struct pdlq_sizes {
        codes_bytes: i64,
        codes_row_bytes: i64,
        scales_bytes: i64,
        scale_rows: i64,
        scale_cols: i64,
        scales_stride: i64,
        transposed_codes_bytes: i64,
        transposed_codes_row_bytes: i64,
        transposed_scales_bytes: i64,
        transposed_scale_rows: i64,
        transposed_scale_cols: i64,
        transposed_scales_stride: i64,
        whole_tensor_scales: i64,
        rows: i64,
        zero_points_bytes: i64,
    }

    struct pdlq_quantized {
        recipe: *const pdlq_recipe,
        output: *mut c_void,
        output_type: i64,
        rows: i64,
        cols: i64,
        output_stride: i64,
        codes: *const c_void,
        scales: *const c_void,
        codes_stride: i64,
        scales_stride: i64,
        global_scale: *const f32,
        offsets: *const i32,
        counts: *const i32,
        segments: i64,
        zero_points: *const i32,
        slots_type: i64,
        slots: *const c_void,
        slot_count: i64,
        page_rows: i64,
        codes_page_stride: i64,
        scales_page_stride: i64,
    }

    struct pdlq_launch {
        tensors: *const u32,
        tensor_count: u64,
        pass: i32,
        roles: u32,
        variant: *const c_char,
    }
}

unsafe extern "C" {
    pub fn pdlq_last_error() -> *const c_char;
    pub fn pdlq_status_name(status: pdlq_status) -> *const c_char;
    pub fn pdlq_version() -> *const c_char;
    pub fn pdlq_context_create(
        options: *const pdlq_context_options,
        options_size: usize,
        context: *mut *mut pdlq_context,
    ) -> pdlq_status;
    pub fn pdlq_context_destroy(context: *mut pdlq_context);
    pub fn pdlq_device_count(count: *mut i32) -> pdlq_status;
    pub fn pdlq_recipe_create(
        options: *const pdlq_recipe_options,
        options_size: usize,
        recipe: *mut *mut pdlq_recipe,
    ) -> pdlq_status;
    pub fn pdlq_recipe_destroy(recipe: *mut pdlq_recipe);
    pub fn pdlq_recipe_get_options(
        recipe: *const pdlq_recipe,
        options: *mut pdlq_recipe_options,
        options_size: usize,
    ) -> pdlq_status;
    pub fn pdlq_recipe_option_name(field: *const c_char, value: i32) -> *const c_char;
    pub fn pdlq_recipe_get_traits(
        recipe: *const pdlq_recipe,
        traits: *mut pdlq_recipe_traits,
        traits_size: usize,
    ) -> pdlq_status;
    pub fn pdlq_quantize_group(
        context: *const pdlq_context,
        tensors: *const pdlq_tensor,
        count: usize,
        tensor_size: usize,
        options: *const pdlq_call_options,
        options_size: usize,
    ) -> pdlq_status;
    pub fn pdlq_output_sizes(
        tensor: *const pdlq_tensor,
        tensor_size: usize,
        sizes: *mut pdlq_sizes,
        sizes_size: usize,
    ) -> pdlq_status;
    pub fn pdlq_workspace_size(
        context: *const pdlq_context,
        tensors: *const pdlq_tensor,
        count: usize,
        tensor_size: usize,
        bytes: *mut u64,
    ) -> pdlq_status;
    pub fn pdlq_amax_group(
        context: *const pdlq_context,
        tensors: *const pdlq_tensor,
        count: usize,
        tensor_size: usize,
        options: *const pdlq_call_options,
        options_size: usize,
    ) -> pdlq_status;
    pub fn pdlq_dequantize_group(
        context: *const pdlq_context,
        tensors: *const pdlq_quantized,
        count: usize,
        tensor_size: usize,
        options: *const pdlq_call_options,
        options_size: usize,
    ) -> pdlq_status;
    pub fn pdlq_plan_create(
        context: *const pdlq_context,
        tensors: *const pdlq_tensor,
        count: usize,
        tensor_size: usize,
        options: *const pdlq_call_options,
        options_size: usize,
        plan: *mut *mut pdlq_plan,
    ) -> pdlq_status;
    pub fn pdlq_plan_run(
        plan: *const pdlq_plan,
        options: *const pdlq_call_options,
        options_size: usize,
    ) -> pdlq_status;
    pub fn pdlq_plan_destroy(plan: *mut pdlq_plan);
    pub fn pdlq_describe_group(
        context: *const pdlq_context,
        tensors: *const pdlq_tensor,
        count: usize,
        tensor_size: usize,
        options: *const pdlq_call_options,
        options_size: usize,
        visit: pdlq_launch_visitor,
        user: *mut c_void,
    ) -> pdlq_status;
    pub fn pdlq_set_log_callback(level: i32, callback: pdlq_log_callback, user: *mut c_void) -> pdlq_status;
}
