"""Quantizing one tensor, or a group."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from . import _shortcut
from ._arrays import Array
from ._keywords import TENSOR_KEYWORDS, split
from ._quantize_call import QuantizeCall
from ._quantized import Quantized
from ._recipe import Recipe

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._keywords import GroupKeywords, TensorKeywords


def quantize(x: Array, recipe: Recipe, **keywords: Unpack[TensorKeywords]) -> Quantized:
    """Quantizes `x` on its own device and current stream, with its leading dimensions flattened into rows.

    Args:
        x: bfloat16, float16 or float32. A view that is not evenly spaced rows is copied first.
        recipe: How to quantize.

    Keyword Args:
        offsets: int32 [E]: each segment's end row. Later rows are dead: neither read nor written.
        counts: int32 [E]: the live rows of each slab of an [E, T, K] input.
        scale: The whole-tensor scale to use: float32, one value or one a segment, or a number.
        amax: The amax to derive that scale from, likewise.
        amax_out: float32 that receives the tensor's own amax. These three need a whole-tensor scale.
        share: A non-zero id. Tensors of a group with the same id use their joint amax.
        weight: RMSNorm's [K] weights.
        residual: Added before RMSNorm, and updated in place with the sum.
        residual_out: Receives that sum instead.
        epsilon: RMSNorm's; 1e-6 by default.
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
    key, tensors = _shortcut.identify(x, recipe, keywords)
    if shortcut := _shortcut.find(key):
        return shortcut.run(tensors, keywords)
    options, own = split(keywords, TENSOR_KEYWORDS)
    call = QuantizeCall()
    result = call.add(x, recipe, own)
    call.quantize(options)
    _shortcut.remember(key, call, recipe, options, tensors)
    return result


def quantize_group(
    tensors: Iterable[Array], recipe: Recipe | Sequence[Recipe], **keywords: Unpack[GroupKeywords]
) -> list[Quantized]:
    """Quantizes tensors of any shapes and types, on one device, in one call.

    `recipe` is one for all, or a list. The keywords are those of `quantize`; from `offsets` to `out` each
    takes a list with one entry a tensor, which may be None.
    """
    options, per_tensor = split(keywords, TENSOR_KEYWORDS)
    call = QuantizeCall()
    results = call.add_group(tensors, recipe, per_tensor)
    call.quantize(options)
    return results
