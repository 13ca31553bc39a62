"""What torch.compile and torch.load need of the eager functions. It is imported with torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ._arrays.tensor import is_traced
from ._errors import ArgumentError
from ._quantized import Quantized, listed, typed
from ._recipe import Recipe

_UNTRACEABLE = "the functions of pdlquant cannot be traced; use those of pdlquant.torch"
_READS_SIZES = "segment() reads the sizes back, which a trace cannot follow; call it outside, or use splits"

is_dynamo_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: False)

if hasattr(torch.serialization, "add_safe_globals"):
    torch.serialization.add_safe_globals([Quantized, Recipe, listed, typed])


def outside_the_graph(function: Callable[..., Any], *arguments: Any, why: str = _UNTRACEABLE) -> Any:
    """Breaks the graph, which under `fullgraph` is an error that says what to do."""
    torch._dynamo.graph_break(msg=why)
    return torch.compiler.disable(lambda: function(*arguments))()  # type: ignore[no-untyped-call]


def tell_dynamo(message: str) -> None:
    """Under `fullgraph`, Dynamo reports the message of a graph break, but not that of an exception."""
    if is_dynamo_compiling():
        torch._dynamo.graph_break(msg=message)


def read_sizes(function: Callable[..., Any], *arguments: Any) -> Any:
    """Keeps `segment` out of a trace, which would take the sizes that it reads for constants."""
    if is_dynamo_compiling():
        return outside_the_graph(function, *arguments, why=_READS_SIZES)
    if is_traced():
        raise ArgumentError(_READS_SIZES)
    return function(*arguments)
