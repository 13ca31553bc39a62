"""NumPy arrays, and CuPy's, which have the same interface."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._errors import ArgumentError
from .base import Array, Backend, Computed, Empty, Shape, Sight, is_narrow


def _dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype("uint8" if is_narrow(name) else name)
    try:
        bfloat16: type[np.generic] = importlib.import_module("ml_dtypes").bfloat16
    except ImportError:
        raise ArgumentError("dtype is bfloat16, which NumPy has only with the ml_dtypes package") from None
    return np.dtype(bfloat16)


_DTYPES = Computed(_dtype)
_NAMES = Computed(lambda dtype: dtype.name)  # NumPy builds it anew each time, in several microseconds


def _look(array: Array, backend: Backend, address: int, write_obstacle: str | None) -> Sight:
    size, strides, obstacle = array.itemsize or 1, None, None
    if not array.flags.c_contiguous:
        strides = tuple(stride // size for stride in array.strides)
    if not array.dtype.isnative:
        obstacle = "is not in native byte order"
    elif address % size or (strides and any(stride % size for stride in array.strides)):
        obstacle = "is not aligned for its type"
    return Sight(array, backend, address, _NAMES[array.dtype], array.shape, strides, obstacle, write_obstacle)


class _NumPy(Backend):
    library = "NumPy"
    module: Any = np

    def current(self) -> contextlib.AbstractContextManager[Any]:
        """A scope in which new arrays land on this device."""
        return contextlib.nullcontext()

    def stream(self) -> int:
        return 0

    def begin(self) -> tuple[int, Empty, Mapping[str, Any]]:
        return self.stream(), self.empty, _DTYPES

    def empty(self, shape: Shape, strides: Shape, dtype: Any) -> Array:
        with self.current():
            flat = self.module.empty(math.prod(shape), dtype)
        return flat.reshape(shape) if strides[-1:] in ((), (1,)) else self.strided(flat, shape, strides, 0)

    def strided(self, flat: Array, shape: Shape, strides: Shape, start: int) -> Array:
        if 0 in shape:
            return flat.reshape(-1)[:0].reshape(shape)
        flat = flat.reshape(-1)[start:]
        memory = flat if self.gpu is None else flat.data
        return self.module.ndarray(
            shape, flat.dtype, memory, strides=tuple(s * flat.itemsize for s in strides)
        )

    def full(self, count: int, value: float) -> Array:
        with self.current():
            return self.module.full(count, value, np.float32)

    def copy(self, array: Array) -> Array | None:
        with self.current():
            return array.astype(
                array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), order="C"
            )

    def widen(self, scales: Array) -> Array:
        with self.current():
            return super().widen(scales)


class _CuPy(_NumPy):
    library = "CuPy"
    needs_finish = True

    def __init__(self, gpu: int) -> None:
        self.gpu, self.module = gpu, sys.modules["cupy"]
        self._captured: list[Array] = []

    def current(self) -> Any:
        return self.module.cuda.Device(self.gpu)

    def stream(self) -> int:
        return int(self.module.cuda.get_current_stream(self.gpu).ptr)

    def finish(self, temporaries: list[Array]) -> None:
        # CuPy's pool follows stream order, but would hand out memory that a graph still uses on replay.
        if temporaries and self.stream() and self.module.cuda.get_current_stream(self.gpu).is_capturing():
            self._captured.extend(temporaries)

    def synchronize(self) -> None:
        with self.current():
            self.module.cuda.get_current_stream().synchronize()

    def copy(self, array: Array) -> Array | None:
        # A kernel that loads misaligned values faults, CuPy's included.
        return None if look_at_cupy(array).obstacle else super().copy(array)


NUMPY = _NumPy()
_cupy_on = functools.cache(_CuPy)


def look_at_numpy(array: Array) -> Sight:
    """Looks at a NumPy array."""
    return _look(array, NUMPY, array.ctypes.data, None if array.flags.writeable else "is read-only")


def look_at_cupy(array: Array) -> Sight:
    """Looks at a CuPy array."""
    return _look(array, _cupy_on(array.device.id), array.data.ptr, None)
