//! The outputs of the safe API.

use std::slice;

use crate::error::{Error, Result};
use crate::tensor::{Buffer, extent, first, first_mut};
use crate::{Recipe, Tensor, output_sizes, sys};

/// A tensor's codes and scales, with what it takes to decode them.
#[derive(Clone, Debug)]
pub struct Quantized {
    recipe: Recipe,
    rows: usize,
    cols: usize,
    offsets: Option<Vec<i32>>,
    counts: Option<Vec<i32>>,
    /// False for the transpose of a tensor with segments, which is no single matrix.
    decodable: bool,
    codes: Vec<u8>,
    /// Floats whatever the format, for their alignment.
    scales: Vec<f32>,
    scale_bytes: usize,
    global_scale: Vec<f32>,
    amax: Vec<f32>,
    zero_points: Vec<i32>,
    transposed: Option<Box<Quantized>>,
}

impl Quantized {
    /// The rows and columns that the codes stand for.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// Dense rows of codes; 4-bit ones are two a byte. Empty under [`crate::Transposed::Only`].
    pub fn codes(&self) -> &[u8] {
        &self.codes
    }

    /// The scales in the recipe's layout, if they are float32.
    pub fn scales(&self) -> Option<&[f32]> {
        (self.recipe.scales_dtype() == "float32").then_some(&self.scales)
    }

    /// The scales of any format, as a GEMM reads them.
    pub fn scale_bytes(&self) -> &[u8] {
        // SAFETY: `scales` has at least this many bytes, and every byte is a valid u8.
        unsafe { slice::from_raw_parts(self.scales.as_ptr().cast(), self.scale_bytes) }
    }

    /// NVFP4's global scale: one value, or one for each segment. Empty for other formats.
    pub fn global_scale(&self) -> &[f32] {
        &self.global_scale
    }

    /// The largest magnitude of the tensor, or of each segment. Empty without [`Tensor::with_amax`].
    pub fn amax(&self) -> &[f32] {
        &self.amax
    }

    /// One for each scale, row by row. Empty unless the recipe is asymmetric.
    pub fn zero_points(&self) -> &[i32] {
        &self.zero_points
    }

    /// The offsets or counts that describe the codes: those given, after any padding.
    pub fn sizes(&self) -> Option<&[i32]> {
        self.offsets.as_deref().or(self.counts.as_deref())
    }

    /// The quantized transpose, if the recipe makes one.
    pub fn transposed(&self) -> Option<&Quantized> {
        self.transposed.as_deref()
    }

    fn zeroed(recipe: &Recipe, (rows, cols): (usize, usize), codes: i64, scales: i64) -> Self {
        let scale_bytes = scales as usize;
        Self {
            recipe: recipe.clone(),
            rows,
            cols,
            offsets: None,
            counts: None,
            decodable: true,
            codes: vec![0; codes as usize],
            scales: vec![0.0; scale_bytes.div_ceil(size_of::<f32>())],
            scale_bytes,
            global_scale: Vec::new(),
            amax: Vec::new(),
            zero_points: Vec::new(),
            transposed: None,
        }
    }

    /// Zeroed outputs for `tensor`, whose checked descriptor is `descriptor`.
    pub(crate) fn allocate(tensor: &Tensor<'_>, descriptor: &sys::pdlq_tensor) -> Result<Self> {
        // SAFETY: the tensor borrows the descriptor's recipe.
        let sizes = unsafe { output_sizes(descriptor) }?;
        let (recipe, traits) = (tensor.recipe, tensor.recipe.traits());
        let (rows, cols) = (sizes.rows as usize, tensor.output_cols());
        let (has_twins, has_plain_scale) =
            (traits.has_transposed_scale != 0, !tensor.has_only_transposed_scale());
        let floats_if = |wanted: bool| vec![0.0; if wanted { tensor.scale_count() } else { 0 }];
        let transposed = (traits.writes_transposed != 0).then(|| {
            let (codes, scales) = (sizes.transposed_codes_bytes, sizes.transposed_scales_bytes);
            let decodable = tensor.segments().is_none();
            Box::new(Self {
                decodable,
                global_scale: floats_if(has_twins),
                amax: floats_if(has_twins && tensor.wants_amax),
                ..Self::zeroed(recipe, (cols, rows), codes, scales)
            })
        });
        Ok(Self {
            offsets: tensor.offsets.map(<[i32]>::to_vec),
            counts: tensor.counts.map(<[i32]>::to_vec),
            global_scale: floats_if(has_plain_scale && traits.has_global_scale != 0),
            amax: floats_if(has_plain_scale && tensor.wants_amax),
            zero_points: vec![0; sizes.zero_points_bytes as usize / size_of::<i32>()],
            transposed,
            ..Self::zeroed(recipe, (rows, cols), sizes.codes_bytes, sizes.scales_bytes)
        })
    }

    /// Makes these buffers the descriptor's outputs.
    pub(crate) fn bind(&mut self, descriptor: &mut sys::pdlq_tensor) {
        descriptor.codes = first_mut(&mut self.codes).cast();
        descriptor.scales = first_mut(&mut self.scales).cast();
        descriptor.global_scale = first_mut(&mut self.global_scale);
        descriptor.amax = first_mut(&mut self.amax);
        descriptor.zero_points = first_mut(&mut self.zero_points);
        if let Some(sizes) =
            self.offsets.as_mut().or(self.counts.as_mut()).filter(|_| self.recipe.traits().rows_multiple > 1)
        {
            descriptor.sizes_out = first_mut(sizes);
        }
        if let Some(transposed) = &mut self.transposed {
            descriptor.transposed_global_scale = first_mut(&mut transposed.global_scale);
            descriptor.transposed_amax = first_mut(&mut transposed.amax);
            descriptor.transposed_codes = first_mut(&mut transposed.codes).cast();
            descriptor.transposed_scales = first_mut(&mut transposed.scales).cast();
        }
    }

    /// Where the library writes one global scale, both outputs decode under it.
    pub(crate) fn share_global_scale(&mut self) {
        if let Some(transposed) = self.transposed.as_mut().filter(|side| side.global_scale.is_empty()) {
            transposed.global_scale.clone_from(&self.global_scale);
        }
    }

    /// The descriptor that decodes this into `output`.
    pub(crate) fn decoding_into(&self, output: Buffer) -> Result<sys::pdlq_quantized> {
        if !self.decodable {
            return Err(Error::invalid("codes", "is a transpose with segments, which cannot be decoded"));
        }
        if self.codes.is_empty() && self.rows > 0 && self.cols > 0 {
            return Err(Error::invalid("codes", "is empty under Transposed::Only; decode transposed()"));
        }
        output.require("output", self.rows as u128 * self.cols as u128)?;
        Ok(sys::pdlq_quantized {
            recipe: self.recipe.as_ptr(),
            output: output.start,
            output_type: output.value_type.into(),
            rows: extent(self.rows),
            cols: extent(self.cols),
            codes: first(Some(&self.codes)).cast(),
            scales: first(Some(&self.scales)).cast(),
            global_scale: first(Some(&self.global_scale)),
            offsets: first(self.offsets.as_deref()),
            counts: first(self.counts.as_deref()),
            segments: extent(self.sizes().map_or(0, <[i32]>::len)),
            zero_points: first(Some(&self.zero_points)),
            ..Default::default()
        })
    }
}
