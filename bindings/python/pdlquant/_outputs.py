"""Allocates a new result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from . import _abi
from ._arrays import Array, Buffer, Place
from ._forms import Form, Forms
from ._quantized import Quantized
from ._recipe import Recipe

Allocate = Callable[[Buffer], tuple[Array, int]]


def _create_form(place: Place, allocate: Allocate, recipe: Recipe, form: Form) -> tuple[Quantized, int, int]:
    codes, codes_address = allocate(form.codes)
    buffer = form.scales
    if buffer.contiguous or (place.has_strides and not buffer.hides_padding):
        scales, scales_address = allocate(buffer)
        return Quantized(codes, scales, recipe, None, form.shape), codes_address, scales_address
    flat, scales_address = allocate(form.flat_scales)
    result = Quantized(
        codes, None if flat is None else place.as_strided(flat, buffer), recipe, None, form.shape
    )
    result._padded_scales = flat
    return result, codes_address, scales_address


def create_result(
    place: Place,
    allocate: Allocate,
    tensor: _abi.pdlq_tensor,
    recipe: Recipe,
    forms: Forms,
    keywords: Mapping[str, Any],
) -> Quantized:
    """A result with new arrays, whose addresses go into the descriptor."""
    if forms.plain:
        result, tensor.codes, tensor.scales = _create_form(place, allocate, recipe, forms.plain)
    else:
        result = Quantized(None, None, recipe, None, forms.shape)
    if forms.global_scale:
        result.global_scale, tensor.global_scale = allocate(forms.global_scale)
    if keywords:
        result.offsets, result.counts = keywords.get("offsets"), keywords.get("counts")
    if forms.transposed:
        twin, tensor.transposed_codes, tensor.transposed_scales = _create_form(
            place, allocate, recipe, forms.transposed
        )
        twin.global_scale, twin.offsets, twin.counts = result.global_scale, result.offsets, result.counts
        twin.is_transpose, result.transposed = True, twin
    return result


def relabel(out: Quantized, forms: Forms, keywords: Mapping[str, Any]) -> None:
    """Records in a reused result the shape and segments that it now holds."""
    out.shape, out.is_transpose = forms.shape, False
    out.offsets, out.counts = keywords.get("offsets"), keywords.get("counts")
    if forms.transposed and (twin := out.transposed):
        twin.shape, twin.is_transpose = forms.transposed.shape, True
        twin.global_scale, twin.offsets, twin.counts = out.global_scale, out.offsets, out.counts
