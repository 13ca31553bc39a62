"""The tensors in a model's shards: their headers, and their values."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from . import Refusal
from .files import Files
from .transfer import bytes_of

# How safetensors spells the types that are written.
SPELLINGS = {
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float32: "F32",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.int32: "I32",
    torch.int64: "I64",
}


@functools.cache
def _bits_of(dtype: str) -> int:
    return int(digits[0]) if (digits := re.search(r"\d+", dtype)) else 8


@dataclass(frozen=True)
class Header:
    shard: str
    dtype: str  # as safetensors spells it, such as "BF16" or "F8_E4M3"
    shape: tuple[int, ...]

    @property
    def bits(self) -> int:
        return _bits_of(self.dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.bits // 8


class Checkpoint:
    """Reads tensors by name. They are mapped, so they take memory only while they or their shard are held."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.headers: dict[str, Header] = {}
        self._held: dict[str, Any] = {}
        for shard in files.shards:
            if files.peek and not (files.folder / shard).exists():
                self.headers |= self._peek(files.peek, shard)
                continue
            file = self._open(shard)
            for name in file.keys():  # noqa: SIM118 (it is no dict)
                stored = file.get_slice(name)
                if name not in self.headers:
                    self.headers[name] = Header(shard, stored.get_dtype(), tuple(stored.get_shape()))
                elif not files.peek and not are_same(self.read(name), file.get_tensor(name)):
                    first = files.folder / self.headers[name].shard
                    raise Refusal(f"{first} and {shard} hold different tensors named {name}")

    def hold(self, shard: str) -> None:
        """Keeps this shard open for the reads to come, and lets go of the one before."""
        self._held = {shard: self._open(shard)}

    def read(self, name: str) -> torch.Tensor:
        shard = self.headers[name].shard
        tensor: torch.Tensor = (self._held.get(shard) or self._open(shard)).get_tensor(name)
        return tensor

    def read_shard(self, shard: str) -> dict[str, torch.Tensor]:
        self.hold(shard)
        return {name: self.read(name) for name, header in self.headers.items() if header.shard == shard}

    def _peek(self, peek: Callable[[str], Any], shard: str) -> dict[str, Header]:
        try:
            tensors = peek(shard).tensors
        except Exception as error:  # the hub's client raises many kinds
            raise Refusal(f"cannot read the header of {shard} on the hub: {error}") from None
        return {
            name: Header(shard, tensors[name].dtype, tuple(tensors[name].shape)) for name in sorted(tensors)
        }

    def _open(self, shard: str) -> Any:
        try:
            return safe_open(self.files.folder / shard, "pt")
        except (SafetensorError, OSError) as error:
            raise Refusal(f"cannot read {self.files.folder / shard}: {error}") from None


def are_same(a: torch.Tensor, b: torch.Tensor) -> bool:
    """In every bit, so that NaN equals itself."""
    return (a.dtype, a.shape) == (b.dtype, b.shape) and torch.equal(bytes_of(a), bytes_of(b))
