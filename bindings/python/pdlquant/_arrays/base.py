"""An array library's part in a call: to look at an array, and to make one. Types have torch's names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._errors import ArgumentError

Array = Any
Shape = tuple[int, ...]
# Makes an array from a shape, strides in elements and one of the library's types. The strides leave no gaps.
Empty = Callable[[Shape, Shape, Any], Array]


class Sight(NamedTuple):
    """An array as C sees it. The address holds for as long as `owner` lives."""

    owner: Any
    backend: Backend
    address: int
    dtype: str
    shape: Shape
    strides: Shape | None  # in elements; None: contiguous
    obstacle: str | None  # why the bytes are not the values, whatever the strides
    write_obstacle: str | None


class Reader(NamedTuple):
    """How to look at the arrays of one class."""

    look: Callable[[Array], Sight]
    # For torch: DLPack's table of C functions, which spares ordinary tensors `look`, and their backends.
    exchange: Any = None
    backends: Mapping[int | None, Backend] | None = None


class Computed(dict[Any, Any]):
    """A dict that computes what it lacks. The native module reads a known entry without running Python."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __missing__(self, key: Any) -> Any:
        return self.setdefault(key, self.compute(key))


def is_narrow(dtype: str) -> bool:
    """Whether the type is a float of a byte or less, which most libraries hold as uint8."""
    return dtype.startswith(("float8", "float4"))


class Backend(ABC):
    """An array library on one device."""

    library: str
    gpu: int | None = None  # the CUDA ordinal
    has_strides = True
    needs_finish = False

    def __str__(self) -> str:
        return f"{self.library} on {'the CPU' if self.gpu is None else f'cuda:{self.gpu}'}"

    @abstractmethod
    def begin(self) -> tuple[int, Empty, Mapping[str, Any]]:
        """Starts a call: the cudaStream_t to work on, what allocates, and the library's types by name."""

    def finish(self, temporaries: list[Array]) -> None:  # noqa: B027
        """Makes it safe to drop the temporaries of work that is on the stream, if `needs_finish`."""

    def synchronize(self) -> None:  # noqa: B027
        """Waits for the stream."""

    def mark_written(self, arrays: list[Array]) -> None:  # noqa: B027
        """Tells the library that the arrays have changed."""

    @abstractmethod
    def full(self, count: int, value: float) -> Array:
        """A float32 vector, filled in stream order."""

    def strided(self, flat: Array, shape: Shape, strides: Shape, start: int) -> Array:
        """A view of a contiguous array from element `start` on, if the library has strides."""
        return flat

    def copy(self, array: Array) -> Array | None:
        """A contiguous copy, made in stream order, if the library can make one."""
        return None

    def widen(self, scales: Array) -> Array:
        """Scales of 16 bits, or E8M0 bytes, as float32."""
        if not hasattr(scales, "astype"):
            raise ArgumentError(f"scales are from {self}, which cannot convert them; pass float32")
        if scales.dtype.itemsize != 1:
            return scales.astype("float32")
        # The byte is float32's exponent. At both of its ends, the fraction's top bit completes the value.
        exponents = scales.view("uint8").astype("int32").reshape(-1)
        bits = exponents << 23 | (exponents % 255 == 0).astype("int32") << 22
        return bits.view("float32").reshape(scales.shape)

    def pin(self, array: Array) -> Any | None:
        """What keeps the array's memory for a plan, if the array can be followed over time."""
        return array
