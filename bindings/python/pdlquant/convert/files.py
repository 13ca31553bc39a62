"""Finds a model's files, in a folder or on the hub, and says which of them hold its weights."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from . import Refusal

CONFIG = "config.json"
SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"

_WEIGHTS = re.compile(
    r"\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|ot|gguf|onnx|onnx_data|tflite)(\.index\.json)?$"
)
_NUMBERED = re.compile(r"(.*-)(\d+)(-of-(\d+)\.safetensors)")


@dataclass(frozen=True)
class Files:
    """A model's files, by their paths within `folder`."""

    folder: Path
    config: dict[str, Any]  # empty if there is no config.json
    shards: list[str]
    index: str  # the name under which a loader looks for the index
    globbed: bool  # whether nothing but their endings says that the shards are the model's
    others: list[str]  # tokenizers, code and the like
    left_out: list[str]  # weights that are not the model's shards, and the subfolders that hold such
    peek: Callable[[str], Any] | None = None  # gives the metadata of a shard that was not downloaded

    def unlisted_shards(self) -> list[str]:
        """Files that are numbered as part of the same set as the shards, and are not among them."""
        sets = {match.group(1, 3) for match in map(_NUMBERED.fullmatch, self.shards) if match}
        others = filter(None, map(_NUMBERED.fullmatch, self.left_out))
        return [match[0] for match in others if match.group(1, 3) in sets]


def locate(model: str, *, headers_only: bool = False) -> Files:
    """The files of the folder `model`, or else of the model with that name, downloading what is needed."""
    if Path(model).is_dir():
        return _in_folder(Path(model))
    if Path(model).is_file():
        raise Refusal(f"{model} is a file. Name the folder that holds the model's {CONFIG} and weights")
    import huggingface_hub as hub
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(model)
    except ValueError:
        raise Refusal(f"{model} is neither a folder nor a name that a model on the hub could have") from None
    try:
        folder = Path(hub.hf_hub_download(model, CONFIG)).parent  # which is named after its commit
        if hub.is_offline_mode():
            return _in_folder(folder)
        fetch = functools.partial(hub.hf_hub_download, model, revision=folder.name)
        files = _sort(folder, hub.list_repo_files(model, revision=folder.name), fetch)
        if headers_only:
            peek = functools.partial(hub.parse_safetensors_file_metadata, model, revision=folder.name)
            return replace(files, peek=peek)
        for name in files.shards + files.others:
            fetch(name)
        return files
    except Refusal:
        raise
    except Exception as error:  # the hub's client raises many kinds
        raise Refusal(f"{model} is neither a folder nor a model that can be downloaded: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise Refusal(f"{path} must hold a JSON object")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    path.write_text(text, encoding="utf-8", errors="backslashreplace")  # as JSON spells a lone surrogate


def _in_folder(folder: Path) -> Files:
    return _sort(folder, _walk(folder), fetch=lambda _: None)


def _walk(folder: Path, within: str = "") -> list[str]:
    """Every file. A subfolder that is hidden, or is a link, stands for itself."""
    names = []
    for path in folder.iterdir():
        if not path.is_dir():
            names.append(within + path.name)
        elif path.name.startswith(".") or path.is_symlink():
            names.append(f"{within}{path.name}/")
        else:
            names += _walk(path, f"{within}{path.name}/")
    return names


def _sort(folder: Path, names: list[str], fetch: Callable[[str], object]) -> Files:
    """Chooses among `names` as transformers does. `fetch` brings an index into the folder."""
    config = read_json(folder / CONFIG) if CONFIG in names else {}

    entry = config.get("transformers_weights") or next((n for n in (SINGLE, INDEX) if n in names), None)
    index = INDEX
    if entry is None:
        shards = _glob_shards(folder, names)
    elif (entry := _inside(entry, folder / CONFIG)).endswith(".json"):
        fetch(entry)
        index, shards = entry, _indexed_shards(folder / entry)
    else:
        shards = [entry]

    rest = set(names) - {CONFIG, index, *shards}
    left_out = {_top(name) for name in rest if _is_left_out(name)}
    others = sorted(name for name in rest if _top(name) not in left_out)
    return Files(folder, config, shards, index, entry is None, others, sorted(left_out))


def _top(name: str) -> str:
    """A file's own name, or that of its subfolder with a slash."""
    return "".join(name.partition("/")[:2])


def _is_left_out(name: str) -> bool:
    is_adapter = name.startswith("adapter_") and not name.endswith(".py")
    return is_adapter or name.startswith(".") or name.endswith("/") or bool(_WEIGHTS.search(name))


def _inside(name: object, named_in: Path) -> str:
    """Judges the name alone, since the hub's cache is made of links."""
    if not isinstance(name, str) or (path := PurePosixPath(name)).is_absolute() or ".." in path.parts:
        raise Refusal(f"{named_in} names {name!r}, which is not a file inside the model's folder")
    if not name.endswith((".safetensors", ".index.json")):
        raise Refusal(f"{named_in} names {name!r}, which is not a .safetensors file")
    return str(path)


def _indexed_shards(index: Path) -> list[str]:
    """Like a loader, this takes only the files from an index, and the tensors from the files."""
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise Refusal(f'{index} has no "weight_map" from tensors to files')
    return sorted({_inside(name, index) for name in weight_map.values()})


def _glob_shards(folder: Path, names: list[str]) -> list[str]:
    """Without an index, vLLM and SGLang read every safetensors file."""
    shards = sorted(n for n in names if re.fullmatch(r"(?!\.|adapter_)[^/]*\.safetensors", n))
    if not shards:
        raise Refusal(f"{folder} holds no .safetensors file of a model")
    for match in filter(None, map(_NUMBERED.fullmatch, shards)):
        start, number, end, count = match.groups()
        for other in range(1, int(count) + 1):
            if (name := f"{start}{other:0{len(number)}}{end}") not in shards:
                raise Refusal(f"{folder} has no index, and lacks the shard {name}")
    return shards
