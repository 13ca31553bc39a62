//! The options of engines, trainers and converters, through the safe API.

use pdlquant::{Block, Cpu, Format, Prologue, Recipe, Result, Round, Tensor, Transposed, Values, ValuesMut};

fn ramp(count: usize) -> Vec<f32> {
    (0..count).map(|i| (i * 37 % 101) as f32 / 16.0 - 2.0).collect()
}

#[test]
fn int4_with_zero_points_round_trips() -> Result<()> {
    let recipe = Recipe::builder().format(Format::Int4).asymmetric(true).build()?;
    let (cpu, x) = (Cpu::new(1)?, [-1.0, 14.0, 3.0]);
    let quantized = cpu.quantize(Tensor::new(&recipe, Values::F32(&x), 1, 3))?;
    assert_eq!((quantized.codes(), quantized.zero_points()), (&[0xF0, 0x04][..], &[-7][..]));
    let mut y = [0.0; 3];
    cpu.dequantize(&quantized, ValuesMut::F32(&mut y))?;
    assert_eq!(y, x);
    Ok(())
}

#[test]
fn padded_segments_have_new_offsets() -> Result<()> {
    let (cpu, recipe) = (Cpu::new(1)?, Recipe::builder().block(Block::Row).pad_rows(4).build()?);
    let quantized =
        cpu.quantize(Tensor::new(&recipe, Values::F32(&[448.0, 896.0]), 2, 1).offsets(&[1, 2]))?;
    assert_eq!((quantized.shape(), quantized.sizes()), ((8, 1), Some(&[4, 8][..])));
    let mut y = [1.0; 8];
    cpu.dequantize(&quantized, ValuesMut::F32(&mut y))?;
    assert_eq!(y, [448.0, 0.0, 0.0, 0.0, 896.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn a_shaped_gate_fills_values_out_under_a_cap() -> Result<()> {
    let (recipe, mut kept) = (Recipe::builder().prologue(Prologue::Swiglu).build()?, [0]);
    let tensor = Tensor::new(&recipe, Values::F32(&[100.0, -100.0]), 1, 2).gate(64.0, 2.0, 62.0);
    let quantized = Cpu::new(1)?.quantize(tensor.amax_cap(56.0).values_out(ValuesMut::Bf16(&mut kept)))?;
    assert_eq!(f32::from_bits(u32::from(kept[0]) << 16), -128.0);
    assert_eq!((quantized.codes(), quantized.scales()), (&[0xFE][..], Some(&[0.125][..])));
    Ok(())
}

#[test]
fn the_transformed_side_has_its_own_scale_and_noise() -> Result<()> {
    let builder = Recipe::builder().format(Format::Nvfp4).transposed(Transposed::Also).hadamard(true);
    let (cpu, recipe, x) = (Cpu::new(1)?, builder.rounding(Round::Stochastic).build()?, ramp(16 * 32));
    let run = |seed, offset| {
        cpu.quantize(Tensor::new(&recipe, Values::F32(&x), 16, 32).seed(seed).seed_offset(offset).with_amax())
    };
    let (first, again, other) = (run(&[1, 2], 0)?, run(&[1, 0], 2)?, run(&[1, 0], 0)?);
    assert_eq!(first.codes(), again.codes());
    assert_ne!(first.codes(), other.codes());
    let transposed = first.transposed().expect("the recipe makes one");
    assert_ne!(transposed.global_scale(), first.global_scale());

    let only = builder.transposed(Transposed::Only).build()?;
    assert_eq!(cpu.amax_group(&[Tensor::new(&only, Values::F32(&x), 16, 32)])?, [transposed.amax()]);
    Ok(())
}

#[test]
fn a_gradient_of_another_length_is_refused() -> Result<()> {
    let (recipe, x) = (Recipe::builder().prologue(Prologue::SwigluBackward).build()?, ramp(8));
    let with_grad = |count| {
        Cpu::new(1)?.quantize(Tensor::new(&recipe, Values::F32(&x), 2, 4).grad(Values::F32(&x[..count])))
    };
    assert_eq!(with_grad(4)?.shape(), (2, 4));
    assert!(with_grad(3).unwrap_err().message.contains("grad has 3 values"));
    Ok(())
}
