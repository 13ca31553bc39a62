"""From the result of each rank's work to the arrays that it holds of the whole result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from ..._abi import PDLQ_ORDER_COLUMNS
from ..._arrays import Shape
from ..._quantized import Quantized
from .._ops import as_bytes
from .._results import result_of
from .collectives import join
from .placed import part_of, placements_of
from .shards import Output, Sharding, overlap, within

Partial = tuple[Tensor, list[int]]  # bytes, and the mesh dimensions along which others fill in their zeros


def place_results(
    mesh: DeviceMesh, results: list[Quantized], shardings: Sequence[Sharding]
) -> list[Quantized]:
    """The results as DTensors."""
    partials: list[Partial] = []
    placed = []
    for result, sharding in zip(results, shardings, strict=True):
        arrays = []
        for output in sharding.outputs:
            local = _local(output, result, sharding, partials)
            arrays.append(part_of(output.form, local, mesh, placements_of(sharding.cuts, output.sharded)))
        placed.append(sharding.member.label(result_of(iter(arrays), sharding.member.recipe)))
    join(mesh, partials)  # ranks that compute the same byte agree on it
    return placed


def _local(output: Output, result: Any, sharding: Sharding, partials: list[Partial]) -> Tensor:
    """The work's own array if it is just what this rank holds, and otherwise a new one."""
    array: Tensor = getattr(result.transposed if output.is_transpose else result, output.name)
    made = as_bytes(array)
    if output.is_tiled:
        *rows, cols = result.shape[len(sharding.slab_dims) :]
        made = made.view(*made.shape[:-1], *sharding.tiles(output.is_transpose, math.prod(rows), cols))
    box, lost = output.local(sharding.cuts, sharding.place), output.lost_cuts(sharding.cuts)
    positions = [sharding.positions(*each, made.device) for each in zip(output.axes, made.shape, strict=True)]
    # An axis along which the work is scattered is never sharded, so all of the work lies within it.
    spans = tuple(own if isinstance(own, range) else range(len(own)) for own in positions)
    if spans == box and not lost:
        return array

    memory, local = _zeros(tuple(map(len, box)), output, sharding.member.traits, made)
    if all(common := overlap(spans, box)):
        pairs = zip(positions, within(box, common), strict=True)
        local[tuple(own if isinstance(own, Tensor) else at for own, at in pairs)] = made[
            within(spans, common)
        ]
    partials.append((memory.view(-1).view(torch.uint8), lost))
    return (local.flatten(-3) if output.is_tiled else local).view(array.dtype)


def _zeros(shape: Shape, output: Output, traits: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    """Dense memory, and in it an array that is laid out as the output is."""
    if output.name != "scales" or traits.scale_order != PDLQ_ORDER_COLUMNS:
        return (memory := like.new_zeros(shape)), memory
    *slabs, rows, cols = shape
    memory = like.new_zeros((*slabs, cols, rows + -rows % traits.scale_rows_multiple))
    return memory, memory.mT[..., :rows, :]
