"""Where the values and the outputs of a sharded tensor lie. Every rank works it out alike, with no message.

A rank owns a box of the values, its shard. It quantizes a box that may be larger, its work: the least one of
whole blocks that gives all of its codes.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import torch
from torch import Tensor

from ..._abi import PDLQ_ORDER_TILES
from ..._arrays import Shape
from ..._extents import scale_matrix
from ..._recipe import Recipe
from .._results import Member, fields_of

Box = tuple[range, ...]
Place = tuple[int, ...]  # a rank's coordinates in the mesh


def overlap(a: Box, b: Box) -> Box:
    """What lies in both."""
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def within(outer: Box, box: Box) -> tuple[slice, ...]:
    """The index of `box` in an array that holds `outer`."""
    return tuple(
        slice(x.start - o.start, x.start - o.start + len(x)) for o, x in zip(outer, box, strict=True)
    )


class Cuts(NamedTuple):
    """How a mesh shards a tensor."""

    sizes: Shape  # of the mesh
    dims: tuple[int | None, ...]  # the tensor's dimension that each of the mesh's cuts, if any

    def chunk(self, extent: int, dim: int | None, place: Place) -> range:
        """A rank's part of an extent that is cut as `dim` is. Each cut is that of `torch.chunk`."""
        part = range(extent)
        for size, cut, at in zip(self.sizes, self.dims, place, strict=True):
            if cut is not None and cut == dim:
                step = -(-len(part) // size)
                part = part[at * step : (at + 1) * step]
        return part

    def peers(self, place: Place) -> list[Place]:
        """The ranks that hold one copy of the tensor together with this one."""
        lines = zip(self.sizes, self.dims, place, strict=True)
        return list(itertools.product(*([at] if cut is None else range(size) for size, cut, at in lines)))


class Axis(NamedTuple):
    """An output's axis. It runs along `dims` of the values, flattened, `step` of them at a time."""

    dims: tuple[int, ...]
    step: int = 1


class Piece(NamedTuple):
    """Values that one rank owns and another needs."""

    source: Place
    target: Place
    box: Box


@dataclasses.dataclass
class Output:
    """One array of a result."""

    is_transpose: bool
    name: str
    form: Tensor  # the one-process array, on the meta device
    axes: tuple[Axis, ...]
    extents: Shape  # the form's shape, but with flat tiles as rows, columns and a tile's scales
    sharded: dict[int, int] = dataclasses.field(default_factory=dict)  # the axis for each cut that it keeps

    @property
    def is_tiled(self) -> bool:
        return len(self.extents) != self.form.ndim

    def local(self, cuts: Cuts, place: Place) -> Box:
        """What a rank holds of it."""
        dims = {axis: dim for dim, axis in self.sharded.items()}
        return tuple(cuts.chunk(extent, dims.get(axis), place) for axis, extent in enumerate(self.extents))

    def lost_cuts(self, cuts: Cuts) -> list[int]:
        """The mesh dimensions along which it is replicated, though each rank computes only a part."""
        dims = {dim for axis in self.axes for dim in axis.dims} - set(self.sharded)
        return [mesh_dim for mesh_dim, dim in enumerate(cuts.dims) if dim in dims]


class Sharding:
    """One tensor under one recipe, as the rank at `place` sees it."""

    def __init__(self, shape: Shape, recipe: Recipe, stacked: bool, cuts: Cuts, place: Place) -> None:
        self.shape, self.cuts, self.place = shape, cuts, place
        self.member = member = Member(shape, recipe, None, None, stacked)
        dims, slabs = tuple(range(len(shape))), len(member.slabs)
        self.slab_dims, self.row_dims, self.col_dims = dims[:slabs], dims[slabs:-1], dims[-1:]
        self.peers = cuts.peers(place)

        whole = member.assemble(member.allocate(torch.device("meta")))
        self.outputs = [
            self._output(is_transpose, name, getattr(whole.transposed if is_transpose else whole, name))
            for is_transpose, name in fields_of(recipe)
        ]
        self._codes = {output.is_transpose: output for output in self.outputs if output.name == "codes"}
        for output in sorted(self.outputs, key=lambda output: output.name != "codes"):
            output.sharded = {
                axis.dims[0]: at for at, axis in enumerate(output.axes) if self._keeps_cut(output, at)
            }
        self._block = self._block_shape()
        self.shard, self.work = self._shard_of(place), self._work_of(place)

    def pieces(self) -> Iterator[Piece]:
        """All that must move for every rank to have its work."""
        shards = {place: self._shard_of(place) for place in self.peers}
        for target in self.peers:
            if (work := self._work_of(target)) != shards[target]:
                for source, shard in shards.items():
                    if source != target and all(box := overlap(work, shard)):
                        yield Piece(source, target, box)

    def positions(self, axis: Axis, extent: int, device: torch.device) -> range | Tensor:
        """Where the `extent` steps that this rank computes lie along an output's axis."""
        sizes, spans = [self.shape[dim] for dim in axis.dims], [self.work[dim] for dim in axis.dims]
        if [len(span) for span in spans[1:]] == sizes[1:]:
            start = spans[0].start * math.prod(sizes[1:]) // axis.step if spans else 0
            return range(start, start + extent)
        rows = torch.arange(math.prod(sizes), device=device).view(sizes)
        return rows[within(tuple(map(range, sizes)), tuple(spans))].flatten()[:: axis.step] // axis.step

    def tiles(self, is_transpose: bool, rows: int, cols: int) -> Shape:
        """The rows and columns of tiles for a matrix of values, and the scales in each."""
        traits = self.member.traits
        matrix = scale_matrix(traits, *((cols, rows) if is_transpose else (rows, cols)))
        height, width = traits.scale_rows_multiple, traits.scale_cols_multiple
        return matrix.padded_rows // height, matrix.padded_cols // width, height * width

    def _output(self, is_transpose: bool, name: str, form: Tensor) -> Output:
        traits, extents = self.member.traits, tuple(form.shape)
        rows, cols = (self.col_dims, self.row_dims) if is_transpose else (self.row_dims, self.col_dims)
        height, width = traits.rows_per_scale, traits.block_cols or max(self.member.cols, 1)
        if name == "global_scale":
            axes = []
        elif name == "codes":
            keeps_dims = not is_transpose and traits.rows_multiple == 1
            axes = [Axis((dim,)) for dim in rows] if keeps_dims else [Axis(rows)]
            axes.append(Axis(cols, 8 // traits.code_bits))
        elif not height:  # one scale for the matrix
            axes = [Axis(()), Axis(())]
        elif name == "zero_points":
            axes = [Axis(rows, height), Axis(cols, width)]
        elif traits.scale_order == PDLQ_ORDER_TILES:
            height, width = height * traits.scale_rows_multiple, width * traits.scale_cols_multiple
            axes = [Axis(rows, height), Axis(cols, width), Axis(())]
            extents = (*extents[:-1], *self.tiles(is_transpose, self.member.rows, self.member.cols))
        else:
            axes = [Axis(rows, height), Axis(cols, width * traits.scales_per_element)]
        return Output(is_transpose, name, form, (*(Axis((dim,)) for dim in self.slab_dims), *axes), extents)

    def _keeps_cut(self, output: Output, at: int) -> bool:
        """Codes are sharded wherever a placement can say so, and the rest where it then lies beside them."""
        dims, traits = output.axes[at].dims, self.member.traits
        if not dims or dims[0] not in self.cuts.dims or any(dim in self.cuts.dims for dim in dims[1:]):
            return False
        if output.name == "codes" or dims[0] in self.slab_dims:
            return True
        chunks = [self.cuts.chunk(output.extents[at], dims[0], place) for place in self.peers]
        is_columns = at > len(self.slab_dims)
        if output.is_tiled and (is_columns or len(set(map(len, chunks))) > 1):  # a flat array is cut evenly
            return False
        padding = traits.scale_cols_multiple // traits.scales_per_element
        if output.name == "scales" and is_columns and any(len(chunk) % padding for chunk in chunks):
            return False
        codes = self._codes[output.is_transpose]
        return dims[0] in codes.sharded and all(
            self._reach(output, at, place)[:1] == self._reach(codes, codes.sharded[dims[0]], place)[:1]
            for place in self.peers
        )

    def _reach(self, output: Output, at: int, place: Place) -> list[Fraction]:
        """Where a rank's chunk of an axis starts and ends along its first dimension, unless it is empty."""
        (dim, *inner), step = output.axes[at]
        chunk, size = self.cuts.chunk(output.extents[at], dim, place), math.prod(self.shape[d] for d in inner)
        return [Fraction(end * step, size or 1) for end in (chunk.start, chunk.stop) if chunk]

    def _block_shape(self) -> Shape:
        """The least box that is quantized as it would be alone, and fills whole elements of each output."""
        traits = self.member.traits
        multiples = {self.col_dims: 1, self.row_dims: traits.rows_multiple}
        for output in self.outputs:
            for dims, step in output.axes:
                multiples[dims] = math.lcm(multiples.get(dims, 1), step)
        if traits.block_rows > 1:  # which is square, but may have a scale for each row
            for dims in (self.row_dims, self.col_dims):
                multiples[dims] = math.lcm(multiples[dims], traits.block_rows)

        block, rows = [1] * len(self.shape), multiples[self.row_dims]
        block[-1] = multiples[self.col_dims]
        for dim in reversed(self.row_dims):
            # Blocks of rows that do not fill a dimension run on into the next one out.
            runs_on = self.shape[dim] % rows and dim != self.row_dims[0]
            block[dim] = self.shape[dim] if runs_on else rows
            rows //= math.gcd(rows, self.shape[dim])
        return tuple(block)

    def _shard_of(self, place: Place) -> Box:
        return tuple(self.cuts.chunk(size, dim, place) for dim, size in enumerate(self.shape))

    def _work_of(self, place: Place) -> Box:
        work = []
        for dim, (shard, block) in enumerate(zip(self._shard_of(place), self._block, strict=True)):
            ends: list[Fraction | int] = []
            for codes in self._codes.values():
                if dim in codes.sharded:
                    ends += self._reach(codes, codes.sharded[dim], place)
                elif shard:
                    ends += shard.start, shard.stop
            start, stop = min(ends, default=0) // block * block, -(-max(ends, default=0) // block) * block
            # A prologue's input may be wider than its codes.
            work.append(range(start, min(stop, self.shape[dim])) if dim in self.cuts.dims else shard)
        return tuple(work)
