"""Results as a trace sees them: their tensors as an op has them, and new ones of symbolic extents."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._abi import PDLQ_ORDER_COLUMNS, PDLQ_ORDER_TILES
from .._arrays import Shape
from .._errors import ArgumentError
from .._extents import row_bytes, scale_matrix, scales_size
from .._quantized import Quantized
from .._recipe import Recipe, spell, traits_of

_AS_BYTES = ("float8_e8m0fnu", "float4_e2m1fn_x2")  # the types that Inductor cannot copy


def fields_of(recipe: Recipe) -> list[tuple[bool, str]]:
    """An op's tensors for one result, in order: whether each is the transpose's, and its field."""
    traits = traits_of(recipe)
    sides = [False] * traits.writes_plain + [True] * traits.writes_transposed
    fields = [(side, name) for side in sides for name in ("codes", "scales")]
    has_scale = traits.has_global_scale and (traits.writes_plain or not traits.has_transposed_scale)
    later = [(False, "zero_points")] * traits.has_zero_points + [
        (True, "global_scale")
    ] * traits.has_transposed_scale
    return [(False, "global_scale")] * has_scale + fields + later


def outputs_of(result: Any, recipe: Recipe) -> list[Any]:
    """A result's tensors, as an op has them. Whether any but the codes may be None is the call's to say."""
    if not isinstance(result, Quantized):
        raise ArgumentError(f"out is a {type(result).__name__}; it must be a pdlquant.Quantized")
    if spell(result.recipe) != spell(recipe):
        raise ArgumentError(f"out.recipe is {spell(result.recipe)}; it must be the call's, {spell(recipe)}")
    tensors = []
    for is_transpose, name in fields_of(recipe):
        tensor = getattr(result.transposed if is_transpose else result, name, None)
        if not isinstance(tensor, Tensor) and (tensor is not None or name == "codes"):
            raise ArgumentError(f"out.{'transposed.' * is_transpose}{name} must be a torch tensor")
        # Inductor passes over an op that takes E8M0.
        if tensor is not None and tensor.dtype == torch.float8_e8m0fnu:
            tensor = tensor.view(torch.uint8)
        tensors.append(tensor)
    return tensors


def result_of(outputs: Iterator[Tensor | None], recipe: Recipe) -> Quantized:
    """The reverse: takes one result's tensors from an op's."""
    transposed = Quantized(None, None, recipe) if traits_of(recipe).writes_transposed else None
    result = Quantized(None, None, recipe, None, None, transposed)
    for is_transpose, name in fields_of(recipe):
        setattr(transposed if is_transpose else result, name, next(outputs))
    return result


class Member:
    """One tensor of a traced call. A test holds the forms of its result equal to those of an eager call."""

    def __init__(self, shape: Shape, recipe: Recipe, offsets: Any, counts: Any, stacked: Any) -> None:
        if len(shape) < (3 if stacked or counts is not None else 1):
            raise ArgumentError(
                "input has too few dimensions: it needs one, and three with counts or stacked"
            )
        self.recipe, self.traits, self.offsets, self.counts = recipe, traits_of(recipe), offsets, counts
        self.slabs = shape[:-2] if stacked else shape[:1] if counts is not None else ()
        self.parts = self.slabs if offsets is None else (offsets.numel(),)
        self.rows, self.cols = math.prod(shape[len(self.slabs) : -1]), shape[-1] // self.traits.input_width
        self.shape = (*shape[:-1], self.cols)
        if (multiple := self.traits.rows_multiple) > 1:
            self.rows += -self.rows % multiple if offsets is None else self.parts[0] * (multiple - 1)
            self.shape = (*self.slabs, self.rows, self.cols)

    def pad_sizes(self, given: Any, out: Any) -> Any:
        """Under `pad_rows`, finds the tensor for the padded offsets or counts, which the result then has."""
        name = "counts" if self.offsets is None else "offsets"
        if self.traits.rows_multiple == 1 or (sizes := getattr(self, name)) is None:
            return given
        padded = getattr(out, name, None) if given is None else given
        setattr(self, name, sizes.new_empty(sizes.shape) if padded is None else padded)
        return getattr(self, name)

    def allocate(self, device: torch.device) -> list[Tensor]:
        """New outputs for an op. Column-major scales are flat, so that it writes their padding."""
        outputs = []
        for is_transpose, name in fields_of(self.recipe):
            dtype = getattr(torch, "uint8" if self._dtype(name) in _AS_BYTES else self._dtype(name))
            outputs.append(torch.empty(self._shape(is_transpose, name), dtype=dtype, device=device))
        return outputs

    def assemble(self, outputs: Sequence[Tensor]) -> Quantized:
        """The result whose outputs `allocate` made."""
        tensors = []
        for (is_transpose, name), tensor in zip(fields_of(self.recipe), outputs, strict=True):
            if self._dtype(name) in _AS_BYTES:
                tensor = tensor.view(getattr(torch, self._dtype(name)))
            by_columns = self.traits.scale_order == PDLQ_ORDER_COLUMNS and not self._is_ragged(is_transpose)
            if name == "scales" and by_columns:
                rows, _, height, width = scale_matrix(self.traits, *self._matrix(is_transpose, self.rows))
                steps = [
                    math.prod(self.slabs[axis + 1 :]) * height * width for axis in range(len(self.slabs))
                ]
                tensor = tensor.as_strided((*self.slabs, rows, width), (*steps, 1, height))
            tensors.append(tensor)
        return self.label(result_of(iter(tensors), self.recipe))

    def label(self, result: Quantized) -> Quantized:
        """Records in a result the shape and segments that it holds."""
        result.shape, result.is_transpose = self.shape, False
        result.offsets, result.counts = self.offsets, self.counts
        if self.traits.writes_transposed and (side := result.transposed) is not None:
            side.shape, side.is_transpose = (*self.slabs, self.cols, self.rows), True
            side.offsets, side.counts = self.offsets, self.counts
            if not self.traits.has_transposed_scale:
                side.global_scale = result.global_scale
        return result

    def _dtype(self, name: str) -> Any:
        fixed = {"global_scale": "float32", "zero_points": "int32"}
        return fixed[name] if name in fixed else getattr(self.traits, f"{name}_dtype")

    def _matrix(self, is_transpose: bool, rows: Any) -> tuple[Any, Any]:
        return (self.cols, rows) if is_transpose else (rows, self.cols)

    def _is_ragged(self, is_transpose: bool) -> bool:
        """Whether each segment has a block of its own, in a buffer that fits any split."""
        return self.offsets is not None and (is_transpose or not self.traits.offsets_keep_one_matrix)

    def _shape(self, is_transpose: bool, name: str) -> Shape:
        traits, cols = self.traits, self.cols
        if name == "global_scale":
            return self.parts
        if name == "zero_points":
            return (*self.slabs, self.rows, scale_matrix(traits, self.rows, cols).cols)
        if name == "codes" and not is_transpose:
            return (*self.shape[:-1], row_bytes(traits, cols))
        if name == "codes" and self.offsets is not None:
            return self._for_the_worst_split(lambda rows: cols * row_bytes(traits, rows))
        if name == "codes":
            return (*self.slabs, cols, row_bytes(traits, self.rows))
        if self._is_ragged(is_transpose):
            return self._for_the_worst_split(
                lambda rows: scales_size(traits, *self._matrix(is_transpose, rows))
            )
        _, _, height, width = scale_matrix(traits, *self._matrix(is_transpose, self.rows))
        if traits.scale_order == PDLQ_ORDER_COLUMNS and self.counts is not None:
            return (self.slabs[0] * height * width,)
        if traits.scale_order in (PDLQ_ORDER_COLUMNS, PDLQ_ORDER_TILES):
            return (*self.slabs, height * width)
        return (*self.slabs, height, width)

    def _for_the_worst_split(self, size: Callable[[Any], Any]) -> Shape:
        """A size grows in equal steps, so the worst split gives one row to as many segments as it can."""
        # Dynamo keeps Python's own functions symbolic, and refuses torch's for plain numbers.
        functions: Any = (
            (min, max) if torch.compiler.is_dynamo_compiling() else (torch.sym_min, torch.sym_max)
        )
        (least, most), (segments,) = functions, self.parts
        single = most(least(segments, self.rows) - 1, 0)
        return (single * size(1) + size(self.rows - single) + (segments - 1 - single) * size(0),)
