"""Adapters from each kind of array to pointers and back. Only NumPy is imported before it is met."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._errors import ArgumentError
from . import dlpack, ndarray
from .base import ITEM_BYTES, Array, Buffer, Place, Shape, View, dense_strides, row_stride
from .ndarray import NUMPY

__all__ = [
    "ITEM_BYTES",
    "NUMPY",
    "Array",
    "Buffer",
    "Place",
    "Shape",
    "View",
    "dense_strides",
    "row_stride",
    "signer",
    "view_of",
]


def _is_from(cls: type, module: str, name: str) -> bool:
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


@functools.cache
def _reader(cls: Any) -> Callable[[Array], View]:
    if _is_from(cls, "numpy.ma", "MaskedArray"):
        raise ArgumentError("is a masked array, whose mask would be ignored; pass its filled()")
    if issubclass(cls, np.ndarray):
        return ndarray.view_numpy
    if _is_from(cls, "cupy", "ndarray"):
        return ndarray.view_cupy
    if _is_from(cls, "torch", "Tensor"):
        from . import tensor

        return tensor.reader(cls)
    if hasattr(cls, "__dlpack__") and hasattr(cls, "__dlpack_device__"):
        return dlpack.view
    raise ArgumentError(f"is a {cls.__name__}; it must be a NumPy, torch, CuPy or other DLPack array")


@functools.cache
def signer(cls: Any) -> Callable[[Array], Hashable] | None:
    """For plain torch tensors, the function that gives their signature."""
    torch = sys.modules.get("torch")
    if torch is None or cls not in (torch.Tensor, torch.nn.Parameter):
        return None
    from . import tensor

    return tensor.signature


def view_of(array: Array) -> View:
    """Views any kind of array. A refusal's message reads on from the argument's name."""
    return _reader(array.__class__)(array)
