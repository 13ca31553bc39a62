"""What a model's code does with its tensors, as far as the bytecode of its classes shows."""

from __future__ import annotations

import dis
import functools
import inspect
import re
from types import CodeType

from torch import nn

from .architecture import Architecture
from .names import lineage


def is_read_directly(target: str, architecture: Architecture) -> bool:
    """Whether the code around a Linear uses its weight rather than calling it, as Mamba's mixer does."""
    attribute = next(part for part in reversed(target.split(".")) if not part.isdecimal())
    classes = {cls for outer in lineage(target)[1:] for cls in type(architecture.modules[outer]).__mro__}
    return any(attribute in _weights_read_by_class(cls) for cls in classes)


def replaces_a_buffer(module: nn.Module) -> bool:
    """Whether its forward pass assigns to a buffer of floats, as CTRL's does to change that one's type."""
    floats = {name for name, buffer in module.named_buffers(recurse=False) if buffer.is_floating_point()}
    forward = _methods(type(module)).get("forward") if floats else None
    steps = dis.get_instructions(forward) if forward else ()
    return any(step.opname == "STORE_ATTR" and step.argval in floats for step in steps)


def _methods(cls: type) -> dict[str, CodeType]:
    """Those that a model's class defines itself, but for the ones that initialize it."""
    if not cls.__module__.startswith("transformers.models."):
        return {}
    return {
        name: inspect.unwrap(method).__code__
        for name, method in vars(cls).items()
        if inspect.isfunction(method) and name not in ("__init__", "_init_weights")
    }


@functools.cache
def _weights_read_by_class(cls: type) -> set[str]:
    return set().union(*map(_weights_read_by, _methods(cls).values()))


def _weights_read_by(code: CodeType) -> set[str]:
    """Each `x` of an `x.weight` in the code, unless only its device or shape is asked for."""
    found = set().union(*(_weights_read_by(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
    if "weight" in code.co_names:
        steps = (step.argval if step.opname == "LOAD_ATTR" else "|" for step in dis.get_instructions(code))
        found |= set(re.findall(r"(\w+)\.weight\b(?!\.device|\.shape)", ".".join(steps)))
    return found
