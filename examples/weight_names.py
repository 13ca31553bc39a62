"""Picks by name the weights that the examples measure. Names are not enough to write a checkpoint."""

from __future__ import annotations

import re

import torch

# Matrices that engines keep in 16 bits: embeddings, the output head and the routers of experts.
KEPT = re.compile(r"embed|relative_attention_bias|(^|\.)(wte|wpe|shared|lm_head|router|gate|\w+_gate)$")


def linear_weights(tensors: dict[str, torch.Tensor], skip: str | None) -> dict[str, torch.Tensor]:
    """The weights to quantize. A checkpoint records no module types, so names and shapes decide."""

    def is_linear(name: str, tensor: torch.Tensor) -> bool:
        module, _, role = name.rpartition(".")
        kept = KEPT.search(module) or (skip and re.search(skip, module))
        floating = tensor.dtype in (torch.bfloat16, torch.float16, torch.float32)
        return role == "weight" and tensor.ndim == 2 and floating and not kept

    return {name: tensor for name, tensor in tensors.items() if is_linear(name, tensor)}
