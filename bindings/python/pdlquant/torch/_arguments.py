"""A call's arguments: its tensors as an op takes them, and a group's lists, with one entry a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._errors import ArgumentError

SEQUENCES = (list, tuple)  # the Dynamo of torch 2.8 takes no union


def detached(name: str, tensor: Any) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"{name} is a {type(tensor).__name__}; an op takes only a torch tensor")
    return tensor.detach() if tensor.requires_grad else tensor


def optional(name: str, tensor: Any) -> Tensor | None:
    return None if tensor is None else detached(name, tensor)


def entries(value: Any) -> Sequence[Any]:
    return value if isinstance(value, SEQUENCES) else [value]


def per_tensor(name: str, value: Any, count: int) -> Sequence[Any]:
    """A list as it is, or any other value once for each tensor."""
    if not isinstance(value, Sequence) or isinstance(value, str):
        return [value] * count
    if len(value) != count:
        raise ArgumentError(f"{name} has {len(value)} entries; it must have {count}, one a tensor")
    return value
