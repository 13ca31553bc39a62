"""The ops under torch.func and torch.jit.trace, which follow neither their writes nor a view as bytes."""

from __future__ import annotations

import itertools
import re
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._arrays.tensor import has_transforms, is_jit_tracing, is_traced
from .._errors import ArgumentError
from .._torch_sums import refuse_tangents
from . import _ops


def refuse_what_would_be_lost(tensors: Any, keywords: dict[str, Any]) -> None:
    """For a call to quantize that something other than a compiler watches."""
    if is_jit_tracing():
        _refuse_jit()
    if type(keywords.get("splits")) is Tensor and is_traced():
        raise ArgumentError(
            "splits is a tensor, whose values the trace would take for constants; pass a list"
        )
    refuse_tangents(tensors, keywords)


def to_read(tensor: Tensor) -> Tensor:
    """An op's input: as bytes, which compilers need of narrow floats, wherever that view can be followed."""
    follows = torch.compiler.is_compiling() or not (has_transforms() or is_jit_tracing())
    return _ops.as_bytes(tensor) if follows else tensor


def write(op: Any, *arguments: Any) -> None:
    """Calls an op that writes. Under a transform it writes copies, and torch's own `copy_` does the rest."""
    if torch.compiler.is_compiling() or not has_transforms():
        op(*arguments)
    else:
        _ON_COPIES[op].write(arguments)


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy(each) for each in value]
    return value.new_empty_strided(value.shape, value.stride()).copy_(value)


class _OnCopies:
    """The twin of an op that writes. It leaves its arguments alone, and returns what they would hold."""

    def __init__(self, name: str) -> None:
        self.writer = getattr(torch.ops.pdlquant, name).default
        parameters = _ops.SCHEMAS[name].removesuffix(" -> ()")
        self.writes = ["!" in parameter for parameter in parameters.split(",")]

        def kernel(*arguments: Any) -> list[Tensor]:
            own = self._with_copies(arguments)
            self.writer(*own)
            return self._written(own)

        kernel.__name__ = f"{name}_on_copies"
        schema = re.sub(r"\(\w+!\)", "", parameters) + " -> Tensor[]"
        self.op = _ops.define_op(schema, lambda *given: self._written(self._with_copies(given)))(kernel)

    def write(self, arguments: Any) -> None:
        for target, copy in zip(self._written(arguments), self.op(*arguments), strict=True):
            target.detach().copy_(copy)

    def _with_copies(self, arguments: Any) -> list[Any]:
        return [_copy(each) if writes else each for each, writes in zip(arguments, self.writes, strict=True)]

    def _written(self, arguments: Any) -> list[Tensor]:
        chosen = itertools.compress(arguments, self.writes)
        return [tensor for each in chosen for tensor in (each if isinstance(each, list) else [each])]


def _refuse_vmap(*_: Any) -> NoReturn:
    raise ArgumentError("the call cannot run under torch.vmap; pass the whole batch, with stacked=True")


def _refuse_jit(*_: Any) -> NoReturn:
    """The trace would drop the op, and return unwritten memory."""
    raise ArgumentError("torch.jit.trace would leave the call out; use torch.export")


_ON_COPIES = {twin.writer: twin for twin in map(_OnCopies, ("quantize_out", "dequantize_out", "amax_out"))}

for _op in _ON_COPIES:
    _ops.library.impl(_op, _refuse_jit, "Tracer")  # type: ignore[no-untyped-call]
# torch itself loops over the two ops that return one new tensor.
for _op in (*_ON_COPIES, *(twin.op for twin in _ON_COPIES.values()), _ops.quantize, _ops.quantize_group):
    torch.library.register_vmap(_op, _refuse_vmap, lib=_ops.library)
