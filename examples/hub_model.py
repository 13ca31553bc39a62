"""Finds the files of a Hugging Face safetensors model, and the linear weights in them."""

from __future__ import annotations

import json
import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

INDEX = "model.safetensors.index.json"

# Matrices that engines keep in 16 bits: embeddings, the output head and the routers of experts.
KEPT = re.compile(r"embed|relative_attention_bias|(^|\.)(wte|wpe|shared|lm_head|router|gate|\w+_gate)$")


def locate(model: str) -> Path:
    """The folder `model`, or else the downloaded copy of the model with that name."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    patterns = ["model*.safetensors", "*.json", "*.txt", "*.model", "*.jinja", "LICENSE*"]
    try:
        return Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as error:  # the hub's client raises many kinds
        raise ValueError(f"{model} is neither a folder nor a model that can be downloaded: {error}") from None


def shards(folder: Path) -> list[Path]:
    """The files that the model's index names, or every safetensors file if it has no index."""
    if (folder / INDEX).exists():
        names = set(json.loads((folder / INDEX).read_text())["weight_map"].values())
        return sorted(folder / Path(name).name for name in names)
    if found := sorted(folder.glob("*.safetensors")):
        return found
    raise ValueError(f"{folder} holds no .safetensors file")


def load(shard: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(shard)
    except SafetensorError as error:
        raise ValueError(f"{shard}: {error}") from None


def linear_weights(tensors: dict[str, torch.Tensor], skip: str | None) -> dict[str, torch.Tensor]:
    """The weights to quantize. A checkpoint records no module types, so names and shapes decide."""

    def is_linear(name: str, tensor: torch.Tensor) -> bool:
        module, _, role = name.rpartition(".")
        kept = KEPT.search(module) or (skip and re.search(skip, module))
        floating = tensor.dtype in (torch.bfloat16, torch.float16, torch.float32)
        return role == "weight" and tensor.ndim == 2 and floating and not kept

    return {name: tensor for name, tensor in tensors.items() if is_linear(name, tensor)}
