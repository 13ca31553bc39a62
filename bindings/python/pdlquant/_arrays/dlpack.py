"""Any other array, JAX's among them, through DLPack.

DLPack lets a consumer order its stream after the producer's work, but not the reverse. So on a GPU the work
goes on the legacy default stream, and the call waits for it before the producer may see the results.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any, NamedTuple

from .._errors import ArgumentError, Error
from .base import NARROW_FLOATS, Array, Buffer, Place, View
from .ndarray import NUMPY

_VERSION = (1, 1)
_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY, _IS_COPIED = 1, 2
_COPIED = "is exported as a copy, so writes would be lost"
_LEGACY_DEFAULT_STREAM = 1  # in DLPack and in CUDA
_SIZED_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_NARROW_TYPES = {  # by code, bits and lanes
    (10, 8, 1): "float8_e4m3fn",
    (12, 8, 1): "float8_e5m2",
    (14, 8, 1): "float8_e8m0fnu",
    (17, 4, 2): "float4_e2m1fn_x2",
}


class DLTensor(Structure):
    """dlpack.h's struct, with its device and type spelled out. DLManagedTensor starts with one."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class DLManagedTensorVersioned(Structure):
    """dlpack.h's struct. Only the fields before `flags` are the same in every major version."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("dl_tensor", DLTensor),
    )


# Prototypes of our own, since those on ctypes.pythonapi are shared with every other package.
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Export(NamedTuple):
    capsule: Any  # left unconsumed, so that its destructor calls the producer's deleter
    write_obstacle: str | None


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


class _Producer(Place):
    """Allocates through the array API. For a bare producer on the CPU, NumPy stands in."""

    has_strides = False

    def __init__(self, namespace: Any, device: Any, gpu: int | None) -> None:
        self.library = getattr(namespace, "__name__", "DLPack")
        self.namespace, self.device, self.gpu = namespace, device, gpu

    def _dtype(self, name: str) -> Any:
        if self.namespace is None:
            raise ArgumentError("the input has no __array_namespace__ to allocate with on its GPU; pass out=")
        dtype = getattr(self.namespace, "uint8" if name in NARROW_FLOATS else name, None)
        if dtype is None:
            raise ArgumentError(f"dtype is {name}, which {self.library} lacks")
        return dtype

    def empty(self, buffer: Buffer) -> tuple[Array, int]:
        if self.namespace is None and self.gpu is None:
            return NUMPY.empty(buffer)
        dtype = self._dtype(buffer.dtype)
        # A library may serve a scalar from a shared constant, but not a reshaped vector.
        array = self.namespace.empty(buffer.shape or (1,), dtype=dtype, device=self.device)
        if not buffer.shape:
            array = self.namespace.reshape(array, ())
        exported = view(array)
        if exported.owner.write_obstacle == _COPIED:
            raise ArgumentError(f"a new array of {self.library} {_COPIED}")
        return array, exported.address

    def full(self, count: int, value: float) -> Array:
        if self.gpu is None:
            return NUMPY.full(count, value)
        dtype = self._dtype("float32")
        return self.namespace.full((count,), value, dtype=dtype, device=self.device)

    def pin(self, view: View) -> Any | None:
        # A plan could neither follow a GPU producer's stream nor rewrite immutable results.
        return view.owner if self.gpu is None and view.owner.write_obstacle is None else None

    def write_obstacle(self, view: View) -> str | None:
        export: _Export = view.owner
        return export.write_obstacle

    def stream(self) -> int:
        return 0 if self.gpu is None else _LEGACY_DEFAULT_STREAM

    def synchronize(self) -> None:
        if self.gpu is not None:
            _synchronize_default_stream(self.gpu)

    def finish(self, temporaries: Sequence[Any]) -> None:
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


def _open(capsule: Any) -> tuple[DLTensor, str | None]:
    """The capsule's tensor, and why it must not be written."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        tensor = DLTensor.from_address(capsule_pointer(capsule, name))
        return tensor, "is read-only: a DLPack producer before version 1.0 cannot say otherwise"
    if name != b"dltensor_versioned":
        raise ArgumentError(f"exports a capsule named {name!r}; it must be an unused DLPack tensor")
    managed = DLManagedTensorVersioned.from_address(capsule_pointer(capsule, name))
    if managed.major != _VERSION[0]:
        raise ArgumentError(f"exports DLPack version {managed.major}; only version {_VERSION[0]} is known")
    if managed.flags & _IS_COPIED:
        return managed.dl_tensor, _COPIED
    return managed.dl_tensor, "is read-only" if managed.flags & _READ_ONLY else None


def _dtype_name(tensor: DLTensor) -> str:
    if tensor.lanes == 1 and tensor.code in _SIZED_TYPES:
        return f"{_SIZED_TYPES[tensor.code]}{tensor.bits}"
    key = (tensor.code, tensor.bits, tensor.lanes)
    return _NARROW_TYPES.get(key, f"DLPack type {key}")


def view(array: Array) -> View:
    """Views an array through its `__dlpack__`."""
    try:
        capsule, gpu = _export(array)
    except (BufferError, RuntimeError, TypeError, AttributeError) as error:
        raise ArgumentError(f"cannot be exported through DLPack: {error}") from error
    tensor, write_obstacle = _open(capsule)
    namespace = array.__array_namespace__() if hasattr(array, "__array_namespace__") else None
    place = _Producer(namespace, getattr(array, "device", None), gpu)
    if place.library.startswith("jax"):
        write_obstacle = "is read-only, as every JAX array is"
    address = (tensor.data or 0) + tensor.byte_offset
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    obstacle = "is not aligned for its type" if address % max(tensor.bits // 8, 1) else None
    return View(
        _Export(capsule, write_obstacle), place, address, _dtype_name(tensor), shape, strides, obstacle
    )
