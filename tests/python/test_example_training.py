"""examples/fp8_training.py, its benchmark and the loss curves. No time is asserted."""

import copy
import dataclasses
import importlib
import math
from pathlib import Path

import pytest

import pdlquant
from example_support import BENCHMARKS, EXAMPLES, example, on_meta, python

torch = pytest.importorskip("torch")
F = torch.nn.functional

SPLITS = [130, 0, 1, 256, 61]
INPUTS, OUTPUTS = 640, 256  # five blocks, so unpadded 128x128 scales would be misread


@pytest.fixture
def training(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.syspath_prepend(EXAMPLES)
    return example("fp8_training")


@pytest.fixture
def curves():
    return example("loss_curves")


@pytest.fixture
def gemms(training, monkeypatch):
    """Sends the CPU down the H100's path, and lists its GEMMs, which must pass torch's own checks."""
    if not hasattr(F, "scaled_mm"):
        pytest.skip("needs torch 2.10 or later")
    real, calls = torch._scaled_mm_v2, []

    def values(codes, scales, kind):
        if kind == F.ScalingType.BlockWise128x128.value:
            scales = scales.t().repeat_interleave(128, 0)
        return codes.float() * scales.repeat_interleave(128, 1)[:, : codes.shape[1]]

    def scaled_mm(*arguments, out):
        calls.append(real(*map(on_meta, arguments)).shape)
        a, b, (scales_a,), (kind_a,), _, (scales_b,), (kind_b,), *_ = arguments
        product = (values(a, scales_a, kind_a) @ values(b.t(), scales_b, kind_b).t()).bfloat16()
        assert (out.shape, out.is_contiguous()) == (product.shape, True)
        return out.copy_(product)

    monkeypatch.setattr(torch, "_scaled_mm_v2", scaled_mm)
    monkeypatch.setattr(training, "has_block_gemm", lambda _: True)
    monkeypatch.setattr(training, "LEAST_FOR_OWN_GEMM", 0)
    return calls


def error(got, want):
    return float((got.double().cpu() - want).norm() / want.norm())


def step(layer, x, dy, *splits):
    """The output and the gradients of the input and of the weights."""
    x = x.detach().requires_grad_()
    y = layer(x, *splits)
    return y.detach(), *torch.autograd.grad(y, [x, layer.weights], dy)


def data(rows):
    """Magnitudes differ between blocks, so that a misplaced scale shows."""
    sizes = 2.0 ** ((torch.arange(rows)[:, None] // 50 + torch.arange(INPUTS) // 128) % 3)
    return (torch.randn(rows, INPUTS) * sizes).bfloat16(), (
        torch.randn(rows, OUTPUTS) * sizes[:, :OUTPUTS]
    ).bfloat16()


def expected(layer, x, dy, splits, rounds):
    """The same in float64, where `rounds` gives each GEMM's operand, whose rows it sums along."""
    recipes, parts = layer.recipes, []
    for rows, grad, weight in zip(x.split(splits), dy.split(splits), layer.weights, strict=True):
        w = weight.detach().cpu()
        parts.append(
            (
                rounds(rows, recipes.input) @ rounds(w, recipes.weight).T,
                rounds(grad, recipes.gradient) @ rounds(w.T, recipes.weight).T,
                rounds(grad.T, recipes.gradient) @ rounds(rows.T, recipes.input).T,
            )
        )
    ys, dxs, dws = zip(*parts, strict=True)
    return torch.cat(ys), torch.cat(dxs), torch.stack(dws)


def exactly(x, _):
    return x.double()


def alone(x, recipe):
    plain = pdlquant.Recipe(recipe.format, recipe.block, scale_rounding=recipe.scale_rounding)
    return pdlquant.dequantize(pdlquant.quantize(x, plain)).double()


def assert_is_the_quantized_layer(layer, device, tolerance=2**-8):
    """By default it allows bfloat16's rounding."""
    x, dy = data(sum(SPLITS))
    got = step(layer.to(device), x.to(device), dy.to(device), SPLITS)
    for own, rounded, exact in zip(
        got, *(expected(layer, x, dy, SPLITS, f) for f in (alone, exactly)), strict=True
    ):
        assert error(own, rounded) < tolerance
        assert 0.02 < error(own, exact) < 0.05
    assert not got[2][SPLITS.index(0)].any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_outputs_and_gradients_are_products_of_each_experts_own_fp8_operands(training, device, dtype):
    assert_is_the_quantized_layer(training.GroupedLinear(len(SPLITS), INPUTS, OUTPUTS).to(dtype), device)


@pytest.mark.gpu
def test_large_experts_give_them_with_gemms_of_their_own(training, monkeypatch):
    monkeypatch.setattr(training, "LEAST_FOR_OWN_GEMM", 0)
    assert_is_the_quantized_layer(training.GroupedLinear(len(SPLITS), INPUTS, OUTPUTS), "cuda")


IN_TRITONS_INTERPRETER = """
import sys
sys.path[:0] = sys.argv[1:]
from triton.runtime import interpreter
import fp8_training, test_example_training as tests

def patch_tensor(tensor, scope, patch=interpreter._patch_lang_tensor):
    patch(tensor, scope)
    tensor.__index__ = lambda self: self.handle.data.item()  # its own fails under NumPy 2.4

interpreter._patch_lang_tensor = patch_tensor
fp8_training.has_block_gemm, fp8_training._Products = lambda _: True, None
layer = fp8_training.GroupedLinear(len(tests.SPLITS), tests.INPUTS, tests.OUTPUTS)
tests.assert_is_the_quantized_layer(layer, "cpu", tolerance=2**-7)  # it truncates to bfloat16
"""


def test_small_experts_give_them_with_one_gemm_for_all():
    pytest.importorskip("triton")
    python("-c", IN_TRITONS_INTERPRETER, EXAMPLES, Path(__file__).parent, TRITON_INTERPRET="1")


@pytest.mark.parametrize(
    ("x", "weights", "ends"),
    [((4, 256), (2, 128, 128), [1, 4]), ((4, 128), (2, 128, 128), [4]), ((4, 128), (2, 64, 128), [1, 4])],
)
def test_one_gemm_for_all_refuses_shapes_that_it_would_misread(training, x, weights, ends):
    with pytest.raises(ValueError, match="they must be"):
        example("fp8_grouped", "triton").grouped_products(torch.ones(x), torch.ones(weights), ends)


@pytest.mark.gpu
def test_one_gemm_for_all_follows_ends_on_the_gpu(training):
    if not training.has_block_gemm(torch.device("cuda")):
        pytest.skip("needs a Hopper GPU")
    layer, (x, _) = training.GroupedLinear(len(SPLITS), INPUTS, OUTPUTS).cuda(), data(sum(SPLITS))
    ends, grouped = torch.tensor(SPLITS).cumsum(0).int().cuda(), example("fp8_grouped", "triton")
    y = grouped.grouped_products(x.cuda(), layer.weights, ends, *layer.recipes[:2])
    wanted = layer(x.cuda(), SPLITS)
    assert y.equal(wanted)
    ends.zero_()  # as the next batch may, before this one's backward pass
    got, own = (torch.autograd.grad(each, layer.weights, torch.ones_like(y))[0] for each in (y, wanted))
    assert got.equal(own)


@pytest.mark.gpu
def test_one_gemm_for_all_reuses_a_build_only_where_it_suits(training):
    if not training.has_block_gemm(torch.device("cuda")):
        pytest.skip("needs a Hopper GPU")
    layer, grouped = training.GroupedLinear(2, INPUTS, OUTPUTS).cuda(), example("fp8_grouped", "triton")
    tokens, weights, _ = layer.recipes
    for kind, rows in [("fp8", 1), ("fp8", 256), ("fp8", 131), ("fp8_e5m2", 131)]:
        x = data(rows)[0].cuda()
        recipe = dataclasses.replace(tokens, format=kind)
        y = grouped.grouped_products(x, layer.weights, [0, rows], recipe, weights)
        assert error(y.detach(), (x.double() @ layer.weights[1].detach().double().T).cpu()) < 0.08


def test_the_h100s_path_gives_them_with_three_gemms_for_each_expert_with_tokens(training, gemms):
    assert_is_the_quantized_layer(copy.deepcopy(training.GroupedLinear(len(SPLITS), INPUTS, OUTPUTS)), "cpu")
    assert len(gemms) == 3 * sum(map(bool, SPLITS))


@pytest.mark.parametrize("has_it", [True, False])
def test_an_h100_dequantizes_where_torch_lacks_the_private_gemm(training, monkeypatch, has_it):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(torch, "_scaled_mm_v2", torch.mm, raising=False)
    if not has_it:
        monkeypatch.delattr(torch, "_scaled_mm_v2")
    assert training.has_block_gemm.__wrapped__(torch.device("cuda")) == has_it


def test_no_gemm_runs_for_a_gradient_that_nothing_needs(training, gemms):
    layer, (x, dy) = training.GroupedLinear(2, INPUTS, OUTPUTS), data(200)
    layer(x, [100, 100]).backward(dy)
    assert gemms == [(128, OUTPUTS)] * 2 + [(OUTPUTS, INPUTS)] * 2
    gemms.clear()
    layer.requires_grad_(False)(x.requires_grad_(), [100, 100]).backward(dy)
    assert gemms == [(128, OUTPUTS)] * 2 + [(128, INPUTS)] * 2


def test_the_output_may_be_changed_in_place(training):
    layer, (x, dy) = training.GroupedLinear(2, INPUTS, OUTPUTS), data(200)
    layer(x, [70, 130]).mul_(2).backward(dy)
    assert layer.weights.grad.equal(2 * step(layer, x, dy, [70, 130])[2])


def test_a_batch_without_tokens_gives_zero_gradients(training, device):
    layer, (x, dy) = training.GroupedLinear(2, INPUTS, OUTPUTS).to(device), data(0)
    y, dx, dw = step(layer, x.to(device), dy.to(device), [0, 0])
    assert (y.shape, dx.shape) == ((0, OUTPUTS), (0, INPUTS))
    assert not dw.any()


def test_a_linear_keeps_leading_dimensions(training, device):
    layer, (x, dy) = training.Linear(INPUTS, OUTPUTS).to(device), data(3 * 7)
    y, dx, dw = step(layer, x.view(3, 7, -1).to(device), dy.view(3, 7, -1).to(device))
    assert (y.shape, dx.shape) == ((3, 7, OUTPUTS), (3, 7, INPUTS))
    for got, want in zip(
        (y.flatten(0, 1), dx.flatten(0, 1), dw), expected(layer, x, dy, [21], alone), strict=True
    ):
        assert error(got, want) < 2**-8


def test_nvfp4s_gradients_have_new_noise_at_each_step_which_averages_out(training, curves):
    layer = training.GroupedLinear(2, INPUTS, OUTPUTS, curves.FORMATS["NVFP4, Hadamard and stochastic"])
    x, dy = data(100)
    _, *exact = expected(layer, x, dy, [37, 63], exactly)
    _, *gradients = zip(*(step(layer, x, dy, [37, 63]) for _ in range(8)), strict=True)
    for own, want in zip(gradients, exact, strict=True):
        assert error(torch.stack(own).mean(0), want) < 0.8 * error(own[0], want) < 0.2


def test_bad_shapes_are_refused_by_name(training):
    layer = training.GroupedLinear(2, 128, 128)
    with pytest.raises(ValueError, match="multiples of 128"):
        training.Linear(100, 128)
    with pytest.raises(ValueError, match="3 splits for 2 experts"):
        layer(torch.ones(3, 128), [1, 1, 1])
    for splits in ([1, 1], [4, -1]):
        with pytest.raises(ValueError, match="must share out 3 tokens"):
            layer(torch.ones(3, 128), splits)


def test_the_examples_experts_learn(training, capsys, monkeypatch):
    monkeypatch.setattr(pdlquant, "device_count", lambda: 0)
    training.main()
    losses = [
        float(line.split()[line.split().index("loss") + 1]) for line in capsys.readouterr().out.splitlines()
    ]
    assert losses[-1] < losses[0] / 100


def test_every_format_learns_from_the_same_start_and_is_drawn(curves, tmp_path, capsys, monkeypatch):
    pytest.importorskip("matplotlib")
    for name, value in {"LAYERS": 1, "BATCH": 2, "HELD_OUT_BATCH": 2, "EVALUATIONS": 2}.items():
        monkeypatch.setattr(curves, name, value)
    curves.main([str(tmp_path / "loss.svg"), "--steps", "6"])
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(losses) == 5
    assert max(losses) < min(math.log(256) - 0.5, min(losses) + 0.1)
    assert all(name in (tmp_path / "loss.svg").read_text() for name in curves.FORMATS)


@pytest.fixture
def bench(gemms, monkeypatch):
    """With grouped GEMMs for the CPU that pass torch's own checks, and a clock that counts block GEMMs."""
    pytest.importorskip("triton")
    monkeypatch.syspath_prepend(BENCHMARKS)
    module, real = importlib.import_module("training_bench"), (torch._grouped_mm, torch._scaled_grouped_mm)

    def grouped_mm(a, b, offs):
        real[0](on_meta(a), on_meta(b), offs=on_meta(offs))
        return real[0](a, b, offs=offs)

    def scaled_grouped_mm(a, b, scales_a, scales_b, offs, out_dtype):
        real[1](*on_meta([a, b, scales_a, scales_b, offs]), out_dtype=out_dtype)
        return real[0](
            (a.float() * scales_a[:, None]).bfloat16(), (b.float() * scales_b[:, None]).bfloat16(), offs
        )

    def count_gemms(steps):
        gemms.clear()
        for step in steps:
            step()
        return len(gemms)

    monkeypatch.setattr(torch, "_grouped_mm", grouped_mm)
    monkeypatch.setattr(torch, "_scaled_grouped_mm", scaled_grouped_mm)
    for name, value in {"milliseconds": count_gemms, "WARM_UP_ROUNDS": 0, "ROUNDS": 1}.items():
        monkeypatch.setattr(module, name, value)
    return module


def test_the_benchmarks_contenders_agree_and_its_floor_has_the_examples_gemms(bench):
    experts = bench.Experts(3, 256, 128, 320, "cpu")
    times = bench.measure(experts, "splits")
    assert times == {"bf16": 0, "FP8": 9, "GEMMs alone": 9, "GEMMs under autograd": 9, "limit": 0}
    assert bench.describe(times).endswith("1.000, under autograd 1.000")
    assert bench.measure(experts, "splits", in_a_row=2) == {name: 2 * own for name, own in times.items()}
    assert list(bench.measure(experts, "offsets")) == ["bf16", "bf16, grouped", "FP8, grouped"]


def test_a_contender_that_does_other_work_fails_the_benchmark(bench, training, monkeypatch):
    right = training.joined_products
    monkeypatch.setattr(training, "joined_products", lambda *arguments: right(*arguments).flip(0))
    with pytest.raises(SystemExit, match="FP8 disagrees"):
        bench.measure(bench.Experts(3, 256, 128, 320, "cpu"), "splits")
