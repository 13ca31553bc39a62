"""Experts, which transformers holds in stacks. Each is written as a module for each of its projections."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

from . import Refusal
from .architecture import Architecture
from .matrix import Matrix, Role
from .methods import BlockFp8
from .names import EXPERT_PROJECTIONS, experts_of, module_of
from .schemes import Scheme
from .source import Source

_GATHERING = {"MergeModulelist", "Concatenate"}
_GATED = ("gate_up_proj", "down_proj")
_UNUSUAL = "experts with biases, or in a layout of their own"


def role_of(name: str, source: Source, architecture: Architecture) -> Role:
    place = architecture.place(name)
    target = module_of(place.key)
    module = architecture.modules[target]
    is_plain = set(module.state_dict()) in ({*_GATED}, {"up_proj", "down_proj"})
    if not is_plain or not (getattr(module, "is_concatenated", False) or _is_unstacked(target, architecture)):
        return _UNUSUAL
    if _is_gathered(name, target, architecture) and len(source.headers[name].shape) == 2:
        return [Matrix.whole(source, name, target)]

    stacks = [f"{experts_of(name)}.{stack}" for stack in _GATED]
    if name in stacks and set(stacks) <= source.headers.keys() and place.operations <= {"Transpose"}:
        return _cut(name, target, source, architecture)
    return _UNUSUAL


def _cut(name: str, target: str, source: Source, architecture: Architecture) -> Role:
    """The matrices of a stack. Its shape alone may not say whether it is transposed, but the pair's do."""
    experts = module_of(name)
    count, hidden, width = source.headers[f"{experts}.down_proj"].shape
    gate_up = source.headers[f"{experts}.gate_up_proj"].shape
    if is_transposed := gate_up != (count, 2 * width, hidden):
        hidden, width = width, hidden
        if gate_up != (count, hidden, 2 * width):
            return _UNUSUAL

    known = (
        n for n in EXPERT_PROJECTIONS if _is_gathered(f"{experts}.0.{n[0]}.weight", target, architecture)
    )
    gate, up, down = next(known, EXPERT_PROJECTIONS[0])
    shape, first_rows = (width, hidden), {gate: 0, up: width}
    if name.endswith("down_proj"):
        shape, first_rows = (hidden, width), {down: 0}
    return [
        Matrix(f"{experts}.{expert}.{projection}.weight", shape, name, target, expert, row, is_transposed)
        for expert in range(count)
        for projection, row in first_rows.items()
    ]


def _is_gathered(name: str, target: str, architecture: Architecture) -> bool:
    """Whether the loader stacks a matrix of this name into `target`, and does nothing else to it."""
    place = architecture.place(name)
    return module_of(place.key) == target and {"MergeModulelist"} <= place.operations <= _GATHERING


def _is_unstacked(target: str, architecture: Architecture) -> bool:
    """Whether the loader of compressed-tensors gives each expert Linear modules, as it does for Llama 4."""
    patch = MODULES_TO_PATCH_FOR_QUANTIZATION.get(type(architecture.modules[target]).__name__)
    return patch is not None and "compressed-tensors" in patch["quantization_methods"]  # type: ignore[operator]


def check_whole(source: Source, architecture: Architecture) -> None:
    """Refuses experts that do not fill their stack."""
    sizes = Counter[str]()
    for name, header in source.headers.items():
        if experts_of(name) and (place := architecture.place(name)).operations:
            sizes[place.key] += (
                math.prod(header.shape) if place.operations <= _GATHERING | {"Transpose"} else 0
            )
    for key, size in sizes.items():
        if size and key in architecture.state and size != (stack := architecture.state[key]).numel():
            raise Refusal(f"the experts in {source.files.folder} do not make up {key}, {list(stack.shape)}")


def faults(
    matrices: Iterable[Matrix], kept: Iterable[str], architecture: Architecture, scheme: Scheme
) -> Iterator[str]:
    """What transformers would get wrong about the experts, which is no fault of the checkpoint."""
    is_block_fp8 = isinstance(scheme.method, BlockFp8)
    for target, matrix in {m.target: m for m in matrices if m.target.endswith(".experts")}.items():
        if _is_unstacked(target, architecture) and not is_block_fp8:
            continue
        if not _is_gathered(matrix.name, target, architecture):
            yield "finds this model's quantized experts missing, and fills them at random"
        elif scheme.transformers_fault:
            yield f"cannot load experts in {scheme.name}: it {scheme.transformers_fault}"
        elif is_block_fp8 and _has_own_activation(target, architecture):
            yield "runs FP8 experts on a GPU with a generic activation, which may not be this model's own"
    if not is_block_fp8:
        for name in filter(experts_of, kept):
            target = module_of(architecture.place(name).key)
            if target in architecture.modules and _is_unstacked(target, architecture):
                yield "finds this model's kept experts missing, and fills them at random"


def _has_own_activation(target: str, architecture: Architecture) -> bool:
    activation = getattr(architecture.modules[target], "_apply_gate", None)
    return activation is not None and activation.__module__.startswith("transformers.models.")
