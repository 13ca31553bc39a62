"""NumPy arrays, and CuPy's, which have the same interface."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import ArgumentError
from .base import ITEM_BYTES, NARROW_FLOATS, Array, Buffer, Place, View


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """The type that holds `name`."""
    if name != "bfloat16":
        return np.dtype("uint8" if name in NARROW_FLOATS else name)
    try:
        bfloat16: type[np.generic] = importlib.import_module("ml_dtypes").bfloat16
    except ImportError:
        raise ArgumentError("dtype is bfloat16, which NumPy has only with the ml_dtypes package") from None
    return np.dtype(bfloat16)


@functools.cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy builds it anew each time, in several microseconds


def _view(array: Array, place: Place, address: int) -> View:
    size, strides, obstacle = array.itemsize or 1, None, None
    if not array.flags.c_contiguous:
        strides = tuple(stride // size for stride in array.strides)
    if not array.dtype.isnative:
        obstacle = "is not in native byte order"
    elif address % size or (strides and any(stride % size for stride in array.strides)):
        obstacle = "is not aligned for its type"
    return View(array, place, address, _dtype_name(array.dtype), array.shape, strides, obstacle)


class _NumPy(Place):
    library = "NumPy"
    module: Any = np

    def current(self) -> contextlib.AbstractContextManager[Any]:
        """A scope in which new arrays land on this device."""
        return contextlib.nullcontext()

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def empty(self, buffer: Buffer) -> tuple[Array, int]:
        with self.current():
            array = self.module.empty(buffer.size, numpy_dtype(buffer.dtype))
        shaped = array.reshape(buffer.shape) if buffer.contiguous else self.as_strided(array, buffer)
        return shaped, self.address(array)

    def as_strided(self, flat: Array, buffer: Buffer) -> Array:
        if not buffer.size:
            return flat.reshape(buffer.shape)
        strides = tuple(stride * ITEM_BYTES[buffer.dtype] for stride in buffer.strides)
        memory = flat if self.gpu is None else flat.data
        return self.module.ndarray(buffer.shape, flat.dtype, memory, strides=strides)

    def full(self, count: int, value: float) -> Array:
        with self.current():
            return self.module.full(count, value, np.float32)

    def copy(self, view: View) -> Array | None:
        dtype = view.owner.dtype
        with self.current():
            return view.owner.astype(dtype if dtype.isnative else dtype.newbyteorder(), order="C")

    def write_obstacle(self, view: View) -> str | None:
        return None if self.gpu is not None or view.owner.flags.writeable else "is read-only"


class _CuPy(_NumPy):
    library = "CuPy"

    def __init__(self, gpu: int) -> None:
        self.gpu, self.module = gpu, sys.modules["cupy"]
        self._captured: list[Any] = []

    def current(self) -> Any:
        return self.module.cuda.Device(self.gpu)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def copy(self, view: View) -> Array | None:
        # A kernel that loads misaligned values faults, CuPy's included.
        return None if view.obstacle else super().copy(view)

    def stream(self) -> int:
        return int(self.module.cuda.get_current_stream(self.gpu).ptr)

    def synchronize(self) -> None:
        with self.current():
            self.module.cuda.get_current_stream().synchronize()

    def finish(self, temporaries: Sequence[Any]) -> None:
        # CuPy's pool follows stream order, but would hand out memory that a graph still uses on replay.
        if temporaries and self.stream() and self.module.cuda.get_current_stream(self.gpu).is_capturing():
            self._captured.extend(temporaries)


NUMPY = _NumPy()
_cupy_place = functools.cache(_CuPy)


def view_numpy(array: Array) -> View:
    """Views a NumPy array."""
    return _view(array, NUMPY, array.ctypes.data)


def view_cupy(array: Array) -> View:
    """Views a CuPy array."""
    return _view(array, _cupy_place(array.device.id), array.data.ptr)
