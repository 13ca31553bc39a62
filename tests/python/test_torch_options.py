"""Each option of an engine, a trainer or a converter gives under torch.compile what it gives eagerly."""

import pytest

import pdlquant
from equalities import assert_same_bits, assert_same_bytes
from pdlquant import Recipe

torch = pytest.importorskip("torch")
ops = pytest.importorskip("pdlquant.torch")


def random(*shape, device):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).to(device, torch.bfloat16)


CALLS = {
    "gate": (Recipe(prologue="swiglu"), lambda _: {"limit": 7, "alpha": 1.702, "beta": 1.0, "amax_cap": 2.0}),
    "values_out": (Recipe(prologue="geglu"), lambda device: {"values_out": random(2, 24, 64, device=device)}),
    "expected_rows": (
        Recipe(prologue="swiglu"),
        lambda device: {"counts": torch.full((2,), 24, dtype=torch.int32, device=device), "expected_rows": 5},
    ),
    "pad_rows": (Recipe(layout="col_major", pad_rows=32, transposed=True), lambda _: {}),
    "padded stack": (Recipe("int4", symmetric=False, pad_rows=16), lambda _: {"stacked": True}),
    "seed": (
        Recipe("mxfp8", rounding="stochastic"),
        lambda device: {"seed": torch.tensor([3, 4], device=device)},
    ),
    "grad": (Recipe(prologue="swiglu_backward"), lambda device: {"grad": random(2, 24, 64, device=device)}),
    "hadamard": (
        Recipe("nvfp4", transposed=True, hadamard=True),
        lambda device: {"transposed_amax": torch.ones(1, device=device)},
    ),
    "hadamard only": (Recipe("nvfp4", transposed="only", hadamard=True), lambda _: {}),
    "zero points": (Recipe("int8", "row", symmetric=False), lambda _: {}),
}


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_a_compiled_call_equals_the_eager_one(device, name, dynamic):
    recipe, make_keywords = CALLS[name]
    x, eager, traced = random(2, 24, 128, device=device), make_keywords(device), make_keywords(device)

    def call(x, keywords):
        q = ops.quantize(x, recipe, **keywords)
        return q, ops.dequantize(q if q.codes is not None else q.transposed)

    want = call(x, eager)
    got = torch.compile(call, fullgraph=True, dynamic=dynamic, backend="aot_eager")(x, traced)
    assert_same_bytes(got[0], want[0])
    assert_same_bits(got[1], want[1])
    assert_same_bits(traced.get("values_out", x), eager.get("values_out", x))


def test_inductor_pads_segments_and_writes_a_cache(device):
    padded, affine = Recipe(pad_rows=4), Recipe("int4", "1x32", symmetric=False)
    x, offsets = random(6, 64, device=device), torch.tensor([1, 6], dtype=torch.int32, device=device)
    slots = torch.tensor([7, -1, 0, 3, 2, 99], device=device)

    def step(x, cache):
        routed = ops.quantize(x, padded, offsets=offsets)
        ops.quantize(x, affine, slots=slots, out=cache)
        return routed.offsets, routed.scales[:12], ops.dequantize(cache, slots=slots)

    caches = [pdlquant.quantize(random(2, 4, 64, device=device), affine) for _ in range(2)]
    for got, want in zip(torch.compile(step, fullgraph=True)(x, caches[0]), step(x, caches[1]), strict=True):
        assert_same_bits(got, want)
    assert_same_bytes(*caches)
