//! Quantizes a matrix to MXFP8 on the CPU, decodes it, and prints the largest error.

use pdlquant::{Cpu, Format, Recipe, RecipeOptions, Tensor, Values, ValuesMut};

fn main() -> pdlquant::Result<()> {
    let (rows, cols) = (16, 256);
    let x: Vec<f32> = (0..rows * cols).map(|i| (i as f32 * 0.1).sin()).collect();

    let cpu = Cpu::new(0)?;
    let mxfp8 = Recipe::new(RecipeOptions { format: Format::Mxfp8, ..Default::default() })?;
    let quantized = cpu.quantize(Tensor::new(&mxfp8, Values::F32(&x), rows, cols))?;

    let mut y = vec![0.0; x.len()];
    cpu.dequantize(&quantized, ValuesMut::F32(&mut y))?;

    let error = x.iter().zip(&y).map(|(x, y)| (x - y).abs()).fold(0.0, f32::max);
    let (codes, scales) = (quantized.codes().len(), quantized.scale_bytes().len());
    println!("{codes} codes, {scales} scales, largest error {error}");
    Ok(())
}
