"""Threads that take a weight each, so that reading, quantizing and writing overlap."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

_MOST = 8  # each holds a weight in memory, and more would only queue for the file


@contextlib.contextmanager
def workers(device: str) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` on as many as torch has threads, which OMP_NUM_THREADS sets. On leaving, none is at work."""
    threads = torch.get_num_threads()
    if threads == 1 and device == "cpu":  # a lone worker would only take turns with its caller
        yield map
        return
    pool = ThreadPoolExecutor(min(threads, _MOST), initializer=_begin, initargs=(device, itertools.count()))
    torch.set_num_threads(1)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def library_threads(device: str) -> int:
    """For a worker's calls. On a GPU the library takes no number."""
    return 1 if device == "cpu" else 0


def _begin(device: str, numbers: Iterator[int]) -> None:
    if device != "cpu":
        stream = _stream(device, next(numbers))
        torch.cuda.set_device(stream.device)
        torch.cuda.set_stream(stream)


@functools.cache
def _stream(device: str, worker: int) -> torch.cuda.Stream:
    """With its own, a worker waits only for its own copies. It is kept, as torch caches memory by stream."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
