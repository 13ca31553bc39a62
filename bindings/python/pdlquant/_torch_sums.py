"""Lets autograd follow a residual's sum, which a call writes in place. It is imported with torch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, repeat
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._errors import ArgumentError
from ._library import native


def _has_tangent(value: Any) -> bool:
    if isinstance(value, Tensor):
        return forward_ad.unpack_dual(value).tangent is not None  # type: ignore[no-untyped-call]
    return isinstance(value, list | tuple) and any(map(_has_tangent, value))


def refuse_tangents(tensors: Any, keywords: dict[str, Any]) -> None:
    """Forward-mode autograd would miss the terms of a residual's sum."""
    if getattr(forward_ad, "_current_level", 0) < 0 or keywords.get("residual") is None:
        return
    out = keywords.get("residual_out")
    if _has_tangent([tensors] if out is None else [tensors, keywords["residual"], out]):
        raise ArgumentError("forward-mode autograd cannot follow the sum in residual; add it with torch")


class _Sum(torch.autograd.Function):
    """Tells autograd that `target` holds a sum of `terms`, and of its earlier self if `in_place`."""

    @staticmethod
    def forward(context: Any, target: Tensor, in_place: bool, *terms: Tensor) -> Tensor:
        context.mark_dirty(target)
        context.in_place, context.terms = in_place, len(terms)
        return target

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return gradient if context.in_place else torch.zeros_like(gradient), None, *[gradient] * context.terms


def _is_followed(x: Any, residual: Any, residual_out: Any) -> bool:
    """Whether the sum has a gradient. One that would overwrite a leaf is left for the call to refuse."""
    if not (getattr(x, "requires_grad", False) or getattr(residual, "requires_grad", False)):
        return False
    target = residual if residual_out is None else residual_out
    if not (isinstance(x, Tensor) and isinstance(residual, Tensor) and isinstance(target, Tensor)):
        return False
    base = target if target._base is None else target._base
    return not (base.is_leaf and base.requires_grad)


def _any_requires_grad(arrays: Iterable[Any]) -> bool:
    return any(map(getattr, arrays, repeat("requires_grad"), repeat(False)))


def _follow(x: Tensor, residual: Tensor, residual_out: Tensor | None) -> None:
    in_place = residual_out is None or residual_out is residual
    arguments = (residual, True, x) if in_place else (residual_out, False, x, residual)
    _Sum.apply(*arguments)  # type: ignore[no-untyped-call]


def quantize_and_sum(x: Any, recipe: Any, keywords: dict[str, Any], call: Any = native.quantize) -> Any:
    """Quantizes, and lets autograd see the residual's sum as it would see torch's own."""
    refuse_tangents(x, keywords)
    residual, out = keywords["residual"], keywords.get("residual_out")
    if not (_is_followed(x, residual, out) and torch.is_grad_enabled()):
        return call(x, recipe, keywords)
    target = "residual" if out is None else "residual_out"
    result = call(x, recipe, {**keywords, target: keywords[target].detach()})
    _follow(x, residual, out)
    return result


def with_sums_alike(keywords: dict[str, Any]) -> dict[str, Any]:
    """Under `splits`, cuts a whole `residual` or `residual_out` into a list if the other is one."""
    sums = {name: keywords.get(name) for name in ("residual", "residual_out")}
    if keywords.get("splits") is None or not any(isinstance(each, (list, tuple)) for each in sums.values()):
        return keywords
    ends = list(accumulate(keywords["splits"], initial=0))
    # Autograd refuses writes to the views of `split`. A tensor of other rows is left for the call to refuse.
    return keywords | {
        name: [whole[start:end] for start, end in pairwise(ends)]
        for name, whole in sums.items()
        if isinstance(whole, Tensor) and whole.shape[:1] == (ends[-1],)
    }


def quantize_group_and_sum(tensors: Any, recipe: Any, keywords: dict[str, Any]) -> Any:
    """The same for a group."""
    keywords = with_sums_alike(keywords) if torch.is_grad_enabled() else keywords
    residuals, outs = keywords["residual"], keywords.get("residual_out")
    tensors = list(tensors) if isinstance(tensors, Iterator) else tensors
    if not (
        torch.is_grad_enabled() and isinstance(residuals, Sequence) and isinstance(outs, Sequence | None)
    ):
        return quantize_and_sum(tensors, recipe, keywords, native.quantize_group)
    members = tensors
    refuse_tangents(tensors, keywords)
    if isinstance(tensors, Sequence) and not (_any_requires_grad(tensors) or _any_requires_grad(residuals)):
        return native.quantize_group(tensors, recipe, keywords)
    if isinstance(tensors, Tensor) and keywords.get("splits") is not None:
        members = tensors.split([int(rows) for rows in keywords["splits"]])  # type: ignore[no-untyped-call]
    lists = {"residual": list(residuals), "residual_out": list(outs or [None] * len(residuals))}
    terms = zip(members if isinstance(members, Iterable) else (), *lists.values(), strict=False)
    followed = {index: each for index, each in enumerate(terms) if _is_followed(*each)}
    for index, (_, _, out) in followed.items():
        targets = lists["residual" if out is None else "residual_out"]
        targets[index] = targets[index].detach()
    results = native.quantize_group(tensors, recipe, {**keywords, **lists} if followed else keywords)
    for each in followed.values():
        _follow(*each)
    return results
