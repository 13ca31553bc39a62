"""The layer benchmark does its work on the CPU, and its checks tell right from wrong. No time is asserted."""

import dataclasses
import importlib

import pytest

import pdlquant
from example_support import BENCHMARKS, on_meta


@pytest.fixture
def layer_bench(torch, monkeypatch):
    """With a GEMM for the CPU that still passes scaled_mm's checks, and a clock that counts each one as 1."""
    if not hasattr(torch.nn.functional, "scaled_mm"):
        pytest.skip("needs torch 2.10 or later")
    monkeypatch.syspath_prepend(BENCHMARKS)
    module, gemms = importlib.import_module("layer_bench"), []
    real_gemm = module.gemm

    def gemm(scaling, a, weights):
        shapes = (module.Output(on_meta(own.codes), on_meta(own.scales)) for own in (a, weights))
        gemms.append(real_gemm(scaling, *shapes))
        values = a.codes.float() * a.scales.repeat_interleave(a.codes.shape[1] // a.scales.shape[1], 1)
        return (values @ pdlquant.dequantize(weights).T).bfloat16()

    def count_gemms(call, index):
        gemms.clear()
        call(index)
        return len(gemms)

    def clock(contenders, calls):
        return {name: count_gemms(call, calls - 1) for name, call in contenders.items()}

    monkeypatch.setattr(module, "gemm", gemm)
    monkeypatch.setattr(module, "microseconds", clock)
    for name, value in {"NEIGHBOUR_WIDTH": 512, "CALLS_WITH_GEMMS": 2, "MOST_CALLS": 2}.items():
        monkeypatch.setattr(module, name, value)
    return module


def small(step):
    masked = {"rows": 8, "experts": 4, "slab_rows": 4} if step.experts else {"rows": min(step.rows, 16)}
    return dataclasses.replace(step, width=512, **masked)


def test_every_contender_runs_each_layer_with_its_four_gemms(layer_bench):
    bench = layer_bench.Bench("cpu", layer_bench.with_eager)
    for layer in layer_bench.LAYERS.values():
        times = bench.layer(dataclasses.replace(layer, hidden=512, keys_and_values=128, inner=512))
        assert {"te", "vllm", "torch.compile", "GEMMs alone"} <= set(times) <= set(layer_bench.COLUMNS)
        assert set(times.values()) == {4}


def test_every_contender_runs_each_step_and_the_gemms_are_taken_off_its_time(layer_bench):
    bench = layer_bench.Bench("cpu", layer_bench.with_eager)
    for step in map(small, layer_bench.STEPS.values()):
        alone = bench.alone(step)
        assert {"te", "vllm", "torch.compile", "bare cast"} <= set(alone)
        assert bench.between(step) == dict.fromkeys(alone, 0) | {"GEMMs alone": 2}


def test_a_contender_that_does_other_work_fails_the_checks(layer_bench):
    def on_other_values(step, operands):
        return layer_bench.with_eager(step, operands._replace(x=operands.x.flip(-1)))

    bench = layer_bench.Bench("cpu", on_other_values)
    with pytest.raises(SystemExit, match=r"torch\.compile's codes"):
        bench.alone(small(layer_bench.STEPS["SwiGLU + 1x128"]))
    with pytest.raises(SystemExit, match=r"the layer with torch\.compile"):
        bench.layer(layer_bench.Layer("static", 16, 512, 128, 512))
