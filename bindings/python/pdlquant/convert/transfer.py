"""Moves a tensor's bytes to and from a GPU through a small pinned buffer, which torch keeps for reuse.

To pin a whole weight would take longer than to copy it.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch

_PIECE = 1 << 23  # bytes


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1).view(torch.uint8)


def upload(tensor: torch.Tensor, device: str) -> torch.Tensor:
    if device == "cpu":
        return tensor
    result, buffer = torch.empty(tensor.shape, dtype=tensor.dtype, device=device), _buffer()
    for there, here in zip(*(torch.split(bytes_of(each), _PIECE) for each in (result, tensor)), strict=True):
        there.copy_(buffer[: len(here)].copy_(here))
    return result


def pieces(tensor: torch.Tensor) -> Iterator[memoryview]:
    """The tensor's bytes on the CPU. Each piece is good until the next is asked for."""
    if tensor.is_cpu:
        whole = bytes_of(tensor).numpy().data
        return (whole[start : start + _PIECE] for start in range(0, len(whole), _PIECE))
    buffer = _buffer()
    return (buffer[: len(piece)].copy_(piece).numpy().data for piece in torch.split(bytes_of(tensor), _PIECE))


def _buffer() -> torch.Tensor:
    return torch.empty(_PIECE, dtype=torch.uint8, pin_memory=True)
