"""examples/quantize_weights.py: its report, and the checkpoint as transformers' own loader sees it."""

import functools
import json
import re
import runpy
from unittest import mock

import numpy as np
import pytest

import reference
from example_support import REAL_MODEL, example, real_model
from pdlquant.__main__ import main as command

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

OPTIONS = reference.Options("fp8", "128x128")
UP, DOWN = "layers.0.mlp.up_proj.weight", "layers.1.mlp.down_proj.weight"


def run(*arguments):
    if "--output" in arguments:
        pytest.importorskip("transformers")
    example("quantize_weights", "tqdm").main(list(map(str, arguments)))


def load(folder):
    return {n: t for shard in folder.glob("*.safetensors") for n, t in safetensors.load_file(shard).items()}


def quantized(weight):
    return reference.quantize(weight.float().numpy(), OPTIONS)


def dequantized(weight):
    return torch.from_numpy(reference.dequantize(quantized(weight), OPTIONS, weight.shape[1]))


def assert_holds_quantized(tensors, name, weight):
    codes, scales, expected = tensors[name].cpu(), tensors[f"{name}_scale_inv"].cpu(), quantized(weight)
    assert (codes.dtype, scales.dtype) == (torch.float8_e4m3fn, torch.float32), name
    np.testing.assert_array_equal(codes.view(torch.uint8).numpy(), expected.codes, name)
    np.testing.assert_array_equal(scales.numpy(), expected.scales, name)


def overall_error(report):
    return float(re.search(r"error: ([\d.]+)% overall", report)[1])


@pytest.fixture
def model(tmp_path):
    """Two shards, each with one linear weight among tensors that are not."""
    torch.manual_seed(0)
    shapes = [
        {UP: (256, 128), "embed_tokens.weight": (10, 128), "layers.0.mlp.gate.weight": (4, 128)},
        {DOWN: (192, 576), "norm.weight": (128,), "layers.1.mlp.down_proj.bias": (192,)},
    ]
    folder = tmp_path / "model"
    folder.mkdir()
    for number, shard in enumerate(shapes):
        tensors = {name: torch.randn(shape).bfloat16() for name, shape in shard.items()}
        safetensors.save_file(tensors, folder / f"model-{number}.safetensors")
    (folder / "config.json").write_text('{"model_type": "llama"}')
    (folder / "tokenizer.json").write_text("{}")
    return folder


def test_the_report_gives_the_error_of_the_linear_weights(device, model, capsys):
    run(model, "--device", device)

    report, weights = capsys.readouterr().out, [load(model)[name] for name in (UP, DOWN)]
    error = sum((dequantized(w) - w).square().sum() for w in weights) / sum(
        w.float().square().sum() for w in weights
    )
    assert f"2 linear weights on {device}" in report
    assert overall_error(report) == pytest.approx(100 * error.sqrt().item(), abs=0.006)
    assert len(re.findall(r"[\d.]+ ms, [\d.]+ GB/s", report)) == 2


def test_the_command_reports_on_a_real_model_by_name(capsys):
    real_model()
    script = example("quantize_weights", "tqdm").__file__

    with mock.patch("sys.argv", [script, REAL_MODEL, "--device", "cpu"]), mock.patch("signal.signal"):
        runpy.run_path(script, run_name="__main__")

    report = capsys.readouterr().out
    assert "210 linear weights" in report  # 7 in each of 30 layers
    assert 2 < overall_error(report) < 3  # three mantissa bits give about 2.6%


def test_the_checkpoint_has_the_layout_that_engines_load(device, model, tmp_path, capsys):
    output = tmp_path / "fp8"
    run(model, "--device", device, "--output", output)

    source, written = load(model), load(output)
    assert written.keys() == {*source, f"{UP}_scale_inv", f"{DOWN}_scale_inv"}
    for name, tensor in source.items():
        if name in (UP, DOWN):
            assert_holds_quantized(written, name, tensor)
        else:
            assert torch.equal(written[name], tensor), name
    assert json.loads((output / "config.json").read_text()) == {
        "model_type": "llama",
        "quantization_config": {
            "quant_method": "fp8",
            "fmt": "e4m3",
            "activation_scheme": "dynamic",
            "weight_block_size": [128, 128],
            "modules_to_not_convert": ["embed_tokens", "layers.0.mlp.gate", "lm_head"],
        },
    }
    index = json.loads((output / "model.safetensors.index.json").read_text())
    assert index["weight_map"] == {
        n: f.name for f in output.glob("*.safetensors") for n in safetensors.load_file(f)
    }
    assert (output / "tokenizer.json").read_text() == "{}"
    assert len({file.stat().st_mode for file in output.iterdir()}) == 1
    assert sorted(tmp_path.iterdir()) == [output, model]
    progress_and_warning = capsys.readouterr().err
    assert "100%" in progress_and_warning
    assert f"such as {DOWN}, have a side that is no multiple of 128" in progress_and_warning


def spoil_a_weight(model):
    safetensors.save_file({DOWN: torch.full((4, 4), torch.inf)}, model / "model-1.safetensors")


def shadow_a_weight(model):
    safetensors.save_file({"proj.weight": torch.ones(4, 4)}, model / "model-1.safetensors")


def become_gpt2(model):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_embd=128, n_head=2, n_layer=1, vocab_size=8)
    transformers.GPT2LMHeadModel(config).save_pretrained(model)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (spoil_a_weight, f"{DOWN} holds NaN or Inf"),
        (lambda model: (model / "model-1.safetensors").write_bytes(b"cut short"), "model-1.safetensors"),
        (lambda model: [shard.unlink() for shard in model.glob("*.safetensors")], "no .safetensors file"),
        (lambda model: (model / "config.json").unlink(), "config.json"),
        (
            lambda model: (model / "config.json").write_text('{"quantization_config": {}}'),
            "already quantized",
        ),
        (become_gpt2, "Conv1D"),
        (shadow_a_weight, "layers.0.mlp.up_proj would load without its scales, as proj is kept"),
    ],
    ids=["nonfinite", "corrupt shard", "no shards", "no config", "quantized", "conv1d", "shadowed"],
)
def test_a_bad_model_is_named_and_leaves_no_output(model, tmp_path, spoil, message):
    spoil(model)
    with pytest.raises(SystemExit, match=message):
        run(model, "--device", "cpu", "--output", tmp_path / "fp8")
    assert list(tmp_path.iterdir()) == [model]


def test_an_interrupt_between_shards_leaves_no_output(model, tmp_path, monkeypatch):
    write = pytest.importorskip("pdlquant.convert.write")
    writing = write.writing

    def first_then_interrupt(path, *arguments):
        if path.name == "model-0.safetensors":
            return writing(path, *arguments)
        assert path.with_name("model-0.safetensors").exists()
        assert not (tmp_path / "fp8").exists()
        raise KeyboardInterrupt

    monkeypatch.setattr(write, "writing", first_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(model, "--device", "cpu", "--output", tmp_path / "fp8")
    assert list(tmp_path.iterdir()) == [model]


def test_an_existing_folder_is_never_overwritten(model):
    before = {file: file.read_bytes() for file in model.iterdir()}
    with pytest.raises(SystemExit, match="already exists"):
        run(model, "--device", "cpu", "--output", model)
    assert {file: file.read_bytes() for file in model.iterdir()} == before


@pytest.fixture
def transformers():
    pytest.importorskip("accelerate")
    return pytest.importorskip("transformers")


def save_llama(transformers, folder, width):
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": 384, "num_hidden_layers": 2, "vocab_size": 100}
    config = transformers.LlamaConfig(num_attention_heads=4, tie_word_embeddings=True, **sizes)
    model = transformers.LlamaForCausalLM(config).bfloat16()
    model.save_pretrained(folder, max_shard_size="1MB")
    return model.state_dict()


def load_model(transformers, folder, device):
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, device_map=device, output_loading_info=True
    )
    assert not any(found.values()), found
    return model.state_dict()


def test_transformers_dequantizes_the_checkpoint_to_the_reference_weights(
    transformers, tmp_path, monkeypatch
):
    source = save_llama(transformers, tmp_path / "model", width=256)
    run(tmp_path / "model", "--device", "cpu", "--skip", r"layers\.1\.mlp", "--output", tmp_path / "fp8")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # where the loader dequantizes
    loaded = load_model(transformers, tmp_path / "fp8", "cpu")

    assert len(list((tmp_path / "fp8").glob("*.safetensors"))) > 1
    assert loaded.keys() == source.keys()
    for name, weight in source.items():
        is_quantized = "_proj" in name and "layers.1.mlp" not in name
        assert torch.equal(loaded[name], dequantized(weight).bfloat16() if is_quantized else weight), name


def save_jamba(transformers, folder):
    """Its mixer has a matrix of its own, `A_log`, and reads the weight of `dt_proj` itself."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "vocab_size": 64}
    config = transformers.JambaConfig(num_experts=1, num_experts_per_tok=1, **sizes)
    model = transformers.JambaForCausalLM(config).bfloat16()
    model.save_pretrained(folder)
    return model.state_dict()


@pytest.mark.parametrize(
    "save", [functools.partial(save_llama, width=576), save_jamba], ids=["llama", "jamba"]
)
def test_transformers_keeps_a_ragged_checkpoint_in_fp8(device, transformers, tmp_path, monkeypatch, save):
    source = save(transformers, tmp_path / "model")
    run(tmp_path / "model", "--device", device, "--output", tmp_path / "fp8")
    command(["verify", str(tmp_path / "model"), str(tmp_path / "fp8")])

    if device == "cpu":  # takes the path that the loader keeps for GPUs with FP8
        quantizers = pytest.importorskip("transformers.quantizers.quantizer_finegrained_fp8")
        monkeypatch.setattr(
            quantizers.FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None
        )
    elif torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs a GPU with FP8")
    loaded = load_model(transformers, tmp_path / "fp8", device)

    for name, weight in source.items():
        if name.endswith("_proj.weight") and "dt_proj" not in name:
            assert_holds_quantized(loaded, name, weight)
        else:
            assert torch.equal(loaded[name].cpu(), weight), name
