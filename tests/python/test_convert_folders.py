"""How `pdlquant convert` reads a folder: as users really save it, and when something is wrong with it."""

import json
import shutil

import pytest

from convert_support import (
    INDEX,
    SCHEMES,
    assert_loads_right,
    command,
    contents,
    convert,
    editing,
    save,
    tensors_of,
)
from example_support import REAL_MODEL, real_model

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file

FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
WEIGHT = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """A model in two shards, with its conversion beside it."""
    folder = save("llama", tmp_path_factory.mktemp("clean") / "source", max_shard_size="400KB")
    with editing(folder / "config.json") as config:
        config["notes"] = "größer 模型"
    convert(folder, folder.with_name("output"))
    return folder


@pytest.fixture
def source(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "source")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


def changing(file, **changes):
    def change(source):
        with editing(source / file) as content:
            content |= changes

    return change


def writing(file, text):
    return lambda source: (source / file).write_text(text)


def removing(*files):
    return lambda source: [(source / file).unlink() for file in files]


def resaving(encoding, newline):
    def resave(source):
        for path in (source / "config.json", source / INDEX):
            text = json.dumps(json.loads(path.read_bytes()), indent=4, ensure_ascii=False)
            path.write_text(text, encoding=encoding, newline=newline)

    return resave


def add_an_adapter(source):
    (source / INDEX).unlink()
    (source / "adapter_config.json").write_text("{}")
    save_file({"lora_A.weight": torch.ones(4, 128)}, source / "adapter_model.safetensors")


def repeat_a_tensor(source):
    changing(SECOND, **{WEIGHT: tensors_of(source)[WEIGHT].clone()})(source)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(resaving("utf-8-sig", "\r\n"), id="byte-order mark and CRLF"),
        pytest.param(resaving("utf-16", "\r"), id="UTF-16 and CR"),
        pytest.param(changing("config.json", quantization_config=None), id="null quantization"),
        pytest.param(changing(INDEX, weight_map={"gone": FIRST, WEIGHT: f"./{SECOND}"}), id="stale index"),
        pytest.param(removing(INDEX), id="no index"),
        pytest.param(add_an_adapter, id="no index, and an adapter"),
        pytest.param(repeat_a_tensor, id="a tensor twice"),
        pytest.param(lambda source: source.with_name("output").mkdir(), id="empty output"),
    ],
)
def test_a_folder_that_loads_gives_the_bytes_of_a_clean_one(clean, source, output, change):
    change(source)
    convert(source, output)
    assert contents(output) == contents(clean.with_name("output"))
    assert "größer 模型" in (output / "config.json").read_text(encoding="utf-8")


def test_a_single_file_wins_over_older_shards_and_their_index(source, output):
    save_file({name: -tensor for name, tensor in tensors_of(source).items()}, source / "model.safetensors")

    printed = convert(source, output)

    assert f"not copied: {FIRST}, {SECOND}" in printed.out
    assert assert_loads_right(source, output, "fp8-block")


def test_shards_without_their_index_do_not_verify(clean, output):
    shutil.copytree(clean.with_name("output"), output)
    (output / INDEX).unlink()
    with pytest.raises(SystemExit, match=f"{INDEX} is missing"):
        command("verify", clean, output)


def test_every_other_file_is_copied_or_named(source, output):
    copied = ["tokenizer.json", "code/layers.py", "adapter_layers.py", "1_Pooling/config.json"]
    for name in (*copied, "pytorch_model.bin", "original/model.pth", "original/params.json", ".git/HEAD"):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(name)

    printed = convert(source, output)

    assert "not copied: .git/, original/, pytorch_model.bin\n" in printed.out
    assert contents(output).keys() == {*copied, FIRST, SECOND, INDEX, "config.json", "generation_config.json"}
    assert all((output / name).read_text() == name for name in copied)


def lose_a_shard_without_a_number(source):
    removing(INDEX, SECOND)(source)
    (source / FIRST).rename(source / "weights.safetensors")


def holding(value):
    return changing(FIRST, **{WEIGHT: value})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (writing("config.json", "{"), "config.json is not valid JSON"),
        (writing("config.json", "[]"), "config.json must hold a JSON object"),
        (removing("config.json"), "config.json is missing"),
        (changing("config.json", hidden_size="wide"), "cannot build the model of .*config.json"),
        (changing("config.json", intermediate_size=64), r"is \[128, 256\], where .* has \[128, 64\]"),
        (writing(INDEX, '{"weight_map": {'), f"{INDEX} is not valid JSON"),
        (writing(INDEX, "{}"), f'{INDEX} has no "weight_map"'),
        (changing(INDEX, weight_map={WEIGHT: f"../source/{FIRST}"}), "not a file inside the model's folder"),
        (changing(INDEX, weight_map={WEIGHT: f"/{FIRST}"}), "not a file inside the model's folder"),
        (changing("config.json", transformers_weights=f"../{FIRST}"), "not a file inside the model's folder"),
        (removing(SECOND), f"cannot read .*{SECOND}"),
        (writing(SECOND, "version https://git-lfs.github.com/spec/v1"), f"cannot read .*{SECOND}"),
        (removing(INDEX, SECOND), f"lacks the shard {SECOND}"),
        (changing(INDEX, weight_map={WEIGHT: FIRST}), f"is stale: it leaves out {SECOND}"),
        (lose_a_shard_without_a_number, "lacks .* of the weights of a LlamaForCausalLM"),
        (changing(SECOND, **{WEIGHT: torch.ones(256, 128)}), f"hold different tensors named {WEIGHT}"),
        (writing("hf_quant_config.json", "{}"), "already quantized, as its hf_quant_config.json says"),
        (changing("config.json", quantization_config={"quant_method": "awq"}), "already quantized"),
        (holding(torch.ones(256, 128).to(torch.float8_e4m3fn)), f"already quantized.*{WEIGHT}"),
        (holding(torch.ones(256, 128, dtype=torch.int8)), f"already quantized: {WEIGHT}"),
        (holding(torch.full((256, 128), torch.nan)), f"{WEIGHT} holds NaN or Inf"),
    ],
)
def test_a_bad_folder_is_named_and_leaves_nothing(source, output, tmp_path, change, message):
    change(source)
    with pytest.raises(SystemExit, match=message):
        convert(source, output, "nvfp4a16")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_one_infinite_value_is_refused(source, output, scheme):
    with editing(source / FIRST) as tensors:
        tensors[WEIGHT][77, 5] = -torch.inf
    with pytest.raises(SystemExit, match=f"{WEIGHT} holds NaN or Inf"):
        convert(source, output, scheme)


def test_a_missing_expert_is_refused(tmp_path):
    source = save("mixtral", tmp_path / "source")
    with editing(source / "model.safetensors") as tensors:
        del tensors["model.layers.1.block_sparse_moe.experts.2.w3.weight"]
    with pytest.raises(SystemExit, match=r"do not make up model\.layers\.1\.mlp\.experts\.gate_up_proj"):
        convert(source, tmp_path / "output")


@pytest.mark.parametrize(
    ("stacked", "scale_type", "scheme"),
    [
        (False, torch.float32, "nvfp4a16"),
        (True, torch.bfloat16, "w4a16"),
        (False, torch.float8_e8m0fnu, "w8a8"),
    ],
)
def test_a_block_fp8_source_gives_what_its_values_give(tmp_path, stacked, scale_type, scheme):
    """Its scales are powers of two, so that its values are exact in bfloat16. They lie in another shard."""
    if scheme != "fp8-block":
        pytest.importorskip("compressed_tensors")  # which decodes the experts too
    plain = save("qwen3_moe", tmp_path / "plain", stacked=stacked)
    fp8 = shutil.copytree(plain, tmp_path / "fp8")
    scales = {}
    with editing(plain / "model.safetensors") as values, editing(fp8 / "model.safetensors") as codes:
        for name in [name for name in values if "_proj" in name]:
            *experts, rows, cols = values[name].shape
            scale = 2.0 ** torch.randint(-10, -6, (*experts, rows // 128, cols // 128))
            spread = scale.repeat_interleave(128, -1).repeat_interleave(128, -2)
            codes[name], scales[f"{name}_scale_inv"] = (values[name] / spread).to(torch.float8_e4m3fn), scale
            values[name] = (codes[name].float() * spread).bfloat16()
    (fp8 / "model.safetensors").rename(fp8 / FIRST)
    save_file({name: scale.to(scale_type) for name, scale in scales.items()}, fp8 / SECOND)
    quantization = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    changing("config.json", quantization_config=quantization)(fp8)

    for source in (plain, fp8):
        convert(source, f"{source}-out", scheme, "--skip", r"layers\.1")

    expected, written = contents(tmp_path / "plain-out"), contents(tmp_path / "fp8-out")
    assert written[FIRST] == expected["model.safetensors"]
    assert written["config.json"] == expected["config.json"]
    assert "verified" in command("verify", fp8, tmp_path / "fp8-out").out


@pytest.fixture
def hub(source, tmp_path, monkeypatch):
    """Serves `source` in place of the hub, and gives the folder that its files are downloaded to."""
    client, cache = pytest.importorskip("huggingface_hub"), tmp_path / "cache"
    cache.mkdir()
    shards = client.get_local_safetensors_metadata(source).files_metadata
    monkeypatch.setattr(client, "is_offline_mode", lambda: False)
    monkeypatch.setattr(client, "list_repo_files", lambda *_, **__: [file.name for file in source.iterdir()])
    monkeypatch.setattr(client, "hf_hub_download", lambda _, name, **__: shutil.copy(source / name, cache))
    monkeypatch.setattr(client, "parse_safetensors_file_metadata", lambda _, name, **__: shards[name])
    return cache


def test_by_name_code_is_copied_and_other_weights_are_not_downloaded(hub, source, output):
    for name in ("modeling.py", "pytorch_model.bin"):
        (source / name).write_text(name)

    assert "not copied: pytorch_model.bin" in convert("someone/model", output).out

    assert not (hub / "pytorch_model.bin").exists()
    convert(source, output.with_name("from-folder"))
    assert contents(output) == contents(output.with_name("from-folder"))
    assert (output / "modeling.py").exists()


def test_a_dry_run_by_name_downloads_no_weights(hub, source, output):
    printed = convert("someone/model", output, "w8a8", "--dry-run")

    assert {file.name for file in hub.iterdir()} == {"config.json", INDEX}
    assert printed.out == convert(source, output, "w8a8", "--dry-run").out


@pytest.mark.parametrize(("path", "message"), [(FIRST, "is a file"), ("mistyped", "neither a folder nor")])
def test_a_path_that_is_no_folder_is_named(source, output, path, message):
    with pytest.raises(SystemExit, match=f"{path} .*{message}"):
        convert(source / path, output)


def test_a_real_model_is_found_by_name(output):
    real_model()
    assert "210 weights, 78.9% of the model's bytes" in convert(REAL_MODEL, output, "w8a8", "--dry-run").out
    with pytest.raises(SystemExit, match="not whole blocks of 128 x 128"):  # its width is 576
        convert(REAL_MODEL, output, "fp8-block", "--dry-run")
