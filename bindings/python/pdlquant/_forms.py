"""The shapes, strides and types of a recipe's outputs, from the sizes that the library reports."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any, NamedTuple

from . import _abi
from ._arrays import ITEM_BYTES, Buffer, Shape
from ._errors import ArgumentError
from ._library import check, lib
from ._recipe import Recipe, codes_dtype, handle_of, scales_dtype

# For the queries that only note whether a pointer is set.
PLACEHOLDER = 1 << 12
COLUMN_MAJOR = ("col_major_4", "packed_ue8m0")


class Segments(NamedTuple):
    """How a tensor's rows are split."""

    field: str  # "offsets" or "counts"
    number: int


class Form(NamedTuple):
    """The plain output, or the transposed one."""

    prefix: str  # of its fields in C
    shape: Shape  # of the values
    codes: Buffer
    scales: Buffer
    flat_scales: Buffer  # the same memory, padding and all
    single_matrix: bool  # whether the scales are, and so may have a stride


class Forms(NamedTuple):
    """Everything that a recipe makes of one shape."""

    shape: Shape
    plain: Form | None
    transposed: Form | None
    global_scale: Buffer | None
    has_whole_tensor_scale: bool


def per_segment(segments: Segments | None) -> Buffer:
    """One float for the tensor, or for each segment."""
    return Buffer.dense("float32", (segments.number,) if segments else ())


def is_single_matrix(recipe: Recipe, segments: Segments | None, prefix: str) -> bool:
    """Whether an output's scales are one matrix over all rows."""
    if recipe.layout == "swizzled_128x4":
        return False
    if segments is None:
        return True
    return segments.field == "offsets" and not prefix and recipe.block not in ("128x128", "tensor")


def _scales(recipe: Recipe, segments: Segments | None, sizes: Any, prefix: str) -> Buffer:
    dtype = scales_dtype(recipe)
    size = getattr(sizes, f"{prefix}scales_bytes") // ITEM_BYTES[dtype]
    rows, cols, stride = (
        getattr(sizes, prefix + name) for name in ("scale_rows", "scale_cols", "scales_stride")
    )
    slabs: Shape = (segments.number,) if segments and segments.field == "counts" else ()
    if not slabs and not is_single_matrix(recipe, segments, prefix):
        return Buffer.dense(dtype, (size,))
    if recipe.layout == "swizzled_128x4":
        return Buffer.dense(dtype, (*slabs, size // slabs[0]))
    if recipe.layout not in COLUMN_MAJOR:
        return Buffer.dense(dtype, (*slabs, rows, stride))
    if recipe.layout == "packed_ue8m0":
        cols = (cols + 3) // 4
    strides = (*(cols * stride for _ in slabs), 1, stride)
    return Buffer(dtype, (*slabs, rows, cols), strides, size, contiguous=False, hides_padding=rows != stride)


def value_shapes(recipe: Recipe, input_shape: Shape, *, slabs: bool) -> tuple[Shape, Shape]:
    """The shapes of the values after the prologue, and of their transpose: slab by slab, if any."""
    cols = input_shape[-1] // 2 if recipe.prologue == "swiglu" else input_shape[-1]
    kept = 1 if slabs else 0
    return (*input_shape[:-1], cols), (*input_shape[:kept], cols, math.prod(input_shape[kept:-1]))


def forms_from(recipe: Recipe, input_shape: Shape, segments: Segments | None, sizes: Any) -> Forms:
    """Gives shapes to `sizes`, which has the fields of pdlq_sizes."""
    slabs = segments is not None and segments.field == "counts"
    shape, transposed_shape = value_shapes(recipe, input_shape, slabs=slabs)

    def form(prefix: str, shape: Shape, codes_shape: Shape) -> Form:
        codes, scales = (
            Buffer.dense(codes_dtype(recipe), codes_shape),
            _scales(recipe, segments, sizes, prefix),
        )
        flat_scales = Buffer.dense(scales.dtype, (scales.size,))
        return Form(prefix, shape, codes, scales, flat_scales, is_single_matrix(recipe, segments, prefix))

    plain = transposed = None
    if recipe.transposed != "only":
        plain = form("", shape, (*shape[:-1], sizes.codes_row_bytes))
    if recipe.transposed:
        codes_shape = (*transposed_shape[:-1], sizes.transposed_codes_row_bytes)
        if segments and not slabs:
            codes_shape = (sizes.transposed_codes_bytes,)
        transposed = form("transposed_", transposed_shape, codes_shape)
    global_scale = per_segment(segments) if recipe.format == "nvfp4" else None
    return Forms(shape, plain, transposed, global_scale, sizes.whole_tensor_scales > 0)


def output_sizes(recipe: Recipe, input_shape: Shape, segments: Segments | None) -> _abi.pdlq_sizes:
    """Asks the library. The sizes depend neither on the input's type nor on where a scale comes from."""
    tensor = _abi.pdlq_tensor(recipe=handle_of(recipe), input_type=_abi.PDLQ_TYPE_FP32)
    tensor.rows, tensor.cols = math.prod(input_shape[:-1]), input_shape[-1]
    if segments:
        setattr(tensor, segments.field, PLACEHOLDER)
        tensor.segments = segments.number
    if recipe.prologue == "rmsnorm" and (recipe.block == "tensor" or recipe.format == "nvfp4"):
        tensor.given_amax = PLACEHOLDER  # the query would refuse a dynamic scale, which the call may not have
    sizes = _abi.pdlq_sizes()
    try:
        check(lib.pdlq_output_sizes(tensor, ctypes.sizeof(tensor), sizes, ctypes.sizeof(sizes)))
    except ArgumentError as error:  # the query cannot know the tensor's index in its group
        raise ArgumentError(str(error).removeprefix("tensors[0]."), error.status) from None
    return sizes


@functools.lru_cache(maxsize=4096)
def forms_of(recipe: Recipe, input_shape: Shape, segments: Segments | None) -> Forms:
    """What `recipe` makes of an input."""
    return forms_from(recipe, input_shape, segments, output_sizes(recipe, input_shape, segments))
