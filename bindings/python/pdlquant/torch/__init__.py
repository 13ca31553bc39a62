"""pdlquant for torch.compile, torch.export and make_fx: the same functions, which trace as custom ops.

Make recipes outside the compiled function. Where nothing traces them, they are those of `pdlquant`.
Quantizing has no gradient, so inputs are detached. Only the sum in a residual has one.

They also take DTensors, and then give the one-process result as DTensors. Every rank must make the same call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from .. import _calls
from .._arrays.tensor import is_watched
from .._errors import ArgumentError
from .._keywords import AmaxKeywords, CallKeywords, GroupKeywords, TensorKeywords, Unpack
from .._quantized import Quantized, decoded_shape
from .._recipe import Recipe, spell
from . import _inductor, _ops, _pytree  # noqa: F401
from ._arguments import detached, entries, optional
from ._trace import encode, trace
from ._transforms import to_read, write

__all__ = ["amax", "dequantize", "quantize", "quantize_group"]

_OF_THE_CALL = tuple(CallKeywords.__optional_keys__)


def _is_eager(x: Any) -> bool:
    """Whether nothing would see an op, whose dispatch takes longer than the rest of the call."""
    if torch.compiler.is_compiling() or type(x) not in (Tensor, torch.nn.Parameter):
        return False
    return not (x.is_meta or is_watched())


def _is_dtensor(x: Any) -> bool:
    """Tells without importing torch.distributed.tensor, which is slow and which some builds lack."""
    return isinstance(x, Tensor) and hasattr(x, "device_mesh")


def _refuse_numbers(keywords: Any) -> None:
    """A number would be a constant of the graph, which each new value would compile again."""
    for name in ("scale", "amax", "transposed_scale", "transposed_amax"):
        if name in keywords:
            for entry in entries(keywords[name]):
                optional(name, entry)


def quantize(x: Tensor, recipe: Recipe, **keywords: Unpack[TensorKeywords]) -> Quantized:
    """`pdlquant.quantize`, through `torch.ops.pdlquant.quantize_out`."""
    given: dict[str, Any] = dict(keywords)
    if given:
        _refuse_numbers(given)
        given["amax_out"] = optional("amax_out", given.get("amax_out"))
        if given.get("residual_out") is None and not getattr(x, "requires_grad", False):
            given["residual"] = optional("residual", given.get("residual"))  # its gradient passes as it is
    if _is_eager(x):
        return _calls.quantize(x, recipe, **given)
    lists = {name: v if name in _OF_THE_CALL else [v] for name, v in given.items() if v is not None}
    return _watched([x], recipe, lists)[0]


def quantize_group(
    tensors: Sequence[Tensor] | Tensor, recipe: Recipe | Sequence[Recipe], **keywords: Unpack[GroupKeywords]
) -> list[Quantized]:
    """`pdlquant.quantize_group`, through `torch.ops.pdlquant.quantize_out`."""
    _refuse_numbers(keywords)
    inputs = entries(tensors)
    if not inputs or _is_eager(inputs[0]):
        return _calls.quantize_group(tensors, recipe, **keywords)
    if isinstance(tensors, Tensor) == (keywords.get("splits") is None):
        raise ArgumentError("the group must be a list of tensors, or one tensor with splits")
    return _watched(inputs, recipe, {name: value for name, value in keywords.items() if value is not None})


def _watched(tensors: Sequence[Tensor], recipe: Any, keywords: dict[str, Any]) -> list[Quantized]:
    """A call that the library cannot take as it is: of DTensors, or one that something traces."""
    if not _is_dtensor(tensors[0]):
        return trace(tensors, recipe, keywords)
    from . import _dtensor

    results: list[Quantized] = _dtensor.quantize_group(tensors, recipe, keywords)
    return results


def dequantize(
    quantized: Quantized,
    dtype: torch.dtype | str | None = None,
    *,
    out: Tensor | None = None,
    slots: Tensor | None = None,
    **keywords: Unpack[CallKeywords],
) -> Tensor:
    """`pdlquant.dequantize`, through `torch.ops.pdlquant.dequantize` or `dequantize_out`."""
    q = quantized
    if not isinstance(q, Quantized) or q.codes is None or _is_eager(q.codes):
        values: Tensor = _calls.dequantize(q, dtype, out=out, slots=slots, **keywords)
        return values
    q._expect_decodable()
    if _is_dtensor(q.codes):
        from . import _dtensor

        return cast(Tensor, _dtensor.dequantize(q, dtype, {"out": out, "slots": slots}, keywords))
    dtype = getattr(torch, dtype, dtype) if isinstance(dtype, str) else dtype
    if not isinstance(dtype, (torch.dtype, type(None))):
        raise ArgumentError(f"dtype is {dtype!r}; it must be a type of torch's, or the name of one")
    codes, scales = to_read(detached("codes", q.codes)), to_read(detached("scales", q.scales))
    stored = codes, scales, optional("global_scale", q.global_scale), spell(q.recipe)
    shape = decoded_shape(q) if slots is None else (*detached("slots", slots).shape, decoded_shape(q)[-1])
    if out is None and slots is None and q.zero_points is None and not keywords:
        return cast(Tensor, _ops.dequantize(*stored, shape[-1], q.offsets, q.counts, dtype or torch.float32))
    if out is None:
        out = torch.empty(shape, dtype=dtype or torch.float32, device=codes.device)
    if out.dtype != (dtype or out.dtype) or out.shape != shape:
        raise ArgumentError("out must have the dtype that is given, and the shape of the values")
    parts = q.offsets, q.counts, optional("zero_points", q.zero_points)
    write(_ops.dequantize_out, *stored, *parts, out, *encode({"slots": slots, **keywords}))
    return out


def amax(x: Tensor, recipe: Recipe | None = None, **keywords: Unpack[AmaxKeywords]) -> Tensor:
    """`pdlquant.amax`, through `torch.ops.pdlquant.amax` or `amax_out`."""
    if _is_eager(x):
        largest: Tensor = _calls.amax(x, recipe, **keywords)
        return largest
    if _is_dtensor(x):
        raise ArgumentError("input is a DTensor; take the amax of its to_local(), and all-reduce that")
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    x, text = detached("input", x), "" if recipe is None else spell(recipe)
    arguments = x, text, given.get("offsets"), given.get("counts")
    if all(name in ("offsets", "counts") for name in given):
        return cast(Tensor, _ops.amax(*arguments))
    if "out" in given:
        largest = given.pop("out")
    elif given.get("stacked"):
        largest = torch.empty(x.shape[:-2], dtype=torch.float32, device=x.device)
    else:
        largest = _ops.new_amax(*arguments)
    write(_ops.amax_out, x, text, largest, *encode(given))
    return largest
