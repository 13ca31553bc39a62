"""Writes a safetensors file a tensor at a time, where the safetensors package needs them all in memory."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from .checkpoint import Header
from .transfer import pieces


@contextlib.contextmanager
def writing(
    path: Path, headers: dict[str, Header], checksums: dict[str, int]
) -> Iterator[Callable[[str, torch.Tensor], None]]:
    """Gives a function that stores a tensor, from any thread and in any order, and enters its checksum."""
    front, starts = _lay_out(headers)

    def put(name: str, tensor: torch.Tensor) -> None:
        assert (tuple(tensor.shape), tensor.nbytes) == (headers[name].shape, headers[name].nbytes), name
        position, checksum = len(front) + starts[name], 0
        for piece in pieces(tensor):
            _write_at(file.fileno(), piece, position, path)
            position, checksum = position + len(piece), checksum + _sum(piece)
        checksums[name] = checksum

    with path.open("wb", buffering=0) as file:
        _reserve(file.fileno(), len(front) + sum(header.nbytes for header in headers.values()))
        _write_at(file.fileno(), memoryview(front), 0, path)
        yield put
    assert checksums.keys() == headers.keys(), path


def is_intact(path: Path, checksums: dict[str, int]) -> bool:
    """A machine that went down may have lost any part of a file that had been written."""
    try:
        with safe_open(path, "pt") as file:
            return all(sum(map(_sum, pieces(file.get_tensor(n)))) == checksums[n] for n in checksums)
    except (SafetensorError, OSError):
        return False


def _lay_out(headers: dict[str, Header]) -> tuple[bytes, dict[str, int]]:
    """The front of the file, and where each tensor starts after it. Wide types go first, to be aligned."""
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    starts, end = {}, 0
    for name, header in sorted(headers.items(), key=lambda item: (-item[1].bits, item[0])):
        starts[name], end = end, end + header.nbytes
        entries[name] = {"dtype": header.dtype, "shape": header.shape, "data_offsets": [starts[name], end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, starts


def _reserve(descriptor: int, size: int) -> None:
    """Writes are quicker into blocks that the file already has. If this fails, they still work or tell why.

    Where a file system cannot reserve, `os.posix_fallocate` would write to every block instead.
    """
    ctypes.CDLL(None).fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size))


def _write_at(descriptor: int, data: memoryview, position: int, path: Path) -> None:
    try:
        while data:
            count = os.pwrite(descriptor, data, position)
            data, position = data[count:], position + count
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


def _sum(piece: memoryview) -> int:
    words = np.frombuffer(piece, np.uint64, len(piece) // 8)
    return int(words.sum()) + int.from_bytes(piece[words.nbytes :], "little")
