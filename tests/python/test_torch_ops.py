"""pdlquant.torch: opcheck, torch.compile and CUDA graphs."""

import contextlib
import importlib
import itertools

import pytest

import pdlquant
from array_libraries import assert_equal, assert_same, ints, values
from pdlquant import Recipe
from pdlquant._forms import Segments, forms_of

torch = pytest.importorskip("torch")
ops = importlib.import_module("pdlquant.torch")

COLUMNS, TENSOR = Recipe(layout="col_major_4", transposed=True), Recipe(block="tensor")
NVFP4, NORM = Recipe("nvfp4", layout="swizzled_128x4"), Recipe("mxfp8", prologue="rmsnorm")


@pytest.fixture
def put(device):
    torch.compiler.reset()
    return lambda array: torch.tensor(array, device=device)


def op_calls(put):
    x, slabs, none = put(values(6, 256)), put(values(2, 3, 256)), [None, None]
    nvfp4 = pdlquant.quantize(x, NVFP4)
    stored = nvfp4.codes.view(torch.uint8), nvfp4.scales.view(torch.uint8), nvfp4.global_scale

    def single(x, recipe, **given):
        names = ("offsets", "counts", "scale", "amax", "amax_out", "weight", "residual", "epsilon")
        return "quantize", (x, recipe, *map(given.get, names))

    return {
        "transposed": single(x, "layout=col_major_4 transposed=True"),
        "offsets": single(x, "block=tensor", offsets=put(ints(2, 6)), amax_out=put(values(2))),
        "counts": single(slabs, "format=mxfp4 prologue=swiglu", counts=put(ints(3, 3))),
        "rmsnorm": single(x, "prologue=rmsnorm", weight=put(values(256)), residual=x * 2, epsilon=1e-5),
        "group": (
            "quantize_group",
            ([x, slabs], "format=nvfp4;format=nvfp4", none, none, none, none, [1, 1], "auto"),
        ),
        "dequantize": (
            "dequantize",
            (*stored, "format=nvfp4 layout=swizzled_128x4", 256, None, None, torch.bfloat16),
        ),
        "amax": ("amax", (x, "", put(ints(2, 6)), None)),
    }


@pytest.mark.parametrize(
    "case", ["transposed", "offsets", "counts", "rmsnorm", "group", "dequantize", "amax"]
)
def test_each_op_passes_opcheck(put, case):
    name, arguments = op_calls(put)[case]
    report = torch.library.opcheck(getattr(torch.ops.pdlquant, name).default, arguments)
    assert set(report.values()) == {"SUCCESS"}


def layer(api, x, residual, amax_out):
    normed = api.quantize(x, NORM, residual=residual, weight=x[0])
    delayed = api.quantize(x, TENSOR, amax=api.amax(residual), amax_out=amax_out)
    group = api.quantize_group([x, x.T, residual], [COLUMNS, NVFP4, NVFP4], share=[None, 1, 1])
    return [normed, delayed, *group], api.dequantize(group[0].transposed), api.dequantize(group[1])


def assert_layer_equals_eager(compiled, put, rows, seed=0):
    def arguments():
        return put(values(rows, 256, seed=seed)), put(values(rows, 256, seed=seed + 1)), put(values(1))

    got_arguments, want_arguments = arguments(), arguments()
    (results, *decoded), (want_results, *want_decoded) = (
        compiled(*got_arguments),
        layer(pdlquant, *want_arguments),
    )
    for got, want in zip(results, want_results, strict=True):
        assert_same(got, want)
        assert (got.codes.dtype, got.scales.dtype) == (want.codes.dtype, want.scales.dtype)
        assert got.scales.stride() == want.scales.stride()
    for got, want in zip([*decoded, *got_arguments], [*want_decoded, *want_arguments], strict=True):
        assert_equal(got, want)


def test_a_whole_graph_compiles_and_equals_eager(put, device):
    def on_copies(*arguments):  # torch uses CUDA graphs only for functions that leave their inputs alone
        copies = [argument.clone() for argument in arguments]
        return layer(ops, *copies), copies

    compiled = torch.compile(on_copies, fullgraph=True, mode="reduce-overhead" if device == "cuda" else None)

    def run(*arguments):
        torch.compiler.cudagraph_mark_step_begin()
        outputs, copies = compiled(*arguments)
        torch._foreach_copy_(arguments, copies)
        return outputs

    counters = torch._dynamo.utils.counters["inductor"]
    counters.clear()
    for seed in range(4):  # warm up, record, and replay twice
        assert_layer_equals_eager(run, put, 7, seed)
    assert device == "cpu" or not counters["cudagraph_skips"]


def test_one_graph_serves_every_number_of_rows():
    torch.compiler.reset()
    counter = pytest.importorskip("torch._dynamo.testing").CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda *arguments: layer(ops, *arguments), fullgraph=True, backend=counter)
    for rows in (130, 131):  # the second size makes the rows symbolic
        assert_layer_equals_eager(compiled, torch.tensor, rows)
    for rows in (132, 133, 256, 1000):
        assert_layer_equals_eager(compiled, torch.tensor, rows)
    assert counter.frame_count == 2


@pytest.mark.gpu
def test_the_ops_replay_in_a_cuda_graph(torch):
    def put(array):
        return torch.tensor(array, device="cuda")

    static = put(values(7, 256, seed=5)), put(values(7, 256, seed=6)), put(values(1))
    layer(ops, *static)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = layer(ops, *static)

    def replay(*arguments):
        torch._foreach_copy_(static, arguments)
        graph.replay()
        torch._foreach_copy_(arguments, static)
        return outputs

    for seed in range(2):
        assert_layer_equals_eager(replay, put, 7, seed)


def test_a_parameter_is_quantized_without_a_gradient():
    result = ops.quantize(torch.nn.Parameter(torch.ones(4, 128)), COLUMNS)
    assert not result.scales.requires_grad


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_autograd_follows_the_sum_in_the_residual(backend):
    def layer_of(x, other):
        residual = 3 * other
        return ops.quantize(2 * x, NORM, residual=residual).codes, residual

    x, other = (torch.tensor(values(64, 128, seed=seed)).bfloat16().requires_grad_() for seed in (0, 1))
    with torch.no_grad():
        want = layer_of(x, other)
    run = torch.compile(layer_of, fullgraph=True, backend=backend) if backend else layer_of
    codes, residual = run(x, other)
    residual.sum().backward()
    assert_equal(codes, want[0])
    assert torch.equal(residual, want[1])
    assert (x.grad.unique().tolist(), other.grad.unique().tolist()) == ([2], [3])


def test_a_residual_that_torch_would_not_add_to_is_summed_where_no_gradient_is_lost():
    x, leaf = torch.ones(4, 128), torch.ones(8, 128, requires_grad=True)
    for residual in ((leaf * 1).chunk(2)[0], leaf[:4]):
        ops.quantize(x, NORM, residual=residual)
        assert_equal(residual, 2 * x)


def test_what_is_no_tensor_or_no_recipe_is_refused_by_name():
    x = torch.ones(4, 128)
    for message, call in {
        "scale is a float": lambda: ops.quantize(x, TENSOR, scale=2.0),
        "amax is a float": lambda: ops.quantize_group([x], TENSOR, amax=[2.0]),
        "input is a ndarray": lambda: ops.amax(x.numpy()),
        "recipe is 'fp8'": lambda: ops.quantize(x, "fp8"),
    }.items():
        with pytest.raises(pdlquant.ArgumentError, match=message):
            call()


def every_recipe():
    choices = pdlquant._recipe._CHOICES
    for options in itertools.product(choices["format"], choices["block"], choices["layout"], (False, True)):
        with contextlib.suppress(pdlquant.ArgumentError):
            format_name, block, layout, transposed = options
            rounding = "up" if layout == "packed_ue8m0" else None
            yield Recipe(format_name, block, "te", rounding, layout, transposed, prologue="swiglu")


def test_the_sizes_restated_for_tracing_equal_the_librarys():
    compared = 0
    shapes = [(2, 1, 2), (2, 64, 512), (2, 131, 1282), (2, 259, 66)]
    for case in itertools.product(
        every_recipe(), shapes, (None, Segments("counts", 2), Segments("offsets", 3))
    ):
        if restated := ops._symbolic.restated_forms(*case):
            assert restated == forms_of(*case), case
            compared += 1
    assert compared > 1000
