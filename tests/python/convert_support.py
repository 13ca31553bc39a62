"""Runs the `pdlquant` command in this process, and reads and edits the folders that it works on."""

import contextlib
import io
import json
from types import SimpleNamespace

import pytest

for _module in ("torch", "safetensors", "tqdm", "accelerate", "transformers"):
    pytest.importorskip(_module)

from safetensors.torch import load_file, save_file  # noqa: E402

import tiny_models  # noqa: E402
from pdlquant.__main__ import main  # noqa: E402

INDEX = "model.safetensors.index.json"
SCHEMES = list(tiny_models.ERRORS)


def command(*arguments):
    """Returns what it printed, as `out` and `err`."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        main(list(map(str, arguments)))
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue())


def convert(source, output, scheme="fp8-block", *options):
    return command("convert", source, output, "--scheme", scheme, *options)


def save(model_type, folder, max_shard_size="1GB", stacked=False, **sizes):
    """Writes a tiny model: as it is published, or with its experts `stacked` as transformers holds them."""
    model = tiny_models.build(model_type, **sizes)
    model.save_pretrained(folder, max_shard_size=max_shard_size, save_original_format=not stacked)
    return folder


def assert_loads_right(source, output, scheme, **options):
    if scheme != "fp8-block":
        pytest.importorskip("compressed_tensors")
    return tiny_models.assert_loads_right(source, output, scheme, **options)


def tensors_of(folder):
    return {name: t for shard in folder.glob("*.safetensors") for name, t in load_file(shard).items()}


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@contextlib.contextmanager
def editing(path):
    """Gives the content of a JSON file or a shard, and writes it back."""
    if path.suffix == ".json":
        content = json.loads(path.read_bytes())
        yield content
        path.write_text(json.dumps(content))
    else:
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
        yield tensors
        save_file(tensors, path, metadata={"format": "pt"})
