"""One call into the library: its arrays become addresses on one device, and stay alive until it is made.

C cannot see an array's type, extent or device, so those are checked here. The library checks all the rest.
"""

from __future__ import annotations

import ctypes
import math
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any

from . import _abi
from ._arrays import ITEM_BYTES, NUMPY, Array, Buffer, Place, Shape, View, row_stride, view_of
from ._errors import ArgumentError, float32
from ._forms import Segments
from ._keywords import Options
from ._library import check, context

FLOAT_TYPES = {
    "bfloat16": _abi.PDLQ_TYPE_BF16,
    "float16": _abi.PDLQ_TYPE_FP16,
    "float32": _abi.PDLQ_TYPE_FP32,
}
OPTIONS_SIZE = ctypes.sizeof(_abi.pdlq_call_options)


def dtypes_for(buffer: Buffer) -> tuple[str, ...]:
    """The types that may hold a buffer: its own, or raw bytes for one of bytes."""
    return (buffer.dtype, "uint8") if ITEM_BYTES[buffer.dtype] == 1 else (buffer.dtype,)


def expect_shape(name: str, view: View, shape: Shape) -> None:
    """Refuses any other shape."""
    if view.shape != shape:
        raise ArgumentError(f"{name} has shape {view.shape}; it must have shape {shape}")


def strides_fault(view: View) -> str:
    """Why C cannot address the view as rows."""
    return view.obstacle or f"has strides {view.strides} for shape {view.shape}, not evenly spaced rows"


class Call:
    """Collects descriptors, then runs them on their arrays' device and current stream."""

    settings: _abi.pdlq_call_options  # as the call was made

    def __init__(self) -> None:
        self.place: Place = NUMPY
        self.descriptors: list[Any] = []
        self.views: list[View] = []
        self.written: list[View] = []
        self.temporaries: list[Array] = []
        self.allocated = False
        self.workspace: Buffer | None = None

    def view(self, name: str, array: Array, dtypes: Collection[str]) -> View:
        """Views an array, which must have one of `dtypes` and lie with the call's first."""
        try:
            view = view_of(array)
        except ArgumentError as error:
            raise ArgumentError(f"{name} {error}") from error.__cause__
        if view.dtype not in dtypes:
            raise ArgumentError(f"{name} has dtype {view.dtype}; allowed: {', '.join(dtypes)}")
        place = view.place
        if not self.views:
            self.place = place
        elif place.gpu != self.place.gpu:
            raise ArgumentError(f"{name} is from {place}, but the call is on another device: {self.place}")
        elif place.gpu is not None and place.library != self.place.library:
            raise ArgumentError(f"{name} is from {place}, but the call follows the stream of {self.place}")
        self.views.append(view)
        return view

    def source(self, name: str, view: View, *, dense: bool = False) -> tuple[int, int]:
        """The address and row stride to read, of a copy if C cannot address the view."""
        stride = row_stride(view)
        if stride is None or (dense and stride):
            return self.copy(name, view), 0
        return view.address, stride

    def target(self, name: str, view: View, *, dense: bool = False) -> tuple[int, int]:
        """The address and row stride to write."""
        self.will_write(name, view)
        stride = row_stride(view)
        if stride is None:
            raise ArgumentError(f"{name} {strides_fault(view)}, so it cannot be written in place")
        if dense and stride:
            raise ArgumentError(f"{name} has strides {view.strides}; it must be contiguous")
        return view.address, stride

    def will_write(self, name: str, view: View) -> None:
        """Refuses an array that must not be written."""
        if obstacle := view.place.write_obstacle(view):
            raise ArgumentError(f"{name} {obstacle}")
        self.written.append(view)

    def copy(self, name: str, view: View) -> int:
        """The address of a contiguous copy."""
        copy = view.place.copy(view)
        if copy is None:
            raise ArgumentError(f"{name} {strides_fault(view)}; pass a contiguous copy")
        return self._temporary(name, copy, view.dtype)

    def _temporary(self, name: str, array: Array, dtype: str) -> int:
        self.temporaries.append(array)
        self.allocated = True
        return self.view(name, array, (dtype,)).address

    def allocate(self, place: Place, buffer: Buffer) -> tuple[Array, int]:
        """A new array and its address."""
        self.allocated = True
        return place.empty(buffer)

    def floats(self, name: str, value: Array, segments: Segments | None, *, write: bool = False) -> int:
        """The address of one float32, or of one for each segment. To read, a number will do."""
        count = segments.number if segments else 1
        if not write and not hasattr(value, "__dlpack__") and isinstance(value, numbers.Real):
            return self._temporary(name, self.place.full(count, float32(name, value)), "float32")
        view = self.view(name, value, ("float32",))
        if math.prod(view.shape) != count:
            raise ArgumentError(
                f"{name} has shape {view.shape}; it must hold {count} value{'s' * (count > 1)}"
            )
        return (self.target if write else self.source)(name, view, dense=True)[0]

    def segments(self, descriptor: Any, shape: Shape, keywords: Mapping[str, Any]) -> Segments | None:
        """Fills in the descriptor's offsets or counts."""
        segments = None
        for name in ("offsets", "counts"):
            if (sizes := keywords.get(name)) is None:
                continue
            if segments:
                raise ArgumentError("offsets and counts are both given; a tensor takes only one")
            view = self.view(name, sizes, ("int32",))
            if len(view.shape) != 1 or not view.shape[0]:
                raise ArgumentError(
                    f"{name} has shape {view.shape}; it must be a vector, one entry a segment"
                )
            segments = Segments(name, view.shape[0])
            if name == "counts" and (len(shape) < 3 or shape[0] != segments.number):
                raise ArgumentError(
                    f"counts has {segments.number} entries, so shape {shape} must be [that, T, K]"
                )
            setattr(descriptor, name, self.source(name, view, dense=True)[0])
            descriptor.segments = segments.number
        return segments

    def input(self, x: Array) -> tuple[_abi.pdlq_tensor, View]:
        """Adds a descriptor of the type and shape of `x`, with its leading dimensions flattened."""
        view = self.view("input", x, FLOAT_TYPES)
        shape = view.shape
        if not shape:
            raise ArgumentError("input has no dimensions; it must have at least one")
        tensor = _abi.pdlq_tensor()
        tensor.input_type, tensor.rows, tensor.cols = (
            FLOAT_TYPES[view.dtype],
            math.prod(shape[:-1]),
            shape[-1],
        )
        self.descriptors.append(tensor)
        return tensor, view

    def group(self, options: Options, struct: type[ctypes.Structure] = _abi.pdlq_tensor) -> tuple[Any, ...]:
        """The four arguments that every group function starts with."""
        count = len(self.descriptors)
        table = self.descriptors[0] if count == 1 else (struct * count)(*self.descriptors)
        return context(self.place.gpu, options.threads), table, count, ctypes.sizeof(struct)

    def run(
        self, function: Callable[..., int], group: tuple[Any, ...], options: Options, workspace_bytes: int = 0
    ) -> None:
        """Makes the call."""
        place, temporaries, workspace = self.place, self.temporaries, 0
        if workspace_bytes:
            self.workspace = Buffer.dense("int32", ((workspace_bytes + 3) // 4,))
            array, workspace = self.allocate(place, self.workspace)
            temporaries = [*temporaries, array]
        # The caller's promise cannot cover our copies, nor memory that an allocator has just recycled.
        flags = options.flags & ~_abi.PDLQ_FLAG_SKIP_SYNC if self.allocated else options.flags
        self.settings = _abi.pdlq_call_options(
            place.stream(), workspace, workspace_bytes, options.schedule, flags
        )
        status = function(*group, self.settings, OPTIONS_SIZE)
        place.finish(temporaries)
        check(status)
        for view in self.written:
            view.place.mark_written([view.owner])
