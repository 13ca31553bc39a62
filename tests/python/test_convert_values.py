"""What `pdlquant convert` makes of odd values and mixed types: it is right, or it says what is wrong."""

import shutil

import pytest

from convert_support import SCHEMES, command, convert, editing, save, tensors_of, tiny_models

torch = pytest.importorskip("torch")

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
SHARD, WEIGHT = "model.safetensors", "model.layers.0.self_attn.o_proj.weight"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return save("llama", tmp_path_factory.mktemp("clean") / "source", dtype=F32, num_hidden_layers=1)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def model(clean, tmp_path):
    """Makes a folder with tensors of one type, these entries in its config, and WEIGHT up to `largest`."""

    def make(stored, largest=None, **entries):
        source = shutil.copytree(clean, tmp_path / "source")
        with editing(source / SHARD) as tensors, editing(source / "config.json") as config:
            if largest is not None:
                tensors[WEIGHT] = tensors[WEIGHT] / tensors[WEIGHT].abs().max() * largest
            tensors |= {name: tensor.to(stored) for name, tensor in tensors.items()}
            config |= {"dtype": name_of(stored), **entries}
        return source

    return make


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def warnings_of(source, output, scheme):
    """Those about values, which both commands must give alike."""
    printed = convert(source, output, scheme), command("verify", source, output)
    converting, verifying = (
        [line for line in each.err.splitlines() if line.startswith("warning") and "only with" not in line]
        for each in printed
    )
    assert converting == verifying
    return "\n".join(converting)


def loaded(output):
    """WEIGHT, by each of transformers' two ways to load."""
    pytest.importorskip("compressed_tensors")
    loaders = tiny_models.load_dequantized, tiny_models.load_quantized
    return [loader(output)[0][WEIGHT].double() for loader in loaders]


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("model.norm.weight", torch.nan, "NaN in model.norm.weight"),
        ("lm_head.weight", -torch.inf, "the largest float16, in lm_head.weight"),
        ("model.embed_tokens.weight", 1e5, "the largest float16, in model.embed_tokens.weight"),
        ("model.mask", torch.nan, "NaN in model.mask"),
        ("model.mask", -torch.inf, ""),
    ],
)
@pytest.mark.parametrize("model_type", ["llama", "novel"])
def test_a_kept_tensor_that_is_not_finite_is_copied_and_named_unless_it_is_a_mask(
    model, output, model_type, name, value, warning
):
    source = model(F32, dtype="float16", model_type=model_type)
    with editing(source / SHARD) as tensors:
        tensors.setdefault(name, torch.zeros((), dtype=torch.float64)).view(-1)[-1] = value

    printed = warnings_of(source, output, "w8a8")

    assert warning in printed if warning else name not in printed
    torch.testing.assert_close(tensors_of(output)[name], tensors[name], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("stored", "entries", "dtype"),
    [
        (F32, {"dtype": "bfloat16"}, BF16),
        (F32, {"dtype": None, "torch_dtype": "float16"}, F16),
        (BF16, {"dtype": "float16", "torch_dtype": "bfloat16"}, F16),
        (F16, {"dtype": "bfloat16"}, BF16),
        (BF16, {"dtype": "float32"}, F32),
        (F16, {"dtype": None}, F16),
    ],
    ids=str,
)
def test_int4_scales_have_the_type_that_the_loader_gives_the_model(model, output, stored, entries, dtype):
    source = model(stored, **entries)

    assert not warnings_of(source, output, "w4a16")

    written = tensors_of(output)
    nibbles = written[f"{WEIGHT}_packed"][..., None] >> torch.arange(0, 32, 4) & 15
    meant = (nibbles.flatten(1) - 8) * written[f"{WEIGHT}_scale"].double()
    assert all(torch.equal(weight, meant.to(dtype).double()) for weight in loaded(output))
    assert written[f"{WEIGHT}_scale"].dtype == dtype


def test_a_loader_does_not_take_the_type_of_a_scale_for_the_models(tmp_path, output):
    """Where the config names none, it takes that of the first tensor, which in T5 is a quantized one's."""
    pytest.importorskip("compressed_tensors")
    source = save("t5", tmp_path / "source")
    with editing(source / "config.json") as config:
        del config["dtype"]
    convert(source, output, "w8a8")
    assert tiny_models.load(output)[0].config.dtype == BF16


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("dtype", "largest"), [(BF16, 0), (BF16, 1e-36), (BF16, 1e30), (F16, 2e4)], ids=str)
def test_an_extreme_weight_loads_right(model, output, scheme, dtype, largest):
    source = model(dtype, largest)

    assert not warnings_of(source, output, scheme)

    assert all(tensor.float().isfinite().all() for tensor in tensors_of(output).values())
    exact = tensors_of(source)[WEIGHT].double()
    for weight in loaded(output):
        assert (weight - exact).norm() <= 1.5 * tiny_models.ERRORS[scheme] * exact.norm()


@pytest.mark.parametrize(
    ("scheme", "dtype", "largest"),
    [
        ("w4a16", F16, 1e-7),
        ("w4a16-asym", F16, 1e-7),
        ("fp8-dynamic", F16, 1e-5),
        ("w8a8", F16, 2e-6),
        ("nvfp4a16", F32, 1e-42),
        ("mxfp4a16", F32, 1e-42),
    ],
    ids=str,
)
def test_a_weight_whose_scales_vanish_is_named(model, output, scheme, dtype, largest):
    assert f"an error of over 25% in {WEIGHT}" in warnings_of(model(dtype, largest), output, scheme)


@pytest.mark.parametrize(
    ("scheme", "stored", "dtype", "largest"),
    [
        *((scheme, F32, F16, 1e5) for scheme in SCHEMES),
        *((scheme, F16, F16, 65504) for scheme in ("fp8-block", "w4a16-asym", "mxfp4a16")),
        *((scheme, BF16, BF16, 3.38e38) for scheme in ("fp8-block", "w4a16-asym")),
    ],
    ids=str,
)
def test_a_weight_that_is_too_large_for_the_models_type_is_refused(
    model, output, scheme, stored, dtype, largest
):
    source = model(stored, largest, dtype=name_of(dtype))
    with pytest.raises(
        SystemExit, match=f"{WEIGHT} has values .* too large for {scheme} in {name_of(dtype)}"
    ):
        convert(source, output, scheme)
    assert not output.exists()


def test_an_infinite_global_scale_does_not_verify(model, output):
    convert(source := model(BF16, 1e-36), output, "nvfp4a16")
    with editing(output / SHARD) as tensors:
        tensors[f"{WEIGHT}_global_scale"].fill_(torch.inf)
    with pytest.raises(SystemExit, match=f"the global scale of {WEIGHT} is not that of their values"):
        command("verify", source, output)
