"""A repeated call on one torch tensor skips the binding, yet does what a group of one does."""

import copy
import dataclasses

import pytest

import pdlquant
from array_libraries import assert_equal, assert_same, ints, values
from pdlquant import Quantized, Recipe

FP8, TENSOR, NORM = Recipe(), Recipe(block="tensor"), Recipe(prologue="rmsnorm")
COLUMNS = Recipe(layout="col_major_4")
BOTH = Recipe("nvfp4", layout="swizzled_128x4", transposed=True)
CASES = {
    "plain": lambda put, seed: (FP8, {}),
    "padded": lambda put, seed: (COLUMNS, {}),
    "workspace": lambda put, seed: (BOTH, {"amax_out": put(values(1))}),
    "scale": lambda put, seed: (TENSOR, {"scale": put(values(1)).fill_(seed + 1), "amax": None}),
    "amax": lambda put, seed: (TENSOR, {"amax": put(values(2, seed=seed)), "offsets": put(ints(seed, 6))}),
    "counts": lambda put, seed: (COLUMNS, {"counts": put(ints(3, 3))}),
    "rmsnorm": lambda put, seed: (
        NORM,
        {
            "weight": put(values(256, seed=seed)),
            "residual": put(values(2, 3, 256, seed=9 + seed)),
            "epsilon": 0.5,
        },
    ),
    "out": lambda put, seed: (BOTH, {"out": pdlquant.quantize_group([put(values(2, 3, 256))], BOTH)[0]}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_repeat_uses_its_own_tensors(torch, device, monkeypatch, case):
    def put(array):
        return torch.tensor(array, device=device)

    earlier = []  # so that no address comes up twice
    for seed in range(3):
        x, (recipe, keywords), (_, twins) = (
            put(values(2, 3, 256, seed=seed)),
            *(CASES[case](put, seed) for _ in "ab"),
        )
        (want,) = pdlquant.quantize_group([x], recipe, **{name: [value] for name, value in twins.items()})
        with monkeypatch.context() as patch:
            if seed:
                patch.delattr(pdlquant._quantize, "QuantizeCall")  # a repeat that binds again fails
            got = pdlquant.quantize(x, recipe, **keywords)
        earlier.append((x, keywords, got))
        assert_same(got, want)
        assert (got.offsets is keywords.get("offsets"), got.counts is keywords.get("counts")) == (True, True)
        for name in keywords.keys() & {"amax_out", "residual"}:
            assert_equal(keywords[name], twins[name])
            assert keywords[name]._version == 1


@pytest.mark.parametrize("obstacle", ["another GPU is current", "torch lacks it"])
def test_a_repeat_does_without_inductors_allocator(torch, device, monkeypatch, obstacle):
    x, guards = torch.tensor(values(4, 256), device=device), torch._C._dynamo.guards
    monkeypatch.setattr(pdlquant._shortcut, "_known", {})
    with monkeypatch.context() as patch:
        if obstacle == "torch lacks it":
            patch.delattr(guards, "_empty_strided_cuda")
        else:
            patch.setattr(guards, "_empty_strided_cuda", lambda *_: pytest.fail("on the wrong GPU"))
            patch.setattr(torch._C, "_cuda_getDevice", lambda: 99, raising=False)
        first, repeat = pdlquant.quantize(x, FP8), pdlquant.quantize(x, FP8)
    assert_same(repeat, first)
    assert repeat.codes.device == repeat.scales.device == x.device


def test_whatever_differs_from_an_earlier_call_is_seen(torch):
    x, wide = torch.tensor(values(128, 128)), torch.tensor(values(128, 256))
    for other in (
        x,
        x.T,
        x._neg_view(),
        x.half(),
        x.bfloat16(),
        wide[:, :128],
        x[:64],
        x.view(2, 64, 128),
    ) * 2:
        for keywords in ({"epsilon": 0.5}, {"epsilon": 2.0}, {"weight": x[0]}, {"weight": x[:, 0]}):
            (want,) = pdlquant.quantize_group([other], NORM, **{name: [v] for name, v in keywords.items()})
            assert_same(pdlquant.quantize(other, NORM, **keywords), want)


def test_a_repeat_refuses_what_a_first_call_refuses(torch):
    x = torch.tensor(values(4, 128))
    out = pdlquant.quantize(x, FP8)
    pdlquant.quantize(x, FP8, out=out)
    for fields in ({"recipe": COLUMNS}, {"codes": out.codes[:3]}, {"codes": None}, {"scales": None}):
        with pytest.raises(pdlquant.ArgumentError, match=f"out.{min(fields)}"):
            pdlquant.quantize(x, FP8, out=dataclasses.replace(out, **fields))
    with pytest.raises(pdlquant.ArgumentError, match="schedule"):
        pdlquant.quantize(x, FP8, schedule=[])
    pdlquant.quantize(x, FP8, threads=1)
    with pytest.raises(pdlquant.ArgumentError, match="threads"):
        pdlquant.quantize(x, FP8, threads=1.0)
    with pytest.raises(TypeError, match="unexpected keyword"):
        pdlquant.quantize(x, FP8, scales=None)
    residual = torch.nn.Parameter(x.clone())
    pdlquant.quantize(x, NORM, residual=residual.detach())
    with torch.no_grad():
        pdlquant.quantize(x, NORM, residual=residual)
    with pytest.raises(pdlquant.ArgumentError, match="requires grad"):
        pdlquant.quantize(x, NORM, residual=residual)


@pytest.mark.parametrize("offset", [0, 4])
def test_a_tensor_whose_storage_is_freed_is_refused_and_spoils_no_repeat(torch, offset):
    x, freed = torch.ones(5, 128), torch.ones(offset + 5, 128)[offset:]
    freed.untyped_storage().resize_(0)
    for _ in range(2):
        with pytest.raises(pdlquant.ArgumentError, match="residual has no memory"):
            pdlquant.quantize(x, NORM, residual=freed)
        residual = x.clone()
        pdlquant.quantize(x, NORM, residual=residual)
        assert_equal(residual, 2 * x)


def test_a_repeat_does_not_mark_a_residual_that_it_only_reads(torch):
    x, both, read, written = (torch.ones(7, 128) for _ in range(4))
    pdlquant.quantize(x, NORM, residual=both, residual_out=both)
    pdlquant.quantize(x, NORM, residual=read, residual_out=written)
    assert (read._version, written._version) == (0, 1)


def test_a_repeat_writes_padding_only_where_the_result_owns_it(torch):
    x = torch.tensor(values(3, 256))
    own = pdlquant.quantize(x, COLUMNS)
    pdlquant.quantize(x, COLUMNS, out=own)
    shared = torch.full((2, 4), -1.0).T
    borrowed = copy.copy(own)
    borrowed.scales = shared[:3]
    for out in (Quantized(own.codes, shared[:3], COLUMNS), borrowed):
        assert_equal(pdlquant.quantize(x, COLUMNS, out=out).scales, own.scales)
        assert shared[3].tolist() == [-1, -1]
