"""Any other array, JAX's among them, through DLPack.

DLPack lets a consumer order its stream after the producer's work, but not the reverse. So on a GPU the work
goes on the legacy default stream, and the call waits for it before the producer may see the results.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping
from ctypes import c_int, c_void_p
from typing import Any

from .._errors import ArgumentError, Error
from .._library import native
from .base import Array, Backend, Computed, Empty, Shape, Sight, is_narrow
from .ndarray import NUMPY

_VERSION = (1, 1)
_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY_FLAG, _COPIED_FLAG = 1, 2
_LEGACY_DEFAULT_STREAM = 1  # in DLPack and in CUDA
_READ_ONLY = "is read-only"
_COPIED = "is exported as a copy, so writes would be lost"

_NAMES = Computed(str)  # `empty` takes a type by its name


def _synchronize_default_stream(gpu: int) -> None:
    driver, device, context = ctypes.CDLL("libcuda.so.1"), c_int(), c_void_p()

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(driver, name)(*arguments):
            raise Error(f"{name} failed with CUDA error {status}", "PDLQ_ERROR_CUDA")

    call("cuDeviceGet", ctypes.byref(device), gpu)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    try:
        call("cuCtxPushCurrent_v2", context)
        try:
            call("cuStreamSynchronize", c_void_p(_LEGACY_DEFAULT_STREAM))
        finally:
            driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    finally:
        driver.cuDevicePrimaryCtxRelease_v2(device)


class _Producer(Backend):
    """Allocates through the array API. For a bare producer on the CPU, NumPy stands in."""

    has_strides = False
    needs_finish = True

    def __init__(self, namespace: Any, device: Any, gpu: int | None) -> None:
        self.library = getattr(namespace, "__name__", "DLPack")
        self.namespace, self.device, self.gpu = namespace, device, gpu

    def _dtype(self, name: str) -> Any:
        if self.namespace is None:
            raise ArgumentError("the input has no __array_namespace__ to allocate with on its GPU; pass out=")
        dtype = getattr(self.namespace, "uint8" if is_narrow(name) else name, None)
        if dtype is None:
            raise ArgumentError(f"dtype is {name}, which {self.library} lacks")
        return dtype

    def begin(self) -> tuple[int, Empty, Mapping[str, Any]]:
        if self.namespace is None and self.gpu is None:
            return NUMPY.begin()
        return 0 if self.gpu is None else _LEGACY_DEFAULT_STREAM, self.empty, _NAMES

    def empty(self, shape: Shape, strides: Shape, name: str) -> Array:
        dtype = self._dtype(name)
        # A library may serve a scalar from a shared constant, but not a reshaped vector.
        array = self.namespace.empty(shape or (1,), dtype=dtype, device=self.device)
        if not shape:
            array = self.namespace.reshape(array, ())
        seen, wanted = look(array), ("uint8" if is_narrow(name) else name, shape, self.gpu)
        fault = seen.write_obstacle if seen.write_obstacle in (_READ_ONLY, _COPIED) else seen.obstacle
        if (seen.dtype, seen.shape, seen.backend.gpu) != wanted:
            fault = f"is {seen.dtype} {seen.shape} from {seen.backend}, not {wanted[0]} {shape}"
        elif math.prod(shape) and any(
            n > 1 and a != b for n, a, b in zip(shape, seen.strides or strides, strides, strict=True)
        ):
            fault = f"has strides {seen.strides}, not {strides}"
        if fault:
            raise ArgumentError(f"a new array of {self.library} {fault}; pass out=")
        return array

    def full(self, count: int, value: float) -> Array:
        if self.gpu is None:
            return NUMPY.full(count, value)
        dtype = self._dtype("float32")
        return self.namespace.full((count,), value, dtype=dtype, device=self.device)

    def pin(self, array: Array) -> Any | None:
        # A plan could neither follow a GPU producer's stream nor rewrite immutable results.
        return array if self.gpu is None and look(array).write_obstacle is None else None

    def synchronize(self) -> None:
        if self.gpu is not None:
            _synchronize_default_stream(self.gpu)

    def finish(self, temporaries: list[Array]) -> None:
        self.synchronize()


def _export(array: Array) -> tuple[Any, int | None]:
    """The array's capsule, ready on our stream, and its GPU."""
    device_type, ordinal = array.__dlpack_device__()
    if device_type not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
        raise ArgumentError(f"is on DLPack device type {int(device_type)}; it must be on the CPU or CUDA")
    gpu = None if device_type in (_CPU, _CUDA_HOST) else int(ordinal)
    stream = None if gpu is None else _LEGACY_DEFAULT_STREAM
    try:
        return array.__dlpack__(stream=stream, max_version=_VERSION), gpu
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(stream=stream), gpu


def look(array: Array) -> Sight:
    """Looks at an array through its `__dlpack__`. The capsule stays unused, so that it calls the deleter."""
    try:
        capsule, gpu = _export(array)
    except (BufferError, RuntimeError, TypeError, AttributeError) as error:
        raise ArgumentError(f"cannot be exported through DLPack: {error}") from error
    address, dtype, shape, strides, item_bytes, flags = native.read_capsule(capsule)
    namespace = array.__array_namespace__() if hasattr(array, "__array_namespace__") else None
    backend = _Producer(namespace, getattr(array, "device", None), gpu)
    write_obstacle: str | None
    if flags and flags & _COPIED_FLAG:
        write_obstacle = _COPIED
    elif backend.library.startswith("jax"):
        write_obstacle = "is read-only, as every JAX array is"
    elif flags is None:
        write_obstacle = "is read-only: a DLPack producer before version 1.0 cannot say otherwise"
    else:
        write_obstacle = _READ_ONLY if flags & _READ_ONLY_FLAG else None
    obstacle = "is not aligned for its type" if address % item_bytes else None
    return Sight(capsule, backend, address, dtype, shape, strides, obstacle, write_obstacle)
