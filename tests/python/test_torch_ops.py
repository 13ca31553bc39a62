"""pdlquant.torch: opcheck, torch.compile and CUDA graphs."""

import contextlib
import importlib
import itertools

import pytest

import pdlquant
from array_libraries import assert_equal, assert_same, ints, values
from pdlquant import Recipe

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
        "quantize_out": (
            "quantize_out",
            (
                *([x], "prologue=rmsnorm", [torch.zeros_like(x, dtype=torch.uint8), put(values(6, 2))]),
                *("weight=[read] residual=[written] epsilon=[real]", [put(values(256))], [x * 2], [], [1e-5]),
            ),
        ),
        "dequantize_out": (
            "dequantize_out",
            (*stored, "format=nvfp4 layout=swizzled_128x4", None, None, None, x * 0, "", [], [], [], []),
        ),
        "amax_out": ("amax_out", (slabs, "", put(values(2)), "stacked=True", [], [], [], [])),
    }


@pytest.mark.parametrize(
    "case",
    [
        *("transposed", "offsets", "counts", "rmsnorm", "group", "dequantize", "amax"),
        *("quantize_out", "dequantize_out", "amax_out"),
    ],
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


@pytest.mark.parametrize("backend", [None, "inductor"], ids=["eager", "compiled"])
def test_amax_and_dequantize_take_every_keyword_of_their_twins(put, backend):
    gated, backward = Recipe(prologue="swiglu"), Recipe(prologue="swiglu_backward")
    both = Recipe("nvfp4", transposed=True, hadamard=True)

    def calls(api, x, offsets):
        transposed, threads = x.new_zeros(()), 1 if x.is_cpu else None  # a GPU refuses them
        return [
            api.amax(x, gated, offsets=offsets, limit=0.5, alpha=1.702, beta=1.0, no_pdl=True),
            api.amax(x, backward, grad=x[:, :128], schedule="serial"),
            api.amax(x, both, transposed_amax_out=transposed),
            transposed,
            api.dequantize(api.quantize(x, NVFP4), "float16", threads=threads, trigger_last=True),
        ]

    x, offsets = put(values(32, 256)), put(ints(5, 32))
    run = torch.compile(calls, fullgraph=True, backend=backend) if backend else calls
    for got, want in zip(run(ops, x, offsets), calls(pdlquant, x, offsets), strict=True):
        assert want.any()
        assert_equal(got, want)
    with pytest.raises(pdlquant.ArgumentError, match="fastest"):
        torch.func.functionalize(ops.dequantize)(pdlquant.quantize(x, NVFP4), schedule="fastest")


def test_a_refusal_while_tracing_a_whole_graph_names_its_cause():
    torch.compiler.reset()
    with pytest.raises(Exception, match="scale is a float"):
        torch.compile(lambda x: ops.quantize(x, TENSOR, scale=0.5), fullgraph=True)(torch.ones(2, 128))


def test_one_graph_serves_every_number_of_rows():
    torch.compiler.reset()
    counter = pytest.importorskip("torch._dynamo.testing").CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda *arguments: layer(ops, *arguments), fullgraph=True, backend=counter)
    for rows in (130, 131):  # the second size makes the rows symbolic
        assert_layer_equals_eager(compiled, torch.tensor, rows)
    for rows in (132, 133, 256, 1000):
        assert_layer_equals_eager(compiled, torch.tensor, rows)
    assert counter.frame_count == 2


@pytest.mark.parametrize(
    "recipe", [NVFP4, COLUMNS, Recipe("mxfp4", layout="swizzled_128x4", transposed=True)]
)
def test_one_graph_serves_every_number_of_rows_under_offsets(recipe):
    torch.compiler.reset()
    counter = pytest.importorskip("torch._dynamo.testing").CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(ops.quantize, fullgraph=True, backend=counter, dynamic=True)
    for rows in (130, 2, 3, 5, 17, 64, 127, 128, 129, 255, 256, 1000):
        x, offsets = torch.tensor(values(rows, 256)), torch.tensor(ints(1, 1, rows // 2, rows))
        got, want = compiled(x, recipe, offsets=offsets), pdlquant.quantize(x, recipe, offsets=offsets)
        assert got.scales.shape == want.scales.shape
        assert_same(got.segment(3), want.segment(3))
    assert counter.frame_count == 1


def test_one_graph_serves_splits_that_change():
    torch.compiler.reset()
    counter = pytest.importorskip("torch._dynamo.testing").CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(ops.quantize_group, fullgraph=True, backend=counter, dynamic=True)
    for splits in ([5, 130, 9], [40, 7, 300], [17, 19, 23]):
        x = torch.tensor(values(sum(splits), 256))
        for got, part in zip(compiled(x, NVFP4, splits=splits), x.split(splits), strict=True):
            assert_same(got, pdlquant.quantize(part, NVFP4))
    assert counter.frame_count == 1


@pytest.mark.parametrize("hooked", [True, False], ids=["hooked", "without torch's private hook"])
def test_inductors_code_quantizes_in_place_with_one_call(put, monkeypatch, hooked):
    registry = pytest.importorskip(ops._inductor._REGISTRY).CUSTOM_EXTERN_KERNEL_CODEGEN
    if not hooked:
        monkeypatch.delitem(registry, "torch.ops.pdlquant.quantize_out.default")
    x, got, want = (put(values(6, 256, seed=seed)) for seed in (0, 1, 1))
    compiled = torch.compile(lambda x, residual: ops.quantize(x, NORM, residual=residual), fullgraph=True)
    with torch.compiler.config.patch(force_disable_caches=True):
        result, (code,) = importlib.import_module("torch._inductor.utils").run_and_get_code(compiled, x, got)
    assert_same(result, pdlquant.quantize(x, NORM, residual=want))
    assert_equal(got, want)
    assert (" pdlquant.quantize(" in code) == hooked
    assert "async_compile." not in code.replace("async_compile.wait", ""), "it has a kernel that copies"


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


@pytest.mark.filterwarnings("ignore:.*spans two")
def test_the_forms_restated_for_tracing_equal_the_librarys():
    def strided(tensor):  # the stride of an axis of one element means nothing
        return [step for extent, step in zip(tensor.shape, tensor.stride(), strict=True) if extent > 1]

    def forms(result):
        tensors = ops._results.outputs_of(result, result.recipe)
        labels = [side.shape for side in (result, result.transposed) if side]
        return labels, [
            (tensor.dtype, tensor.shape, tensor.numel() and strided(tensor)) for tensor in tensors
        ]

    compared = 0
    inputs = [torch.zeros(2, *shape) for shape in [(1, 2), (64, 512), (131, 66), (0, 64), (3, 0)]]
    sizes = [torch.zeros(count, dtype=torch.int32) for count in (2, 3)]
    splits = [(None, None, False), (None, None, True), (None, sizes[0], False), (sizes[1], None, False)]
    for recipe, x, (offsets, counts, stacked) in itertools.product(set(every_recipe()), inputs, splits):
        member = ops._results.Member(tuple(x.shape), recipe, offsets, counts, stacked)
        real = pdlquant.quantize(x, recipe, offsets=offsets, counts=counts, stacked=stacked)
        assert forms(member.assemble(member.allocate(x.device))) == forms(real), (recipe, x.shape, stacked)
        compared += 1
    assert compared > 1000
