//! The safe API: slices in, owned results out.

use crate::error::Result;
use crate::tensor::first_mut;
use crate::{Context, Quantized, Tensor, ValuesMut, sys};

/// A CPU context, on which a call's work is done when it returns, so that borrows can guard its buffers.
#[derive(Debug)]
pub struct Cpu(Context);

/// Maps the members of a group, and names the one that fails.
fn each<T, U>(group: impl IntoIterator<Item = T>, map: impl Fn(T) -> Result<U>) -> Result<Vec<U>> {
    let members = group.into_iter().enumerate();
    members.map(|(index, member)| map(member).map_err(|error| error.of_tensor(index))).collect()
}

impl Cpu {
    /// `threads` is the most that a call uses; 0 means as many as the process may run on.
    pub fn new(threads: u16) -> Result<Self> {
        Context::new(&sys::pdlq_context_options { cpu_threads: threads.into(), ..Default::default() })
            .map(Self)
    }

    /// The `unsafe` API on the same context, for plans and for outputs that you place yourself.
    pub fn context(&self) -> &Context {
        &self.0
    }

    /// Quantizes one tensor.
    pub fn quantize(&self, tensor: Tensor<'_>) -> Result<Quantized> {
        Ok(self.quantize_group(&mut [tensor])?.remove(0))
    }

    /// Quantizes a group, whose tensors may differ in every field. It is mutable because residuals are.
    pub fn quantize_group(&self, group: &mut [Tensor<'_>]) -> Result<Vec<Quantized>> {
        let mut descriptors = each(&*group, Tensor::descriptor)?;
        let mut results = each(group.iter().zip(&descriptors), |(t, raw)| Quantized::allocate(t, raw))?;
        results.iter_mut().zip(&mut descriptors).for_each(|(result, descriptor)| result.bind(descriptor));

        // SAFETY: the tensors borrow their recipes.
        let workspace_bytes = unsafe { self.0.workspace_size(&descriptors) }?;
        let mut words = vec![0_u32; (workspace_bytes as usize).div_ceil(size_of::<u32>())];
        let workspace = first_mut(&mut words).cast();
        let options = sys::pdlq_call_options { workspace, workspace_bytes, ..Default::default() };
        // SAFETY: the inputs are borrowed slices of checked lengths, and the outputs have the library's sizes.
        unsafe { self.0.quantize(&descriptors, &options) }?;

        results.iter_mut().for_each(Quantized::share_global_scale);
        Ok(results)
    }

    /// Each tensor's largest magnitude, or each of its segments', to reduce and pass to
    /// [`Tensor::given_amax`]. Under `hadamard` it is the plain output's, or with [`crate::Transposed::Only`]
    /// that of the transform, so a recipe with both outputs takes a call for each.
    pub fn amax_group(&self, group: &[Tensor<'_>]) -> Result<Vec<Vec<f32>>> {
        let mut descriptors = each(group, Tensor::descriptor)?;
        let mut results: Vec<_> = group.iter().map(|tensor| vec![0.0; tensor.scale_count()]).collect();
        for ((descriptor, result), tensor) in descriptors.iter_mut().zip(&mut results).zip(group) {
            let is_twin = tensor.has_only_transposed_scale();
            *(if is_twin { &mut descriptor.transposed_amax } else { &mut descriptor.amax }) =
                result.as_mut_ptr();
        }
        // SAFETY: the inputs are borrowed slices of checked lengths, and only the amaxes are written.
        unsafe { self.0.amax(&descriptors, &Default::default()) }?;
        Ok(results)
    }

    /// Decodes one tensor into dense rows. Dead rows of segments are left as they were.
    pub fn dequantize(&self, quantized: &Quantized, output: ValuesMut<'_>) -> Result<()> {
        self.dequantize_group([(quantized, output)])
    }

    /// Decodes each tensor into the slice beside it.
    pub fn dequantize_group<'a>(
        &self,
        group: impl IntoIterator<Item = (&'a Quantized, ValuesMut<'a>)>,
    ) -> Result<()> {
        let descriptors = each(group, |(quantized, output)| quantized.decoding_into(output.into()))?;
        // SAFETY: the codes and scales are as the library sized them, and the outputs' lengths are checked.
        unsafe { self.0.dequantize(&descriptors, &Default::default()) }
    }
}
