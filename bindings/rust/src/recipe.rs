use std::{ptr, sync::Arc};

use crate::error::{Result, check};
use crate::sys;

/// Declares enums over the C constants. The first variant is the default.
macro_rules! options {
    ($(#[$doc:meta] $name:ident { $default:ident = $zero:ident, $($variant:ident = $value:ident,)* })*) => {$(
        #[$doc]
        #[repr(i32)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            #[doc = concat!("`", stringify!($zero), "`")]
            #[default]
            $default = sys::$zero,
            $(#[doc = concat!("`", stringify!($value), "`")] $variant = sys::$value,)*
        }
    )*};
}

options! {
    /// The types of the codes and the scales.
    Format {
        Fp8 = PDLQ_FORMAT_FP8,
        Fp8E5m2 = PDLQ_FORMAT_FP8_E5M2,
        Int8 = PDLQ_FORMAT_INT8,
        Mxfp8 = PDLQ_FORMAT_MXFP8,
        Mxfp8E5m2 = PDLQ_FORMAT_MXFP8_E5M2,
        Mxfp4 = PDLQ_FORMAT_MXFP4,
        Nvfp4 = PDLQ_FORMAT_NVFP4,
    }
    /// The values that share a scale, as rows x columns.
    Block {
        Default = PDLQ_BLOCK_DEFAULT,
        B1x128 = PDLQ_BLOCK_1X128,
        B128x128 = PDLQ_BLOCK_128X128,
        B1x64 = PDLQ_BLOCK_1X64,
        Row = PDLQ_BLOCK_ROW,
        Tensor = PDLQ_BLOCK_TENSOR,
        B1x32 = PDLQ_BLOCK_1X32,
        B1x16 = PDLQ_BLOCK_1X16,
        B16x16 = PDLQ_BLOCK_16X16,
    }
    /// Whose bytes to give.
    Numerics {
        Te = PDLQ_NUMERICS_TE,
        Vllm = PDLQ_NUMERICS_VLLM,
        DeepGemm = PDLQ_NUMERICS_DEEPGEMM,
    }
    /// Whether and how a scale becomes a power of two.
    Rounding {
        Default = PDLQ_ROUNDING_DEFAULT,
        None = PDLQ_ROUNDING_NONE,
        Up = PDLQ_ROUNDING_UP,
        Floor = PDLQ_ROUNDING_FLOOR,
    }
    /// Where each scale lies.
    Layout {
        RowMajor = PDLQ_LAYOUT_ROW_MAJOR,
        RowMajor4 = PDLQ_LAYOUT_ROW_MAJOR_4,
        ColMajor4 = PDLQ_LAYOUT_COL_MAJOR_4,
        PackedUe8m0 = PDLQ_LAYOUT_PACKED_UE8M0,
        Swizzled128x4 = PDLQ_LAYOUT_SWIZZLED_128X4,
    }
    /// Whether the transpose is quantized.
    Transposed {
        No = PDLQ_TRANSPOSED_NO,
        Also = PDLQ_TRANSPOSED_ALSO,
        Only = PDLQ_TRANSPOSED_ONLY,
    }
    /// What NaN and Inf become.
    Nonfinite {
        Propagate = PDLQ_NONFINITE_PROPAGATE,
        Saturate = PDLQ_NONFINITE_SATURATE,
    }
    /// A step in float32 before quantizing.
    Prologue {
        None = PDLQ_PROLOGUE_NONE,
        Swiglu = PDLQ_PROLOGUE_SWIGLU,
        RmsNorm = PDLQ_PROLOGUE_RMSNORM,
    }
}

/// `pdlq_recipe_options`, typed. The default is E4M3 with a float32 scale for each 128 values of a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct RecipeOptions {
    pub format: Format,
    pub block: Block,
    pub numerics: Numerics,
    pub scale_rounding: Rounding,
    pub layout: Layout,
    pub transposed: Transposed,
    pub nonfinite: Nonfinite,
    pub prologue: Prologue,
}

#[derive(Debug)]
struct Handle(*mut sys::pdlq_recipe);

// SAFETY: a recipe is immutable and tied to no thread.
unsafe impl Send for Handle {}
// SAFETY: as for Send.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { sys::pdlq_recipe_destroy(self.0) }
    }
}

/// How to quantize. Clones share one handle.
#[derive(Clone, Debug)]
pub struct Recipe {
    handle: Arc<Handle>,
    options: RecipeOptions,
}

impl Recipe {
    /// Fails, saying what is allowed, if the options have no meaning together.
    pub fn new(options: RecipeOptions) -> Result<Self> {
        let raw = sys::pdlq_recipe_options {
            format: options.format as i32,
            block: options.block as i32,
            numerics: options.numerics as i32,
            scale_rounding: options.scale_rounding as i32,
            layout: options.layout as i32,
            transposed: options.transposed as i32,
            nonfinite: options.nonfinite as i32,
            prologue: options.prologue as i32,
        };
        let mut handle = ptr::null_mut();
        // SAFETY: both pointers are to locals.
        check(unsafe { sys::pdlq_recipe_create(&raw, size_of_val(&raw), &mut handle) })?;
        Ok(Self { handle: Arc::new(Handle(handle)), options })
    }

    /// The options as they were given.
    pub fn options(&self) -> RecipeOptions {
        self.options
    }

    /// For a descriptor's `recipe`. It holds while this recipe or a clone lives.
    pub fn as_ptr(&self) -> *const sys::pdlq_recipe {
        self.handle.0
    }
}
