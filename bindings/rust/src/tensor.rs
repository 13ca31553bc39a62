//! The inputs of the safe API. It checks only what the library cannot: that each slice is long enough.

use std::{ffi::c_void, marker::PhantomData};

use crate::error::{Error, Result};
use crate::{Recipe, sys};

/// Values to read. The 16-bit types travel as their bits.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Values<'a> {
    F32(&'a [f32]),
    Bf16(&'a [u16]),
    Fp16(&'a [u16]),
}

/// Values to write.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum ValuesMut<'a> {
    F32(&'a mut [f32]),
    Bf16(&'a mut [u16]),
    Fp16(&'a mut [u16]),
}

/// A slice without its type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub start: *mut c_void,
    pub len: usize,
    pub value_type: i32,
}

impl Buffer {
    fn new<T>(slice: *const [T], value_type: i32) -> Self {
        Self { start: slice.cast_mut().cast(), len: slice.len(), value_type }
    }

    /// Fails unless it holds exactly `count` values.
    pub fn require(&self, name: &str, count: u128) -> Result<()> {
        if self.len as u128 == count {
            return Ok(());
        }
        Err(Error::invalid(name, format!("has {} values; it must have {count}", self.len)))
    }
}

impl From<Values<'_>> for Buffer {
    fn from(values: Values<'_>) -> Self {
        match values {
            Values::F32(slice) => Self::new(slice, sys::PDLQ_TYPE_FP32),
            Values::Bf16(slice) => Self::new(slice, sys::PDLQ_TYPE_BF16),
            Values::Fp16(slice) => Self::new(slice, sys::PDLQ_TYPE_FP16),
        }
    }
}

impl From<ValuesMut<'_>> for Buffer {
    fn from(values: ValuesMut<'_>) -> Self {
        match values {
            ValuesMut::F32(slice) => Self::new(&raw mut *slice, sys::PDLQ_TYPE_FP32),
            ValuesMut::Bf16(slice) => Self::new(&raw mut *slice, sys::PDLQ_TYPE_BF16),
            ValuesMut::Fp16(slice) => Self::new(&raw mut *slice, sys::PDLQ_TYPE_FP16),
        }
    }
}

/// A size as the ABI takes it. One too large for that is past the library's limits either way.
pub(crate) fn extent(size: usize) -> i64 {
    i64::try_from(size).unwrap_or(i64::MAX)
}

/// One row-major matrix of a group. Each method sets the `pdlq_tensor` field of its name.
#[derive(Debug)]
#[must_use]
pub struct Tensor<'a> {
    pub(crate) recipe: &'a Recipe,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) offsets: Option<&'a [i32]>,
    pub(crate) counts: Option<&'a [i32]>,
    pub(crate) wants_amax: bool,
    input: Buffer,
    input_stride: usize,
    given_scale: Option<&'a [f32]>,
    given_amax: Option<&'a [f32]>,
    share_id: i64,
    residual: Option<Buffer>,
    weight: Option<Buffer>,
    epsilon: f32,
    gate: [f32; 3],
    amax_cap: f32,
    values_out: Option<Buffer>,
    seed: Option<&'a [i64; 2]>,
    seed_offset: i64,
    grad: Option<Buffer>,
    transposed_given_scale: Option<&'a [f32]>,
    transposed_given_amax: Option<&'a [f32]>,
    borrows: PhantomData<ValuesMut<'a>>,
}

impl<'a> Tensor<'a> {
    /// `input` has `rows * cols` values, unless a stride is set.
    pub fn new(recipe: &'a Recipe, input: Values<'a>, rows: usize, cols: usize) -> Self {
        Self {
            recipe,
            rows,
            cols,
            offsets: None,
            counts: None,
            wants_amax: false,
            input: input.into(),
            input_stride: 0,
            given_scale: None,
            given_amax: None,
            share_id: 0,
            residual: None,
            weight: None,
            epsilon: 0.0,
            gate: [0.0; 3],
            amax_cap: 0.0,
            values_out: None,
            seed: None,
            seed_offset: 0,
            grad: None,
            transposed_given_scale: None,
            transposed_given_amax: None,
            borrows: PhantomData,
        }
    }

    /// The values from one row's start to the next. The input may then run on past its last row.
    pub fn input_stride(self, input_stride: usize) -> Self {
        Self { input_stride, ..self }
    }

    /// Splits the rows into segments, by each one's end row.
    pub fn offsets(self, offsets: &'a [i32]) -> Self {
        Self { offsets: Some(offsets), counts: None, ..self }
    }

    /// Splits the rows into equal slabs, by the live rows of each.
    pub fn counts(self, counts: &'a [i32]) -> Self {
        Self { counts: Some(counts), offsets: None, ..self }
    }

    /// The whole-tensor scale: one value, or one for each segment.
    pub fn given_scale(self, scale: &'a [f32]) -> Self {
        Self { given_scale: Some(scale), ..self }
    }

    /// Stands in for the tensor's amax: one value, or one for each segment.
    pub fn given_amax(self, amax: &'a [f32]) -> Self {
        Self { given_amax: Some(amax), ..self }
    }

    /// Tensors of a group with the same non-zero id use their joint amax.
    pub fn share_id(self, share_id: i64) -> Self {
        Self { share_id, ..self }
    }

    /// Asks for [`crate::Quantized::amax`]. The recipe must have a whole-tensor scale.
    pub fn with_amax(self) -> Self {
        Self { wants_amax: true, ..self }
    }

    /// RMSNorm: `rows * cols` values of the input's type, which receive the sum.
    pub fn residual(self, residual: ValuesMut<'a>) -> Self {
        Self { residual: Some(residual.into()), ..self }
    }

    /// RMSNorm: `cols` values.
    pub fn weight(self, weight: Values<'a>) -> Self {
        Self { weight: Some(weight.into()), ..self }
    }

    /// RMSNorm: zero stands for the default, 1e-6.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// SwiGLU: `limit`, `alpha` and `beta`. Zero stands for each one's default.
    pub fn gate(self, limit: f32, alpha: f32, beta: f32) -> Self {
        Self { gate: [limit, alpha, beta], ..self }
    }

    /// No scale is made from a larger amax.
    pub fn amax_cap(self, amax_cap: f32) -> Self {
        Self { amax_cap, ..self }
    }

    /// Dense rows of a 16-bit type, which receive the prologue's result.
    pub fn values_out(self, values: ValuesMut<'a>) -> Self {
        Self { values_out: Some(values.into()), ..self }
    }

    /// Stochastic rounding: the seed and the offset.
    pub fn seed(self, seed: &'a [i64; 2]) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Is added to the seed's offset.
    pub fn seed_offset(self, seed_offset: i64) -> Self {
        Self { seed_offset, ..self }
    }

    /// SwiGLU's backward step: `rows * cols / 2` values of the input's type.
    pub fn grad(self, grad: Values<'a>) -> Self {
        Self { grad: Some(grad.into()), ..self }
    }

    /// Under a Hadamard transform, [`Self::given_scale`] for the transposed output.
    pub fn transposed_given_scale(self, scale: &'a [f32]) -> Self {
        Self { transposed_given_scale: Some(scale), ..self }
    }

    /// Likewise [`Self::given_amax`].
    pub fn transposed_given_amax(self, amax: &'a [f32]) -> Self {
        Self { transposed_given_amax: Some(amax), ..self }
    }

    /// Whether the recipe's only whole-tensor scale is its transposed output's.
    pub(crate) fn has_only_transposed_scale(&self) -> bool {
        self.recipe.traits().has_transposed_scale != 0 && self.recipe.traits().writes_plain == 0
    }

    /// After the prologue.
    pub(crate) fn output_cols(&self) -> usize {
        self.cols / self.recipe.traits().input_width as usize
    }

    pub(crate) fn segments(&self) -> Option<usize> {
        self.offsets.or(self.counts).map(<[i32]>::len)
    }

    /// The values behind each whole-tensor scale and amax.
    pub(crate) fn scale_count(&self) -> usize {
        self.segments().unwrap_or(1)
    }

    /// The descriptor without its outputs. The library reads inside the slices, whatever else it finds.
    pub(crate) fn descriptor(&self) -> Result<sys::pdlq_tensor> {
        self.check_lengths()?;
        let start = |buffer: Option<Buffer>| buffer.map_or(std::ptr::null_mut(), |buffer| buffer.start);
        Ok(sys::pdlq_tensor {
            recipe: self.recipe.as_ptr(),
            input: self.input.start,
            input_type: self.input.value_type.into(),
            rows: extent(self.rows),
            cols: extent(self.cols),
            input_stride: extent(self.input_stride),
            given_scale: first(self.given_scale),
            given_amax: first(self.given_amax),
            share_id: self.share_id,
            offsets: first(self.offsets),
            counts: first(self.counts),
            segments: extent(self.segments().unwrap_or(0)),
            residual: start(self.residual),
            weight: start(self.weight),
            weight_type: self.weight.map_or(0, |weight| weight.value_type),
            epsilon: self.epsilon,
            limit: self.gate[0],
            alpha: self.gate[1],
            beta: self.gate[2],
            amax_cap: self.amax_cap,
            values_out: start(self.values_out),
            values_out_type: self.values_out.map_or(0, |values| values.value_type),
            seed: first(self.seed.map(|seed| &seed[..])),
            seed_offset: self.seed_offset,
            grad: start(self.grad),
            transposed_given_scale: first(self.transposed_given_scale),
            transposed_given_amax: first(self.transposed_given_amax),
            ..Default::default()
        })
    }

    fn check_lengths(&self) -> Result<()> {
        let (rows, cols) = (self.rows as u128, self.cols as u128);
        if self.input_stride == 0 {
            self.input.require("input", rows * cols)?;
        } else if rows * cols > 0 {
            let span = (rows - 1) * self.input_stride as u128 + cols;
            if (self.input.len as u128) < span {
                self.input.require("input", span)?;
            }
        }
        if self.segments() == Some(0) {
            return Err(Error::invalid("segments", "is 0; offsets or counts must not be empty"));
        }
        for (name, given) in [
            ("given_scale", self.given_scale),
            ("given_amax", self.given_amax),
            ("transposed_given_scale", self.transposed_given_scale),
            ("transposed_given_amax", self.transposed_given_amax),
        ] {
            if let Some(values) = given {
                Buffer::from(Values::F32(values)).require(name, self.scale_count() as u128)?;
            }
        }
        for (name, buffer, cols) in [("residual", self.residual, cols), ("grad", self.grad, cols / 2)] {
            let Some(buffer) = buffer else { continue };
            buffer.require(name, rows * cols)?;
            if buffer.value_type != self.input.value_type {
                return Err(Error::invalid(name, "must have the input's type"));
            }
        }
        if let Some(values) = self.values_out {
            values.require("values_out", rows * self.output_cols() as u128)?;
        }
        self.weight.map_or(Ok(()), |weight| weight.require("weight", cols))
    }
}

/// Null, which the ABI takes as unset, for a slice that is absent or empty.
pub(crate) fn first<T>(slice: Option<&[T]>) -> *const T {
    slice.filter(|slice| !slice.is_empty()).map_or(std::ptr::null(), <[T]>::as_ptr)
}

/// The same, for an output.
pub(crate) fn first_mut<T>(slice: &mut [T]) -> *mut T {
    if slice.is_empty() { std::ptr::null_mut() } else { slice.as_mut_ptr() }
}
