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
from .._keywords import CallKeywords, GroupKeywords, TensorKeywords, Unpack
from .._library import native
from .._quantized import Quantized, decoded_shape
from .._recipe import Recipe, spell
from . import _inductor, _ops, _pytree  # noqa: F401
from ._columns import per_tensor
from ._results import Member, outputs_of
from ._transforms import refuse_what_would_be_lost, to_read, write

__all__ = ["amax", "dequantize", "quantize", "quantize_group"]

_LISTS = (list, tuple)  # the Dynamo of torch 2.8 takes no union
_MAY_BE_WRITTEN: dict[str, bool] = native.operands()
_OF_THE_CALL = tuple(CallKeywords.__optional_keys__)
_KNOWN = tuple(GroupKeywords.__optional_keys__)


def _is_eager(x: Any) -> bool:
    """Whether nothing would see an op, whose dispatch takes longer than the rest of the call."""
    if torch.compiler.is_compiling() or type(x) not in (Tensor, torch.nn.Parameter):
        return False
    return not (x.is_meta or is_watched())


def _is_dtensor(x: Any) -> bool:
    """Tells without importing torch.distributed.tensor, which is slow and which some builds lack."""
    return isinstance(x, Tensor) and hasattr(x, "device_mesh")


def _detached(name: str, tensor: Any) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"{name} is a {type(tensor).__name__}; an op takes only a torch tensor")
    return tensor.detach() if tensor.requires_grad else tensor


def _optional(name: str, tensor: Any) -> Tensor | None:
    return None if tensor is None else _detached(name, tensor)


def _each(value: Any) -> Sequence[Any]:
    return value if isinstance(value, _LISTS) else [value]


def _refuse_numbers(keywords: Any) -> None:
    """A number would be a constant of the graph, which each new value would compile again."""
    for name in ("scale", "amax", "transposed_scale", "transposed_amax"):
        if name in keywords:
            for entry in _each(keywords[name]):
                _optional(name, entry)


def quantize(x: Tensor, recipe: Recipe, **keywords: Unpack[TensorKeywords]) -> Quantized:
    """`pdlquant.quantize`, through `torch.ops.pdlquant.quantize_out`."""
    given: dict[str, Any] = dict(keywords)
    if given:
        _refuse_numbers(given)
        given["amax_out"] = _optional("amax_out", given.get("amax_out"))
        if given.get("residual_out") is None and not getattr(x, "requires_grad", False):
            given["residual"] = _optional("residual", given.get("residual"))  # its gradient passes as it is
    if _is_eager(x):
        return _calls.quantize(x, recipe, **given)
    lists = {name: v if name in _OF_THE_CALL else [v] for name, v in given.items() if v is not None}
    return _watched([x], recipe, lists)[0]


def quantize_group(
    tensors: Sequence[Tensor] | Tensor, recipe: Recipe | Sequence[Recipe], **keywords: Unpack[GroupKeywords]
) -> list[Quantized]:
    """`pdlquant.quantize_group`, through `torch.ops.pdlquant.quantize_out`."""
    _refuse_numbers(keywords)
    inputs = _each(tensors)
    if not inputs or _is_eager(inputs[0]):
        return _calls.quantize_group(tensors, recipe, **keywords)
    if isinstance(tensors, Tensor) == (keywords.get("splits") is None):
        raise ArgumentError("the group must be a list of tensors, or one tensor with splits")
    return _watched(inputs, recipe, {name: value for name, value in keywords.items() if value is not None})


def _watched(tensors: Sequence[Tensor], recipe: Any, keywords: dict[str, Any]) -> list[Quantized]:
    """A call that the library cannot take as it is: of DTensors, or one that something traces."""
    if not _is_dtensor(tensors[0]):
        return _trace(tensors, recipe, keywords)
    from . import _dtensor

    results: list[Quantized] = _dtensor.quantize_group(tensors, recipe, keywords)
    return results


def _trace(tensors: Sequence[Tensor], recipe: Any, keywords: dict[str, Any]) -> list[Quantized]:
    """Allocates in the graph, so that the compiler plans the memory, and fills it all with one op."""
    if not torch.compiler.is_compiling():
        refuse_what_would_be_lost(tensors, keywords)
    inputs = [_detached("input", x) for x in tensors]
    shapes = [tuple(x.shape) for x in inputs]
    if "splits" in keywords:
        splits = keywords["splits"]
        keywords["splits"] = splits = splits if isinstance(splits, _LISTS) else splits.tolist()
        shapes = [(rows, *shapes[0][1:]) for rows in splits]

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
        write(
            _ops.quantize_out, inputs, ";".join([spell(each) for each in recipes]), flat, *_encode(keywords)
        )
    for target, terms, summed in sums:
        # Autograd follows only torch's own sum, which Inductor may round otherwise than the op's.
        (target.add_(terms[0]) if target is terms[1] else target.copy_(terms[0] + terms[1])).detach().copy_(
            summed
        )
    return [
        member.assemble(own) if out is None else member.label(out)
        for member, own, out in zip(members, outputs, outs, strict=True)
    ]


def _set_sums_aside(tensors: Sequence[Tensor], keywords: dict[str, Any]) -> list[tuple[Tensor, Any, Tensor]]:
    """Redirects each residual's sum that has a gradient, and gives its target, its terms and its new home."""
    if "residual" not in keywords or not torch.is_grad_enabled():
        return []
    residuals, is_list = _each(keywords["residual"]), isinstance(keywords["residual"], _LISTS)
    if is_list and "splits" in keywords:
        tensors = tensors[0].split(keywords["splits"])  # type: ignore[no-untyped-call]
    outs, sums = list(_each(keywords.get("residual_out", [None] * len(residuals)))), []
    for index, (x, residual, out) in enumerate(zip(tensors, residuals, outs, strict=False)):
        if isinstance(residual, Tensor) and (x.requires_grad or (out is not None and residual.requires_grad)):
            outs[index] = torch.empty(x.shape, dtype=x.dtype, device=x.device)
            sums.append((residual if out is None else out, (x, residual), outs[index]))
    if sums:
        keywords["residual_out"] = outs if is_list else outs[0]
    return sums


def _encode(keywords: dict[str, Any]) -> tuple[Any, ...]:
    """The keywords as `quantize_out` takes them: their text, and the lists that its words draw from."""
    lists: dict[str, list[Any]] = {name: [] for name in _ops.LISTS}

    def word(name: str, value: Any, is_written: bool) -> str:
        if value is None or isinstance(value, bool) or (name == "schedule" and isinstance(value, str)):
            return f"{value}"
        if isinstance(value, (int, torch.SymInt, float)):
            kind = "real" if isinstance(value, float) else "integer"
        else:
            kind, value = "written" if is_written else "read", _detached(name, value)
        lists[kind].append(value)
        return kind

    pairs = []
    for name, value in keywords.items():
        if name not in _KNOWN:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if name == "skip_sync":  # the compiler recycles memory, which no promise of the caller's covers
            continue
        stand_ins = _each(keywords.get(f"{name}_out") if name == "residual" else None)
        words = [
            word(name, entry, _MAY_BE_WRITTEN.get(name, False) and stand_ins[at % len(stand_ins)] is None)
            for at, entry in enumerate(_each(value))
        ]
        pairs.append(f"{name}=[{','.join(words)}]" if isinstance(value, _LISTS) else f"{name}={words[0]}")
    return " ".join(pairs), *lists.values()


def dequantize(
    quantized: Quantized,
    dtype: torch.dtype | None = None,
    *,
    out: Tensor | None = None,
    slots: Tensor | None = None,
) -> Tensor:
    """`pdlquant.dequantize`, through `torch.ops.pdlquant.dequantize` or `dequantize_out`."""
    q = quantized
    if not isinstance(q, Quantized) or q.codes is None or _is_eager(q.codes):
        values: Tensor = _calls.dequantize(q, dtype, out=out, slots=slots)
        return values
    q._expect_decodable()
    if _is_dtensor(q.codes):
        from . import _dtensor

        return cast(Tensor, _dtensor.dequantize(q, dtype, {"out": out, "slots": slots}))
    codes, scales = to_read(_detached("codes", q.codes)), to_read(_detached("scales", q.scales))
    stored = codes, scales, _optional("global_scale", q.global_scale), spell(q.recipe)
    shape = decoded_shape(q) if slots is None else (*_detached("slots", slots).shape, decoded_shape(q)[-1])
    if out is None and slots is None and q.zero_points is None:
        return cast(Tensor, _ops.dequantize(*stored, shape[-1], q.offsets, q.counts, dtype or torch.float32))
    if out is None:
        out = torch.empty(shape, dtype=dtype or torch.float32, device=codes.device)
    if out.dtype != (dtype or out.dtype) or out.shape != shape:
        raise ArgumentError("out must have the dtype that is given, and the shape of the values")
    write(
        _ops.dequantize_out, *stored, q.offsets, q.counts, _optional("zero_points", q.zero_points), slots, out
    )
    return out


def amax(
    x: Tensor,
    recipe: Recipe | None = None,
    *,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
    stacked: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`pdlquant.amax`, through `torch.ops.pdlquant.amax` or `amax_out`."""
    if _is_eager(x):
        largest: Tensor = _calls.amax(x, recipe, offsets=offsets, counts=counts, stacked=stacked, out=out)
        return largest
    if _is_dtensor(x):
        raise ArgumentError("input is a DTensor; take the amax of its to_local(), and all-reduce that")
    arguments = _detached("input", x), "" if recipe is None else spell(recipe), offsets, counts
    if out is None and not stacked:
        return cast(Tensor, _ops.amax(*arguments))
    largest = torch.empty(x.shape[:-2], dtype=torch.float32, device=x.device) if out is None else out
    write(_ops.amax_out, *arguments, stacked, largest)
    return largest
