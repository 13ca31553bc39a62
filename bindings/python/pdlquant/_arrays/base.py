"""What the binding needs from an array library: to look at an array, and to make one beside it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Array = Any
Shape = tuple[int, ...]

# The types that the binding allocates, under torch's names. Other libraries hold the narrow floats as uint8.
NARROW_FLOATS = ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn_x2")
ITEM_BYTES = {
    **dict.fromkeys(("float32", "int32"), 4),
    **dict.fromkeys(("float16", "bfloat16"), 2),
    **dict.fromkeys(("uint8", "int8", *NARROW_FLOATS), 1),
}


def dense_strides(shape: Shape) -> Shape:
    """The strides of a contiguous array, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, slots=True)
class Buffer:
    """An output's form. `size` counts all its elements, with any padding that the shape leaves out."""

    dtype: str
    shape: Shape
    strides: Shape
    size: int
    contiguous: bool
    hides_padding: bool = False

    @staticmethod
    def dense(dtype: str, shape: Shape) -> Buffer:
        return Buffer(dtype, shape, dense_strides(shape), math.prod(shape), contiguous=True)


@dataclass(slots=True)
class View:
    """An array as C sees it. The address holds for as long as `owner` lives."""

    owner: Any
    place: Place
    address: int
    dtype: str
    shape: Shape
    strides: Shape | None  # in elements; None: contiguous
    obstacle: str | None  # why the bytes are not the values, whatever the strides


def row_stride(view: View) -> int | None:
    """The elements from one row to the next, 0 if dense, or None where no one stride describes the rows."""
    if view.obstacle is not None:
        return None
    if view.strides is None or 0 in view.shape or not view.shape:
        return 0
    width = view.shape[-1]
    if width > 1 and view.strides[-1] != 1:
        return None
    axes = [axis for axis in zip(view.shape[:-1], view.strides[:-1], strict=True) if axis[0] > 1]
    if not axes:
        return 0
    stride = expected = axes[-1][1]
    for extent, step in reversed(axes):
        if step != expected:
            return None
        expected *= extent
    if stride < width:
        return None
    return 0 if stride == width else stride


class Place(ABC):
    """An array library on one device."""

    library: str
    gpu: int | None = None  # the CUDA ordinal
    has_strides = True

    def __str__(self) -> str:
        return f"{self.library} on {'the CPU' if self.gpu is None else f'cuda:{self.gpu}'}"

    @abstractmethod
    def empty(self, buffer: Buffer) -> tuple[Array, int]:
        """A new array and its address. The buffer is contiguous, or else strided with no hidden padding."""

    @abstractmethod
    def full(self, count: int, value: float) -> Array:
        """A float32 vector, filled in stream order."""

    @abstractmethod
    def write_obstacle(self, view: View) -> str | None:
        """Why the array must not be written."""

    def as_strided(self, flat: Array, buffer: Buffer) -> Array:
        """`flat` in the buffer's shape, if the library has strided arrays."""
        return flat

    def copy(self, view: View) -> Array | None:
        """A contiguous copy, made in stream order, if the library can make one."""
        return None

    def pin(self, view: View) -> Any | None:
        """What keeps the memory at the view's address for a plan, if the array can be followed over time."""
        return view.owner

    def has_moved(self, pin: Any, address: int) -> bool:
        """Whether the library has given the pinned array other memory."""
        return False

    def mark_written(self, arrays: Sequence[Array]) -> None:  # noqa: B027
        """Tells the library that the arrays have changed."""

    def stream(self) -> int:
        """The cudaStream_t to work on."""
        return 0

    def synchronize(self) -> None:  # noqa: B027
        """Waits for that stream."""

    def finish(self, temporaries: Sequence[Any]) -> None:  # noqa: B027
        """Makes it safe to drop the temporaries of work that is on the stream."""
