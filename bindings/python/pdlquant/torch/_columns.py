"""The arguments of a group, which have one entry a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._errors import ArgumentError


def per_tensor(name: str, value: Any, count: int) -> Sequence[Any]:
    """A list as it is, or any other value once for each tensor."""
    if not isinstance(value, Sequence) or isinstance(value, str):
        return [value] * count
    if len(value) != count:
        raise ArgumentError(f"{name} has {len(value)} entries; it must have {count}, one a tensor")
    return value
