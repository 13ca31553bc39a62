"""A call to quantize as a trace records it: its allocations, and one op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._keywords import GroupKeywords
from .._library import native
from .._quantized import Quantized
from .._recipe import spell
from .._torch_sums import with_sums_alike
from . import _ops
from ._arguments import SEQUENCES, detached, entries, per_tensor
from ._results import Member, outputs_of
from ._transforms import refuse_what_would_be_lost, write

_MAY_BE_WRITTEN: dict[str, bool] = native.operands()
_KNOWN = tuple(GroupKeywords.__optional_keys__)


def trace(tensors: Sequence[Tensor], recipe: Any, keywords: dict[str, Any]) -> list[Quantized]:
    """Allocates in the graph, so that the compiler plans the memory, and fills it all with one op."""
    if not torch.compiler.is_compiling():
        refuse_what_would_be_lost(tensors, keywords)
    inputs = [detached("input", x) for x in tensors]
    shapes = [tuple(x.shape) for x in inputs]
    if "splits" in keywords:
        splits = keywords["splits"]
        keywords["splits"] = splits = splits if isinstance(splits, SEQUENCES) else splits.tolist()
        shapes = [(rows, *shapes[0][1:]) for rows in splits]
        keywords = with_sums_alike(keywords)

    def column(name: str, value: Any) -> Sequence[Any]:
        return per_tensor(name, value, len(shapes))

    recipes, outs = column("recipe", recipe), column("out", keywords.pop("out", None))
    parts = [column(name, keywords.get(name)) for name in ("offsets", "counts", "stacked")]
    members = [Member(*each) for each in zip(shapes, recipes, *parts, strict=True)]
    outputs = [
        member.allocate(inputs[0].device) if out is None else outputs_of(out, member.recipe)
        for member, out in zip(members, outs, strict=True)
    ]
    given_sizes = column("sizes_out", keywords.get("sizes_out"))
    sizes = [member.pad_sizes(*each) for member, *each in zip(members, given_sizes, outs, strict=True)]
    if any(each is not None for each in sizes):
        keywords["sizes_out"] = sizes
    for member, slots, out in zip(members, column("slots", keywords.get("slots")), outs, strict=True):
        if slots is not None and out is None:
            raise ArgumentError("slots is given, so out must be the result whose rows they name")
        if slots is not None and out.codes is not None:
            member.shape = (*out.codes.shape[:-1], member.cols)
    sums = _set_sums_aside(tensors, keywords)
    if members:
        flat = [tensor for each in outputs for tensor in each]
        given = [tensor for tensor in flat if tensor is not None]
        if len(given) < len(flat):
            keywords["out"] = [tensor is not None for tensor in flat]
        text = ";".join([spell(each) for each in recipes])
        write(_ops.quantize_out, inputs, text, given, *encode(keywords))
    for target, (x, residual), summed in sums:
        # Autograd follows only torch's own sum, which Inductor may round otherwise than the op's.
        # It takes an old view for a leaf, once the sum in another has made their base require grad.
        followed = target[...].add_(x) if target is residual else target[...].copy_(x + residual)
        followed.detach().copy_(summed)
    return [
        member.assemble(own) if out is None else member.label(out)
        for member, own, out in zip(members, outputs, outs, strict=True)
    ]


def _set_sums_aside(tensors: Sequence[Tensor], keywords: dict[str, Any]) -> list[tuple[Tensor, Any, Tensor]]:
    """Redirects each residual's sum that has a gradient, and gives its target, its terms and its new home."""
    if "residual" not in keywords or not torch.is_grad_enabled():
        return []
    residuals, is_list = entries(keywords["residual"]), isinstance(keywords["residual"], SEQUENCES)
    if is_list and "splits" in keywords:
        tensors = tensors[0].split(keywords["splits"])  # type: ignore[no-untyped-call]
    outs, sums = list(entries(keywords.get("residual_out", [None] * len(residuals)))), []
    for index, (x, residual, out) in enumerate(zip(tensors, residuals, outs, strict=False)):
        if isinstance(residual, Tensor) and (x.requires_grad or (out is not None and residual.requires_grad)):
            outs[index] = torch.empty(x.shape, dtype=x.dtype, device=x.device)
            sums.append((residual if out is None else out, (x, residual), outs[index]))
    if sums:
        keywords["residual_out"] = outs if is_list else outs[0]
    return sums


def encode(keywords: dict[str, Any]) -> tuple[Any, ...]:
    """The keywords as the ops take them: their text, and the lists that its words draw from."""
    lists: dict[str, list[Any]] = {name: [] for name in _ops.LISTS}

    def word(name: str, value: Any, is_written: bool) -> str:
        if value is None or isinstance(value, bool) or (name == "schedule" and isinstance(value, str)):
            return f"{value}"
        if isinstance(value, (int, torch.SymInt, float)):
            kind = "real" if isinstance(value, float) else "integer"
        else:
            kind, value = "written" if is_written else "read", detached(name, value)
        lists[kind].append(value)
        return kind

    pairs = []
    for name, value in keywords.items():
        if name not in _KNOWN:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if name == "skip_sync":  # the compiler recycles memory, which no promise of the caller's covers
            continue
        stand_ins = entries(keywords.get(f"{name}_out") if name == "residual" else None)
        words = [
            word(name, entry, _MAY_BE_WRITTEN.get(name, False) and stand_ins[at % len(stand_ins)] is None)
            for at, entry in enumerate(entries(value))
        ]
        pairs.append(f"{name}=[{','.join(words)}]" if isinstance(value, SEQUENCES) else f"{name}={words[0]}")
    return " ".join(pairs), *lists.values()
