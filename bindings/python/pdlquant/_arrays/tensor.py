"""torch tensors. Their allocator follows stream order and graph capture, so temporaries need no care."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from .._errors import ArgumentError
from .base import ITEM_BYTES, Array, Buffer, Place, View

# A torch too old to have a narrow float holds it as bytes.
DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name, torch.uint8) for name in ITEM_BYTES}
_NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in DTYPES.values()}

# The public spelling builds a Stream object, which takes longer than the launch.
_current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)


class _Torch(Place):
    library = "torch"

    def __init__(self, device: torch.device) -> None:
        if device.type != "cpu" and (device.type != "cuda" or torch.version.hip):
            raise ArgumentError(f"is on device {device}; it must be on the CPU or an NVIDIA GPU")
        self.device = device
        self.gpu = None if device.type == "cpu" else device.index

    def empty(self, buffer: Buffer) -> tuple[Array, int]:
        # empty_strided parses its arguments in half the time of empty.
        array = torch.empty_strided(
            buffer.shape, buffer.strides, dtype=DTYPES[buffer.dtype], device=self.device
        )
        return array, array.data_ptr()

    def as_strided(self, flat: Array, buffer: Buffer) -> Array:
        return flat.as_strided(buffer.shape, buffer.strides)

    def full(self, count: int, value: float) -> Array:
        return torch.full((count,), value, dtype=torch.float32, device=self.device)

    def copy(self, view: View) -> Array | None:
        source = view.owner.detach()
        if ITEM_BYTES[view.dtype] == 1:  # the narrow floats lack strided copies
            return source.view(torch.uint8).contiguous().view(source.dtype)
        return source.clone(memory_format=torch.contiguous_format)

    def pin(self, view: View) -> Any | None:
        return view.owner.detach()  # assigning to a parameter's .data would free the storage

    def has_moved(self, pin: Any, address: int) -> bool:
        return bool(pin.data_ptr() != address)

    def write_obstacle(self, view: View) -> str | None:
        if view.owner.requires_grad and torch.is_grad_enabled():
            return "requires grad, and autograd cannot follow the write; detach it, or use torch.no_grad()"
        return None

    def mark_written(self, arrays: Sequence[Array]) -> None:
        for array in arrays:
            torch.autograd.graph.increment_version(array)

    def stream(self) -> int:
        return 0 if self.gpu is None else _current_stream(self.gpu)

    def synchronize(self) -> None:
        if self.gpu is not None:
            torch.cuda.current_stream(self.gpu).synchronize()


_place = functools.cache(_Torch)


def _has_storage(tensor: torch.Tensor, address: int) -> bool:
    """In a storage that has been freed, the address is the offset from null."""
    offset = tensor.storage_offset()
    return address > (offset and offset * tensor.element_size())


def _view(tensor: torch.Tensor) -> View:
    place = _place(tensor.device)
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise ArgumentError("is a sparse or nested tensor; it must be strided")
    try:
        address = tensor.data_ptr()
    except RuntimeError as error:
        raise ArgumentError(f"has no memory of its own: {error}") from None
    if tensor.numel() and not _has_storage(tensor, address):
        raise ArgumentError("has no memory of its own: its storage has been freed")
    dtype, obstacle = tensor.dtype, None
    if tensor.is_neg():
        obstacle = "has its negative bit set"
    elif address % dtype.itemsize:
        obstacle = "is not aligned for its type"
    name = _NAMES.get(dtype) or str(dtype).removeprefix("torch.")
    strides = None if tensor.is_contiguous() else tensor.stride()
    return View(tensor, place, address, name, tuple(tensor.shape), strides, obstacle)


def pair_maker(like: torch.Tensor, first: Buffer, second: Buffer) -> Callable[[], tuple[Array, Array]]:
    """Allocates two buffers, which the caller will write in full, on the device of `like`."""
    place = _place(like.device)
    one, other = ((buffer.shape, buffer.strides, DTYPES[buffer.dtype]) for buffer in (first, second))

    def anywhere() -> tuple[Array, Array]:
        return place.empty(first)[0], place.empty(second)[0]

    try:  # Inductor's allocator skips the dispatcher, but knows only the current GPU.
        allocate = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
        current_gpu = torch._C._cuda_getDevice
    except AttributeError:
        return anywhere

    def on_gpu() -> tuple[Array, Array]:
        return (allocate(*one), allocate(*other)) if current_gpu() == place.gpu else anywhere()

    return on_gpu if like.is_cuda else anywhere


def signature(tensor: torch.Tensor) -> Hashable:
    """All that a view and the right to write depend on, with only the alignment of the address."""
    address = tensor.data_ptr()
    return (
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
        tensor.device,
        address % 4,
        _has_storage(tensor, address),
        tensor.is_neg(),
        tensor.requires_grad,
    )


def reader(cls: type[torch.Tensor]) -> Callable[[Array], View]:
    """The function that views tensors of a class."""
    if cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise ArgumentError(
            f"is a {cls.__name__}, whose values are not in its own memory; "
            "pass the plain tensor inside it, or use pdlquant.torch when tracing"
        )
    return _view
