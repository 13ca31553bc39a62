"""pdlquant for torch.compile: the same functions, as custom ops that trace without a graph break.

Make recipes outside the compiled function. In eager code, the functions of `pdlquant` take less host time.
Quantizing has no gradient, so inputs are detached. Only the sum in a computed residual has one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .._arrays.tensor import DTYPES
from .._dequantize import expect_decodable
from .._errors import ArgumentError
from .._forms import value_shapes
from .._quantized import Quantized, decoded_shape
from .._recipe import Recipe, codes_dtype, scales_dtype
from . import _ops

__all__ = ["amax", "dequantize", "quantize", "quantize_group"]

_PerTensor = Sequence[Tensor | None] | None


def _detached(name: str, tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"{name} is a {type(tensor).__name__}; an op takes only a torch tensor")
    return tensor.detach()


def _optional(name: str, tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else _detached(name, tensor)


def _assemble(
    outputs: Iterator[Tensor], x: Tensor, recipe: Recipe, offsets: Tensor | None, counts: Tensor | None
) -> Quantized:
    """Takes one tensor's outputs from an op's, and gives them their types."""
    shape, transposed_shape = value_shapes(recipe, tuple(x.shape), slabs=counts is not None)
    global_scale = next(outputs) if recipe.format == "nvfp4" else None

    def take() -> tuple[Tensor, Tensor]:
        return next(outputs).view(DTYPES[codes_dtype(recipe)]), next(outputs).view(
            DTYPES[scales_dtype(recipe)]
        )

    codes, scales = (None, None) if recipe.transposed == "only" else take()
    twin = None
    if recipe.transposed:
        twin = Quantized(*take(), recipe, global_scale, transposed_shape, None, offsets, counts, True)
    return Quantized(codes, scales, recipe, global_scale, shape, twin, offsets, counts)


def quantize(
    x: Tensor,
    recipe: Recipe,
    *,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
    scale: Tensor | None = None,
    amax: Tensor | None = None,
    amax_out: Tensor | None = None,
    weight: Tensor | None = None,
    residual: Tensor | None = None,
    epsilon: float | None = None,
) -> Quantized:
    """`pdlquant.quantize`, through `torch.ops.pdlquant.quantize`."""
    values, summed = _detached("input", x), None
    if isinstance(residual, Tensor) and not residual.is_leaf and x.requires_grad and torch.is_grad_enabled():
        summed = residual.detach().clone()
    outputs = _ops.quantize(
        values,
        _ops.spell(recipe),
        offsets,
        counts,
        _optional("scale", scale),
        _optional("amax", amax),
        amax_out,
        _optional("weight", weight),
        residual if summed is None else summed,
        epsilon,
    )
    if residual is not None and summed is not None:
        # Autograd follows only torch's own sum, which Inductor may round otherwise than the op's.
        residual.add_(x).detach().copy_(summed)
    return _assemble(iter(outputs), x, recipe, offsets, counts)


def quantize_group(
    tensors: Sequence[Tensor],
    recipe: Recipe | Sequence[Recipe],
    *,
    offsets: _PerTensor = None,
    counts: _PerTensor = None,
    scale: _PerTensor = None,
    amax: _PerTensor = None,
    share: Sequence[int | None] | None = None,
    schedule: str = "auto",
) -> list[Quantized]:
    """`pdlquant.quantize_group`, through `torch.ops.pdlquant.quantize_group`."""
    if len(tensors) == 0:
        return []
    recipes = [recipe] * len(tensors) if isinstance(recipe, Recipe) else recipe

    def entries(name: str, given: _PerTensor) -> list[Tensor | None]:
        return [None] * len(tensors) if given is None else [_optional(name, entry) for entry in given]

    segments = entries("offsets", offsets), entries("counts", counts)
    whole = entries("scale", scale), entries("amax", amax)
    ids = [0] * len(tensors) if share is None else [entry or 0 for entry in share]
    spelled = ";".join([_ops.spell(each) for each in recipes])
    inputs = [_detached("input", x) for x in tensors]
    outputs = iter(_ops.quantize_group(inputs, spelled, *segments, *whole, ids, schedule))
    return [_assemble(outputs, *member) for member in zip(tensors, recipes, *segments, strict=True)]


def dequantize(quantized: Quantized, dtype: torch.dtype = torch.float32) -> Tensor:
    """`pdlquant.dequantize`, through `torch.ops.pdlquant.dequantize`."""
    q = expect_decodable(quantized)
    cols = decoded_shape(q, tuple(q.codes.shape))[-1]
    stored = _ops.as_bytes(q.codes), _ops.as_bytes(q.scales), _optional("global_scale", q.global_scale)
    values: Tensor = _ops.dequantize(*stored, _ops.spell(q.recipe), cols, q.offsets, q.counts, dtype)
    return values


def amax(
    x: Tensor, recipe: Recipe | None = None, *, offsets: Tensor | None = None, counts: Tensor | None = None
) -> Tensor:
    """`pdlquant.amax`, through `torch.ops.pdlquant.amax`."""
    spelled = "" if recipe is None else _ops.spell(recipe)
    largest: Tensor = _ops.amax(_detached("input", x), spelled, offsets, counts)
    return largest
