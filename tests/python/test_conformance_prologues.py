"""SwiGLU and RMSNorm give the codes of a float64 computation, and the same bytes on both devices."""

import itertools

import numpy as np
import pytest

import conformance
import reference
import reference_buffers
from conformance import ARITHMETICS, PROPAGATING, SHAPING, TYPES, Faults, label, upload
from reference import F, Options, Quantized

PROLOGUES = ["swiglu", "rmsnorm"]
EPSILON = 1e-5


def bound(prologue, cols):
    """The relative error before quantizing that docs/formats.md states."""
    return 2.0**-20 if prologue == "swiglu" else (cols / 512 + 17) * 2.0**-24


def gated(rng, shape, dtype):
    """Rows of [gate | up], with some gates far out on either side."""
    gate = rng.standard_normal(shape) * 3
    extreme = rng.choice([-6e4, -200, -88, -86, -30, -1e-7, 0, 17, 88, 200], shape)
    gate = np.where(rng.random(shape) < 0.03, extreme, gate)
    return np.hstack([gate, rng.standard_normal(shape)]).astype(F).astype(dtype)


def given_amax(options):
    """RMSNorm takes no dynamic whole-tensor scale."""
    return {"amax": F(5.3)} if options.has_whole_tensor_scale and options.prologue == "rmsnorm" else {}


def cases(options):
    """Inputs with their keywords, and what each is in float64 after the prologue."""
    rng = conformance.seeded(options)
    shapes = [(130, 256), (3, 17), (18, 576), (2, 7168), (1, 1), (1, 12001)]
    for shape, dtype in zip(shapes, itertools.cycle(rng.permutation(TYPES))):
        if options.prologue == "swiglu":
            x = gated(rng, shape, dtype)
            yield x, {}, reference.swiglu(x)
            continue
        x, residual = (conformance.values(rng, shape, dtype, "ordinary") for _ in range(2))
        keywords, total = given_amax(options), x.astype(F)
        if rng.random() < 0.7:
            keywords["residual"], total = residual, total + residual.astype(F)
        if rng.random() < 0.7:
            keywords["weight"] = rng.normal(1, 0.5, shape[1]).astype(F).astype(TYPES[rng.integers(3)])
        yield x, keywords, reference.rmsnorm(total, keywords.get("weight", F(1)), EPSILON)


def run(device, options, x, keywords):
    uploaded = {name: [upload(value, device)] for name, value in keywords.items()}
    if options.prologue == "rmsnorm":
        uploaded["epsilon"] = [EPSILON]
    if "residual" in keywords:
        uploaded["residual_out"] = [upload(np.ones_like(x), device)]
    (result,) = conformance.quantize_group([upload(x, device)], options, **uploaded)
    return result, uploaded.get("residual_out", [None])[0]


def on_host(result, like):
    codes, scales = conformance.download(result.codes), conformance.download(result.scales)
    global_scale = like.global_scale and conformance.download(result.global_scale).view(F)[0]
    scales = scales.view(like.scales.dtype).reshape(like.scales.shape)
    return Quantized(codes.reshape(like.codes.shape), scales, global_scale)


@pytest.mark.parametrize("prologue", PROLOGUES)
@pytest.mark.parametrize("options", PROPAGATING, ids=str)
@np.errstate(all="ignore")
def test_each_code_is_the_nearest_to_the_float64_result(device, options, prologue):
    options, element = options._replace(prologue=prologue), options.element
    for x, keywords, exact in cases(options):
        result, residual_out = run(device, options, x, keywords)

        ideal = reference.quantize(exact, options, **given_amax(options))
        actual, cols = on_host(result, ideal), exact.shape[1]
        slack = bound(prologue, cols) + 2.0**-21  # for the roundings of quantizing itself
        ones = np.full_like(ideal.codes, reference.encode(F(1), element) * (0x11 if element == "e2m1" else 1))
        scale, ideal_scale = (
            reference.dequantize(q._replace(codes=ones), options, cols) for q in (actual, ideal)
        )
        np.testing.assert_allclose(scale, ideal_scale, rtol=slack, err_msg=label(x))

        scaled = np.where(scale > 0, exact / scale, 0)
        low, high = (
            reference.decode(reference.encode(scaled + side * slack * np.abs(scaled), element), element)
            * scale
            for side in (-1, 1)
        )
        values = reference.dequantize(actual, options, cols)
        wrong = ~((low - slack * np.abs(low) <= values) & (values <= high + slack * np.abs(high)))
        assert not wrong.any(), (
            f"{label(x)} at {np.argwhere(wrong)[0]}: {values[wrong][0]} for {exact[wrong][0]}"
        )

        if residual_out is not None:
            with Faults() as faults:
                total = (x.astype(F) + keywords["residual"].astype(F)).astype(x.dtype)
                faults.compare_array(label(x, "residual_out"), residual_out, total)


@pytest.mark.parametrize("options", ARITHMETICS, ids=str)
@np.errstate(all="ignore")
def test_swiglu_with_open_gates_equals_the_reference_in_every_byte(device, options):
    """From 40 up, silu(gate) is the gate in any precision, which leaves one exact product to place."""
    rng, lengths = conformance.seeded(options), [130, 0, 9]
    placements = conformance.placements(options._replace(prologue="swiglu"))
    with Faults() as faults:
        for kind, cols in [("ordinary", 256), ("nonfinite", 75)]:
            up = conformance.values(rng, (141, cols), TYPES[rng.integers(3)], kind)
            x = np.hstack([rng.integers(40, 100, up.shape).astype(up.dtype), up])
            product, offsets = reference.swiglu(x).astype(F), np.cumsum(lengths, dtype=np.int32)
            parts = [reference_buffers.both(rows, options) for rows in np.split(product, offsets)[:-1]]
            whole, tensors = reference_buffers.both(product, options), [upload(x, device)] * 2
            for placed in placements if options in SHAPING else [placements[rng.integers(len(placements))]]:
                plain, split = conformance.quantize_group(
                    tensors, placed, offsets=[None, upload(offsets, device)]
                )
                faults.compare(label(x, placed), plain, reference_buffers.whole(whole, placed))
                expected = reference_buffers.by_offsets(parts, placed, len(x))
                faults.compare(label(x, placed, "offsets"), split, expected, spare=True)


@pytest.mark.parametrize("prologue", PROLOGUES)
def test_a_prologue_stays_within_its_stated_bound(device, prologue):
    """A power-of-two scale hides the error, but a float32 one shows each block's amax almost unrounded."""
    options = Options("fp8", "1x64", prologue=prologue)
    rng = conformance.seeded(options)
    if prologue == "swiglu":
        x = np.stack([rng.uniform(-70, 70, 1 << 16), rng.normal(8, 1, 1 << 16)], axis=1).astype(F)
        keywords, exact = {}, reference.swiglu(x)
    else:
        x, keywords = (
            rng.standard_normal((16, 16384)).astype(F),
            {"weight": rng.normal(1, 0.5, 16384).astype(F)},
        )
        exact = reference.rmsnorm(x, keywords["weight"], EPSILON)

    scales = conformance.download(run(device, options, x, keywords)[0].scales).view(F)

    amax = np.abs(exact).reshape(len(scales), -1).max(axis=1)
    np.testing.assert_allclose(
        scales.astype(np.float64) * 448, amax, rtol=bound(prologue, x.shape[1]) + 2.0**-23
    )


@pytest.mark.gpu
@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("prologue", PROLOGUES)
@pytest.mark.parametrize(
    "options", [o for o in PROPAGATING if o.format in ("fp8", "mxfp4", "nvfp4")], ids=str
)
def test_the_gpu_equals_the_cpu_in_every_byte(options, prologue):
    options = options._replace(prologue=prologue)
    placed = conformance.placements(options, [prologue == "swiglu" and options.block != "row"])[-1]
    with Faults() as faults:
        for x, keywords, _ in cases(options):
            (cpu, _), (gpu, _) = (run(device, placed, x, keywords) for device in ("cpu", "cuda"))
            expected = {name: conformance.download(array) for name, array in conformance.outputs(cpu).items()}
            faults.compare(label(x, placed, *keywords), gpu, expected)
