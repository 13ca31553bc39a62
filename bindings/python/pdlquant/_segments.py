"""Cuts one segment's arrays out of a result. docs/segments.md says where they lie."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ._abi import PDLQ_ORDER_COLUMNS, PDLQ_ORDER_TILES
from ._arrays import Array, Shape, backend_of
from ._errors import ArgumentError
from ._extents import row_bytes, scale_matrix, scales_size
from ._recipe import traits_of


def cut_segment(result: Any, shape: Shape, index: int) -> dict[str, Any]:
    """The fields in which one segment of a Quantized, whose values have `shape`, differs from the whole."""
    if result.offsets is None and result.counts is None:
        raise ArgumentError("the result has neither offsets nor counts, so it has no segments")
    sizes = np.array((result.counts if result.offsets is None else result.offsets).tolist(), np.int64)
    if not -len(sizes) <= operator.index(index) < len(sizes):
        raise IndexError(f"there is no segment {index} among {len(sizes)}")
    index %= len(sizes)
    fields = (_by_counts if result.offsets is None else _by_offsets)(result, shape, sizes, index)
    if result.global_scale is not None:
        fields["global_scale"] = result.global_scale.reshape(-1)[index : index + 1].reshape(())
    return {**fields, "offsets": None, "counts": None}


def _by_offsets(result: Any, shape: Shape, offsets: Any, index: int) -> dict[str, Any]:
    traits, height, width = traits_of(result.recipe), math.prod(shape[:-1]), shape[-1]
    ends = np.maximum.accumulate(offsets.clip(0, width if result.is_transpose else height))[: index + 1]
    lengths = np.diff(ends, prepend=0)
    start, end = int(ends[-1] - lengths[-1]), int(ends[-1])
    own = (height, end - start) if result.is_transpose else (end - start, width)
    if result.codes is None:
        return {"shape": own}

    def block_of(flat: Array, sizes: Any) -> Array:
        sizes = np.broadcast_to(sizes, lengths.shape)
        return flat[int(sizes[:-1].sum()) : int(sizes.sum())]

    if result.is_transpose:
        codes = block_of(result.codes, height * row_bytes(traits, lengths))
        codes = codes.reshape(height, row_bytes(traits, end - start))
        scales = shaped_scales(traits, block_of(result.scales, scales_size(traits, height, lengths)), own)
    else:
        codes = result.codes.reshape(height, result.codes.shape[-1])[start:end]
        if traits.offsets_keep_one_matrix:
            scales = shaped_scales(traits, result.scales, (height, width))[start:end]
        else:
            scales = shaped_scales(traits, block_of(result.scales, scales_size(traits, lengths, width)), own)
    zero_points = _zero_points(result, height, traits, width, start, end)
    return {"codes": codes, "scales": scales, "shape": own, "zero_points": zero_points}


def _zero_points(result: Any, height: int, traits: Any, width: int, start: int, end: int) -> Array:
    if result.zero_points is None:
        return None
    return result.zero_points.reshape(height, scale_matrix(traits, height, width).cols)[start:end]


def _by_counts(result: Any, shape: Shape, counts: Any, index: int) -> dict[str, Any]:
    traits, room = traits_of(result.recipe), (math.prod(shape[1:-1]), shape[-1])
    live = int(counts[index].clip(0, room[1] if result.is_transpose else room[0]))
    own = (room[0], live) if result.is_transpose else (live, room[1])
    if result.codes is None:
        return {"shape": own}
    codes = result.codes[index].reshape(room[0], result.codes.shape[-1])[
        : own[0], : row_bytes(traits, own[1])
    ]

    scales = result.scales
    if scales.ndim == 1:
        scales = scales.reshape(len(counts), scales_size(traits, *room))
    scales = shaped_scales(traits, scales[index], room)
    slab, kept = scale_matrix(traits, *room), scale_matrix(traits, *own)
    if traits.scale_order == PDLQ_ORDER_TILES:
        band = traits.scale_rows_multiple
        bands = scales.reshape(slab.padded_rows // band, slab.padded_cols * band)
        scales = bands[: kept.padded_rows // band, : kept.padded_cols * band].reshape(-1)
    else:
        scales = scales[: kept.rows, : kept.padded_cols]
        if kept.cols < slab.cols and kept.cols % traits.scale_cols_multiple:
            scales = _with_padding(traits, scales, kept.cols)
    first = index * room[0]
    zero_points = _zero_points(result, len(counts) * room[0], traits, room[1], first, first + live)
    return {"codes": codes, "scales": scales, "shape": own, "zero_points": zero_points}


def shaped_scales(traits: Any, scales: Array, values: Shape) -> Array:
    """A matrix's scales in their layout's form, if they are its flat buffer."""
    matrix = scale_matrix(traits, *values)
    if scales.ndim != 1 or traits.scale_order == PDLQ_ORDER_TILES:
        return scales
    if traits.scale_order == PDLQ_ORDER_COLUMNS:
        return scales.reshape(matrix.padded_cols, matrix.padded_rows).T[: matrix.rows]
    return scales.reshape(matrix.padded_rows, matrix.padded_cols)


def _with_padding(traits: Any, scales: Array, cols: int) -> Array:
    """A copy with zeros after `cols` scales, where the slab has the unwritten scales of dead rows."""
    by_columns = traits.scale_order == PDLQ_ORDER_COLUMNS
    copy = backend_of(scales).copy(scales.T if by_columns else scales)
    if copy is None:
        raise ArgumentError(f"scales are from {backend_of(scales)}, so the segment's cannot be given padding")
    copy = copy.T if by_columns else copy
    if traits.scales_per_element == 1:
        copy[:, cols:] = 0
    else:
        copy[:, -1] &= (1 << 8 * traits.scale_bytes * (cols % traits.scales_per_element)) - 1
    return copy
