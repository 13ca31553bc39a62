"""Rounding: every 16-bit value through every encoder and scale rule, and float32 values beside each tie."""

import numpy as np
import pytest

import conformance
import reference
import reference_buffers
from conformance import BF16, PROPAGATING, TYPES, Faults, label, ml_dtypes, upload
from reference import F, Options

ONE_ROW_HIGH = [options for options in PROPAGATING if reference.BLOCKS[options.block][0] == 1]
DIVIDING = [Options("fp8", block, "vllm") for block in ("1x128", "1x64", "row")]
each_16_bit_type = pytest.mark.parametrize("dtype", TYPES[:2], ids=str)


def every_value(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def check(device, options, x, **given):
    keywords = {name: [upload(value, device)] for name, value in given.items()}
    (result,) = conformance.quantize_group([upload(x, device)], options, **keywords)
    expected = reference.quantize(x, options, **given)
    with Faults() as faults:
        faults.compare(label(x), result, reference_buffers.whole((expected, None), options))
    return expected


@pytest.mark.parametrize(
    ("element", "name"), [("e4m3", "float8_e4m3fn"), ("e5m2", "float8_e5m2"), ("e2m1", "float4_e2m1fn")]
)
def test_the_reference_encodes_and_decodes_as_ml_dtypes_does(element, name):
    x = every_value(np.float16).astype(F)
    x = np.clip(x[~np.isnan(x)], -reference.LARGEST[element], reference.LARGEST[element])
    codes = np.arange(16 if element == "e2m1" else 256, dtype=np.uint8)
    dtype = getattr(ml_dtypes, name)

    np.testing.assert_array_equal(reference.encode(x, element), x.astype(dtype).view(np.uint8))
    np.testing.assert_array_equal(reference.decode(codes, element), codes.view(dtype).astype(F))


@each_16_bit_type
@pytest.mark.parametrize("nonfinite", conformance.CHOICES.nonfinite)
@pytest.mark.parametrize("format", ["fp8", "fp8_e5m2", "int8"])
def test_every_value_is_encoded_under_a_scale_of_one(device, format, nonfinite, dtype):
    check(
        device,
        Options(format, "tensor", nonfinite=nonfinite),
        every_value(dtype).reshape(256, -1),
        scale=F(1),
    )


@each_16_bit_type
@pytest.mark.parametrize("options", ONE_ROW_HIGH, ids=str)
@np.errstate(invalid="ignore")
def test_every_value_in_range_is_encoded_beside_the_largest_code(device, options, dtype):
    top = reference.LARGEST[options.element]
    limit = F(2) ** np.frexp(top)[1] if options.scale_rounding == "floor" else np.nextafter(top, F("inf"))
    x = every_value(dtype)
    x = x[np.abs(x.astype(F)) < limit]
    x = np.insert(np.resize(x, (-(-x.size // 120) * 8, 15)), 0, top, axis=1).reshape(-1, 128)

    expected = check(device, options, x, **({"scale": F(1)} if options.format == "nvfp4" else {}))

    assert np.unique(expected.scales).size == 1


@each_16_bit_type
@pytest.mark.parametrize("options", ONE_ROW_HIGH, ids=str)
@np.errstate(all="ignore")
def test_every_magnitude_is_the_amax_of_a_block(device, options, dtype):
    amax = every_value(dtype)[: 1 << 15, None].astype(F)
    x = (amax * F([0.3, -1, 0.77, 0.01])).astype(dtype)
    check(device, options, x, **({"scale": F(0.37)} if options.format == "nvfp4" else {}))


def beside_ties(rng, options, amax):
    """Rows of 128 that open each 16 with their amax. The rest are within two float32 steps of a tie."""
    x = amax[:, None].repeat(128, 1)
    quantized = reference.quantize(x[:, :1], options)
    one = quantized._replace(codes=reference.encode(np.ones((len(x), 1), F), options.element))
    magnitudes = reference.MAGNITUDES.get(options.element, np.arange(128))
    ties = rng.choice((magnitudes[:-1] + magnitudes[1:]) / 2, x.shape) * reference.dequantize(one, options, 1)
    steps = np.maximum(ties.astype(F).view(np.int32) + rng.integers(-2, 3, x.shape, np.int32), 0)
    near = np.minimum(steps.view(F), x) * rng.choice(F([-1, 1]), x.shape)
    return np.where(np.arange(128) % 16 == 0, x, near)


@pytest.mark.parametrize("options", ONE_ROW_HIGH, ids=str)
def test_float32_values_beside_a_tie_round_as_the_reference_does(device, options):
    rng = conformance.seeded(options)
    check(device, options, beside_ties(rng, options, np.exp2(rng.uniform(-8, 8, 512)).astype(F)))


@pytest.mark.parametrize("options", DIVIDING, ids=str)
def test_vllm_numerics_divide_exactly_beside_a_tie(device, options):
    """A multiply by the reciprocal is wrong here. Its corrections are hardest where a scale is all ones."""
    rng = conformance.seeded(options)
    all_ones = (np.ldexp(F(448), np.arange(-40, 119, 3)).view(np.int32)[:, None] + np.arange(-4, 5)).ravel()
    anywhere = rng.integers(F(1e-12).view(np.int32), F("inf").view(np.int32), 8192)
    x = beside_ties(rng, options, np.append(all_ones, anywhere).astype(np.int32).view(F))

    expected = check(device, options, x)

    assert np.mean(reference.encode(x * (F(1) / expected.scales[:, :1]), "e4m3") != expected.codes) > 0.01


@pytest.mark.parametrize("options", DIVIDING, ids=str)
def test_vllm_numerics_divide_every_pair_of_bfloat16_significands(device, options):
    amax = np.arange(0x3F80, 0x4000, dtype=np.uint16)[:, None, None]
    below = amax - np.arange(42 * 63, dtype=np.uint16).reshape(42, 63)  # past the smallest code
    x = np.concatenate([amax.repeat(42, 1), below], axis=2)
    check(device, options, x.reshape(-1, 128).view(BF16))
