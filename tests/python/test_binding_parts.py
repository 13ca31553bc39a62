"""Splits, stacks and segments: each equals its rows quantized alone. And scales as others store them."""

import copy
import pickle
import warnings
from collections.abc import Sequence

import numpy as np
import pytest

import conformance
import pdlquant
from array_libraries import assert_equal, assert_same, get, ints, values
from pdlquant import Quantized, Recipe

FP8, TENSOR, NVFP4 = Recipe(), Recipe(block="tensor"), Recipe("nvfp4")
NORM, BLOCKS = Recipe(prologue="rmsnorm", layout="col_major_4"), Recipe(block="128x128")
# Every way in which a recipe places its bytes, with each layout and transpose.
PLACEMENTS = [
    conformance.recipe(each) for options in conformance.SHAPING for each in conformance.placements(options)
]
PLACEMENTS.append(Recipe("mxfp4", prologue="swiglu", transposed=True))
SPLITS = [3, 0, 131, 1, 260]
SCHEDULES = ["auto", "serial", "chain", "fused"]


def sides(result):
    return [side for side in (result, result.transposed) if side and side.codes is not None]


def assert_is_alone(got, want):
    """The same arrays, which also decode alike."""
    assert_same(got, want)
    for a, b in zip(sides(got), sides(want), strict=True):
        assert_equal(pdlquant.dequantize(a), pdlquant.dequantize(b), str(got.recipe))


def strides(array):
    steps = array.stride() if hasattr(array, "stride") else array.strides
    return [
        step for extent, step in zip(array.shape, steps, strict=True) if extent > 1 and 0 not in array.shape
    ]


def address(array):
    return (
        array.data_ptr()
        if hasattr(array, "data_ptr")
        else getattr(array.data, "ptr", None) or array.ctypes.data
    )


def test_each_split_equals_its_rows_alone_in_the_form_that_its_gemm_takes(library):
    x = library.put(values(sum(SPLITS), 302))
    parts = [x[end - rows : end] for rows, end in zip(SPLITS, np.cumsum(SPLITS).tolist(), strict=True)]
    for index, recipe in enumerate(PLACEMENTS):
        results = pdlquant.quantize_group(x, recipe, splits=SPLITS, schedule=SCHEDULES[index % 4], check=True)
        for got, want in zip(results, pdlquant.quantize_group(parts, recipe), strict=True):
            assert_same(got, want)
            for a, b in zip(sides(got), sides(want), strict=True):
                assert (strides(a.codes), strides(a.scales)) == (strides(b.codes), strides(b.scales))
                assert 0 in a.shape or address(a.codes) % 16 == address(a.scales) % 16 == 0


def test_splits_read_as_a_list_does_and_cannot_be_changed():
    results = pdlquant.quantize_group(values(6, 2, 128), FP8, splits=np.array([1, 2, 3]))
    assert isinstance(results, Sequence)
    assert results[1] is list(results)[1]
    assert next(iter(results)) is results[0]
    assert [q.shape for q in results] == [(1, 2, 128), (2, 2, 128), (3, 2, 128)]
    assert results[-1] is results[2] is results[np.int64(2)]
    assert results[1:] == [results[1], results[2]]
    with pytest.raises(IndexError):
        results[3]
    with pytest.raises(TypeError):
        results[0] = results[1]
    assert len(pdlquant.quantize_group(values(0, 128), FP8, splits=[])) == 0


def test_splits_take_a_recipe_each_and_an_input_that_must_be_copied(library):
    x, recipes = values(256, 12).T, [FP8, Recipe("mxfp4", transposed=True), NVFP4]
    results = pdlquant.quantize_group(library.put(x.T).T, recipes, splits=(4, 4, 4))
    for got, part, recipe in zip(results, np.split(x, 3), recipes, strict=True):
        assert_is_alone(got, pdlquant.quantize(part, recipe))


def test_with_splits_a_keyword_is_a_list_or_is_for_the_whole(library):
    x, amax, splits = values(9, 256), np.float32([4, 8]), [2, 7]
    given, own = library.put(amax), library.put(np.zeros(2, np.float32))
    for keywords, alone in (
        ({"amax": given, "amax_out": own}, {"amax": list(amax)}),
        ({"amax": [given[:1], None]}, {"amax": [amax[0], None]}),
        ({"scale": 0.5}, {"scale": [0.5, 0.5]}),
        ({"share": 3}, {"share": [3, 3]}),
    ):
        results = pdlquant.quantize_group(library.put(x), NVFP4, splits=splits, **keywords)
        for got, want in zip(results, pdlquant.quantize_group([x[:2], x[2:]], NVFP4, **alone), strict=True):
            assert_same(got, want)
    assert get(own).tolist() == [np.abs(x[:2]).max(), np.abs(x[2:]).max()]


@pytest.mark.parametrize("target", ["residual", "residual_out"])
def test_with_splits_the_residual_is_one_array(library, target):
    x, residual, weight = values(9, 256), values(9, 300, seed=1), values(256, seed=2)
    arrays = {name: library.put(residual)[:, :256] for name in {"residual", target}}
    results = pdlquant.quantize_group(
        library.put(x), NORM, splits=[2, 7], weight=library.put(weight), **arrays
    )
    total = x + residual[:, :256]
    assert_equal(arrays[target], total)
    for got, part in zip(results, (total[:2], total[2:]), strict=True):
        assert_same(got, pdlquant.quantize(part, NORM, weight=weight))


def test_splits_are_planned_described_and_written_again(library):
    x, recipe = values(9, 256), Recipe(layout="col_major_4", transposed=True)
    kept = library.put(x)
    plan = pdlquant.Plan(kept, recipe, splits=[2, 7])
    kept *= 2
    again = pdlquant.quantize_group(library.put(x), recipe, splits=[2, 7])
    assert pdlquant.quantize_group(kept, recipe, splits=[2, 7], out=again) == list(again)
    for results in (plan.run(), again):
        for got, part in zip(results, (x[:2], x[2:]), strict=True):
            assert_same(got, pdlquant.quantize(2 * part, recipe))
    assert pdlquant.describe(kept, recipe, splits=[2, 7]) == pdlquant.describe([kept[:2], kept[2:]], recipe)


@pytest.mark.parametrize("rows", [[8, 4], [3, 9]])
def test_a_copy_of_splits_holds_each_byte_once_and_keeps_the_layout(library, rows):
    recipe = Recipe(layout="col_major_4", transposed=True)
    results = pdlquant.quantize_group(library.put(values(12 * 16, 256)), recipe, splits=rows * 16)
    assert len(pickle.dumps(results)) < 2 * len(
        pickle.dumps([pdlquant.quantize(pdlquant.dequantize(q), recipe) for q in results])
    )
    for got, want in zip(copy.deepcopy(results), results, strict=True):
        assert_is_alone(got, want)
        if library.name.startswith("torch"):
            assert strides(got.scales) == strides(want.scales)


def assert_is_stack(got, alone):
    for name in ("codes", "scales", "global_scale"):
        if getattr(got, name) is not None:
            assert_equal(
                getattr(got, name), np.stack([get(getattr(q, name)) for q in alone]), str(got.recipe)
            )
    assert got.shape == (len(alone), *alone[0].shape)
    if got.codes is not None:
        assert_equal(pdlquant.dequantize(got), np.stack(pdlquant.dequantize_group(alone)), str(got.recipe))
    if got.transposed:
        assert_is_stack(got.transposed, [q.transposed for q in alone])


@pytest.mark.parametrize("shape", [(3, 131, 302), (2, 1, 64), (1, 256, 128)])
def test_a_stack_equals_each_matrix_alone_stacked(library, shape):
    x = values(*shape) * np.float32([1, 64, 0.25][: shape[0]])[:, None, None]
    for index, recipe in enumerate(PLACEMENTS):
        got = pdlquant.quantize(
            library.put(x), recipe, stacked=True, schedule=SCHEDULES[index % 4], check=True
        )
        assert_is_stack(got, pdlquant.quantize_group(list(x), recipe))


def test_a_stack_is_planned_and_written_again(library):
    x, recipe = values(3, 5, 256), Recipe(layout="col_major_4", transposed=True)
    kept = library.put(x)
    plan, own = pdlquant.Plan([kept], recipe, stacked=True), pdlquant.quantize(kept, recipe, stacked=True)
    borrowed = Quantized(own.codes, own.scales, recipe, transposed=own.transposed)
    for factor, out in ((2, None), (4, own), (8, borrowed)):
        kept *= 2
        got = pdlquant.quantize(kept, recipe, stacked=True, out=out) if out else plan.run()[0]
        assert_is_stack(got, pdlquant.quantize_group(list(x * factor), recipe))


def test_a_stack_takes_a_scale_for_each_matrix_and_shares_matrix_by_matrix(library):
    gate, up = values(3, 4, 64), values(3, 4, 64, seed=1) * np.float32([8, 1, 0.125])[:, None, None]
    amaxes = [pdlquant.amax(library.put(x), stacked=True) for x in (gate, up)]
    assert_equal(amaxes[1], np.abs(up).max((1, 2)))
    joint = np.maximum(*map(get, amaxes))
    shared = pdlquant.quantize_group([library.put(gate), library.put(up)], NVFP4, stacked=True, share=[1, 1])
    for got, x in zip(shared, (gate, up), strict=True):
        assert_is_stack(got, pdlquant.quantize_group(list(x), NVFP4, amax=list(joint)))
        assert_same(pdlquant.quantize(library.put(x), NVFP4, stacked=True, amax=library.put(joint)), got)


def test_a_stack_may_have_several_leading_dimensions_a_residual_or_no_matrix(library):
    x = values(2, 3, 5, 256)
    residual = library.put(x)
    got = pdlquant.quantize(library.put(x), NORM, stacked=True, residual=residual)
    want = pdlquant.quantize(2 * x.reshape(6, 5, 256), NORM, stacked=True)
    assert_equal(got.scales, want.scales.reshape(2, 3, 5, 2))
    assert_equal(pdlquant.dequantize(got), pdlquant.dequantize(want).reshape(x.shape))
    assert_equal(residual, 2 * x)
    assert tuple(pdlquant.quantize(library.put(values(0, 5, 256)), NORM, stacked=True).scales.shape) == (
        0,
        5,
        2,
    )


def test_one_workspace_serves_a_group_of_every_kind_of_scale(library):
    stack, x = library.put(values(70, 3, 32)), library.put(values(200, 32, seed=1))
    members = [
        (stack, {"stacked": True}),
        (x, {"scale": 2.0}),
        (x, {"offsets": library.put(ints(*range(2, 202, 2)))}),
        (stack, {"counts": library.put(ints(*[3] * 70))}),
        (x, {"share": 1}),
        (x, {"share": 1}),
    ]
    lists = {name: [own.get(name) for _, own in members] for _, given in members for name in given}
    results = pdlquant.quantize_group([each for each, _ in members], NVFP4, check=True, **lists)
    for result, (each, own) in zip(results, members, strict=True):
        assert_same(result, pdlquant.quantize(each, NVFP4, **own))


@pytest.mark.parametrize("recipe", [BLOCKS, Recipe("nvfp4", "16x16")], ids=["128", "16"])
def test_a_block_that_would_span_two_matrices_warns_its_caller(recipe):
    x = values(2, 120, 128)
    with pytest.warns(UserWarning, match="stacked=True") as caught:
        pdlquant.quantize(x, recipe)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        pdlquant.quantize_group([x[:1], x[0], values(2, 128, 128), x], [recipe] * 3 + [FP8])
        pdlquant.quantize_group([x, x], recipe, stacked=[True, None], counts=[None, ints(1, 1)])


@pytest.mark.parametrize("kind", ["offsets", "counts"])
def test_each_segment_equals_its_rows_alone(library, kind):
    if kind == "offsets":  # the third is clamped, and the last rows are dead
        x, sizes = values(700, 302), ints(3, 134, 100, 135, 690)
        parts = [x[:3], x[3:134], x[:0], x[134:135], x[135:690]]
    else:
        x, sizes = values(5, 650, 70), ints(3, -2, 131, 999, 513)
        parts = [x[0, :3], x[1, :0], x[2, :131], x[3], x[4, :513]]
    for recipe in PLACEMENTS:
        keywords = {kind: library.put(sizes)}
        result = pdlquant.quantize(library.put(x), recipe, **keywords)
        if library.name != "cupy-cuda":  # so that a byte which no call writes shows
            for array in conformance.outputs(result).values():
                conformance._allocation(array)[:] = 0x5A
            pdlquant.quantize(library.put(x), recipe, out=result, **keywords)
        for index, alone in enumerate(pdlquant.quantize_group(parts, recipe)):
            assert_is_alone(result.segment(index), alone)


def test_expected_rows_reach_the_library_and_change_no_byte(library):
    x, recipe = values(2, 8, 256), Recipe(prologue="swiglu")
    slabs, counts = library.put(x), library.put(ints(8, 3))
    result = pdlquant.quantize(slabs, recipe, counts=counts, expected_rows=1)
    assert_is_alone(result.segment(1), pdlquant.quantize(x[1, :3], recipe))
    with pytest.raises(ValueError, match="expected_rows is -1"):
        pdlquant.amax(slabs, counts=counts, expected_rows=-1)
    with pytest.raises(ValueError, match="expected_rows is 4; it must be 0 without counts"):
        pdlquant.quantize_group([slabs], recipe, expected_rows=[4])


def test_a_segment_is_a_view_and_is_indexed_as_a_list_is():
    x = values(2, 4, 128)
    result = pdlquant.quantize(x, Recipe(transposed=True), offsets=ints(3, 8))
    last = result.segment(-1)
    for got, whole in zip(sides(last), sides(result), strict=True):
        assert np.shares_memory(got.codes, whole.codes)
        assert np.shares_memory(got.scales, whole.scales)
    assert_same(result.transposed.segment(1), last.transposed)
    with pytest.raises(IndexError, match="no segment 2"):
        result.segment(2)


@pytest.mark.parametrize("stored", ["bfloat16", "float16", "float8_e8m0fnu", "uint8"])
@pytest.mark.parametrize("layout", ["row_major", "col_major_4"])
def test_narrow_scales_stand_for_float32(torch, device, stored, layout):
    recipe = Recipe(scale_rounding="up", layout=layout)
    q = pdlquant.quantize(torch.tensor(values(6, 256), device=device), recipe)
    scales = (
        q.scales.to(torch.float8_e8m0fnu).view(torch.uint8)
        if stored == "uint8"
        else q.scales.to(getattr(torch, stored))
    )
    assert_equal(pdlquant.dequantize(Quantized(q.codes, scales, recipe)), pdlquant.dequantize(q))


def test_every_e8m0_byte_stands_for_its_float32(library):
    codes, exponents = np.full((256, 1), 0x38, np.uint8), np.arange(256, dtype=np.uint8)[:, None]  # 0x38 is 1
    want = pdlquant.dequantize(Quantized(codes, exponents, Recipe("mxfp8")))
    assert (want[0], want[127], np.isnan(want[255])) == (2.0**-127, 1, True)
    assert_equal(pdlquant.dequantize(Quantized(library.put(codes), library.put(exponents), FP8)), want)
    halves = library.put(np.full((256, 1), 0.5, np.float16))
    assert (get(pdlquant.dequantize(Quantized(library.put(codes), halves, FP8))) == 0.5).all()


@pytest.mark.parametrize(
    ("recipe", "stacked", "shape"),
    [
        (Recipe(block="row"), False, (2, 130, 1)),
        (Recipe(block="row"), False, (2, 130)),
        (FP8, False, (2, 130, 2)),
        (Recipe(layout="col_major_4"), False, (2, 130, 2)),
        (NVFP4, False, (2, 130, 16)),
        (BLOCKS, True, (2, 2, 2)),
        (TENSOR, True, (2,)),
    ],
)
def test_scales_may_keep_the_leading_dimensions_of_the_codes(library, recipe, stacked, shape):
    q = pdlquant.quantize(values(2, 130, 256), recipe, stacked=stacked)
    whole = None if q.global_scale is None else library.put(q.global_scale)
    stored = Quantized(library.put(q.codes), library.put(q.scales.reshape(shape)), recipe, whole)
    assert_equal(pdlquant.dequantize(stored), pdlquant.dequantize(q))


def test_fp4_codes_may_be_int8(library):
    q = pdlquant.quantize(values(4, 64), Recipe("mxfp4"))
    stored = Quantized(library.put(q.codes.view(np.int8)), library.put(q.scales), q.recipe)
    assert_equal(pdlquant.dequantize(stored), pdlquant.dequantize(q))
