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
        for (name, given) in [("given_scale", self.given_scale), ("given_amax", self.given_amax)] {
            if let Some(values) = given {
                Buffer::from(Values::F32(values)).require(name, self.scale_count() as u128)?;
            }
        }
        if let Some(residual) = self.residual {
            residual.require("residual", rows * cols)?;
            if residual.value_type != self.input.value_type {
                return Err(Error::invalid("residual", "must have the input's type"));
            }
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
