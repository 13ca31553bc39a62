//! A Rust program as it was written against version 0.2. It uses the methods that this release added.

use pdlquant::{
    sys, Block, Cpu, Format, Layout, Prologue, Recipe, RecipeBuilder, RecipeOptions, Result, Round, Rounding,
    Tensor, Transposed, Values, ValuesMut,
};

fn matrix<'a>(recipe: &'a Recipe, values: &'a [f32], rows: usize) -> Tensor<'a> {
    Tensor::new(recipe, Values::F32(values), rows, values.len() / rows)
}

fn formats(cpu: &Cpu) -> Result<()> {
    let builder = Recipe::builder().format(Format::Int4).block(Block::B1x32).layout(Layout::ColMajor);
    let int4 = builder.asymmetric(true).scale_search(true).build()?;
    assert_eq!((int4.codes_dtype(), int4.scales_dtype(), int4.traits().code_bits), ("uint8", "float32", 4));
    assert!(int4.operands().any(|name| name == "zero_points"));
    let q = cpu.quantize(matrix(&int4, &[-6.0, 24.0], 1))?;
    assert_eq!((q.codes(), q.scales(), q.zero_points()), (&[0xF0][..], Some(&[2.0][..]), &[-5][..]));
    let mut y = [0.0; 2];
    cpu.dequantize(&q, ValuesMut::F32(&mut y))?;
    assert_eq!(y, [-6.0, 24.0]);

    let mxfp4 = RecipeBuilder::from(RecipeOptions { format: Format::Mxfp4, ..Default::default() });
    let even = mxfp4.scale_rounding(Rounding::Even).build()?;
    assert_eq!(cpu.quantize(matrix(&even, &[6.5, 7.0], 2))?.scale_bytes(), [127, 128]);
    let padded = even.to_builder().pad_rows(4).build()?;
    let q = cpu.quantize(matrix(&padded, &[6.5, 7.0], 2).offsets(&[1, 2]))?;
    assert_eq!((q.sizes(), q.codes()), (Some(&[4, 8][..]), &[7, 0, 0, 0, 6, 0, 0, 0][..]));

    let group = [sys::pdlq_tensor {
        recipe: even.as_ptr(),
        input_type: sys::PDLQ_TYPE_FP32.into(),
        rows: 1,
        cols: 1,
        ..Default::default()
    }];
    // SAFETY: the recipe is the local above.
    let variants = unsafe { cpu.context().variants(&group, &Default::default())? };
    assert!(variants.len() == 1 && !variants[0].is_empty());
    Ok(())
}

fn prologues(cpu: &Cpu) -> Result<()> {
    let with = |prologue| Recipe::builder().prologue(prologue).build();
    let (swiglu, geglu) = (with(Prologue::Swiglu)?, with(Prologue::Geglu)?);
    let (relu2, backward) = (with(Prologue::Relu2)?, with(Prologue::SwigluBackward)?);
    let mut squares = [0; 2];
    let results = cpu.quantize_group(&mut [
        matrix(&swiglu, &[100.0, 100.0], 1).gate(7.0, 8.0, 1.0),
        matrix(&geglu, &[32.0, 28.0], 1),
        matrix(&relu2, &[32.0, -1.0], 1).amax_cap(224.0).values_out(ValuesMut::Bf16(&mut squares)),
        matrix(&backward, &[0.0, 448.0], 1).grad(Values::F32(&[8.0])),
    ])?;
    let scales: Vec<f32> = results.iter().map(|q| q.scales().unwrap()[0]).collect();
    assert_eq!((scales, squares), (vec![0.125, 2.0, 0.5, 4.0], [0x4480, 0]));
    Ok(())
}

fn training(cpu: &Cpu) -> Result<()> {
    let nvfp4 = Recipe::builder().format(Format::Nvfp4).transposed(Transposed::Also);
    let spread = nvfp4.hadamard(true).pad_rows(16).build()?;
    for tensor in [
        matrix(&spread, &[24.0], 1).transposed_given_scale(&[2.0]),
        matrix(&spread, &[24.0], 1).transposed_given_amax(&[5376.0]),
    ] {
        let q = cpu.quantize(tensor)?;
        let transposed = q.transposed().unwrap();
        assert_eq!((transposed.global_scale(), transposed.codes()), (&[2.0][..], &[0x77; 8][..]));
    }

    // 17 lies halfway between the codes 0x58 and 0x59.
    let random = Recipe::builder().block(Block::Tensor).rounding(Round::Stochastic).build()?;
    let q =
        cpu.quantize(matrix(&random, &[17.0; 8], 1).given_scale(&[1.0]).seed(&[1234, 2]).seed_offset(4))?;
    assert_eq!(q.codes(), [0x58, 0x59, 0x58, 0x59, 0x59, 0x59, 0x58, 0x59]);
    Ok(())
}

fn main() -> Result<()> {
    let cpu = Cpu::new(1)?;
    formats(&cpu)?;
    prologues(&cpu)?;
    training(&cpu)?;
    println!("passed");
    Ok(())
}
