"""Dequantizing: every code, under scales of every size, in every layout and to every output type."""

import itertools

import numpy as np
import pytest

import conformance
import pdlquant
import reference
from conformance import ARITHMETICS, TYPES, Faults, ml_dtypes, upload
from reference import F, Quantized


def random_scales(rng, options, shape):
    if options.format == "nvfp4":
        return rng.integers(128, size=shape, dtype=np.uint8)
    if options.format.startswith("mx"):
        return rng.integers(256, size=shape, dtype=np.uint8)
    moderate = rng.random(shape) < 0.7
    exponents = np.where(moderate, rng.integers(-20, 8, shape), rng.integers(-127, 127, shape))
    scales = np.ldexp(1 + rng.random(shape) * (options.scale_rounding != "up"), exponents).astype(F)
    return np.where(rng.random(shape) < 0.03, F("nan"), scales)


def random_quantized(rng, options, shape):
    """Not what quantizing would give: any code lies under any scale."""
    form = reference.quantize(np.zeros(shape), options)
    codes = np.resize(rng.permutation(256).astype(np.uint8), form.codes.shape)
    global_scale = F(rng.choice([0.0123, 37.1, 1e-41, 3e36])) if options.format == "nvfp4" else None
    scales = random_scales(rng, options, form.scales.shape)
    if options.block == "16x16":
        scales = scales[::16].repeat(16, 0)[: shape[0]]
    return Quantized(codes, scales, global_scale)


def stored(quantized, options, shape, device):
    codes = quantized.codes.view(np.int8 if options.format == "int8" else np.uint8)
    scales = reference.lay_out(quantized.scales, options.layout)
    scales = scales.view(np.int32) if options.layout == "packed_ue8m0" else scales
    global_scale = None if quantized.global_scale is None else upload(quantized.global_scale, device)
    recipe = conformance.recipe(options)
    return pdlquant.Quantized(upload(codes, device), upload(scales, device), recipe, global_scale, shape)


@np.errstate(invalid="ignore")
def with_one_nan(values):
    """Which NaN comes out is not specified here."""
    return np.where(np.isnan(values), values.dtype.type("nan"), values)


@pytest.mark.parametrize("options", ARITHMETICS, ids=str)
def test_every_code_dequantizes_as_in_the_reference(device, options):
    rng = conformance.seeded(options)
    shapes = [(130, 256), conformance.random_shape(rng), (5, 643)]
    tensors = [(random_quantized(rng, options, shape), shape) for shape in shapes]
    cases = list(itertools.product(tensors, TYPES))
    expected = [
        reference.dequantize(quantized, options, shape[1], ml_dtypes.finfo(dtype).max).astype(dtype)
        for (quantized, shape), dtype in cases
    ]

    with Faults() as faults:
        for placed in conformance.placements(options, [False]):
            inputs = [stored(quantized, placed, shape, device) for quantized, shape in tensors]
            outputs = [upload(np.full_like(values, 0.123), device) for values in expected]
            pdlquant.dequantize_group([q for q, _ in itertools.product(inputs, TYPES)], out=outputs)
            for output, values in zip(outputs, expected, strict=True):
                actual = with_one_nan(conformance.download(output).view(values.dtype))
                faults.compare_array(conformance.label(values, placed), actual, with_one_nan(values))


@pytest.mark.parametrize("options", [o for o in conformance.PROPAGATING if o.block != "row"], ids=str)
def test_the_transposed_output_dequantizes_as_a_matrix_of_its_own(device, options):
    x = conformance.values(conformance.seeded(options), (131, 200), conformance.BF16, "ordinary")
    result = pdlquant.quantize(upload(x, device), conformance.recipe(conformance.placements(options)[-1]))

    values = pdlquant.dequantize(result.transposed)

    with Faults() as faults:
        faults.compare_array(
            "values", values, reference.dequantize(reference.quantize(x.T, options), options, 131)
        )
