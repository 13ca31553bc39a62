"""The PyTorch benchmark runs, and its checks tell right from wrong. No time is asserted."""

import dataclasses
import importlib
import json

import pytest

from example_support import BENCHMARKS


@pytest.fixture
def bench(torch, monkeypatch):
    if not hasattr(torch.nn.functional, "scaled_mm"):
        pytest.skip("the benchmarks need torch 2.10 or later")
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("torch_bench")


def test_the_cpu_row_is_printed_and_written(bench, monkeypatch, tmp_path, capsys):
    pytest.importorskip("ml_dtypes")
    report = tmp_path / "times.json"
    monkeypatch.setattr(
        "sys.argv", ["torch_bench", "--rows", "cpu", "--cpu-rows", "8", "--json", str(report)]
    )
    bench.main()
    assert list(json.loads(report.read_text())["rows"]["cpu"]["us"]) == ["pdlquant", "eager", "NumPy"]
    assert "(8, 7168)" in capsys.readouterr().out


def test_each_formula_does_its_recipes_job_and_other_inputs_fail_the_checks(bench):
    for workload in bench.WORKLOADS.values():
        small = dataclasses.replace(workload, shape=(*[8] * (len(workload.shape) - 1), 4096))
        inputs, others = small.inputs("cpu"), small.inputs("cpu")
        results = small.quantize(*inputs)
        bench.check_peer("eager", small.formula(*inputs), results)
        with pytest.raises(SystemExit, match="eager disagrees"):
            bench.check_peer("eager", small.formula(*others), results)
        with pytest.raises(SystemExit, match="bytes differ"):
            bench.check_bytes(small.quantize(*others), results)


def test_every_part_of_the_host_benchmark_is_printed_and_written(bench, monkeypatch, tmp_path, capsys):
    report = tmp_path / "times.json"
    monkeypatch.setattr(bench.host_bench, "ROUNDS", 1)
    monkeypatch.setattr("sys.argv", ["host_bench", "--no-compile", "--json", str(report)])
    bench.host_bench.main()
    rows = json.loads(report.read_text())
    assert {"512 tensors", "add + RMSNorm", "Llama-3-8B, 16 tokens"} < rows.keys()
    assert "x.to(float8)" in capsys.readouterr().out
