"""`pdlquant verify` passes a sound checkpoint, and names what is wrong with any other."""

import shutil

import pytest

from convert_support import INDEX, SCHEMES, command, convert, editing, save

torch = pytest.importorskip("torch")

SHARD = "model.safetensors"
K, V = (f"model.layers.1.self_attn.{x}_proj.weight" for x in "kv")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = save("llama", tmp_path_factory.mktemp("model") / "source")
    for scheme in SCHEMES:
        convert(folder, folder.with_name(scheme), scheme)
    return folder


def assert_fails(source, output, message):
    with pytest.raises(SystemExit, match=message):
        command("verify", source, output)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_one_wrong_code_is_found(source, tmp_path, scheme):
    output = shutil.copytree(source.with_name(scheme), tmp_path / "output")
    with editing(source / SHARD) as weights, editing(output / SHARD) as tensors:
        row, col = divmod(int(weights[K].abs().argmax()), 128)
        packed = tensors.get(f"{K}_packed")
        codes, col = (
            (tensors[K].view(torch.uint8), col) if packed is None else (packed.view(torch.uint8), col // 2)
        )
        codes[row, col] = 0x88 if scheme.startswith("w4") else 0
    assert_fails(source, output, f"{K} is wrong: [12] values")


def halve_both_scales(tensors):
    """The values stay the same."""
    tensors[f"{K}_scale"] = (tensors[f"{K}_scale"].float() / 2).to(torch.float8_e4m3fn)
    tensors[f"{K}_global_scale"] /= 2


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        (SHARD, lambda t: t.pop(f"{K}_scale"), f"{K}_scale is missing"),
        (SHARD, lambda t: [t.pop(name) for name in list(t) if name.startswith(K)], f"{K}_packed is missing"),
        (SHARD, lambda t: t.pop("model.norm.weight"), "model.norm.weight is missing"),
        (SHARD, lambda t: t.update({K: torch.ones(128, 128)}), f"{K} should not be there"),
        (SHARD, lambda t: t.update({f"{K}_packed": t[f"{V}_packed"].clone()}), f"{K} is wrong"),
        (SHARD, lambda t: t[f"{K}_global_scale"].reciprocal_(), f"{K} is wrong"),
        (SHARD, lambda t: t[f"{K}_global_scale"].zero_(), f"{K} is wrong"),
        (SHARD, lambda t: t[f"{K}_global_scale"].fill_(torch.nan), f"{K} is wrong"),
        (SHARD, halve_both_scales, "are fused, but have different global scales"),
        (
            SHARD,
            lambda t: t.update({f"{K}_scale": t[f"{K}_scale"].T.contiguous()}),
            f"{K}_scale is F8_E4M3 .8, 128",
        ),
        (SHARD, lambda t: t["lm_head.weight"][0].zero_(), "lm_head.weight should be kept as it is"),
        (INDEX, lambda index: index["weight_map"].pop(f"{K}_scale"), "does not say what the shards hold"),
        ("config.json", lambda c: c["quantization_config"]["ignore"].clear(), "lm_head is kept, but"),
        (
            "config.json",
            lambda c: c["quantization_config"]["ignore"].append("re:.*k_proj"),
            "without its scales",
        ),
        (
            SHARD,
            lambda t: [t[name].mul_(1.01) for name in t if name.endswith("global_scale")],
            "is not that of their values",
        ),
        ("config.json", lambda c: c["quantization_config"]["ignore"].append("Linear"), "as Linear is kept"),
        ("config.json", lambda c: c["quantization_config"]["ignore"].append("re:*mlp"), "is not valid"),
        ("config.json", lambda c: c.pop("quantization_config"), "has no quantization_config"),
        ("config.json", lambda c: c.update(rms_norm_eps=1.0), "config.json differs.*rms_norm_eps"),
    ],
)
def test_what_is_wrong_or_missing_is_named(source, tmp_path, file, spoil, message):
    output = shutil.copytree(source.with_name("nvfp4a16"), tmp_path / "output")
    with editing(output / file) as content:
        spoil(content)
    assert_fails(source, output, message)


@pytest.mark.parametrize(
    ("suffix", "message"),
    [("_zero_point", "is wrong"), ("_scale", "is wrong"), ("_shape", r"is said to be \[129, 128\]")],
)
def test_a_wrong_part_of_an_int4_weight_is_found(source, tmp_path, suffix, message):
    output = shutil.copytree(source.with_name("w4a16-asym"), tmp_path / "output")
    with editing(output / SHARD) as tensors:
        tensors[K + suffix].view(-1)[0] += 1
    assert_fails(source, output, f"{K} {message}")


@pytest.mark.parametrize("entry", ["model.layers.*.mlp", ".*down_proj"])
def test_a_pattern_among_the_modules_to_not_convert_is_followed(source, tmp_path, entry):
    output = shutil.copytree(source.with_name("fp8-block"), tmp_path / "output")
    with editing(output / "config.json") as config:
        config["quantization_config"]["modules_to_not_convert"].append(entry)
    assert_fails(source, output, "down_proj would load without its scales")


def test_nan_in_a_config_is_no_difference(source, tmp_path):
    source = shutil.copytree(source, tmp_path / "source")
    with editing(source / "config.json") as config:
        config["last_loss"] = float("nan")
    convert(source, tmp_path / "output")
    assert "verified" in command("verify", source, tmp_path / "output").out


def test_a_lost_file_is_warned_of(source, tmp_path):
    output = shutil.copytree(source.with_name("w8a8"), tmp_path / "output")
    (output / "generation_config.json").unlink()
    assert "generation_config.json differs" in command("verify", source, output).err


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_weights_with_outliers_zeros_and_tiny_values_pass(tmp_path, scheme, dtype):
    source = save("llama", tmp_path / "source", dtype=dtype)
    with editing(source / SHARD) as tensors:
        tensors[K] *= (2 ** (4 * torch.randn(128, 1) + 2 * torch.randn(128, 128)).clamp(max=12)).to(dtype)
        tensors[K][16:32] = torch.randn(16, 128) * 2 ** -torch.arange(116.0, 132)[:, None]
        tensors[K][:16] = tensors[V][:] = 0
    convert(source, tmp_path / "output", scheme)
    assert f"verified 14 weights in {scheme}" in command("verify", source, tmp_path / "output").out
