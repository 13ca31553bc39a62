"""The custom ops and their fake implementations.

An op takes its recipe as text, such as "format=fp8 block=row". Narrow floats cross as uint8, since much of
torch, opcheck included, cannot compute with them. A tensor's outputs are those that its recipe makes of:
global scale, codes, scales, transposed codes, transposed scales.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _amax, _dequantize, _quantize
from .._arrays import Buffer
from .._arrays.base import NARROW_FLOATS
from .._arrays.tensor import DTYPES
from .._forms import Segments, per_segment
from .._quantized import Quantized
from .._recipe import Recipe, expect_recipe
from ._symbolic import symbolic_forms

# torch.compile follows a mutating op only if it returns a fixed number of tensors, so empty ones fill up.
_FiveTensors = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]
_LITERALS = {"None": None, "False": False, "True": True}


def spell(recipe: Recipe) -> str:
    """The recipe as an op takes it."""
    expect_recipe(recipe)
    return (
        f"format={recipe.format} block={recipe.block} numerics={recipe.numerics} "
        f"scale_rounding={recipe.scale_rounding} layout={recipe.layout} transposed={recipe.transposed} "
        f"nonfinite={recipe.nonfinite} prologue={recipe.prologue}"
    )


@functools.cache
def _parse(text: str) -> Recipe:
    pairs = (word.partition("=") for word in text.split())
    options: dict[str, Any] = {name: _LITERALS.get(value, value) for name, _, value in pairs}
    return Recipe(**options)


def as_bytes(tensor: Tensor) -> Tensor:
    """A narrow float as uint8, and any other tensor as it is."""
    narrow = tensor.is_floating_point() and tensor.element_size() == 1
    return tensor.view(torch.uint8) if narrow else tensor


def _outputs(result: Quantized) -> list[Tensor]:
    arrays = [result.global_scale, result.codes, result.scales]
    if result.transposed:
        arrays += [result.transposed.codes, result.transposed.scales]
    return [as_bytes(array) for array in arrays if array is not None]


def _fill_up(outputs: list[Tensor]) -> Any:
    return (*outputs, *(outputs[0].new_empty(0) for _ in range(5 - len(outputs))))


def _segments(offsets: Tensor | None, counts: Tensor | None) -> Segments | None:
    if offsets is not None:
        return Segments("offsets", int(offsets.numel()))
    return None if counts is None else Segments("counts", int(counts.numel()))


def _fake(like: Tensor, buffer: Buffer) -> Tensor:
    dtype = DTYPES["uint8" if buffer.dtype in NARROW_FLOATS else buffer.dtype]
    return like.new_empty_strided(buffer.shape, buffer.strides, dtype=dtype)


def _fake_outputs(x: Tensor, recipe: str, offsets: Tensor | None, counts: Tensor | None) -> list[Tensor]:
    forms = symbolic_forms(_parse(recipe), tuple(x.shape), _segments(offsets, counts))
    buffers = [forms.global_scale] if forms.global_scale else []
    for form in filter(None, (forms.plain, forms.transposed)):
        buffers += [form.codes, form.scales]
    return [_fake(x, buffer) for buffer in buffers]


@torch.library.custom_op("pdlquant::quantize", mutates_args=("amax_out", "residual"))
def quantize(
    x: Tensor,
    recipe: str,
    offsets: Tensor | None,
    counts: Tensor | None,
    scale: Tensor | None,
    amax: Tensor | None,
    amax_out: Tensor | None,
    weight: Tensor | None,
    residual: Tensor | None,
    epsilon: float | None,
) -> _FiveTensors:
    """Quantizes one tensor."""
    given: dict[str, Any] = {"offsets": offsets, "counts": counts, "scale": scale, "amax": amax}
    given.update(amax_out=amax_out, weight=weight, residual=residual, epsilon=epsilon)
    outputs: _FiveTensors = _fill_up(_outputs(_quantize.quantize(x, _parse(recipe), **given)))
    return outputs


@quantize.register_fake
def _(x: Tensor, recipe: str, offsets: Tensor | None, counts: Tensor | None, *_: Any) -> Any:
    return _fill_up(_fake_outputs(x, recipe, offsets, counts))


@torch.library.custom_op("pdlquant::quantize_group", mutates_args=())
def quantize_group(
    tensors: Sequence[Tensor],
    recipes: str,
    offsets: Sequence[Tensor | None],
    counts: Sequence[Tensor | None],
    scale: Sequence[Tensor | None],
    amax: Sequence[Tensor | None],
    share: Sequence[int],
    schedule: str,
) -> list[Tensor]:
    """Quantizes a group. Semicolons part its recipes."""
    given: dict[str, Any] = {
        "offsets": offsets,
        "counts": counts,
        "scale": scale,
        "amax": amax,
        "share": share,
    }
    parsed = [_parse(recipe) for recipe in recipes.split(";")]
    results = _quantize.quantize_group(tensors, parsed, schedule=schedule, **given)
    return [output for result in results for output in _outputs(result)]


@quantize_group.register_fake
def _(tensors: Sequence[Tensor], recipes: str, offsets: Any, counts: Any, *_: Any) -> list[Tensor]:
    members = zip(tensors, recipes.split(";"), offsets, counts, strict=True)
    return [output for member in members for output in _fake_outputs(*member)]


@torch.library.custom_op("pdlquant::dequantize", mutates_args=())
def dequantize(
    codes: Tensor,
    scales: Tensor,
    global_scale: Tensor | None,
    recipe: str,
    cols: int,
    offsets: Tensor | None,
    counts: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    """Dequantizes to `cols` columns."""
    shape = (*codes.shape[:-1], cols)
    stored = Quantized(codes, scales, _parse(recipe), global_scale, shape, offsets=offsets, counts=counts)
    values: Tensor = _dequantize.dequantize(stored, dtype)
    return values


@dequantize.register_fake
def _(codes: Tensor, _scales: Any, _global_scale: Any, _recipe: str, cols: int, *rest: Any) -> Tensor:
    return codes.new_empty((*codes.shape[:-1], cols), dtype=rest[-1])


@torch.library.custom_op("pdlquant::amax", mutates_args=())
def amax(x: Tensor, recipe: str, offsets: Tensor | None, counts: Tensor | None) -> Tensor:
    """The largest magnitude. An empty recipe is the default one."""
    largest: Tensor = _amax.amax(x, _parse(recipe), offsets=offsets, counts=counts)
    return largest


@amax.register_fake
def _(x: Tensor, _recipe: str, offsets: Tensor | None, counts: Tensor | None) -> Tensor:
    return _fake(x, per_segment(_segments(offsets, counts)))
