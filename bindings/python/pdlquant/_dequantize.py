"""Dequantizing one result, or a group."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _abi
from ._arrays import ITEM_BYTES, Array, Buffer
from ._call import FLOAT_TYPES, Call, expect_shape
from ._errors import ArgumentError, choice, integer
from ._forms import forms_of
from ._keywords import PerTensor, for_each, split
from ._library import lib
from ._quantized import Quantized, decoded_shape
from ._recipe import Recipe, expect_recipe, handle_of
from ._stored import bind_stored

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._keywords import CallKeywords

_BYTE_TYPES = tuple(name for name, size in ITEM_BYTES.items() if size == 1)


@functools.cache
def _storage_recipe(recipe: Recipe) -> Recipe:
    """The recipe whose plain output, for an input of the decoded shape, is laid out as the stored arrays."""
    return dataclasses.replace(recipe, transposed=False, prologue=None)


def _dtype_name(dtype: Any) -> str:
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    choice("dtype", name, FLOAT_TYPES)
    return name


def expect_decodable(quantized: object) -> Quantized:
    """Refuses what holds no matrix of codes."""
    if not isinstance(quantized, Quantized):
        raise ArgumentError(f"the input is a {type(quantized).__name__}; it must be a pdlquant.Quantized")
    if quantized.is_transpose and (quantized.offsets is not None or quantized.counts is not None):
        raise ArgumentError("the transposed output of a tensor with offsets or counts cannot be dequantized")
    if quantized.codes is None:
        raise ArgumentError('codes is None; under transposed="only", dequantize the result\'s .transposed')
    return quantized


def _add(call: Call, stored: object, dtype: Any, out: Array) -> Array:
    stored = expect_decodable(stored)
    recipe = _storage_recipe(expect_recipe(stored.recipe))
    codes = call.view("codes", stored.codes, _BYTE_TYPES)
    shape = tuple(integer("an extent of shape", extent, 64) for extent in decoded_shape(stored, codes.shape))
    if not shape or shape[:-1] != codes.shape[:-1]:
        raise ArgumentError(f"shape is {shape}; it must have columns, and the rows of codes {codes.shape}")

    tensor = _abi.pdlq_quantized(recipe=handle_of(recipe), rows=math.prod(shape[:-1]), cols=shape[-1])
    segments = call.segments(tensor, shape, vars(stored))
    form = forms_of(recipe, shape, segments).plain
    assert form is not None
    bind_stored(call, tensor, "", stored, form, write=False)
    if stored.global_scale is not None:
        tensor.global_scale = call.floats("global_scale", stored.global_scale, segments)

    if out is None:
        name = "float32" if dtype is None else _dtype_name(dtype)
        out, tensor.output = call.allocate(codes.place, Buffer.dense(name, shape))
    else:
        view = call.view("out", out, FLOAT_TYPES if dtype is None else (_dtype_name(dtype),))
        expect_shape("out", view, shape)
        name, (tensor.output, tensor.output_stride) = view.dtype, call.target("out", view)
    tensor.output_type = FLOAT_TYPES[name]
    call.descriptors.append(tensor)
    return out


def dequantize(
    quantized: Quantized, dtype: Any = None, *, out: Array = None, **keywords: Unpack[CallKeywords]
) -> Array:
    """The values that a result stands for, as its kind of array. Dead rows are not written.

    Args:
        quantized: A result, its `.transposed`, or a `Quantized` made from stored arrays.
        dtype: bfloat16, float16 or float32, by name or as the array library's type. Values saturate at its
            largest. By default that of `out`, or else float32.
        out: The array to write and return.
        keywords: The schedule, flags and threads, as for `quantize`.
    """
    options, call = split(keywords)[0], Call()
    result = _add(call, quantized, dtype, out)
    call.run(lib.pdlq_dequantize_group, call.group(options, _abi.pdlq_quantized), options)
    return result


def dequantize_group(
    results: Iterable[Quantized],
    dtype: Any = None,
    *,
    out: PerTensor[Array] = None,
    **keywords: Unpack[CallKeywords],
) -> list[Array]:
    """`dequantize` of each result in one call. `dtype` is one for all, or a list."""
    options, call = split(keywords)[0], Call()
    common, each = (None, dtype) if isinstance(dtype, list | tuple) else (dtype, None)
    values = for_each(
        results,
        {"dtype": each, "out": out},
        lambda q, own: _add(call, q, own.get("dtype", common), own.get("out")),
    )
    call.run(lib.pdlq_dequantize_group, call.group(options, _abi.pdlq_quantized), options)
    return values
