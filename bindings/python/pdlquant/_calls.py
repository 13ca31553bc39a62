"""Quantizing, dequantizing and the amax alone. The native module does the work of each."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import _library, _when_imported
from ._arrays import Array, dtype_name, reader_of
from ._errors import ArgumentError
from ._keywords import AmaxKeywords, CallKeywords, GroupKeywords, PerTensor, TensorKeywords, Unpack
from ._library import native
from ._quantized import Quantized, Splits
from ._recipe import Recipe

# The modules _torch_protocols and _torch_sums, once the program has imported torch.
_protocols: Any = None
_sums: Any = None


def connect() -> None:
    """Tells the native module of the library's functions, and of what it needs of the package."""
    classes = (ArgumentError, Recipe, Quantized, Splits, numbers.Real, Sequence)
    functions = (_library.address_of, _library.error_of, _library.context, reader_of, dtype_name)
    native.connect({each.__name__: each for each in (*classes, *functions)})


def _meet_torch() -> None:
    global _protocols, _sums
    from . import _torch_protocols, _torch_sums

    _protocols, _sums = _torch_protocols, _torch_sums


connect()
_when_imported.run("torch", _meet_torch)


def enter(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function of the native module, which torch.compile cannot follow."""
    if _protocols is not None and _protocols.is_dynamo_compiling():
        return _protocols.outside_the_graph(function, *arguments)
    return function(*arguments)


def quantize(x: Array, recipe: Recipe, **keywords: Unpack[TensorKeywords]) -> Quantized:
    """Quantizes `x` on its own device and current stream, with its leading dimensions flattened into rows.

    Args:
        x: bfloat16, float16 or float32. One that is not evenly spaced rows is copied first.
        recipe: How to quantize.

    Keyword Args:
        offsets: int32 [E]: each segment's end row. Later rows are dead: neither read nor written.
        counts: int32 [E]: the live rows of each slab of an [E, T, K] input.
        expected_rows: About what the counts add up to. It changes only the call's time.
        stacked: Quantize each matrix of an [E, N, K] input alone, and stack the results.
        scale: The whole-tensor scale to use: float32, one value or one a segment or matrix, or a number.
        amax: The amax to derive that scale from, likewise.
        amax_out: float32 that receives the tensor's own amax. These three need a whole-tensor scale.
        share: A non-zero id. Tensors of a group with the same id use their joint amax.
        weight: RMSNorm's [K] weights.
        residual: Added before RMSNorm, and updated in place with the sum.
        residual_out: Receives that sum instead.
        epsilon: RMSNorm's; 1e-6 by default.
        limit: SwiGLU clamps the gate above this, and the other half on both sides.
        alpha: SwiGLU's sigmoid takes the gate times this.
        beta: SwiGLU adds this to the other half.
        amax_cap: No scale is made from a larger amax.
        values_out: bfloat16 or float16 that receives the prologue's result, which is then what is quantized.
        slots: int32 or int64, one a row: its row of `out`. One that is negative or too large is skipped.
        sizes_out: int32 [E] that receives the offsets or counts after `pad_rows`; by default a new array.
        seed: int64 [2]: the seed and the offset of stochastic rounding.
        grad: For "swiglu_backward", the gradient of SwiGLU's result.
        transposed_scale: Under `hadamard`, the transposed output's `scale`.
        transposed_amax: Its `amax`.
        transposed_amax_out: Its `amax_out`.
        out: A result whose arrays are written, and which is returned.
        schedule: "auto", "serial", "chain" or "fused". The bytes never depend on it.
        no_pdl: Use ordinary launches.
        trigger_last: You promise that the next kernel syncs, so it may start early.
        skip_sync: You promise that no running kernel touches the arrays. A call that allocates still waits.
        check: Also check for overlaps, and each pointer's device.
        threads: The most CPU threads to use; all by default.

    Raises:
        Error: On any failure. It is a ValueError too where an argument is at fault.
    """
    function = _sums.quantize_and_sum if _sums and "residual" in keywords else native.quantize
    result: Quantized = enter(function, x, recipe, keywords)
    return result


def quantize_group(
    tensors: Iterable[Array], recipe: Recipe | Sequence[Recipe], **keywords: Unpack[GroupKeywords]
) -> list[Quantized]:
    """Quantizes tensors of any shapes and types, on one device, in one call.

    `recipe` is one for all, or a list. The keywords are those of `quantize`; from `offsets` to `out` each
    takes a list with one entry a tensor, which may be None.

    With `splits`, `tensors` is one array, and the group is its runs of that many rows. A keyword may then be
    for the whole array too. Without `out`, the result is a `Splits`, which reads as a list does.
    """
    function = _sums.quantize_group_and_sum if _sums and "residual" in keywords else native.quantize_group
    results: list[Quantized] = enter(function, tensors, recipe, keywords)
    return results


def dequantize(
    quantized: Quantized,
    dtype: Any = None,
    *,
    out: Array = None,
    slots: Array = None,
    **keywords: Unpack[CallKeywords],
) -> Array:
    """The values that a result stands for, as its kind of array. Dead rows are not written.

    Args:
        quantized: A result, its `.transposed`, or a `Quantized` made from stored arrays.
        dtype: bfloat16, float16 or float32, by name or as the array library's type. Values saturate at its
            largest. By default that of `out`, or else float32.
        out: The array to write and return.
        slots: int32 or int64: the rows to gather. One that is negative or too large gives zeros.
        keywords: The schedule, flags and threads, as for `quantize`.
    """
    return enter(native.dequantize, quantized, dtype, {"out": out, "slots": slots, **keywords})


def dequantize_group(
    results: Iterable[Quantized],
    dtype: Any = None,
    *,
    out: PerTensor[Array] = None,
    slots: PerTensor[Array] = None,
    **keywords: Unpack[CallKeywords],
) -> list[Array]:
    """`dequantize` of each result in one call. `dtype` is one for all, or a list."""
    values: list[Array] = enter(
        native.dequantize_group, results, dtype, {"out": out, "slots": slots, **keywords}
    )
    return values


def amax(x: Array, recipe: Recipe | None = None, **keywords: Unpack[AmaxKeywords]) -> Array:
    """The largest magnitude of `x` as a float32 array: of shape (), or with one value a segment or matrix.

    A recipe lends its `nonfinite` and its prologue. `out` is the array to write and return, and the other
    keywords are as for `quantize`, to which the result goes as `amax=`. Under `hadamard` it is the plain
    output's amax, or with transposed="only" that of the transform.
    """
    return enter(native.amax, x, recipe, keywords)


def amax_group(
    tensors: Iterable[Array], recipe: Recipe | PerTensor[Recipe] = None, **keywords: Unpack[AmaxKeywords]
) -> list[Array]:
    """`amax` of each tensor in one call. Slices of one vector as `out` make a single all-reduce enough."""
    largest: list[Array] = enter(native.amax_group, tensors, recipe, keywords)
    return largest
