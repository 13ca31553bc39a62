//! The values of a recipe's options.
//!
//! Written by bindings/generate.py from pdlquant.h, which documents it. Do not edit.

use crate::sys;

/// The types of the codes and the scales.
#[repr(i32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// `PDLQ_FORMAT_FP8`
    #[default]
    Fp8 = sys::PDLQ_FORMAT_FP8,
    /// `PDLQ_FORMAT_FP8_E5M2`
    Fp8E5m2 = sys::PDLQ_FORMAT_FP8_E5M2,
    /// `PDLQ_FORMAT_INT8`
    Int8 = sys::PDLQ_FORMAT_INT8,
    /// `PDLQ_FORMAT_MXFP8`
    Mxfp8 = sys::PDLQ_FORMAT_MXFP8,
    /// `PDLQ_FORMAT_MXFP8_E5M2`
    Mxfp8E5m2 = sys::PDLQ_FORMAT_MXFP8_E5M2,
    /// `PDLQ_FORMAT_MXFP4`
    Mxfp4 = sys::PDLQ_FORMAT_MXFP4,
    /// `PDLQ_FORMAT_NVFP4`
    Nvfp4 = sys::PDLQ_FORMAT_NVFP4,
    /// `PDLQ_FORMAT_INT4`
    Int4 = sys::PDLQ_FORMAT_INT4,
}

/// The values that share a scale, as rows x columns.
#[repr(i32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Block {
    /// `PDLQ_BLOCK_DEFAULT`
    #[default]
    Default = sys::PDLQ_BLOCK_DEFAULT,
    /// `PDLQ_BLOCK_1X128`
    B1x128 = sys::PDLQ_BLOCK_1X128,
    /// `PDLQ_BLOCK_128X128`
    B128x128 = sys::PDLQ_BLOCK_128X128,
    /// `PDLQ_BLOCK_1X64`
    B1x64 = sys::PDLQ_BLOCK_1X64,
    /// `PDLQ_BLOCK_ROW`
    Row = sys::PDLQ_BLOCK_ROW,
    /// `PDLQ_BLOCK_TENSOR`
    Tensor = sys::PDLQ_BLOCK_TENSOR,
    /// `PDLQ_BLOCK_1X32`
    B1x32 = sys::PDLQ_BLOCK_1X32,
    /// `PDLQ_BLOCK_1X16`
    B1x16 = sys::PDLQ_BLOCK_1X16,
    /// `PDLQ_BLOCK_16X16`
    B16x16 = sys::PDLQ_BLOCK_16X16,
}

/// Whose bytes to give.
#[repr(i32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Numerics {
    /// `PDLQ_NUMERICS_TE`
    #[default]
    Te = sys::PDLQ_NUMERICS_TE,
    /// `PDLQ_NUMERICS_VLLM`
    Vllm = sys::PDLQ_NUMERICS_VLLM,
    /// `PDLQ_NUMERICS_DEEPGEMM`
    DeepGemm = sys::PDLQ_NUMERICS_DEEPGEMM,
}

/// Whether and how a scale becomes a power of two.
#[repr(i32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// `PDLQ_ROUNDING_DEFAULT`
    #[default]
    Default = sys::PDLQ_ROUNDING_DEFAULT,
    /// `PDLQ_ROUNDING_NONE`
    None = sys::PDLQ_ROUNDING_NONE,
    /// `PDLQ_ROUNDING_UP`
    Up = sys::PDLQ_ROUNDING_UP,
    /// `PDLQ_ROUNDING_FLOOR`
    Floor = sys::PDLQ_ROUNDING_FLOOR,
    /// `PDLQ_ROUNDING_EVEN`
    Even = sys::PDLQ_ROUNDING_EVEN,
}

/// Where each scale lies.
#[repr(i32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// `PDLQ_LAYOUT_ROW_MAJOR`
    #[default]
    RowMajor = sys::PDLQ_LAYOUT_ROW_MAJOR,
    /// `PDLQ_LAYOUT_ROW_MAJOR_4`
    RowMajor4 = sys::PDLQ_LAYOUT_ROW_MAJOR_4,
    /// `PDLQ_LAYOUT_COL_MAJOR_4`
    ColMajor4 = sys::PDLQ_LAYOUT_COL_MAJOR_4,
    /// `PDLQ_LAYOUT_PACKED_UE8M0`
    PackedUe8m0 = sys::PDLQ_LAYOUT_PACKED_UE8M0,
    /// `PDLQ_LAYOUT_SWIZZLED_128X4`
    Swizzled128x4 = sys::PDLQ_LAYOUT_SWIZZLED_128X4,
    /// `PDLQ_LAYOUT_COL_MAJOR`
    ColMajor = sys::PDLQ_LAYOUT_COL_MAJOR,
}

/// Whether the transpose is quantized.
#[repr(i32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transposed {
    /// `PDLQ_TRANSPOSED_NO`
    #[default]
    No = sys::PDLQ_TRANSPOSED_NO,
    /// `PDLQ_TRANSPOSED_ALSO`
    Also = sys::PDLQ_TRANSPOSED_ALSO,
    /// `PDLQ_TRANSPOSED_ONLY`
    Only = sys::PDLQ_TRANSPOSED_ONLY,
}

/// What NaN and Inf become.
#[repr(i32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Nonfinite {
    /// `PDLQ_NONFINITE_PROPAGATE`
    #[default]
    Propagate = sys::PDLQ_NONFINITE_PROPAGATE,
    /// `PDLQ_NONFINITE_SATURATE`
    Saturate = sys::PDLQ_NONFINITE_SATURATE,
}

/// A step in float32 before quantizing.
#[repr(i32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Prologue {
    /// `PDLQ_PROLOGUE_NONE`
    #[default]
    None = sys::PDLQ_PROLOGUE_NONE,
    /// `PDLQ_PROLOGUE_SWIGLU`
    Swiglu = sys::PDLQ_PROLOGUE_SWIGLU,
    /// `PDLQ_PROLOGUE_RMSNORM`
    RmsNorm = sys::PDLQ_PROLOGUE_RMSNORM,
    /// `PDLQ_PROLOGUE_GEGLU`
    Geglu = sys::PDLQ_PROLOGUE_GEGLU,
    /// `PDLQ_PROLOGUE_RELU2`
    Relu2 = sys::PDLQ_PROLOGUE_RELU2,
    /// `PDLQ_PROLOGUE_SWIGLU_BACKWARD`
    SwigluBackward = sys::PDLQ_PROLOGUE_SWIGLU_BACKWARD,
}

/// How a scaled value becomes a code.
#[repr(i32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Round {
    /// `PDLQ_ROUND_NEAREST`
    #[default]
    Nearest = sys::PDLQ_ROUND_NEAREST,
    /// `PDLQ_ROUND_STOCHASTIC`
    Stochastic = sys::PDLQ_ROUND_STOCHASTIC,
}
