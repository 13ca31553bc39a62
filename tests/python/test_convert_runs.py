"""What `pdlquant convert` writes and prints, and that interruptions, ranks and devices change no byte."""

import contextlib
import errno
import json
import os
import re
import runpy
from unittest import mock

import numpy as np
import pytest

import pdlquant
import reference
from convert_support import SCHEMES, command, contents, convert, editing, save, tensors_of
from example_support import BENCHMARKS, on_two_ranks, python

torch = pytest.importorskip("torch")
write = pytest.importorskip("pdlquant.convert.write")

ATTENTION = "model.layers.0.self_attn"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Each weight has a shard of its own."""
    return save("llama", tmp_path_factory.mktemp("model") / "source", max_shard_size="40KB")


@pytest.fixture(scope="module")
def expected(source):
    convert(source, source.with_name("output"), "nvfp4a16")
    return source.with_name("output")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


def test_block_fp8_has_the_references_bytes_with_scales_rounded_up(source, output):
    convert(source, output, "fp8-block")

    name, written = f"{ATTENTION}.q_proj.weight", tensors_of(output)
    options = reference.Options("fp8", "128x128", scale_rounding="up")
    result = reference.quantize(tensors_of(source)[name].float().numpy(), options)
    np.testing.assert_array_equal(written[name].view(torch.uint8).numpy(), result.codes)
    np.testing.assert_array_equal(written[f"{name}_scale_inv"].numpy(), result.scales)


@pytest.mark.parametrize(
    ("scheme", "recipe"),
    [
        ("w4a16", {"format": "int4", "block": "1x128", "scale_search": True}),
        ("w4a16-asym", {"format": "int4", "block": "1x128", "symmetric": False}),
        ("nvfp4a16", {"format": "nvfp4", "scale_search": True}),
        ("mxfp4a16", {"format": "mxfp4", "scale_rounding": "even"}),
    ],
)
def test_four_bit_schemes_have_the_better_scales(source, output, scheme, recipe):
    convert(source, output, scheme)

    name, written = f"{ATTENTION}.o_proj.weight", tensors_of(output)
    result = pdlquant.quantize(tensors_of(source)[name], pdlquant.Recipe(**recipe))
    assert torch.equal(written[f"{name}_packed"].view(torch.uint8), result.codes.view(torch.uint8))
    if scheme.startswith("w4"):
        assert written[f"{name}_scale"].dtype == torch.bfloat16
        assert torch.equal(written[f"{name}_scale"].float(), result.scales)


@pytest.mark.parametrize(("scheme", "size"), [("nvfp4a16", 32), ("w4a16", 48)])
def test_a_group_size_that_the_scheme_lacks_is_refused(source, output, scheme, size):
    with pytest.raises(SystemExit, match=r"^2$"):
        convert(source, output, scheme, "--group-size", size)
    assert not output.exists()


def test_fused_projections_share_a_global_scale_across_shards(source, expected):
    weights, written = tensors_of(source), tensors_of(expected)
    with editing(source / "model.safetensors.index.json") as index:
        assert len({index["weight_map"][f"{ATTENTION}.{x}_proj.weight"] for x in "qkv"}) == 3

    for family in ("qkv", "o"):
        amax = max(weights[f"{ATTENTION}.{x}_proj.weight"].abs().max().item() for x in family)
        (scale,) = {written[f"{ATTENTION}.{x}_proj.weight_global_scale"].item() for x in family}
        assert scale == pytest.approx(2688 / amax, rel=1e-6)


def test_the_account_gives_the_share_and_the_worst_error(source, output):
    printed = convert(source, output, "w8a8")

    weights, written = tensors_of(source), tensors_of(output)
    errors = {
        name: float((written[name] * written[f"{name}_scale"] - weight).norm() / weight.float().norm())
        for name, weight in weights.items()
        if "_proj" in name
    }
    share = sum(weights[name].nbytes for name in errors) / sum(weight.nbytes for weight in weights.values())
    worst = max(errors, key=errors.get)
    assert f"w8a8: 14 weights, {share:.1%} of the model's bytes" in printed.out
    assert f"rows:\n  {errors[worst]:.2%}  {worst}\n" in printed.out
    assert re.search(r"100%.* (\S+)/\1 ", printed.err)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_sampled_error_of_a_large_weight_is_near_the_whole(tmp_path, output, scheme):
    source = save("llama", tmp_path / "source", intermediate_size=1536)
    printed = convert(source, output, scheme, "--skip", "attn"), command("verify", source, output)
    sampled, whole = (float(re.search(r":\n  ([\d.]+)%", each.out)[1]) for each in printed)
    assert sampled == pytest.approx(whole, rel=0.05)


def test_help_names_every_scheme_without_importing_torch():
    script = (
        "import sys, pdlquant.__main__ as m\ntry: m.main(['convert', '-h'])\nfinally: print(*sys.modules)"
    )
    words = python("-c", script).split()
    assert {*SCHEMES} <= {*words}
    assert "torch" not in words


def test_a_dry_run_prints_the_same_plan_and_writes_nothing(source, output, tmp_path):
    plan = convert(source, tmp_path / "new" / "output", "w8a8", "--dry-run").out.splitlines()[:-1]
    assert not list(tmp_path.iterdir())
    assert convert(source, output, "w8a8").out.splitlines()[: len(plan)] == plan != []


def before_each_shard(act):
    """Calls `act` with the shard's number, from 1, once its file is begun."""
    writing = write.writing

    @contextlib.contextmanager
    def act_then_write(*arguments):
        with writing(*arguments) as put:
            act(spy.call_count)
            yield put

    spy = mock.Mock(side_effect=act_then_write)
    return mock.patch.object(write, "writing", spy)


def stop_after(shards, error):
    return before_each_shard(mock.Mock(side_effect=[None] * shards + [error]))


def shards_written(source, output):
    with before_each_shard(lambda _: None) as spy:
        convert(source, output, "nvfp4a16")
    return spy.call_count


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError("No space left on device")], ids=repr)
def test_the_same_command_resumes_an_interrupted_run(source, expected, output, tmp_path, error):
    with stop_after(3, error), pytest.raises(SystemExit) as stop:
        convert(source, output, "nvfp4a16")
    assert stop.value.code
    assert not output.exists()
    assert not list(tmp_path.rglob("config.json"))

    assert shards_written(source, output) == len(list(source.glob("*.safetensors"))) - 3
    assert contents(output) == contents(expected)
    assert list(tmp_path.iterdir()) == [output]


def test_what_a_crash_of_the_machine_lost_is_written_again(source, expected, output, tmp_path):
    with stop_after(4, KeyboardInterrupt()), pytest.raises(SystemExit):
        convert(source, output, "nvfp4a16")
    zeroed, cut, *_ = sorted(tmp_path.rglob("*.safetensors"))
    zeroed.write_bytes(zeroed.read_bytes()[:-100] + bytes(100))
    cut.write_bytes(cut.read_bytes()[:-1])
    next(tmp_path.rglob("2.json")).write_bytes(b"")

    assert shards_written(source, output) == len(list(source.glob("*.safetensors"))) - 1
    assert contents(output) == contents(expected)


def test_a_full_disk_names_the_file(source, output):
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch("os.pwrite", side_effect=full), pytest.raises(SystemExit, match=r"safetensors: No space"):
        convert(source, output)
    assert not output.exists()


def test_threads_and_short_writes_change_no_byte(tmp_path):
    source, pwrite = save("qwen3_moe", tmp_path / "source"), os.pwrite
    with mock.patch.object(torch, "get_num_threads", return_value=1), mock.patch("torch.set_num_threads"):
        convert(source, tmp_path / "one", "nvfp4a16")
    with (
        mock.patch.object(torch, "get_num_threads", return_value=8),
        mock.patch("torch.set_num_threads"),
        mock.patch("os.pwrite", lambda file, data, position: pwrite(file, data[:1001], position)),
    ):
        convert(source, tmp_path / "eight", "nvfp4a16")
    assert contents(tmp_path / "eight") == contents(tmp_path / "one")


def test_kept_tensors_of_any_type_and_size_are_whole_and_aligned(tmp_path, output):
    odd = {
        "a": torch.tensor([True, False, True]),
        "b": torch.tensor(2.5, dtype=torch.float64),
        "c": torch.ones(0, 3),
        "d": torch.arange(3, dtype=torch.int16),
        "größe": torch.arange(2**21 + 1, dtype=torch.int32),  # more than is written at once
    }
    source = save("llama", tmp_path / "source")
    with editing(source / "model.safetensors") as tensors:
        tensors |= odd

    convert(source, output, "w8a8")

    written = tensors_of(output)
    assert all(written[name].dtype == t.dtype and torch.equal(written[name], t) for name, t in odd.items())
    data = (output / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:start])
    assert all((start + entries[n]["data_offsets"][0]) % t.element_size() == 0 for n, t in written.items())
    assert "verified" in command("verify", source, output).out


@pytest.mark.parametrize("change", ["scheme", "weights"])
def test_a_run_that_differs_starts_again(tmp_path, output, change):
    source = save("llama", tmp_path / "source", max_shard_size="400KB")
    with stop_after(1, KeyboardInterrupt()), pytest.raises(SystemExit):
        convert(source, output, "mxfp4a16" if change == "scheme" else "w8a8")
    if change == "weights":
        with editing(min(source.glob("*.safetensors"))) as tensors:
            tensors["model.embed_tokens.weight"] += 1

    convert(source, output, "w8a8")

    convert(source, tmp_path / "fresh", "w8a8")
    assert contents(output) == contents(tmp_path / "fresh")


def test_a_second_run_to_the_same_output_is_refused(source, expected, output):
    def try_again(number):
        if number == 2:
            with pytest.raises(SystemExit, match="another run is writing"):
                convert(source, output, "w8a8")

    with before_each_shard(try_again) as spy:
        convert(source, output, "nvfp4a16")
    assert spy.call_count > 2
    assert contents(output) == contents(expected)


def test_a_folder_with_files_is_never_overwritten(source):
    before = contents(source)
    with pytest.raises(SystemExit, match="already exists"):
        convert(source, source)
    assert contents(source) == before


def test_two_ranks_write_the_bytes_of_one_process(source, expected, output, tmp_path):
    printed = on_two_ranks("-m", "pdlquant", "convert", source, output, "--scheme", "nvfp4a16")

    assert contents(output) == contents(expected)
    assert printed.count(f"wrote {output}") == 1
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.gpu
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("model", ["dense", "transposed experts", "block FP8"])
def test_the_gpu_writes_the_bytes_of_the_cpu(torch, tmp_path, monkeypatch, model, scheme):
    monkeypatch.setattr("pdlquant.convert.transfer._PIECE", 5000)  # so that a weight takes several
    source = save("llama4_text" if "experts" in model else "llama", tmp_path / "source", max_shard_size="1MB")
    if model == "block FP8":
        convert(source, source := tmp_path / "fp8", "fp8-block")

    on_cpu, on_gpu = (convert(source, tmp_path / d, scheme, "--device", d) for d in ("cpu", "cuda"))

    assert contents(tmp_path / "cuda") == contents(tmp_path / "cpu")
    assert on_gpu.out.splitlines()[:-1] == on_cpu.out.splitlines()[:-1]


def test_the_benchmark_times_each_contender(capsys):
    bench = runpy.run_path(str(BENCHMARKS / "convert_bench.py"))

    bench["main"](["--layers", "1", "--width", "128", "--shard", "1", "--schemes", "w4a16", "--runs", "1"])

    printed = capsys.readouterr().out
    assert "in 2 shards" in printed
    assert re.findall(r"^\| (.*?) \| \d", printed, re.MULTILINE)[:2] == ["cp", "w4a16, pdlquant, cpu"]
