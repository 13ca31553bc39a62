"""What the functions return, in each array library."""

import contextlib
import copy
import ctypes
import gc
import pickle
import shutil
import sys
import typing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pdlquant
from array_libraries import assert_equal, assert_same, get, ints, values
from example_support import python
from pdlquant import Quantized, Recipe
from reference import lay_out

FP8, TENSOR = Recipe(), Recipe(block="tensor")
RECIPES = [
    FP8,
    TENSOR,
    Recipe("int8", "row"),
    Recipe("fp8_e5m2", "128x128", layout="row_major_4"),
    Recipe(layout="col_major_4", transposed=True),
    Recipe(layout="packed_ue8m0", scale_rounding="up"),
    Recipe("mxfp8", layout="swizzled_128x4", prologue="swiglu"),
    Recipe("mxfp4", transposed="only"),
    Recipe("nvfp4", "16x16", transposed=True),
]
each_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=lambda r: f"{r.format}-{r.block}-{r.layout}")


@each_recipe
@pytest.mark.filterwarnings("ignore:.*spans two")
def test_results_are_the_inputs_kind_of_array_with_the_same_bytes(library, recipe):
    x = values(3, 7, 302)
    got, want = pdlquant.quantize(library.put(x), recipe), pdlquant.quantize(x, recipe)
    assert_same(got, want)
    got, want = got.transposed or got, want.transposed or want
    decoded = pdlquant.dequantize(got)
    assert all(isinstance(array, library.array_type) for array in (got.codes, got.scales, decoded))
    assert_equal(decoded, pdlquant.dequantize(want))


@each_recipe
@pytest.mark.parametrize("shape", [(0, 128), (4, 0), (2, 0, 64)])
def test_an_empty_input_gives_empty_codes(library, recipe, shape):
    result = pdlquant.quantize(library.put(np.zeros(shape, np.float32)), recipe)
    result = result.transposed or result
    assert get(result.codes).size == 0
    assert tuple(pdlquant.dequantize(result).shape) == result.shape


def test_leading_dimensions_are_rows():
    x = values(2, 3, 200)
    result, flat = pdlquant.quantize(x, FP8), pdlquant.quantize(x.reshape(6, 200), FP8)
    assert_equal(result.codes, flat.codes.reshape(2, 3, 200))
    assert_equal(result.scales, flat.scales)
    assert_equal(pdlquant.quantize(x[0, 0], FP8).codes, flat.codes[0])


@pytest.mark.parametrize(
    ("options", "layout", "shape", "strides"),
    [
        ({}, "row_major", (6, 5), (20, 4)),
        ({}, "row_major_4", (6, 8), (32, 4)),
        ({}, "col_major_4", (6, 5), (4, 32)),
        ({"scale_rounding": "up"}, "packed_ue8m0", (6, 2), (4, 32)),
        ({"format": "mxfp8"}, "swizzled_128x4", (128 * 20,), (1,)),
    ],
)
def test_scales_have_their_gemms_shape_over_the_layouts_bytes(options, layout, shape, strides):
    x = values(6, 640)
    scales = pdlquant.quantize(x, Recipe(**options, layout=layout)).scales
    assert (scales.shape, scales.strides) == (shape, strides)
    assert scales.base.tobytes() == lay_out(pdlquant.quantize(x, Recipe(**options)).scales, layout).tobytes()


@pytest.mark.parametrize(
    ("format_name", "codes", "scales"),
    [
        ("fp8", "float8_e4m3fn", "float32"),
        ("fp8_e5m2", "float8_e5m2", "float32"),
        ("int8", "int8", "float32"),
        ("mxfp8", "float8_e4m3fn", "float8_e8m0fnu"),
        ("mxfp4", "float4_e2m1fn_x2", "float8_e8m0fnu"),
        ("nvfp4", "float4_e2m1fn_x2", "float8_e4m3fn"),
    ],
)
def test_torch_results_have_torchs_narrow_types(torch, format_name, codes, scales):
    result = pdlquant.quantize(torch.ones(2, 64), Recipe(format_name))
    assert (result.codes.dtype, result.scales.dtype) == (getattr(torch, codes), getattr(torch, scales))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_types_go_in_and_come_out(torch, device, dtype):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    x, numpy_type, torch_type = values(5, 200), getattr(ml_dtypes, dtype, np.float16), getattr(torch, dtype)
    want = pdlquant.quantize(x, FP8)
    from_torch = pdlquant.quantize(torch.tensor(x, dtype=torch_type, device=device), FP8)
    assert_same(from_torch, want)
    assert_same(pdlquant.quantize(x.astype(numpy_type), FP8), want)
    rounded = pdlquant.dequantize(want).astype(numpy_type)
    assert pdlquant.dequantize(want, dtype).tobytes() == rounded.tobytes()
    assert pdlquant.dequantize(want, numpy_type).dtype == numpy_type
    assert_equal(pdlquant.dequantize(from_torch, torch_type).float(), rounded.astype(np.float32))


@pytest.mark.parametrize("schedule", ["auto", "serial", "chain", "fused"])
def test_a_group_equals_its_members_alone(library, schedule):
    xs = [values(1 + 9 * i, 64 + 30 * i, seed=i) for i in range(len(RECIPES))]
    results = pdlquant.quantize_group(map(library.put, xs), RECIPES, schedule=schedule, check=True)
    for result, x, recipe in zip(results, xs, RECIPES, strict=True):
        assert_same(result, pdlquant.quantize(x, recipe))
    matrices = [result.transposed or result for result in results]
    for decoded, matrix in zip(pdlquant.dequantize_group(matrices, schedule=schedule), matrices, strict=True):
        assert_equal(decoded, pdlquant.dequantize(matrix))


def test_an_empty_group_succeeds():
    assert pdlquant.quantize_group([], FP8) == pdlquant.dequantize_group([]) == pdlquant.amax_group([]) == []
    assert pdlquant.describe([], FP8) == pdlquant.Plan([], FP8).run() == []


def test_a_scale_or_amax_may_be_an_array_or_a_number(library):
    x, own = library.put(values(4, 64)), library.put(np.zeros(1, np.float32))
    for given in (0.5, np.float32(0.5), library.put(np.float32([0.5]))):
        assert get(pdlquant.quantize(x, TENSOR, scale=given).scales).item() == 0.5
    assert get(pdlquant.quantize(x, TENSOR, amax=896, amax_out=own).scales).item() == 2
    assert get(own).item() == np.abs(get(x)).max()


def test_sharing_equals_passing_the_joint_amax(library):
    xs = [library.put(values(4, 64, seed=i) * (i + 1)) for i in range(3)]
    amaxes = library.put(np.zeros(3, np.float32))
    pdlquant.amax_group(xs, out=[amaxes[i : i + 1] for i in range(3)])
    assert get(amaxes).tolist() == [np.abs(get(x)).max() for x in xs]
    joint = get(amaxes)[:2].max()
    shared = pdlquant.quantize_group(xs, Recipe("nvfp4"), share=[7, 7, None])
    given = pdlquant.quantize_group(xs, Recipe("nvfp4"), amax=[joint, joint, pdlquant.amax(xs[2])])
    for got, want in zip(shared, given, strict=True):
        assert_same(got, want)


def test_counts_give_every_output_a_leading_slab(library):
    x, recipe = values(3, 6, 300), Recipe(layout="col_major_4", transposed=True)
    result = pdlquant.quantize(library.put(x), recipe, counts=library.put(ints(6, 6, 6)))
    for slab in range(3):
        alone = pdlquant.quantize(x[slab], recipe)
        for got, want in ((result, alone), (result.transposed, alone.transposed)):
            assert_equal(got.codes[slab], want.codes)
            assert_equal(got.scales[slab], want.scales)
        assert_equal(pdlquant.dequantize(result)[slab], pdlquant.dequantize(alone))


def test_offsets_give_a_whole_tensor_scale_to_each_segment(library):
    x, offsets, recipe = values(10, 64), library.put(ints(3, 9)), Recipe("nvfp4")
    result = pdlquant.quantize(library.put(x), recipe, offsets=offsets)
    alone = [pdlquant.quantize(part, recipe) for part in (x[:3], x[3:9])]
    assert_equal(result.global_scale, np.stack([q.global_scale for q in alone]))
    assert_equal(result.scales[:9], np.concatenate([q.scales for q in alone]))
    assert_equal(pdlquant.dequantize(result)[:9], np.concatenate(pdlquant.dequantize_group(alone)))
    largest = np.float32([np.abs(x[:3]).max(), np.abs(x[3:9]).max()])
    assert_equal(pdlquant.amax(library.put(x), offsets=offsets), largest)


def test_the_residual_is_updated_in_place_unless_it_has_an_output(library):
    x, residual, weight = values(4, 256), values(4, 256, seed=1), values(256, seed=2)
    recipe = Recipe(prologue="rmsnorm")
    want = pdlquant.quantize(x + residual, recipe, weight=weight, epsilon=0.5)
    assert not np.array_equal(want.scales, pdlquant.quantize(x + residual, recipe, weight=weight).scales)
    kept, total = library.put(residual), library.put(np.zeros_like(x))
    keywords = {"weight": library.put(weight), "residual": kept, "epsilon": 0.5}
    assert_same(pdlquant.quantize(library.put(x), recipe, residual_out=total, **keywords), want)
    assert_equal(kept, residual)
    assert_equal(total, x + residual)
    assert_same(pdlquant.quantize(library.put(x), recipe, **keywords), want)
    assert_equal(kept, x + residual)


def test_rmsnorm_takes_a_given_whole_tensor_scale():
    result = pdlquant.quantize(
        np.full((2, 64), 1024, np.float32), Recipe(block="tensor", prologue="rmsnorm"), scale=0.5
    )
    assert_equal(pdlquant.dequantize(result), np.ones((2, 64), np.float32))


def test_stored_arrays_dequantize(library):
    original = pdlquant.quantize(values(5, 63), Recipe("nvfp4"))
    codes, scales, whole = (library.put(a) for a in (original.codes, original.scales, original.global_scale))
    want = pdlquant.dequantize(original)
    assert_equal(pdlquant.dequantize(Quantized(codes, scales, original.recipe, whole, shape=(5, 63))), want)
    assert_equal(pdlquant.dequantize(Quantized(codes, scales, original.recipe, whole))[:, :63], want)


@each_recipe
def test_recipes_and_results_survive_pickling(recipe):
    result = pdlquant.quantize(values(8, 256), recipe)
    for other in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert (other.recipe, hash(other.recipe)) == (recipe, hash(recipe))
        assert_equal(
            pdlquant.dequantize(other.transposed or other), pdlquant.dequantize(result.transposed or result)
        )


def test_a_recipe_resolves_its_defaults():
    assert Recipe("mxfp4") == Recipe("mxfp4", block="1x32", scale_rounding="up")


def test_describe_gives_the_roles_and_skips_empty_tensors(library):
    xs = [library.put(np.ones((rows, 128), np.float32)) for rows in (0, 4, 4, 4)]
    roles = [
        (launch.tensors, launch.attribute, launch.sync, launch.trigger, launch.join)
        for launch in pdlquant.describe(xs, FP8, schedule="chain")
    ]
    assert roles == [
        ((1,), True, True, True, False),
        ((2,), True, False, True, True),
        ((3,), True, False, False, True),
    ]


@pytest.mark.gpu
def test_describe_names_each_launchs_variant():
    (plain,), (fused,) = (pdlquant.describe([values(4, 256)], r) for r in (FP8, Recipe(prologue="rmsnorm")))
    assert "" != plain.variant != fused.variant != ""


@pytest.mark.parametrize(
    ("flag", "role"), [("no_pdl", "attribute"), ("trigger_last", "trigger"), ("skip_sync", "sync")]
)
def test_each_flag_turns_its_role(flag, role):
    (plain,), (flagged,) = (pdlquant.describe([values(4, 128)], FP8, **{flag: on}) for on in (False, True))
    assert getattr(plain, role) != getattr(flagged, role)


@pytest.fixture
def calls(monkeypatch):
    """The count and flags of each call of pdlq_quantize_group."""
    library, seen = pdlquant._library.lib, []
    real = library.pdlq_quantize_group

    @ctypes.CFUNCTYPE(real.restype, *real.argtypes)
    def spy(*arguments):
        seen.append((arguments[2], arguments[4].contents.flags))
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(library, "pdlq_quantize_group", spy)
        pdlquant._calls.connect()
    yield seen
    pdlquant._calls.connect()


def test_skip_sync_holds_only_for_a_call_that_allocates_nothing(calls):
    x = values(128, 128)
    out, whole = pdlquant.quantize(x, FP8, skip_sync=True), pdlquant.quantize(x, TENSOR)
    pdlquant.quantize(x.T, FP8, out=out, skip_sync=True)
    pdlquant.quantize(x, TENSOR, out=whole, skip_sync=True)
    pdlquant.quantize(x, TENSOR, out=whole, scale=2.0, skip_sync=True)
    pdlquant.quantize(x, FP8, out=out, skip_sync=True)
    assert [flags for _, flags in calls] == [0] * 5 + [pdlquant._abi.PDLQ_FLAG_SKIP_SYNC]


def test_splits_and_stacks_are_one_call_of_the_library(calls):
    pdlquant.quantize_group(values(9, 128), TENSOR, splits=[2, 0, 7])
    pdlquant.quantize_group([values(4, 3, 128), values(5, 128)], FP8, stacked=[True, False])
    assert [count for count, _ in calls] == [3, 5]


def test_threads_share_a_recipe_and_the_thread_count_changes_no_byte():
    xs = [values(300, 1024, seed=i) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: pdlquant.quantize(xs[i], TENSOR, threads=i), range(8)))
    for result, x in zip(results, xs, strict=True):
        assert_same(result, pdlquant.quantize(x, TENSOR))


def test_a_plan_follows_its_inputs_and_keeps_them_alive(library):
    first, second = values(40, 256), values(9, 300, seed=1)
    kept, amax = library.put(first), library.put(np.float32([4]))
    recipes = [TENSOR, Recipe("nvfp4", transposed=True)]
    plan = pdlquant.Plan([kept, library.put(second)], recipes, amax=[amax, None])
    gc.collect()
    litter = [library.put(np.full_like(second, np.nan)) for _ in range(8)]
    for factor in (1, 2):
        kept *= factor
        amax *= factor
        assert plan.run(no_pdl=factor == 2) is plan.results
        assert_same(plan.results[0], pdlquant.quantize(first * factor, TENSOR, amax=4 * factor))
        assert_same(plan.results[1], pdlquant.quantize(second, recipes[1]))
    del litter


def test_a_plan_keeps_the_storage_that_a_parameter_lets_go(torch):
    parameter = torch.nn.Parameter(torch.tensor(values(64, 256)))
    plan = pdlquant.Plan([parameter], FP8)
    storage = torch.multiprocessing.reductions.StorageWeakRef(parameter.untyped_storage())
    parameter.data = torch.zeros(1)
    assert not storage.expired(), "a captured graph would read freed memory"
    parameter.plan = plan
    del plan, parameter
    gc.collect()
    assert storage.expired()


MOVES = {
    "assigned": ("input", lambda module, _: setattr(module.weight, "data", 2 * module.weight.data)),
    "converted": ("input", lambda module, _: module.half()),
    "transposed": ("input", lambda module, _: setattr(module.weight, "data", module.weight.data.T)),
    "freed": ("input", lambda module, _: module.weight.untyped_storage().resize_(0)),
    "shared": ("input", lambda module, _: module.share_memory()),
    "result shared": ("a result", lambda _, result: result.scales.share_memory_()),
}


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("move", MOVES)
def test_a_run_refuses_a_tensor_that_torch_has_moved(torch, move, check):
    if not check and not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("needs a torch with DLPack's exchange API")
    module, (moved, change) = torch.nn.Linear(128, 128), MOVES[move]
    plan = pdlquant.Plan([module.weight], FP8)
    change(module, plan.run(check=check)[0])
    with pytest.raises(pdlquant.ArgumentError, match=f"{moved} has moved"):
        plan.run(check=check)


def test_calls_and_refusals_keep_no_reference():
    x, offsets, recipe = values(8, 256), ints(3, 8), Recipe("nvfp4", transposed=True)
    out = pdlquant.quantize(x, recipe)

    def work():
        pdlquant.dequantize(pdlquant.quantize(x, recipe, offsets=offsets, amax=2.0).segment(1))
        pdlquant.Plan(x, recipe, splits=[3, 5]).run()[1]
        pdlquant.amax_group([x.T, x[None]], stacked=[False, True])
        pdlquant.quantize(x, recipe, out=out)
        with contextlib.suppress(pdlquant.ArgumentError):
            pdlquant.quantize_group([x, x, None], recipe, out=[out, None, None])

    def held():
        gc.collect()
        return [
            sys.getrefcount(each) for each in (x, offsets, recipe, out, out.codes)
        ], sys.getallocatedblocks()

    for _ in range(100):
        work()
    references, blocks = held()
    for _ in range(500):
        work()
    assert held()[0] == references
    assert held()[1] - blocks < 250


def test_every_public_annotation_can_be_evaluated():
    public = [getattr(pdlquant, name) for name in pdlquant.__all__]
    for each in (*public, pdlquant.Plan.__init__, pdlquant.Plan.run, pdlquant.Quantized.segment):
        typing.get_type_hints(each)
    assert typing.get_type_hints(pdlquant.quantize)["return"] is Quantized


def test_the_typed_keywords_are_those_that_the_calls_take():
    for function, keywords in (
        (pdlquant.quantize, pdlquant._keywords.TensorKeywords),
        (pdlquant.quantize_group, pdlquant._keywords.GroupKeywords),
        (pdlquant.amax, pdlquant._keywords.AmaxKeywords),
    ):
        with pytest.raises(TypeError) as caught:
            function([], FP8, unknown=1)
        assert set(str(caught.value).partition("allowed: ")[2].split(", ")) == keywords.__optional_keys__


def test_numpy_is_the_only_package_imported():
    program = (
        "import sys, numpy, pdlquant; pdlquant.quantize(numpy.ones(4, 'f'), pdlquant.Recipe());"
        "print(*{'torch', 'cupy', 'jax', 'ml_dtypes', 'typing_extensions'} & set(sys.modules))"
    )
    assert python("-c", program).split() == []


def test_a_missing_library_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PDLQ_LIBRARY", str(tmp_path / "absent.so"))
    with pytest.raises(ImportError, match=r"absent\.so.*PDLQ_LIBRARY"):
        pdlquant._library._load()


def test_a_library_without_the_module_beside_it_takes_that_of_the_checkouts_build(monkeypatch, tmp_path):
    monkeypatch.setenv("PDLQ_LIBRARY", shutil.copy(pdlquant._library.lib._name, tmp_path))
    monkeypatch.setattr(pdlquant._library, "__file__", str(tmp_path / "bindings/python/pdlquant/_library.py"))
    with pytest.raises(ImportError, match=r"_native\.abi3\.so is neither in"):
        pdlquant._library._load()
    built = tmp_path / "build/any/src/_native.abi3.so"
    built.parent.mkdir(parents=True)
    shutil.copy(pdlquant._library.native.__file__, built)
    assert pdlquant._library._load()[1].__file__ == str(built)
