"""Dequantizes a result of DTensors."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement

from ... import _calls
from ..._abi import PDLQ_ORDER_TILES
from ..._arrays import Shape
from ..._errors import ArgumentError
from ..._extents import row_bytes
from ..._quantized import ARRAYS, Quantized, decoded_shape
from ..._recipe import Recipe, traits_of
from .._ops import as_bytes
from .placed import cuts_of, local_of, part_of, placements_of, refuse_keyword
from .shards import Cuts, Output, Place, Sharding


def dequantize(q: Quantized, dtype: Any, operands: dict[str, Any], keywords: Any) -> Tensor:
    """The values, placed as the codes are. Codes are first gathered across a cut that their scales lack."""
    for name, value in {**operands, "offsets": q.offsets, "counts": q.counts}.items():
        if value is not None:
            refuse_keyword(name)
    mesh, shape = q.codes.device_mesh, decoded_shape(q)
    cuts, place = cuts_of("codes", q.codes, mesh)
    cuts_of("scales", q.scales, mesh)
    stacked = q.scales.ndim > (1 if traits_of(q.recipe).scale_order == PDLQ_ORDER_TILES else 2)
    outputs, kept = _decoding(shape, q.recipe, stacked, cuts, place)

    arrays: dict[str, Any] = dict.fromkeys(ARRAYS)
    for output in outputs:
        name, array, expected = output.name, getattr(q, output.name), tuple(output.form.shape)
        cuts_of(name, array, mesh)
        if array.shape != expected:
            raise ArgumentError(f"{name} has shape {tuple(array.shape)}; it must have shape {expected}")
        axes = {dim: axis for dim, axis in output.sharded.items() if dim in kept}
        arrays[name] = _local_under(placements_of(cuts, axes), array)
    own = tuple(len(cuts.chunk(size, dim, place)) if dim in kept else size for dim, size in enumerate(shape))
    values = _calls.dequantize(
        dataclasses.replace(q, shape=own, transposed=None, **arrays), dtype, **keywords
    )
    whole, placements = torch.empty(shape, device="meta"), placements_of(cuts, {dim: dim for dim in kept})
    return part_of(whole, values, mesh, placements).redistribute(placements=q.codes.placements)


@functools.lru_cache(maxsize=1024)
def _decoding(
    shape: Shape, recipe: Recipe, stacked: bool, cuts: Cuts, place: Place
) -> tuple[list[Output], set[int]]:
    """The arrays to read, and the cuts across which no rank needs another's."""
    sharding, traits = Sharding(shape, recipe._decoding, stacked, cuts, place), traits_of(recipe)
    outputs, last = {output.name: output for output in sharding.outputs}, len(shape) - 1
    kept = set(outputs["scales" if traits.rows_per_scale else "codes"].sharded)
    for peer in sharding.peers:  # packed codes may be cut elsewhere than their values
        values, codes = (cuts.chunk(size, last, peer) for size in (shape[-1], row_bytes(traits, shape[-1])))
        if values and values.start * traits.code_bits != codes.start * 8:
            kept.discard(last)
    return sharding.outputs, kept


def _local_under(placements: list[Placement], array: DTensor) -> Tensor:
    """Narrow floats move as bytes, which every backend takes."""
    data = part_of(array, as_bytes(local_of(array)), array.device_mesh, array.placements)
    return local_of(data.redistribute(placements=placements)).view(array.dtype)
