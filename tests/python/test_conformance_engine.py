"""An engine's steps: the activations, values_out, amax_cap and pad_rows."""

import dataclasses
import itertools

import numpy as np
import pytest

import conformance
import pdlquant
import reference
from conformance import BF16, TYPES, upload
from equalities import (
    SCHEDULES,
    assert_same_bits,
    assert_same_bytes,
    fetch,
    name_of,
    on_host,
    quantize,
    uploaded,
)
from pdlquant import Recipe
from reference import F

RECIPES = [
    Recipe("fp8", "1x128", layout="col_major_4"),
    Recipe("fp8", "1x32", "vllm", layout="col_major"),
    Recipe("fp8", "row", "vllm"),
    Recipe("fp8", "128x128", transposed=True),
    Recipe("fp8", "tensor"),
    Recipe("mxfp8", layout="swizzled_128x4", transposed=True),
    Recipe("nvfp4", layout="swizzled_128x4"),
    Recipe("int4", "1x64", symmetric=False),
    Recipe("int8", "row", symmetric=False),
]
GPT_OSS = {"limit": 7.0, "alpha": 1.702, "beta": 1.0}


def gated(x, limit=np.inf, alpha=1, beta=0):
    gate, up = np.split(x, 2, -1)
    gate = np.minimum(gate, limit)
    return gate / (1 + np.exp(-np.float64(F(alpha)) * gate)) * (np.clip(up, -limit, limit) + beta)


def geglu(x):
    gate, up = np.split(x, 2, -1)
    return gate / (1 + np.exp(-2 * np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) * up


@pytest.mark.parametrize(
    ("prologue", "keywords", "exactly"),
    [
        ("swiglu", GPT_OSS, gated),
        ("swiglu", {"limit": 0.5}, gated),
        ("swiglu", {"beta": -2.0}, gated),
        ("geglu", {}, geglu),
        ("relu2", {}, lambda x: np.maximum(x, 0) ** 2),
    ],
)
@np.errstate(over="ignore")
def test_an_activation_stays_within_its_stated_bound(device, prologue, keywords, exactly):
    """With one value a row, a float32 scale shows it almost unrounded."""
    x = np.random.default_rng(0).uniform(-5, 12, (1 << 14, 1 if prologue == "relu2" else 2)).astype(F)
    exact = exactly(x.astype(np.float64), **keywords)
    q = quantize(device, x, Recipe("fp8", "row", prologue=prologue), **keywords)
    np.testing.assert_allclose(pdlquant.dequantize(q), exact, rtol=2**-17)


@pytest.mark.parametrize("keywords", [{"limit": np.inf}, {"limit": 3e38}, {"alpha": 1.0, "beta": 0.0}])
def test_a_gate_that_changes_nothing_gives_swiglus_bytes(device, keywords):
    x, recipe = reference.sample(1, 40, 256), Recipe(prologue="swiglu")
    x[1], x[2, 130], x[3, 0] = -0.0, np.nan, np.nan
    assert_same_bytes(quantize(device, x, recipe, **keywords), quantize(device, x, recipe))


def test_a_negative_beta_leaves_zeros_past_the_edges(device):
    recipe = Recipe("mxfp4", prologue="swiglu", pad_rows=2)
    q = quantize(device, F([[3, 5]]), recipe, beta=-1.0)
    assert q.codes[0, 0] >> 4 == q.codes[1, 0] == 0


def with_prologue(recipe, prologue, rng, shape, dtype):
    """A recipe, an input and keywords, or None for a pairing that there is not."""
    if prologue == "rmsnorm" and recipe.transposed:
        return None
    x = conformance.values(
        rng, (shape[0], shape[1] * (2 if prologue in ("swiglu", "geglu") else 1)), dtype, "ordinary"
    )
    keywords = {}
    if prologue == "swiglu":
        keywords = dict(GPT_OSS)
    if prologue == "rmsnorm":
        keywords = {"weight": rng.standard_normal(shape[1]).astype(dtype), "residual": x[::-1].copy()}
        keywords |= {"amax": 3.0} if recipe.block == "tensor" or recipe.format == "nvfp4" else {}
    return dataclasses.replace(recipe, prologue=prologue), x, keywords


@pytest.mark.parametrize("prologue", ["swiglu", "geglu", "relu2", "rmsnorm"])
@pytest.mark.parametrize("recipe", RECIPES, ids=name_of)
def test_the_result_is_that_of_values_out(device, recipe, prologue):
    rng = conformance.seeded(name_of(recipe), prologue)
    for shape, dtype, kept_type in zip(
        [(16, 512), (131, 77), (3, 4112)], TYPES, [BF16, BF16, np.float16], strict=True
    ):
        if not (case := with_prologue(recipe, prologue, rng, shape, dtype)):
            pytest.skip("RMSNorm has no transpose")
        fused, x, keywords = case
        kept = upload(np.full(shape, np.nan, kept_type), device)
        got = pdlquant.quantize(
            upload(x, device), fused, values_out=kept, check=True, **uploaded(device, keywords)
        )
        given = {name: keywords[name] for name in keywords.keys() & {"amax"}}
        assert_same_bytes(on_host(got), quantize(device, fetch(kept), recipe, **given))

        fine = dataclasses.replace(Recipe("fp8", "1x32"), prologue=prologue)
        unrounded = quantize(device, x, fine, **{name: v for name, v in keywords.items() if name != "amax"})
        values = fetch(kept).astype(F)
        np.testing.assert_allclose(
            pdlquant.dequantize(unrounded), values, rtol=0.07, atol=np.abs(values).max() / 1e4
        )


def test_values_out_follows_splits_and_leaves_dead_rows(device):
    x, recipe = upload(reference.sample(2, 9, 64), device), Recipe(prologue="swiglu")
    whole, split, segmented = (upload(np.full((9, 32), 7, BF16), device) for _ in range(3))
    pdlquant.quantize(x, recipe, values_out=whole)
    pdlquant.quantize_group(x, recipe, splits=[2, 0, 7], values_out=split)
    pdlquant.quantize(x, recipe, offsets=upload(np.int32([2, 6]), device), values_out=segmented)
    assert_same_bits(split, whole)
    assert_same_bits(segmented, np.vstack([fetch(whole)[:6], np.full((3, 32), 7, BF16)]))


@pytest.mark.parametrize("numerics", ["te", "vllm"])
@pytest.mark.parametrize(
    ("format", "block"), [("fp8", "row"), ("fp8", "1x128"), ("fp8", "tensor"), ("int8", "row")]
)
def test_a_capped_amax_gives_the_bytes_of_clamped_values(device, format, block, numerics):
    x, recipe = reference.sample(4, 50, 300), Recipe(format, block, numerics)
    for cap, outlier in itertools.product((1e-2, 2.5), (3e38, 1e30)):  # the quotient of only one is finite
        x[0, :2] = -outlier, outlier
        assert_same_bytes(
            quantize(device, x, recipe, amax_cap=cap), quantize(device, x.clip(-F(cap), F(cap)), recipe)
        )


def test_a_cap_hides_no_nan_and_leaves_the_amax_output(device):
    x, seen = F([[1, 90], [np.inf, 2]]), upload(np.zeros(1, F), device)
    assert np.isnan(quantize(device, x, Recipe("fp8", "row"), amax_cap=4.0).scales[:, 0]).tolist() == [
        False,
        True,
    ]
    q = on_host(pdlquant.quantize(upload(x[:1], device), Recipe("nvfp4"), amax_cap=4.0, amax_out=seen))
    assert fetch(seen) == 90
    np.testing.assert_allclose(pdlquant.dequantize(q), [[1, 4]], rtol=1e-6)


def with_zero_rows(x, multiple):
    return np.pad(x.astype(F), [(0, -len(x) % multiple), (0, 0)]).astype(x.dtype)


@pytest.mark.parametrize("multiple", [4, 256])
@pytest.mark.parametrize("recipe", RECIPES, ids=name_of)
def test_padding_is_zero_rows(device, recipe, multiple):
    rng, padded = conformance.seeded(name_of(recipe)), dataclasses.replace(recipe, pad_rows=multiple)
    for shape, dtype in zip([(1, 512), (130, 75), (256, 128)], TYPES, strict=True):
        x = conformance.values(rng, shape, dtype, "ordinary")
        assert_same_bytes(quantize(device, x, padded), quantize(device, with_zero_rows(x, multiple), recipe))
    assert quantize(device, np.ones((2, 3, 32), F), padded).shape == (-(-6 // multiple) * multiple, 32)


@pytest.mark.parametrize("prologue", ["swiglu", "rmsnorm"])
@pytest.mark.parametrize("recipe", [r for r in RECIPES if not r.transposed], ids=name_of)
def test_padding_follows_the_prologue(device, recipe, prologue):
    fused, x, keywords = with_prologue(recipe, prologue, conformance.seeded(prologue), (5, 256), BF16)
    kept, padded = upload(np.zeros((5, 256), BF16), device), dataclasses.replace(fused, pad_rows=16)
    got = pdlquant.quantize(
        upload(x, device), padded, values_out=kept, check=True, **uploaded(device, keywords)
    )
    given = {name: keywords[name] for name in keywords.keys() & {"amax"}}
    assert_same_bytes(on_host(got), quantize(device, with_zero_rows(fetch(kept), 16), recipe, **given))


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("recipe", RECIPES, ids=name_of)
def test_each_segment_split_and_matrix_is_padded_alone(device, recipe, schedule):
    host, padded = reference.sample(5, 96, 160).astype(BF16), dataclasses.replace(recipe, pad_rows=16)
    x, sizes = upload(host, device), [17, 0, 32]

    def alone(rows):
        return quantize(device, with_zero_rows(rows, 16), recipe)

    splits = pdlquant.quantize_group(x[:49], padded, splits=sizes, schedule=schedule)
    by_offsets = quantize(device, host, padded, offsets=np.int32([17, 3, 49]), schedule=schedule)
    by_counts = quantize(
        device, host.reshape(3, 32, 160), padded, counts=np.int32([17, -1, 99]), schedule=schedule
    )
    assert (by_offsets.shape, by_offsets.offsets.tolist()) == ((96 + 3 * 15, 160), [32, 32, 64])
    assert (by_counts.shape, by_counts.counts.tolist()) == ((3, 32, 160), [32, 0, 32])
    for index, rows in enumerate(np.split(host, np.cumsum(sizes))[:3]):
        assert_same_bytes(splits[index], alone(rows))
        assert_same_bytes(by_offsets.segment(index), alone(rows))
        assert_same_bytes(by_counts.segment(index), alone(host[32 * index :][: sizes[index]]))
    assert_same_bits(pdlquant.dequantize(by_offsets)[32:64], pdlquant.dequantize(alone(host[17:49])))

    stack = pdlquant.quantize(x.reshape(4, 24, 160), padded, stacked=True, schedule=schedule)
    assert_same_bits(pdlquant.dequantize(stack)[3], pdlquant.dequantize(alone(host[72:])))


@pytest.mark.parametrize("shape", [(700, 16), (700, 0), (0, 16)])
def test_padded_sizes_are_written_for_many_segments_and_for_no_values(device, shape):
    offsets = np.sort(np.random.default_rng(0).integers(0, 700, 300)).astype(np.int32)
    want = np.cumsum(-(-np.diff(offsets.clip(0, shape[0]), prepend=0) // 8) * 8)
    assert (
        quantize(device, np.ones(shape, F), Recipe(pad_rows=8), offsets=offsets).offsets.tolist()
        == want.tolist()
    )


def test_a_plan_and_a_reused_result_follow_new_offsets(device):
    x, offsets = upload(reference.sample(6, 20, 128), device), upload(np.int32([1, 20]), device)
    plan = pdlquant.Plan([x], Recipe(pad_rows=4), offsets=[offsets])
    result = pdlquant.quantize(x, Recipe(pad_rows=4), offsets=offsets)
    sizes, offsets[0] = result.offsets, 6
    assert pdlquant.quantize(x, Recipe(pad_rows=4), offsets=offsets, out=result).offsets is sizes
    assert sizes.tolist() == plan.run()[0].offsets.tolist() == [8, 24]
    assert offsets.tolist() == [6, 20]


@pytest.mark.parametrize(
    ("recipe", "keywords", "cause"),
    [
        (Recipe(prologue="geglu"), {"limit": 7.0}, "limit is 7; it must be 0 unless the prologue is swiglu"),
        (Recipe(prologue="swiglu"), {"limit": -1.0}, "limit is -1; it must be positive"),
        (Recipe(prologue="swiglu"), {"alpha": np.nan}, "alpha is nan; it must be finite"),
        (Recipe(prologue="swiglu"), {"beta": np.inf}, "beta is inf; it must be finite"),
        (Recipe(), {"amax_cap": -1.0}, "amax_cap is -1; it must be positive"),
        (Recipe(), {"amax_cap": 0.0}, "amax_cap is 0.0"),
        (Recipe(block="tensor"), {"amax_cap": 1.0, "scale": 1.0}, "with block tensor and a given scale"),
        (Recipe("int4", symmetric=False), {"amax_cap": 1.0}, "when the recipe is asymmetric"),
        (Recipe(), {"values_out": np.ones((2, 6, 32), np.float16)}, "without a prologue"),
        (Recipe(prologue="relu2"), {"values_out": np.ones((2, 6, 32), F)}, "values_out has dtype float32"),
        (Recipe(prologue="swiglu"), {"values_out": np.ones((2, 6, 32), np.float16)}, "values_out has shape"),
        (Recipe(pad_rows=4), {"counts": np.int32([1, 1])}, r"pad_rows \(4\) divides each slab"),
        (Recipe(), {"offsets": np.int32([1]), "sizes_out": np.int32([0])}, "without pad_rows"),
    ],
)
def test_a_misuse_names_its_cause(recipe, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        pdlquant.quantize(np.ones((2, 6, 32), F), recipe, **keywords)


@pytest.mark.parametrize("multiple", [3, 512])
def test_pad_rows_is_a_power_of_two_up_to_256(multiple):
    with pytest.raises(ValueError, match="a power of two up to 256"):
        Recipe(pad_rows=multiple)
