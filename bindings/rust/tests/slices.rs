//! The safe API.

use pdlquant::Values::{Bf16, F32, Fp16};
use pdlquant::{
    Block, Cpu, Format, Prologue, Quantized, Recipe, RecipeOptions, Result, Tensor, Transposed, ValuesMut,
    sys,
};

fn recipe(set: impl FnOnce(&mut RecipeOptions)) -> Recipe {
    let mut options = RecipeOptions::default();
    set(&mut options);
    Recipe::new(options).unwrap()
}

fn quantize(tensor: Tensor<'_>) -> Result<Quantized> {
    Cpu::new(0)?.quantize(tensor)
}

fn decode(quantized: &Quantized) -> Result<Vec<f32>> {
    let (rows, cols) = quantized.shape();
    let mut values = vec![-1.0; rows * cols];
    Cpu::new(0)?.dequantize(quantized, ValuesMut::F32(&mut values))?;
    Ok(values)
}

#[test]
fn group_mixes_recipes_and_input_types() -> Result<()> {
    let (fp8, int8) = (recipe(|_| {}), recipe(|o| o.format = Format::Int8));
    let mxfp4 = recipe(|o| o.format = Format::Mxfp4);
    let results = Cpu::new(2)?.quantize_group(&mut [
        Tensor::new(&fp8, Bf16(&[0x43E0, 0x3F80]), 1, 2),
        Tensor::new(&int8, Fp16(&[0x57F0, 0xC000]), 1, 2),
        Tensor::new(&fp8, F32(&[]), 0, 128),
        Tensor::new(&mxfp4, F32(&[6.0, 0.5]), 1, 2),
    ])?;
    let codes: Vec<_> = results.iter().map(Quantized::codes).collect();
    assert_eq!(codes, [&[0x7E, 0x38][..], &[127, 0xFE], &[], &[0x17]]);
    assert_eq!((results[3].scales(), results[3].scale_bytes()), (None, &[127][..]));
    Ok(())
}

#[test]
fn stride_skips_the_gap_between_rows() -> Result<()> {
    let rows = [448.0, f32::NAN, 896.0];
    let quantized = quantize(Tensor::new(&recipe(|_| {}), F32(&rows), 2, 1).input_stride(2))?;
    assert_eq!(quantized.scales(), Some(&[1.0, 2.0][..]));
    Ok(())
}

#[test]
fn transpose_decodes_under_the_same_global_scale() -> Result<()> {
    let nvfp4 = recipe(|o| (o.format, o.transposed) = (Format::Nvfp4, Transposed::Also));
    let x = [2688.0, 0.0, 1344.0, 2688.0];
    let quantized = quantize(Tensor::new(&nvfp4, F32(&x), 2, 2))?;
    assert_eq!(quantized.global_scale(), [1.0]);
    assert_eq!(decode(&quantized)?, x);
    assert_eq!(decode(quantized.transposed().unwrap())?, [2688.0, 1344.0, 0.0, 2688.0]);
    Ok(())
}

#[test]
fn whole_tensor_scale_is_shared_or_given() -> Result<()> {
    let (cpu, whole) = (Cpu::new(0)?, recipe(|o| o.block = Block::Tensor));
    let one = |value| Tensor::new(&whole, F32(value), 1, 1);
    assert_eq!(cpu.amax_group(&[one(&[-3.0])])?, [[3.0]]);
    let results = cpu.quantize_group(&mut [
        one(&[1.0]).share_id(7).with_amax(),
        one(&[896.0]).share_id(7),
        one(&[1.0]).given_amax(&[1792.0]),
        one(&[1.0]).given_scale(&[8.0]),
    ])?;
    let scales: Vec<_> = results.iter().map(|result| result.scales().unwrap()[0]).collect();
    assert_eq!(scales, [2.0, 2.0, 4.0, 8.0]);
    assert_eq!(results[0].amax(), [1.0]);
    Ok(())
}

#[test]
fn segments_leave_dead_rows_alone() -> Result<()> {
    let (whole, x) = (recipe(|o| o.block = Block::Tensor), [448.0, 896.0, 7.0, f32::NAN]);
    let column = || Tensor::new(&whole, F32(&x), 4, 1);
    assert_eq!(decode(&quantize(column().offsets(&[1, 2]))?)?, [448.0, 896.0, -1.0, -1.0]);
    assert_eq!(decode(&quantize(column().counts(&[1, 1]))?)?, [448.0, -1.0, 7.0, -1.0]);
    Ok(())
}

#[test]
fn prologues_shape_the_output_and_update_the_residual() -> Result<()> {
    let swiglu = recipe(|o| o.prologue = Prologue::Swiglu);
    assert_eq!(decode(&quantize(Tensor::new(&swiglu, F32(&[64.0, 7.0]), 1, 2))?)?, [448.0]);

    let (rmsnorm, mut residual) = (recipe(|o| o.prologue = Prologue::RmsNorm), [1.0, 2.0]);
    let tensor = Tensor::new(&rmsnorm, F32(&[2.0, 1.0]), 1, 2).residual(ValuesMut::F32(&mut residual));
    let quantized = quantize(tensor.weight(F32(&[448.0, 224.0])).epsilon(7.0))?;
    assert_eq!(residual, [3.0, 3.0]);
    assert_eq!(quantized.codes(), [0x7E, 0x76]);
    assert!((quantized.scales().unwrap()[0] - 0.75).abs() < 1e-6);
    Ok(())
}

#[test]
fn slice_of_the_wrong_length_is_refused_by_name() -> Result<()> {
    let (cpu, fp8, x) = (Cpu::new(0)?, recipe(|_| {}), [1.0; 4]);
    let square = || Tensor::new(&fp8, F32(&x), 2, 2);
    let (mut short, mut halves) = ([0.0; 3], [0; 4]);
    for (tensor, cause) in [
        (Tensor::new(&fp8, F32(&x), 3, 2), "input has 4 values; it must have 6"),
        (Tensor::new(&fp8, F32(&x), usize::MAX, usize::MAX), "input has 4"),
        (square().input_stride(3), "input has 4 values; it must have 5"),
        (square().offsets(&[]), "segments is 0"),
        (square().offsets(&[1, 2]).given_scale(&[1.0]), "given_scale has 1"),
        (square().given_amax(&[]), "given_amax has 0"),
        (square().weight(F32(&[1.0])), "weight has 1"),
        (square().residual(ValuesMut::F32(&mut short)), "residual has 3"),
        (square().residual(ValuesMut::Bf16(&mut halves)), "residual must have the input's type"),
    ] {
        let error = cpu.quantize_group(&mut [square(), tensor]).unwrap_err();
        assert!(error.message.starts_with(&format!("tensors[1].{cause}")), "{error}");
    }
    let error = cpu.dequantize(&cpu.quantize(square())?, ValuesMut::F32(&mut short)).unwrap_err();
    assert!(error.message.contains("output has 3"), "{error}");
    Ok(())
}

#[test]
fn outputs_that_are_no_matrix_are_not_decoded() -> Result<()> {
    let only = recipe(|o| o.transposed = Transposed::Only);
    let quantized = quantize(Tensor::new(&only, F32(&[1.0; 4]), 2, 2).offsets(&[1, 2]))?;
    assert!(decode(&quantized).unwrap_err().message.contains("decode transposed()"));
    assert!(decode(quantized.transposed().unwrap()).unwrap_err().message.contains("segments"));
    assert!(decode(&quantize(Tensor::new(&only, F32(&[]), 0, 2))?)?.is_empty());
    Ok(())
}

#[test]
fn refusal_carries_the_librarys_status_and_message() {
    let options = RecipeOptions { format: Format::Mxfp4, block: Block::Row, ..Default::default() };
    let error = Recipe::new(options).unwrap_err();
    assert_eq!(error.status, sys::PDLQ_ERROR_UNSUPPORTED);
    assert!(error.to_string().contains("block"), "{error}");

    let fp8 = recipe(|_| {});
    let square = || Tensor::new(&fp8, F32(&[1.0; 4]), 2, 2);
    let error = Cpu::new(0).unwrap().quantize_group(&mut [square(), square().input_stride(1)]).unwrap_err();
    assert!(error.message.starts_with("tensors[1].input_stride"), "{error}");
}

#[test]
fn threads_share_a_context_and_a_recipe() -> Result<()> {
    let (cpu, fp8) = (Cpu::new(0)?, recipe(|_| {}));
    std::thread::scope(|scope| {
        for scale in [1.0, 2.0, 4.0] {
            let (cpu, fp8) = (&cpu, &fp8);
            scope.spawn(move || {
                let quantized = cpu.quantize(Tensor::new(fp8, F32(&[448.0 * scale]), 1, 1)).unwrap();
                assert_eq!(quantized.scales(), Some(&[scale][..]));
            });
        }
    });
    Ok(())
}
