"""Slots move each row of a result to a cache, and dequantizing gathers it back."""

import dataclasses

import numpy as np
import pytest

import pdlquant
import reference
from conformance import BF16, upload
from equalities import SCHEDULES, assert_same_bits, fetch, name_of, on_host, quantize
from pdlquant import Quantized, Recipe
from reference import F

RECIPES = [
    Recipe("fp8", "1x128"),
    Recipe("fp8", "row"),
    Recipe("fp8", "tensor"),
    Recipe("mxfp4"),
    Recipe("nvfp4"),
    Recipe("int4", "1x32", symmetric=False),
    Recipe("fp8", "1x64", prologue="rmsnorm"),
]
SLOTS = np.int64([5, -1, 0, 23, 24, 2**32 + 1, 11])
LIVE = (SLOTS >= 0) & (SLOTS < 24)


def given_for(recipe):
    return {"scale": 0.25} if recipe.block == "tensor" or recipe.format == "nvfp4" else {}


def per_row(result):
    names = [
        "codes",
        *["scales"] * (result.recipe.block != "tensor"),
        *["zero_points"] * (not result.recipe.symmetric),
    ]
    return {name: getattr(result, name) for name in names}


@pytest.mark.parametrize("cols", [256, 75, 16384 + 75])
@pytest.mark.parametrize("pages", [(24,), (6, 4), (2, 12)])
@pytest.mark.parametrize("recipe", RECIPES, ids=name_of)
def test_each_row_goes_to_its_slot_and_no_other_is_written(device, recipe, pages, cols):
    x, given = reference.sample(1, len(SLOTS), cols).astype(BF16), given_for(recipe)
    before = quantize(device, reference.sample(2, 24, cols), recipe, **given)
    alone = quantize(device, x, recipe, **given)

    # Each page is the second of a pair, as V is where it lies beside K, and has a gap after each row.
    wholes, arrays = {}, {}
    for name, array in per_row(before).items():
        paged = array.reshape(*pages, -1)
        if len(pages) == 1 or name == "zero_points":
            wholes[name] = arrays[name] = upload(paged, device)
        else:
            wholes[name] = upload(np.pad(paged[:, None], [(0, 0), (1, 0), (0, 0), (0, 16)]), device)
            arrays[name] = wholes[name][:, 1, :, :-16]
    rest = {
        name: upload(a, device)
        for name in {"scales", "global_scale"} - arrays.keys()
        if (a := getattr(before, name)) is not None
    }
    cache, slots = Quantized(recipe=recipe, **arrays, **rest), upload(SLOTS, device)

    assert pdlquant.quantize(upload(x, device), recipe, slots=slots, out=cache, check=True, **given) is cache
    assert cache.shape == (*pages, cols)
    for name, want in per_row(before).items():
        want[SLOTS[LIVE]] = getattr(alone, name)[LIVE]
        assert_same_bits(fetch(arrays[name]).reshape(want.shape), want, name)
        assert np.count_nonzero(fetch(wholes[name])) == np.count_nonzero(want), name
    gathered = np.where(LIVE[:, None], pdlquant.dequantize(alone), F(0))
    assert_same_bits(pdlquant.dequantize(cache, slots=slots, check=True), gathered)


@pytest.mark.parametrize("rows", [65, 128, 5000])
@pytest.mark.parametrize("recipe", RECIPES, ids=name_of)
def test_many_short_rows_are_gathered_in_order(device, recipe, rows):
    cache = quantize(device, reference.sample(4, 300, 64), recipe, **given_for(recipe))
    slots = np.random.default_rng(rows).integers(-20, 300, rows)
    arrays = {name: getattr(cache, name) for name in ("codes", "scales", "global_scale", "zero_points")}
    there = Quantized(
        recipe=recipe, **{name: upload(a, device) for name, a in arrays.items() if a is not None}
    )
    want = np.where(slots[:, None] >= 0, pdlquant.dequantize(cache)[slots], F(0))
    assert_same_bits(pdlquant.dequantize(there, slots=upload(slots, device)), want)


@pytest.mark.parametrize("cols", [48, 16384 + 48])
def test_a_rows_noise_follows_its_place_in_the_input(device, cols):
    recipe, x = Recipe("mxfp8", rounding="stochastic"), reference.sample(3, 100, cols)
    seed, slots = np.int64([5, 6]), np.arange(100)[::-1].copy()
    cache = pdlquant.quantize(upload(np.zeros_like(x), device), Recipe("mxfp8"))
    cache = dataclasses.replace(cache, recipe=recipe)
    pdlquant.quantize(
        upload(x, device), recipe, seed=upload(seed, device), slots=upload(slots, device), out=cache
    )
    assert_same_bits(fetch(cache.codes)[slots], quantize(device, x, recipe, seed=seed).codes)


def test_a_page_may_hold_its_codes_and_then_its_scales(device):
    """DeepSeek's indexer cache."""
    recipe, x = Recipe("fp8", "1x128"), reference.sample(3, 3, 128)
    memory = upload(np.zeros((5, 4 * (128 + 4)), np.uint8), device)
    scales = memory.view(F if device == "cpu" else upload(x, device).dtype)[:, 128:, None]
    cache = Quantized(memory[:, :512].reshape(5, 4, 128), scales, recipe)
    pdlquant.quantize(
        upload(x, device), recipe, slots=upload(np.int32([17, 2, 4]), device), out=cache, check=True
    )
    alone = quantize(device, x, recipe)
    assert_same_bits(fetch(memory)[4, 128:256], alone.codes[0])
    assert_same_bits(fetch(memory)[4, 516:520].view(F), alone.scales[0])


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_k_and_v_take_one_launch_and_a_plan_follows_new_slots(device, schedule):
    recipe, host = Recipe("fp8", "tensor"), reference.sample(4, 3, 512).astype(BF16)
    qkv, slots = upload(host, device), upload(np.int64([0, 1, 2]), device)
    memory = upload(np.zeros((4, 2, 16, 128), np.uint8), device)
    scales = [upload(F([scale]), device) for scale in (0.5, 2)]
    tensors = [qkv[:, 256:384], qkv[:, 384:]]
    given = {
        "scale": scales,
        "slots": [slots] * 2,
        "out": [Quantized(memory[:, i], None, recipe) for i in (0, 1)],
    }
    assert len(pdlquant.describe(tensors, recipe, **given)) == 1

    plan = pdlquant.Plan(tensors, recipe, schedule=schedule, **given)
    slots += 31
    plan.run()
    for index, scale in enumerate((0.5, 2)):
        want = np.zeros((64, 128), np.uint8)
        want[31:34] = quantize(device, host[:, 256 + 128 * index :][:, :128], recipe, scale=scale).codes
        assert_same_bits(fetch(memory)[:, index].reshape(64, 128), want)


def test_a_skipped_row_still_has_its_sum_its_values_and_its_amax(device):
    recipe, x = Recipe("fp8", "tensor", prologue="rmsnorm"), reference.sample(5, 2, 64).astype(BF16)

    def run(**keywords):
        written = {"residual": x, "values_out": np.zeros_like(x), "amax_out": np.zeros(1, F)}
        written = {name: upload(array, device) for name, array in written.items()}
        pdlquant.quantize(upload(x, device), recipe, scale=1.0, **written, **keywords)
        return written.values()

    cache = Quantized(upload(np.zeros((0, 64), np.uint8), device), None, recipe)
    for got, want in zip(run(slots=upload(np.int32([0, -1]), device), out=cache), run(), strict=True):
        assert_same_bits(got, want)


def test_gathering_keeps_the_shape_of_the_slots(device):
    cache = pdlquant.quantize(upload(reference.sample(6, 8, 32).reshape(2, 4, 32), device), Recipe())
    table = np.int32([[7, 7, 0], [3, 1, 2]])
    want = pdlquant.dequantize(on_host(cache)).reshape(8, 32)[table]
    assert_same_bits(pdlquant.dequantize(cache, slots=upload(table, device)), want)


@pytest.mark.parametrize(
    ("recipe", "keywords", "cause"),
    [
        (Recipe(), {"out": None}, "so out must be the result"),
        (Recipe(), {"slots": np.int32([0])}, "must hold 2 values"),
        (Recipe(), {"slots": F([0, 1])}, "slots has dtype float32"),
        (Recipe(), {"offsets": np.int32([2])}, "NULL with slots"),
        (Recipe(block="tensor"), {}, "slots take no dynamic whole-tensor scale"),
        (Recipe(layout="col_major_4"), {}, "unless the layout is row_major"),
        (Recipe(block="128x128"), {}, "with square blocks"),
        (Recipe(transposed=True), {}, "when the recipe is transposed"),
        (Recipe(pad_rows=2), {}, "with pad_rows"),
    ],
)
def test_a_misuse_names_its_cause(recipe, keywords, cause):
    given = {"slots": np.int32([0, 1]), "out": pdlquant.quantize(np.ones((4, 32), F), recipe), **keywords}
    with pytest.raises(ValueError, match=cause):
        pdlquant.quantize(np.ones((2, 32), F), recipe, **given)


@pytest.mark.parametrize("name", ["codes", "scales"])
def test_a_cache_of_another_extent_is_refused(name):
    cache = pdlquant.quantize(np.ones((4, 256), F), Recipe())
    short = dataclasses.replace(cache, **{name: getattr(cache, name)[:, :1]})
    with pytest.raises(ValueError, match=f"out.{name} has shape"):
        pdlquant.quantize(np.ones((1, 256), F), Recipe(), slots=np.int32([3]), out=short)


def test_pages_that_overlap_their_scales_are_found():
    memory, recipe = np.zeros((3, 4, 160), np.uint8), Recipe()
    codes = memory[:, :2, :128]
    for scales, is_apart in [(memory[:, :2, 128:132], True), (memory[:, 1:3, 124:128], False)]:
        given = {"slots": np.int32([3]), "out": Quantized(codes, scales.view(F), recipe), "check": True}
        if is_apart:
            pdlquant.quantize(np.ones((1, 128), F), recipe, **given)
        else:
            with pytest.raises(ValueError, match="overlaps"):
                pdlquant.quantize(np.ones((1, 128), F), recipe, **given)
