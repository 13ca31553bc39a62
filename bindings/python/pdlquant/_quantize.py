"""Quantizing one tensor, or a group."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _abi
from ._arrays import Array, Place, View
from ._call import FLOAT_TYPES, Call, expect_shape
from ._errors import ArgumentError, float32, integer
from ._forms import Form, Forms, Segments, forms_of
from ._keywords import DEFAULT_OPTIONS, TENSOR_KEYWORDS, Options, for_each, split
from ._library import check, lib
from ._quantized import Quantized
from ._recipe import Recipe, handle_of
from ._stored import bind_stored

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._keywords import GroupKeywords, TensorKeywords


def expect_recipe(recipe: object) -> Recipe:
    """Refuses anything else."""
    if not isinstance(recipe, Recipe):
        raise ArgumentError(f"recipe is {recipe!r}; it must be a pdlquant.Recipe")
    return recipe


class QuantizeCall(Call):
    """A call whose descriptors say what to quantize, and where to."""

    may_need_workspace = False
    # What each reused result says of itself once the call is accepted.
    _updates: tuple[()] | list[tuple[Quantized, dict[str, Any]]] = ()

    def add(self, x: Array, recipe: object, keywords: Mapping[str, Any]) -> Quantized:
        """Adds one tensor, and returns the result that the call fills."""
        recipe = expect_recipe(recipe)
        tensor, view = self.input(x)
        tensor.recipe = handle_of(recipe)
        segments = None
        if keywords:
            segments = self.segments(tensor, view.shape, keywords)
            self._bind_whole_tensor_scale(tensor, segments, keywords)
            self._bind_rmsnorm(tensor, view, keywords)
        forms = forms_of(recipe, view.shape, segments)
        if forms.has_whole_tensor_scale:
            self.may_need_workspace = True
        if "out" in keywords:
            return self._reuse(tensor, recipe, forms, segments, keywords)
        return self._create(tensor, recipe, forms, view.place, keywords)

    def add_group(
        self, tensors: Iterable[Array], recipe: object, keywords: Mapping[str, Any]
    ) -> list[Quantized]:
        """Adds each tensor with its own recipe and keywords."""
        return for_each(
            tensors, {"recipe": recipe, **keywords}, lambda x, own: self.add(x, own.pop("recipe", None), own)
        )

    def quantize(self, options: Options) -> None:
        """Makes the call, with the workspace that it needs."""
        group, workspace_bytes = self.group(options), 0
        if self.may_need_workspace:
            size = ctypes.c_uint64()
            check(lib.pdlq_workspace_size(*group, size))
            workspace_bytes = size.value
        self.run(lib.pdlq_quantize_group, group, options, workspace_bytes)
        self.update_reused()

    def update_reused(self) -> None:
        """Records in each `out` the shape and segments that it now holds."""
        for result, fields in self._updates:
            vars(result).update(fields)

    def _bind_whole_tensor_scale(
        self, tensor: _abi.pdlq_tensor, segments: Segments | None, keywords: Mapping[str, Any]
    ) -> None:
        if "scale" in keywords:
            tensor.given_scale = self.floats("scale", keywords["scale"], segments)
        if "amax" in keywords:
            tensor.given_amax = self.floats("amax", keywords["amax"], segments)
        if "amax_out" in keywords:
            tensor.amax = self.floats("amax_out", keywords["amax_out"], segments, write=True)
        if "share" in keywords:
            tensor.share_id = integer("share", keywords["share"], 64)

    def _bind_rmsnorm(self, tensor: _abi.pdlq_tensor, x: View, keywords: Mapping[str, Any]) -> None:
        if "weight" in keywords:
            weight = self.view("weight", keywords["weight"], FLOAT_TYPES)
            expect_shape("weight", weight, x.shape[-1:])
            tensor.weight, tensor.weight_type = self.source("weight", weight)[0], FLOAT_TYPES[weight.dtype]
        for name in ("residual", "residual_out"):
            if name in keywords:
                view = self.view(name, keywords[name], (x.dtype,))
                expect_shape(name, view, x.shape)
                only_read = name == "residual" and "residual_out" in keywords
                address, stride = (self.source if only_read else self.target)(name, view)
                setattr(tensor, name, address)
                setattr(tensor, f"{name}_stride", stride)
        if "epsilon" in keywords:
            tensor.epsilon = float32("epsilon", keywords["epsilon"])
            if tensor.epsilon == 0:  # which C would read as the default
                raise ArgumentError(f"epsilon is {keywords['epsilon']}; it must be positive as a float32")

    def _allocate_form(self, place: Place, recipe: Recipe, form: Form) -> tuple[Quantized, int, int]:
        codes, codes_address = self.allocate(place, form.codes)
        buffer, flat = form.scales, None
        if buffer.contiguous or (place.has_strides and not buffer.hides_padding):
            scales, scales_address = self.allocate(place, buffer)
        else:
            flat, scales_address = self.allocate(place, buffer.flat())
            scales = None if flat is None else place.as_strided(flat, buffer)
        result = Quantized(codes, scales, recipe, None, form.shape)
        result._padded_scales = flat
        return result, codes_address, scales_address

    def _create(
        self,
        tensor: _abi.pdlq_tensor,
        recipe: Recipe,
        forms: Forms,
        place: Place,
        keywords: Mapping[str, Any],
    ) -> Quantized:
        if forms.plain:
            result, tensor.codes, tensor.scales = self._allocate_form(place, recipe, forms.plain)
        else:
            result = Quantized(None, None, recipe, None, forms.shape)
        if forms.global_scale:
            result.global_scale, tensor.global_scale = self.allocate(place, forms.global_scale)
        if keywords:
            result.offsets, result.counts = keywords.get("offsets"), keywords.get("counts")
        if forms.transposed:
            twin, tensor.transposed_codes, tensor.transposed_scales = self._allocate_form(
                place, recipe, forms.transposed
            )
            twin.global_scale, twin.offsets, twin.counts = result.global_scale, result.offsets, result.counts
            twin.is_transpose, result.transposed = True, twin
        return result

    def _reuse(
        self,
        tensor: _abi.pdlq_tensor,
        recipe: Recipe,
        forms: Forms,
        segments: Segments | None,
        keywords: Mapping[str, Any],
    ) -> Quantized:
        out = keywords["out"]
        if not isinstance(out, Quantized):
            raise ArgumentError(f"out is a {type(out).__name__}; it must be a pdlquant.Quantized")
        if out.recipe is not recipe and out.recipe != recipe:
            raise ArgumentError(f"out.recipe is {out.recipe}; it must be the call's, {recipe}")
        if not self._updates:
            self._updates = []
        common = {"offsets": keywords.get("offsets"), "counts": keywords.get("counts")}
        self._updates.append((out, {"shape": forms.shape, "is_transpose": False, **common}))
        if forms.plain:
            bind_stored(self, tensor, "out.", out, forms.plain, write=True)
        if forms.global_scale:
            tensor.global_scale = self.floats("out.global_scale", out.global_scale, segments, write=True)
        if forms.transposed:
            if not isinstance(out.transposed, Quantized):
                raise ArgumentError("out.transposed must be a pdlquant.Quantized, as the recipe makes one")
            bind_stored(self, tensor, "out.transposed.", out.transposed, forms.transposed, write=True)
            own = {"shape": forms.transposed.shape, "is_transpose": True, "global_scale": out.global_scale}
            self._updates.append((out.transposed, {**own, **common}))
        return out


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
        amax_out: float32 that receives the tensor's own amax.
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
    options, own = split(keywords, TENSOR_KEYWORDS) if keywords else (DEFAULT_OPTIONS, {})
    call = QuantizeCall()
    result = call.add(x, recipe, own)
    call.quantize(options)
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
