"""Loads libpdlquant.so, turns its statuses into exceptions, and keeps its contexts."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

from . import _abi
from ._errors import ArgumentError, Error


def _load() -> ctypes.CDLL:
    path = os.environ.get("PDLQ_LIBRARY") or str(Path(__file__).with_name("libpdlquant.so"))
    try:
        library = ctypes.CDLL(path)
        for name, (result, *parameters) in _abi.FUNCTIONS.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"cannot load {path}: {error}. Install pdlquant with pip, or set PDLQ_LIBRARY to a built library."
        ) from error
    return library


lib = _load()


def check(status: int) -> None:
    """Raises the failure that `status` reports, with this thread's message."""
    if status != _abi.PDLQ_OK:
        refused = status in (_abi.PDLQ_ERROR_INVALID_ARGUMENT, _abi.PDLQ_ERROR_UNSUPPORTED)
        message = lib.pdlq_last_error().decode(errors="replace")
        raise (ArgumentError if refused else Error)(message, lib.pdlq_status_name(status).decode())


@functools.cache
def context(gpu: int | None, threads: int) -> ctypes.c_void_p:
    """The process's context for a GPU ordinal, or for the CPU."""
    kind = _abi.PDLQ_DEVICE_CPU if gpu is None else _abi.PDLQ_DEVICE_CUDA
    options, handle = _abi.pdlq_context_options(kind, gpu or 0, threads), ctypes.c_void_p()
    check(lib.pdlq_context_create(options, ctypes.sizeof(options), handle))
    return handle


def device_count() -> int:
    """The number of CUDA devices: 0 with no driver, or in a build without CUDA."""
    count = ctypes.c_int32()
    check(lib.pdlq_device_count(count))
    return count.value


def version() -> str:
    """The version of the loaded library."""
    return str(lib.pdlq_version().decode())
