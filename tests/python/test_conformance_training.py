"""Stochastic rounding, the Hadamard transform and SwiGLU's backward step."""

import dataclasses

import numpy as np
import pytest

import conformance
import pdlquant
import reference
import reference_training as training
from conformance import BF16, TYPES, upload
from equalities import SCHEDULES, assert_same_bits, assert_same_bytes, fetch, name_of, on_host, quantize
from pdlquant import Recipe
from reference import F

STOCHASTIC = [
    Recipe(format, block, rounding="stochastic")
    for format, block in [
        ("nvfp4", "1x16"),
        ("nvfp4", "16x16"),
        ("mxfp4", None),
        ("mxfp8", None),
        ("fp8", "1x128"),
        ("fp8", "tensor"),
    ]
]
HADAMARD = Recipe("nvfp4", transposed=True, hadamard=True)


def seed(offset=0, key=-(2**40) - 7):
    return np.int64([key, offset])


@pytest.mark.parametrize("format", ["nvfp4", "mxfp8"])
def test_stochastic_rounding_equals_the_reference(device, format):
    rng = conformance.seeded(format)
    for kind, dtype in zip(conformance.KINDS[:5], TYPES * 2, strict=False):
        x = conformance.values(rng, conformance.random_shape(rng), dtype, kind, reference.ELEMENTS[format])
        want = getattr(training, f"{format}_stochastic")(x.astype(F), 2**64 - 2**40 - 7, 2**33 + 1)
        got = quantize(device, x, Recipe(format, rounding="stochastic"), seed=seed(2**33 + 1))
        assert_same_bits(got.codes, want.codes, kind)
        assert_same_bits(got.scales, want.scales, kind)


@pytest.mark.parametrize("format", ["mxfp4", "mxfp8"])
def test_stochastic_rounding_is_unbiased_where_rounding_to_nearest_is_not(device, format):
    row = np.random.default_rng(0).uniform(-1, 1, 64).astype(F)
    x = np.tile(row, (20_000, 1))
    step = 1 / 4 if format == "mxfp4" else 1 / 16  # near the amax
    stochastic = quantize(device, x, Recipe(format, rounding="stochastic"), seed=seed())
    assert np.abs(pdlquant.dequantize(stochastic).mean(0, np.float64) - row).max() < step / 30
    assert np.abs(pdlquant.dequantize(quantize(device, x[:1], Recipe(format)))[0] - row).max() > step / 4


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("recipe", STOCHASTIC, ids=name_of)
def test_each_part_and_side_has_the_noise_of_its_own_offset(device, recipe, schedule):
    host, both = training.bell(1, 3 * 48, 160), dataclasses.replace(recipe, transposed=True)
    x, given = upload(host, device), {"seed": upload(seed(2**32 - 2), device), "schedule": schedule}
    splits = pdlquant.quantize_group(x, both, splits=[48] * 3, **given)
    by_offsets = pdlquant.quantize(x, both, offsets=upload(np.int32([48, 96, 144]), device), **given)
    by_counts = pdlquant.quantize(
        x.reshape(3, 48, 160), both, counts=upload(np.int32([48] * 3), device), **given
    )
    stack = pdlquant.quantize(x.reshape(3, 48, 160), both, stacked=True, **given)
    for index, part in enumerate(np.split(host, 3)):
        plain, turned = (
            quantize(device, m, recipe, seed=seed(2**32 - 2 + 2 * index + side))
            for side, m in enumerate((part, part.T))
        )
        for got in (splits[index], by_offsets.segment(index), by_counts.segment(index)):
            assert_same_bytes(got, dataclasses.replace(plain, transposed=turned))
        assert_same_bits(stack.codes[index], plain.codes)
        assert_same_bits(stack.transposed.codes[index], turned.codes)


def test_a_plan_follows_a_new_seed(device):
    host, given = training.bell(2, 32, 64), upload(seed(), device)
    plan = pdlquant.Plan([upload(host, device)], STOCHASTIC[0], seed=[given])
    first = fetch(plan.run()[0].codes).copy()
    given[1] += 2
    assert_same_bytes(plan.run()[0], quantize(device, host, STOCHASTIC[0], seed=seed(2)))
    assert (fetch(plan.results[0].codes) != first).any()


@pytest.mark.gpu
def test_a_replayed_graph_follows_a_new_seed(torch):
    host = training.bell(2, 32, 64)
    x, given, graph = upload(host, "cuda"), upload(seed(), "cuda"), torch.cuda.CUDAGraph()
    result = pdlquant.quantize(x, STOCHASTIC[0], seed=given)
    with torch.cuda.graph(graph):
        pdlquant.quantize(x, STOCHASTIC[0], seed=given, out=result)
    given[1] = 6
    graph.replay()
    assert_same_bytes(result, quantize("cpu", host, STOCHASTIC[0], seed=seed(6)))


@pytest.mark.parametrize("layout", ["row_major", "swizzled_128x4"])
@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
def test_the_transposed_output_is_that_of_the_transform(device, layout, rounding):
    rng, plain = conformance.seeded(layout), Recipe("nvfp4", layout=layout, rounding=rounding)
    noise = [{"seed": seed(side)} if rounding == "stochastic" else {} for side in (0, 1)]
    for shape, dtype in zip([(16, 1), (144, 200), (400, 256), (160, 688)], TYPES * 2, strict=False):
        x = conformance.values(rng, shape, dtype, "ordinary")
        turned = quantize(device, training.hadamard(x.T.astype(F)), plain, **noise[1])
        both = quantize(device, x, dataclasses.replace(plain, transposed=True, hadamard=True), **noise[0])
        assert_same_bytes(
            both, dataclasses.replace(quantize(device, x, plain, **noise[0]), transposed=turned)
        )
        only = quantize(device, x, dataclasses.replace(plain, transposed="only", hadamard=True), **noise[0])
        assert only.global_scale is None
        assert_same_bytes(only.transposed, turned)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_nan_with_every_bit_set_poisons_the_transform_as_any_other(device, dtype):
    recipe = Recipe("nvfp4", transposed="only", hadamard=True)
    plain = reference.sample(3, 32, 48).astype(dtype)
    plain[5, 7] = plain[16, 40] = np.nan
    full = plain.copy()
    full.view(f"i{full.itemsize}")[np.isnan(plain)] = -1, np.iinfo(f"i{full.itemsize}").max
    want, got = (quantize(device, x, recipe, transposed_amax=1.0).transposed for x in (plain, full))
    assert np.argwhere(want.scales.view(np.uint8) == 0x7F).tolist() == [[7, 0], [40, 1]]
    assert_same_bytes(got, want)


def test_the_transform_cancels_in_a_weight_gradient(device):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((512, 48)).astype(BF16)
    grad = (x.astype(F) @ rng.standard_normal((48, 32))).astype(BF16)
    x_t, grad_t = (pdlquant.dequantize(quantize(device, m, HADAMARD).transposed) for m in (x, grad))
    exact = grad.astype(F).T @ x.astype(F)
    assert np.linalg.norm(grad_t @ x_t.T - exact) < 0.06 * np.linalg.norm(exact)
    assert np.linalg.norm(grad_t @ x.astype(F) - exact) > 0.9 * np.linalg.norm(exact)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_each_side_has_its_own_amax_scale_and_family(device, schedule):
    hosts = [training.bell(index, 32 * index, 80) * index for index in (1, 2)]
    tensors = [upload(host, device) for host in hosts]
    amaxes = np.array([[np.abs(m).max() for m in (host, training.hadamard(host.T))] for host in hosts])

    outs = upload(np.zeros((2, 2), F), device)
    sides = {
        name: [outs[t, side : side + 1] for t in (0, 1)]
        for side, name in enumerate(("amax_out", "transposed_amax_out"))
    }
    shared = pdlquant.quantize_group(tensors, HADAMARD, share=[1, 1], schedule=schedule, **sides)
    assert_same_bits(outs, amaxes)
    plain, turned = map(float, amaxes.max(0))
    for host, got in zip(hosts, shared, strict=True):
        want = quantize(device, host, HADAMARD, amax=plain, transposed_amax=turned)
        assert_same_bytes(got, want)
    assert want.global_scale != want.transposed.global_scale
    assert quantize(device, host, HADAMARD, transposed_scale=0.5).transposed.global_scale == 0.5

    alone = upload(np.zeros(1, F), device)
    assert_same_bits(pdlquant.amax(tensors[0], HADAMARD, transposed_amax_out=alone), amaxes[0, 0])
    assert_same_bits(alone, amaxes[0, 1:])
    assert_same_bits(
        pdlquant.amax(tensors[1], dataclasses.replace(HADAMARD, transposed="only")), amaxes[1, 1]
    )


def test_segments_are_padded_and_transformed_alone(device):
    host, recipe = training.bell(3, 100, 72), dataclasses.replace(HADAMARD, pad_rows=16)
    result = quantize(device, host, recipe, offsets=np.int32([7, 7, 90]))
    for index, part in enumerate(np.split(host, [7, 7, 90])[:3]):
        assert_same_bytes(result.segment(index), quantize(device, part, recipe))


@pytest.mark.parametrize("cols", [1, 40, 64, 320, 1100])
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_the_backward_step_is_swiglus_gradient(device, dtype, cols):
    rng = conformance.seeded(cols)
    x, grad = (rng.standard_normal((37, width)).astype(dtype) * dtype.type(3) for width in (2 * cols, cols))
    gate, up = np.split(x.astype(np.float64), 2, 1)
    sigmoid = 1 / (1 + np.exp(-gate))
    exact = np.hstack([up * sigmoid * (1 + gate * (1 - sigmoid)), gate * sigmoid]) * np.tile(
        grad.astype(F), 2
    )

    kept, recipe = upload(np.zeros(x.shape, np.float16), device), Recipe("fp8", transposed=True)
    backward = dataclasses.replace(recipe, prologue="swiglu_backward")
    result = pdlquant.quantize(upload(x, device), backward, grad=upload(grad, device), values_out=kept)
    np.testing.assert_allclose(fetch(kept), exact, rtol=2**-10, atol=1e-4)
    assert_same_bytes(on_host(result), quantize(device, fetch(kept), recipe))
    largest = pdlquant.amax(upload(x, device), backward, grad=upload(grad, device))
    np.testing.assert_allclose(fetch(largest), np.abs(exact).max(), rtol=1e-5)


@pytest.mark.parametrize(
    ("recipe", "shape", "keywords", "cause"),
    [
        (STOCHASTIC[0], (16, 32), {}, "seed is NULL"),
        (STOCHASTIC[0], (16, 32), {"seed": np.int64([1])}, r"seed has shape \(1,\)"),
        (STOCHASTIC[0], (16, 32), {"seed": np.int32([1, 2])}, "seed has dtype int32"),
        (Recipe("nvfp4"), (16, 32), {"seed": seed()}, "unless the rounding is stochastic"),
        (HADAMARD, (17, 32), {}, "multiple of 16 with hadamard"),
        (Recipe("nvfp4"), (16, 32), {"transposed_scale": 1.0}, "unless the recipe has hadamard"),
        (dataclasses.replace(HADAMARD, transposed="only"), (16, 32), {"scale": 1.0}, "transposed twin"),
        (Recipe(prologue="swiglu_backward"), (16, 32), {}, "grad is NULL"),
        (Recipe(prologue="swiglu_backward"), (16, 32), {"grad": np.ones((16, 32), F)}, "grad has shape"),
        (
            Recipe(prologue="swiglu_backward"),
            (16, 33),
            {"grad": np.ones((16, 16), F)},
            "even for swiglu_backward",
        ),
    ],
)
def test_a_misuse_names_its_cause(recipe, shape, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        pdlquant.quantize(np.ones(shape, F), recipe, **keywords)


def test_one_buffer_for_both_sides_scales_is_refused():
    x = np.ones((16, 32), F)
    out = pdlquant.quantize(x, HADAMARD)
    out.transposed.global_scale = out.global_scale
    with pytest.raises(ValueError, match=r"transposed_global_scale .* overlaps .*global_scale"):
        pdlquant.quantize(x, HADAMARD, out=out)
