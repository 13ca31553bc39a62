"""Turns the arguments of `quantize` into descriptors."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from . import _abi
from ._arrays import Array, View
from ._call import FLOAT_TYPES, Call, expect_shape
from ._errors import ArgumentError, float32, integer
from ._forms import Forms, Segments, forms_of
from ._keywords import Options, for_each
from ._library import check, lib
from ._outputs import create_result, relabel
from ._quantized import Quantized
from ._recipe import Recipe, expect_recipe, handle_of
from ._stored import bind_stored


class QuantizeCall(Call):
    """A call whose descriptors say what to quantize, and where to."""

    forms: Forms  # of the latest tensor

    def __init__(self) -> None:
        super().__init__()
        self._may_need_workspace = False
        self._reused: list[tuple[Quantized, Forms, Mapping[str, Any]]] = []

    def add(self, x: Array, recipe: object, keywords: Mapping[str, Any]) -> Quantized:
        """Adds one tensor, and returns the result that the call fills."""
        recipe = expect_recipe(recipe)
        tensor, view = self.input(x)
        tensor.recipe = handle_of(recipe)
        segments = self.segments(tensor, view.shape, keywords) if keywords else None
        forms = self.forms = forms_of(recipe, view.shape, segments)  # refuses a vast view before it is copied
        tensor.input, tensor.input_stride = self.source("input", view)
        self._may_need_workspace |= forms.has_whole_tensor_scale
        if keywords:
            self._bind_whole_tensor_scale(tensor, segments, keywords)
            self._bind_rmsnorm(tensor, view, keywords)
        if "out" in keywords:
            return self._reuse(tensor, recipe, forms, segments, keywords)
        allocate = functools.partial(self.allocate, view.place)
        return create_result(view.place, allocate, tensor, recipe, forms, keywords)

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
        if self._may_need_workspace:
            size = ctypes.c_uint64()
            check(lib.pdlq_workspace_size(*group, size))
            workspace_bytes = size.value
        self.run(lib.pdlq_quantize_group, group, options, workspace_bytes)
        self.update_reused()

    def update_reused(self) -> None:
        """Relabels each `out`, once the call has been accepted."""
        for reused in self._reused:
            relabel(*reused)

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
        self._reused.append((out, forms, keywords))
        if forms.plain:
            bind_stored(self, tensor, "out.", out, forms.plain, write=True)
        if forms.global_scale:
            tensor.global_scale = self.floats("out.global_scale", out.global_scale, segments, write=True)
        if forms.transposed:
            if not isinstance(out.transposed, Quantized):
                raise ArgumentError("out.transposed must be a pdlquant.Quantized, as the recipe makes one")
            bind_stored(self, tensor, "out.transposed.", out.transposed, forms.transposed, write=True)
        return out
