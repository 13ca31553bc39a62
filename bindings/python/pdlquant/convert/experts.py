"""Experts, which transformers holds in stacks. Each is written as a module for each of its projections."""

from __future__ import annotations

import math
from collections import Counter

from . import Refusal
from .architecture import STACKING, Architecture
from .matrix import Matrix, Role
from .names import EXPERT_PROJECTIONS, experts_of, module_of
from .source import Source

_GATED = ("gate_up_proj", "down_proj")
_UNUSUAL = "experts with biases, or in a layout of their own"


def role_of(name: str, source: Source, architecture: Architecture) -> Role:
    place = architecture.place(name)
    target = module_of(place.key)
    module = architecture.modules[target]
    is_plain = set(module.state_dict()) in ({*_GATED}, {"up_proj", "down_proj"})
    if not is_plain or not (getattr(module, "is_concatenated", False) or architecture.unstacks(target)):
        return _UNUSUAL
    if architecture.stacks(name, target) and len(source.headers[name].shape) == 2:
        return [Matrix.whole(source, name, target)]

    stacks = [f"{experts_of(name)}.{stack}" for stack in _GATED]
    if name in stacks and set(stacks) <= source.headers.keys() and place.operations <= {"Transpose"}:
        return _cut(name, target, source, architecture)
    return _UNUSUAL


def role_in_gpt_oss(name: str, source: Source, architecture: Architecture) -> Role:
    """Its own format keeps each stack whole, with gate and up alternating."""
    if not name.endswith(tuple(f".experts.{stack}" for stack in _GATED)):
        return "gpt-oss has MXFP4 for its experts alone"
    count, cols, rows = source.headers[name].shape
    target = module_of(architecture.place(name).key)
    return [Matrix(name, (count * rows, cols), name, target, is_transposed=True, stack=count)]


def _cut(name: str, target: str, source: Source, architecture: Architecture) -> Role:
    """The matrices of a stack. Its shape alone may not say whether it is transposed, but the pair's do."""
    experts = module_of(name)
    count, hidden, width = source.headers[f"{experts}.down_proj"].shape
    gate_up = source.headers[f"{experts}.gate_up_proj"].shape
    if is_transposed := gate_up != (count, 2 * width, hidden):
        hidden, width = width, hidden
        if gate_up != (count, hidden, 2 * width):
            return _UNUSUAL

    known = (n for n in EXPERT_PROJECTIONS if architecture.stacks(f"{experts}.0.{n[0]}.weight", target))
    gate, up, down = next(known, EXPERT_PROJECTIONS[0])
    shape, first_rows = (width, hidden), {gate: 0, up: width}
    if name.endswith("down_proj"):
        shape, first_rows = (hidden, width), {down: 0}
    return [
        Matrix(f"{experts}.{expert}.{projection}.weight", shape, name, target, expert, row, is_transposed)
        for expert in range(count)
        for projection, row in first_rows.items()
    ]


def check_whole(source: Source, architecture: Architecture) -> None:
    """Refuses experts that do not fill their stack."""
    sizes = Counter[str]()
    for name, header in source.headers.items():
        if experts_of(name) and (place := architecture.place(name)).operations:
            sizes[place.key] += math.prod(header.shape) if place.operations <= STACKING | {"Transpose"} else 0
    for key, size in sizes.items():
        if size and key in architecture.state and size != (stack := architecture.state[key]).numel():
            raise Refusal(f"the experts in {source.files.folder} do not make up {key}, {list(stack.shape)}")
