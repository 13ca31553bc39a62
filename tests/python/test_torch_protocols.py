"""Each protocol of torch, against each entry point and each kind of result.

Under every one, an entry point either gives what a plain eager call gives, or refuses and names the remedy.
"""

import copy
import importlib
import inspect
import io
import pickle
import re
import warnings
from typing import NamedTuple

import pytest

import pdlquant
from array_libraries import assert_equal, assert_same, values
from example_support import python
from pdlquant import Quantized, Recipe

torch = pytest.importorskip("torch")
ops = importlib.import_module("pdlquant.torch")
pytree = importlib.import_module("torch.utils._pytree")
make_fx = importlib.import_module("torch.fx.experimental.proxy_tensor").make_fx

IS_OLD = torch.__version__ < "2.11"
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")

TALL = 518  # so that no side of the scales is 1, which torch compiles apart
WIDTH = 162  # ragged for every block, and odd after SwiGLU
NORM = Recipe(prologue="rmsnorm", layout="col_major_4")


class Kind(NamedTuple):
    """A kind of result. `keywords` makes them from the input, so that a trace makes them too."""

    recipe: Recipe
    keywords: object = lambda x: {}
    slabs: bool = False


def sizes(x, *entries):
    return torch.tensor(entries, dtype=torch.int32, device=x.device)


KINDS = {
    "plain": Kind(Recipe()),
    "packed": Kind(Recipe(layout="packed_ue8m0", scale_rounding="up", transposed=True)),
    "odd fp4": Kind(Recipe("nvfp4", layout="swizzled_128x4", transposed=True, prologue="swiglu")),
    "only": Kind(Recipe("mxfp4", transposed="only")),
    "given": Kind(Recipe("int8", "tensor"), lambda x: {"amax": x.new_full((), 3)}),
    "rmsnorm": Kind(NORM, lambda x: {"weight": x.new_full((WIDTH,), 2), "epsilon": 0.5}),
    "offsets": Kind(
        Recipe("mxfp8", layout="swizzled_128x4", transposed=True), lambda x: {"offsets": sizes(x, 3, 9999)}
    ),
    "counts": Kind(
        Recipe(layout="row_major_4", transposed=True), lambda x: {"counts": sizes(x, 3, 9999)}, True
    ),
    "stacked": Kind(
        Recipe(block="128x128", layout="col_major_4", transposed=True), lambda x: {"stacked": True}, True
    ),
}


def input_for(kind, device, rows=7, seed=0):
    return torch.tensor(values(*[2] * kind.slabs, rows, WIDTH, seed=seed), device=device)


def single(api, kind, x):
    return [api.quantize(x, kind.recipe, **kind.keywords(x))]


def group(api, kind, x):
    return api.quantize_group([x, x], kind.recipe, **{name: [v, v] for name, v in kind.keywords(x).items()})


def splits(api, kind, x):
    keywords = {name: [value] * 2 for name, value in kind.keywords(x).items()}
    return api.quantize_group(x, kind.recipe, splits=[3, x.shape[0] - 3], **keywords)


def into_out(api, kind, x):
    out = api.quantize(torch.zeros_like(x), kind.recipe, **kind.keywords(x))
    api.quantize(x, kind.recipe, out=out, **kind.keywords(x))
    return [out]


def decoded(api, kind, x):
    (q,) = single(api, kind, x)
    q = q.transposed if q.codes is None else q
    new = api.dequantize(q)
    return [new[:1, :3], api.dequantize(q, out=torch.zeros_like(new, dtype=torch.float16))]


def largest(api, kind, x):
    keywords = {name: v for name, v in kind.keywords(x).items() if name in ("offsets", "counts", "stacked")}
    amax = api.amax(x, **keywords)
    return [amax, api.amax(x, out=torch.zeros_like(amax), **keywords)]


def planned(api, kind, x):
    return api.Plan([x], kind.recipe, **{name: [value] for name, value in kind.keywords(x).items()}).run()


ENTRIES = [single, group, splits, into_out, decoded, largest]


def kinds_of(entry):
    return [
        kind
        for name, kind in KINDS.items()
        if entry is not splits or name not in ("offsets", "counts", "stacked")
    ]


def every_kind(entry, api):
    """A function of one matrix and one stack, which gives the entry's results for every kind."""
    return lambda matrix, stack: [
        result for kind in kinds_of(entry) for result in entry(api, kind, stack if kind.slabs else matrix)
    ]


def inputs(device, rows=7, seed=0):
    return tuple(input_for(KINDS[name], device, rows, seed) for name in ("plain", "stacked"))


def assert_alike(got, want):
    """The same types, forms and live bytes."""
    if isinstance(want, torch.Tensor):
        return assert_equal(got, want)
    if not isinstance(want, Quantized):
        return [assert_alike(*pair) for pair in zip(got, want, strict=True)]
    for a, b in zip(pytree.tree_leaves(got), pytree.tree_leaves(want), strict=True):
        assert (a.dtype, a.shape, a.device) == (b.dtype, b.shape, b.device) if torch.is_tensor(b) else a == b
    assert got.recipe == want.recipe
    if want.offsets is None and want.counts is None:
        return assert_same(got, want)
    return [assert_same(got.segment(index), want.segment(index)) for index in range(2)]


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, matrix, stack):
        return self.function(matrix, stack)


def compiled(**options):
    return lambda function, _: torch.compile(function, fullgraph=True, **options)


def symbolic(function, example):
    """Its results lack a shape that their codes tell, until they are rebuilt."""
    graph = make_fx(function, tracing_mode="symbolic")(*example)
    return lambda *arguments: pytree.tree_map(lambda leaf: leaf, graph(*arguments))


def exported(function, example):
    rows = torch.export.Dim("rows", min=TALL, max=4096)
    return torch.export.export(Module(function), example, dynamic_shapes=({0: rows}, {1: rows})).module()


# Each takes a function and example inputs, and gives a function.
TRACERS = {
    "make_fx": lambda function, example: make_fx(function)(*example),
    "make_fx before dispatch": lambda function, example: make_fx(function, pre_dispatch=True)(*example),
    "make_fx on symbols": symbolic,
    "export": exported,
    "compile": compiled(backend="aot_eager", dynamic=True),
    "inductor": compiled(),
}
DYNAMIC = ("make_fx on symbols", "export", "compile")
each_entry = pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.__name__)
each_eager_entry = pytest.mark.parametrize("entry", [*ENTRIES, planned], ids=lambda entry: entry.__name__)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@each_entry
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_of_the_ops_equals_eager_on_other_inputs(device, tracer, entry):
    if IS_OLD and (tracer, entry) == ("compile", into_out):
        pytest.skip("needs a torch that can copy FP4")
    traced = TRACERS[tracer](every_kind(entry, ops), inputs(device, TALL))
    for rows in (TALL, TALL + 301) if tracer in DYNAMIC else (TALL,):
        other = inputs(device, rows, seed=1)
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_alike(traced(*other), every_kind(entry, pdlquant)(*other))


@each_eager_entry
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_of_the_eager_functions_is_refused_and_names_the_ops(tracer, entry):
    example = inputs("cpu", TALL)
    with pytest.raises(Exception, match=r"use (those of )?pdlquant\.torch"):
        TRACERS[tracer](every_kind(entry, pdlquant), example)(*example)


def test_work_on_tensors_from_outside_a_trace_is_refused_too():
    x = torch.ones(4, 128)
    plan, q = pdlquant.Plan([x], Recipe()), pdlquant.quantize(x, Recipe())

    tracers = [lambda function: make_fx(function)(x)]
    if hasattr(torch.jit, "trace"):  # the newest torch has dropped it
        tracers.append(lambda function: torch.jit.trace(function, x))

    def beside(work):
        return lambda y: (work(), y + 1)[1]

    for work in (plan.run, lambda: pdlquant.dequantize(q), lambda: pdlquant.amax(x)):
        for trace in tracers:
            with pytest.raises(pdlquant.ArgumentError, match=r"use pdlquant\.torch"):
                trace(beside(work))
        with torch._subclasses.FakeTensorMode(), pytest.raises(pdlquant.ArgumentError, match="traced"):
            work()


@pytest.mark.parametrize("name", ["offsets", "counts"])
def test_a_trace_refuses_to_read_the_size_of_a_segment(name):
    def function(matrix, stack):
        return single(ops, KINDS[name], stack if KINDS[name].slabs else matrix)[0].segment(1)

    example = inputs("cpu", TALL)
    for tracer in TRACERS.values():
        with pytest.raises(Exception, match=r"segment\(\) reads the sizes back"):
            tracer(function, example)(*example)
        torch.compiler.reset()
    assert_alike(torch.compile(function, backend="eager")(*example), function(*example))


def test_splits_that_change_share_a_graph_and_never_become_constants():
    def function(x, splits):
        return list(ops.quantize_group(x, KINDS["packed"].recipe, splits=splits))

    x, graph = input_for(KINDS["packed"], "cpu", 2 * TALL + 12), TRACERS["compile"](function, None)
    graph(x, [TALL, TALL + 12])
    with torch._dynamo.config.patch(error_on_recompile=True):
        for splits in ([TALL + step, TALL + 12 - step] for step in range(12)):
            assert_alike(graph(x, splits), function(x, splits))
    with pytest.raises(pdlquant.ArgumentError, match="splits is a tensor"):
        make_fx(function)(x, torch.tensor([TALL, TALL + 12]))


def jit_round_trip(function, example):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("the newest torch has dropped torch.jit.trace")
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        torch.jit.save(torch.jit.trace(function, example, check_trace=False), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def vmapped(function, _):
    return lambda x: torch.vmap(function)(x[None])[0]


@each_entry
@pytest.mark.parametrize("api", [pdlquant, ops], ids=["eager", "ops"])
@pytest.mark.parametrize(
    ("transform", "remedy"), [(jit_round_trip, r"torch\.export"), (vmapped, "stacked=True")]
)
def test_vmap_and_jit_refuse_work_that_they_cannot_follow_and_name_the_remedy(transform, remedy, api, entry):
    for kind in kinds_of(entry):
        x = input_for(kind, "cpu")
        with pytest.raises(pdlquant.ArgumentError, match=remedy):
            transform(lambda x, kind=kind: entry(api, kind, x), x)(x)


@pytest.mark.parametrize("transform", [jit_round_trip, vmapped])
@pytest.mark.parametrize("recipe", [Recipe(), Recipe("int8"), Recipe("mxfp8")], ids=lambda r: r.format)
def test_vmap_and_jit_follow_the_ops_only_if_they_return_one_new_tensor(device, transform, recipe):
    example, x = (input_for(KINDS["plain"], device, seed=seed) for seed in (0, 1))
    old, new = pdlquant.quantize_group([example, x], recipe)

    def decode(codes, out=None):
        return ops.dequantize(Quantized(codes, new.scales, recipe), out=out)

    assert_equal(transform(lambda x: ops.amax(x), example)(x), pdlquant.amax(x))
    assert_equal(transform(decode, old.codes)(new.codes), pdlquant.dequantize(new))
    for writes, argument in (
        (lambda x: ops.amax(x, out=x.new_zeros(())), x),
        (lambda codes: decode(codes, torch.zeros_like(x)), new.codes),
    ):
        with pytest.raises(pdlquant.ArgumentError, match=r"torch\.(vmap|jit)"):
            transform(writes, argument)(argument)


def beside_a_gradient(function):
    def run(*example):
        results = []

        def loss(*arguments):
            leaves, spec = pytree.tree_flatten(function(*arguments))
            results.extend((leaves, spec))
            return arguments[0].sum(), [leaf for leaf in leaves if torch.is_tensor(leaf)]

        gradient, tensors = torch.func.grad(loss, has_aux=True)(*example)
        assert gradient.unique().tolist() == [1]
        (leaves, spec), left = results, iter(tensors)
        return spec.unflatten([next(left) if torch.is_tensor(leaf) else leaf for leaf in leaves])

    return run


TRANSFORMS = {"functionalize": torch.func.functionalize, "grad": beside_a_gradient}


@each_entry
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_follows_the_ops_and_the_eager_functions_name_them(device, transform, entry):
    if IS_OLD and entry is into_out:
        pytest.skip("needs a torch that can copy FP4")
    example, eager = inputs(device), every_kind(entry, pdlquant)
    assert_alike(TRANSFORMS[transform](every_kind(entry, ops))(*example), eager(*example))
    with pytest.raises(pdlquant.ArgumentError, match=r"torch\.func; use pdlquant\.torch"):
        TRANSFORMS[transform](eager)(*example)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_sees_the_sum_in_a_residual(transform):
    def function(x, other):
        residual = 3 * other
        return ops.quantize(x, NORM, residual=residual), residual

    example = [input_for(KINDS["plain"], "cpu", seed=seed) for seed in (0, 1)]
    assert_alike(TRANSFORMS[transform](function)(*example), function(*example))


@each_eager_entry
def test_the_eager_functions_run_between_the_graphs_of_a_compiled_function(entry):
    def function(x):
        return entry(pdlquant, KINDS["packed"], x * 2)

    x = input_for(KINDS["packed"], "cpu")
    with warnings.catch_warnings():
        if not (IS_OLD and entry is decoded):  # where it warns, and still gives the result
            warnings.filterwarnings("error", ".*Dynamo does not know")
        assert_alike(torch.compile(function, backend="eager")(x), function(x))


MODES = {
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "default device": lambda: torch.device("meta"),
    "a dispatch mode": lambda: importlib.import_module("torch.utils.flop_counter").FlopCounterMode(
        display=False
    ),
}


@each_entry
@pytest.mark.parametrize("api", [pdlquant, ops], ids=["eager", "ops"])
@pytest.mark.parametrize("mode", MODES)
def test_a_mode_changes_no_result(device, mode, api, entry):
    example = inputs(device)
    with MODES[mode]():
        results = list(every_kind(entry, api)(*example))
    assert_alike(results, every_kind(entry, pdlquant)(*example))


@each_entry
def test_the_ops_give_forms_on_the_meta_device(entry):
    got, want = (pytree.tree_leaves(every_kind(entry, ops)(*inputs(device))) for device in ("meta", "cpu"))
    for a, b in zip(got, want, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape) if torch.is_tensor(b) else a == b


def saved_and_loaded(results):
    file = io.BytesIO()
    torch.save(results, file)
    return torch.load(io.BytesIO(file.getvalue()))


ROUND_TRIPS = {
    "pickle": lambda results: pickle.loads(pickle.dumps(results)),
    "torch.save": saved_and_loaded,
    "deepcopy": copy.deepcopy,
    "pytree": lambda results: pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, results),
}


@pytest.mark.parametrize("entry", [single, splits, planned], ids=lambda entry: entry.__name__)
@pytest.mark.parametrize("trip", ROUND_TRIPS)
def test_a_result_survives_a_round_trip(device, trip, entry):
    for kind in kinds_of(entry):
        results = entry(pdlquant, kind, input_for(kind, device))
        assert_alike(ROUND_TRIPS[trip](results), results)


@pytest.mark.parametrize("order", ["pdlquant, torch", "torch, pdlquant"])
def test_torch_load_needs_only_that_pdlquant_is_imported(tmp_path, order):
    torch.save(pdlquant.quantize(torch.ones(4, 128), Recipe("mxfp8")), tmp_path / "q.pt")
    program = f"import {order}; print(torch.load({str(tmp_path / 'q.pt')!r}).scales.dtype)"
    assert python("-c", program).split() == ["torch.float8_e8m0fnu"]


@pytest.mark.parametrize("tracer", ["export", "compile", "inductor"])
@pytest.mark.parametrize("name", ["packed", "odd fp4", "stacked", "e8m0"])
def test_a_trace_takes_a_result_to_read_and_to_write(device, name, tracer):
    kind = KINDS.get(name) or Kind(Recipe("mxfp8"))

    def function(x, out):
        before = ops.dequantize(out)
        ops.quantize(x, kind.recipe, out=out, **kind.keywords(x))
        return before

    first, second = (input_for(kind, device, seed=seed) for seed in (0, 1))
    (out,), (old,), (new,) = (single(pdlquant, kind, x) for x in (first, first, second))
    if (name, tracer) == ("odd fp4", "compile") and IS_OLD:
        pytest.skip("needs a torch that can copy FP4")
    if (name, tracer) == ("e8m0", "inductor") and torch.__version__ < "2.16":
        for result in (out, new):  # this Inductor cannot change an input of that type
            result.scales = result.scales.view(torch.uint8)
    if tracer == "export":
        traced = torch.export.export(Module(function), (first, copy.deepcopy(out))).module()
    else:
        traced = TRACERS[tracer](function, None)
    assert_equal(traced(second, out), pdlquant.dequantize(old))
    assert_alike(out, new)


def test_an_exported_program_that_returns_a_result_is_saved_and_loaded():
    example, file = inputs("cpu"), io.BytesIO()
    module = Module(lambda matrix, stack: single(ops, KINDS["rmsnorm"], matrix))
    torch.export.save(torch.export.export(module, example), file)
    assert_alike(torch.export.load(io.BytesIO(file.getvalue())).module()(*example), module(*example))


def summed_alone(api, x, residual, out):
    return [api.quantize(x, NORM, residual=residual, residual_out=out)]


def summed_in_a_group(api, x, residual, out):
    return api.quantize_group([x.detach(), x], NORM, residual=[None, residual], residual_out=[None, out])


def summed_with_splits(api, x, residual, out):
    return list(api.quantize_group(x, NORM, splits=[3, 4], residual=residual, residual_out=out))


def summed_into_a_list(api, x, residual, out):
    outs = [None, None] if out is None else [out[:3], out[3:]]
    return list(api.quantize_group(x, NORM, splits=[3, 4], residual=residual, residual_out=outs))


def summed_from_a_list(api, x, residual, out):
    residuals = [residual[:3], residual[3:]]
    return list(api.quantize_group(x, NORM, splits=[3, 4], residual=residuals, residual_out=out))


SUMS = [summed_alone, summed_in_a_group, summed_with_splits, summed_into_a_list, summed_from_a_list]
RUNNERS = {
    "eager": (pdlquant, lambda function: function),
    "ops": (ops, lambda function: function),
    "compiled": (ops, lambda function: torch.compile(function, fullgraph=True, backend="aot_eager")),
}


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("entry", SUMS, ids=lambda entry: entry.__name__)
@pytest.mark.parametrize("in_place", [True, False], ids=["residual", "residual_out"])
@pytest.mark.parametrize("needs_grad", ["x", "residual", "x residual"])
def test_autograd_sees_the_sum_as_it_sees_torchs_own(runner, entry, in_place, needs_grad):
    api, wrap = RUNNERS[runner]

    def layer(x, other):
        residual, out = 3 * other, None if in_place else torch.zeros_like(x)
        results = entry(api, 2 * x, residual, out)
        return results[-1].scales, residual if in_place else out

    leaves = {
        name: torch.tensor(values(7, 128, seed=len(name)), requires_grad=name in needs_grad)
        for name in ("x", "residual")
    }
    scales, total = wrap(layer)(*leaves.values())
    assert_equal(total, 2 * leaves["x"] + 3 * leaves["residual"])
    assert_equal(scales, pdlquant.quantize(total, NORM).scales[-len(scales) :])
    assert not scales.requires_grad
    total.sum().backward()
    for name in needs_grad.split():
        assert leaves[name].grad.unique().tolist() == [{"x": 2, "residual": 3}[name]]


@pytest.mark.parametrize("entry", SUMS, ids=lambda entry: entry.__name__)
def test_forward_mode_autograd_refuses_a_sum_that_it_would_miss(entry):
    x, other, forward = torch.ones(7, 128), torch.ones(7, 128), torch.autograd.forward_ad
    with pytest.raises(pdlquant.ArgumentError, match="forward-mode"):
        torch.func.jvp(lambda x: entry(ops, x, 2 * other, None)[0].scales, (x,), (x,))
    with forward.dual_level():
        dual = forward.make_dual(x, other)
        for api in (pdlquant, ops):
            for arguments in ((dual, other, None), (x, dual, other), (x, other, dual)):
                with pytest.raises(pdlquant.ArgumentError, match="forward-mode"):
                    entry(api, *arguments)


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("name", ["plain", "odd fp4", "stacked"])
def test_a_result_of_parameters_is_a_constant_to_autograd(runner, name):
    api, wrap = RUNNERS[runner]
    (q,) = single(api, KINDS[name], torch.nn.Parameter(input_for(KINDS[name], "cpu")))
    weight = pdlquant.dequantize(q)
    for field in ("scales", "global_scale"):
        if (tensor := getattr(q, field)) is not None:
            assert not tensor.requires_grad
            setattr(q, field, torch.nn.Parameter(tensor, requires_grad=tensor.dtype == torch.float32))
    x = torch.ones_like(weight, requires_grad=True)
    wrap(lambda x: x * api.dequantize(q))(x).sum().backward()
    assert_equal(x.grad, weight)
    assert isinstance(pickle.loads(pickle.dumps(q)).scales, torch.nn.Parameter)


WITHOUT_PRIVATE_FUNCTIONS = """
import contextlib, sys, pytest, torch
from unittest import mock

del torch.Tensor.__dlpack_c_exchange_api__
with contextlib.ExitStack() as hidden:
    hidden.enter_context(mock.patch.object(torch._ops, "_len_torch_dispatch_stack_pre_dispatch", lambda: 1))
    for name in sys.argv[1].split():
        hidden.enter_context(mock.patch.object(torch._C, name, None, create=True))
    from pdlquant._arrays import tensor
    backends = [tensor._BACKENDS[gpu] for gpu in (None, 0)]
assert all(each.empty_here == each.empty and each.strided is torch.as_strided for each in backends)
assert tensor.is_watched()
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""


def test_each_private_function_of_torch_has_a_stand_in_that_works(request):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("needs a torch with DLPack's exchange API, to take it away")
    source = inspect.getsource(pdlquant._arrays.tensor)
    names = re.findall(r'_private\(\s*f?"(\w+)', source)
    folder = request.path.parent
    files = [
        folder / f"test_{name}.py"
        for name in ("binding_views", "binding_results", "binding_streams", "torch_protocols")
    ]
    chosen = (
        "(test_binding and torch) or (no_grad and changes_no) or outside_a_trace or (make_fx and refused)"
    )
    assert " passed" in python("-c", WITHOUT_PRIVATE_FUNCTIONS, " ".join(names), *files, "-k", chosen)
