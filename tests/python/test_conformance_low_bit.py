"""INT4, zero points and the scale search equal their reference, on any shape, type and magnitude."""

import copy
import pickle

import numpy as np
import pytest

import conformance
import pdlquant
import reference
import reference_low_bit as low_bit
from conformance import BF16, KINDS, TYPES, upload
from equalities import SCHEDULES, assert_same_bits, assert_same_bytes, name_of, on_host, quantize
from pdlquant import Recipe
from reference import F

NAMES = dict(zip(TYPES, ("bf16", "f16", "f32"), strict=True))
FINITE = [kind for kind in KINDS if kind != "nonfinite"]
AFFINE_INT4 = Recipe("int4", "1x32", symmetric=False)
AFFINE_INT8 = Recipe("int8", "row", symmetric=False)
INT4 = [
    Recipe("int4", block, symmetric=symmetric, scale_search=search)
    for block in ("1x128", "1x64", "1x32")
    for symmetric in (True, False)
    for search in (False, True)
]


def inputs(recipe, kinds=FINITE):
    rng = conformance.seeded(name_of(recipe))
    for kind in kinds:
        for dtype in TYPES:
            yield conformance.values(rng, conformance.random_shape(rng), dtype, kind, "e2m1")


def nibbles(codes, cols):
    return np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)[:, :cols].astype(np.int8) - 8


@pytest.mark.parametrize("recipe", INT4, ids=name_of)
def test_int4_equals_the_reference(device, recipe):
    function, group = low_bit.int4_search if recipe.scale_search else low_bit.int4, int(recipe.block[2:])
    # The reference takes no range that overflows its type.
    for x in inputs(recipe, FINITE if recipe.symmetric else ["ordinary", "ties", "tiny"]):
        want, got = (
            function(x.astype(F), group, recipe.symmetric, NAMES[x.dtype]),
            quantize(device, x, recipe),
        )
        assert_same_bits(got.codes, low_bit.pack_int4(want.codes).view(np.uint8)[:, : -(-x.shape[1] // 2)])
        assert_same_bits(got.scales, want.scales)
        if recipe.symmetric:
            assert got.zero_points is None
        else:
            assert_same_bits(got.zero_points, want.zero_points)


def test_int8_with_zero_points_equals_the_reference(device):
    for x in inputs(AFFINE_INT8):
        # Rows that do not hold zero, and a constant one.
        x[1::3], x[0] = np.abs(x[1::3]) / 2 + np.abs(x[1::3]).max(initial=0) / 4, x[0, 0]
        want, got = low_bit.int8_asymmetric(x), quantize(device, x, AFFINE_INT8)
        for name in want._fields:
            assert_same_bits(getattr(got, name), getattr(want, name), name)


def test_nvfp4_with_the_search_equals_the_reference(device):
    recipe = Recipe("nvfp4", scale_search=True)
    for index, x in enumerate(inputs(recipe)):
        amax = {} if index % 2 else {"amax": float(np.abs(x.astype(F)).max() / 8)}
        want, got = low_bit.nvfp4_search(x.astype(F), amax.get("amax")), quantize(device, x, recipe, **amax)
        for name in want._fields:
            assert_same_bits(getattr(got, name), np.asarray(getattr(want, name)), name)


@pytest.mark.parametrize("format", ["int4", "nvfp4"])
def test_the_search_lowers_the_error(format):
    x = np.random.default_rng(0).standard_normal((64, 1024), F)
    plain, searched = (
        np.mean((pdlquant.dequantize(pdlquant.quantize(x, Recipe(format, scale_search=search))) - x) ** 2)
        for search in (False, True)
    )
    assert searched < 0.95 * plain


@pytest.mark.parametrize("recipe", [Recipe("int4"), AFFINE_INT4, AFFINE_INT8], ids=name_of)
def test_a_value_decodes_as_code_less_zero_point_times_scale(device, recipe):
    for x in inputs(recipe, ["ordinary"]):
        result = pdlquant.quantize(upload(x, device), recipe)
        q = on_host(result)
        codes = q.codes if recipe.format == "int8" else nibbles(q.codes, x.shape[1])
        width = x.shape[1] if recipe.block == "row" else int(recipe.block[2:])
        zeros = np.zeros_like(q.scales) if recipe.symmetric else q.zero_points
        scales, zeros = (array.repeat(width, 1)[:, : x.shape[1]] for array in (q.scales, zeros))
        assert_same_bits(pdlquant.dequantize(result), (codes - zeros).astype(F) * scales)


@pytest.mark.parametrize("special", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    "recipe", [Recipe("int4", "1x32", scale_search=True), AFFINE_INT4, AFFINE_INT8], ids=name_of
)
def test_a_block_with_nan_or_inf_gets_a_nan_scale_and_zeros(device, recipe, special):
    x = np.linspace(1, 2, 64, dtype=F).reshape(2, 32)
    clean = quantize(device, x, recipe)
    x[0, 5] = special
    q = quantize(device, x, recipe)
    assert np.isnan(q.scales[0, 0])
    assert not (q.codes if recipe.format == "int8" else nibbles(q.codes, 32))[0].any()
    assert recipe.symmetric or q.zero_points[0, 0] == 0
    assert_same_bits(q.codes[1], clean.codes[1])


@pytest.mark.parametrize("format", ["int4", "int8"])
def test_saturating_gives_inf_the_end_codes_and_nan_the_zero_point(device, format):
    recipe = Recipe(format, "row" if format == "int8" else "1x32", symmetric=False, nonfinite="saturate")
    q = quantize(device, F([[np.inf, -np.inf, np.nan, -1, 3, 0]]), recipe)
    codes, top = (q.codes, 127) if format == "int8" else (nibbles(q.codes, 6), 7)
    assert codes[0].tolist() == [top, -top - 1, q.zero_points[0, 0], -top - 1, top, q.zero_points[0, 0]]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_a_range_that_overflows_its_type_is_clamped(device, dtype):
    top = F(conformance.ml_dtypes.finfo(dtype).max)
    q = quantize(device, np.array([[top, -top]], dtype), AFFINE_INT4)
    assert_same_bits(q.scales, np.array([[top / F(15)]]).astype(dtype).astype(F))


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("recipe", [AFFINE_INT4, AFFINE_INT8], ids=name_of)
def test_zero_points_follow_splits_stacks_and_segments(device, recipe, schedule):
    host = reference.sample(3, 12, 70).astype(BF16)
    x, alone = upload(host, device), [quantize(device, part, recipe) for part in np.split(host, 3)]
    splits = pdlquant.quantize_group(x, recipe, splits=[4, 4, 4], schedule=schedule)
    by_offsets = pdlquant.quantize(x, recipe, offsets=upload(np.int32([4, 8, 12]), device), schedule=schedule)
    by_counts = pdlquant.quantize(x.reshape(3, 4, 70), recipe, counts=upload(np.int32([4, 4, 4]), device))
    stack = pdlquant.quantize(x.reshape(3, 4, 70), recipe, stacked=True, schedule=schedule)
    for index, want in enumerate(alone):
        for got in (
            splits[index],
            copy.deepcopy(splits)[index],
            by_offsets.segment(index),
            by_counts.segment(index),
        ):
            assert_same_bytes(got, want)
        assert_same_bits(stack.zero_points[index], want.zero_points)
    values = np.concatenate([pdlquant.dequantize(q) for q in alone])
    for whole in (by_offsets, by_counts, stack, pickle.loads(pickle.dumps(stack))):
        assert_same_bits(pdlquant.dequantize(whole).reshape(12, 70), values)


def test_zero_points_are_needed_exactly_where_the_recipe_has_them():
    x = np.ones((2, 64), F)
    q = pdlquant.quantize(x, AFFINE_INT4)
    with pytest.raises(ValueError, match="zero_points is NULL"):
        pdlquant.dequantize(pdlquant.Quantized(q.codes, q.scales, AFFINE_INT4))
    with pytest.raises(ValueError, match="recipe is symmetric"):
        pdlquant.dequantize(
            pdlquant.Quantized(q.codes, q.scales, Recipe("int4", "1x32"), zero_points=q.zero_points)
        )
    q.zero_points = q.zero_points[:1]
    with pytest.raises(ValueError, match=r"out.zero_points has shape \(1, 2\)"):
        pdlquant.quantize(x, AFFINE_INT4, out=q)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "int4", "block": "row"}, "block row does not go with format int4"),
        ({"format": "int4", "transposed": True}, "transposed also does not go with format int4"),
        ({"format": "fp8", "symmetric": False}, "asymmetric yes does not go with format fp8"),
        ({"format": "int8", "symmetric": False}, "allows block: row"),
        (
            {"format": "int8", "block": "row", "symmetric": False, "scale_rounding": "up"},
            "with asymmetric yes",
        ),
        ({"format": "mxfp4", "scale_search": True}, "scale_search yes does not go with format mxfp4"),
        ({"format": "nvfp4", "block": "16x16", "scale_search": True}, "allows block: 1x16"),
        ({"format": "nvfp4", "scale_search": True, "transposed": True}, "does not go with scale_search yes"),
        ({"format": "mxfp8", "scale_rounding": "even"}, "scale_rounding even does not go with format mxfp8"),
    ],
)
def test_a_pairing_with_no_meaning_is_refused_by_name(options, cause):
    with pytest.raises(ValueError, match=cause):
        Recipe(**options)
