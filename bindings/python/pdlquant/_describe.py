"""The launches that a group would get."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _abi
from ._arrays import Array, Buffer, Place, View
from ._call import OPTIONS_SIZE
from ._forms import PLACEHOLDER
from ._keywords import TENSOR_KEYWORDS, split
from ._library import check, lib
from ._quantize_call import QuantizeCall
from ._recipe import Recipe, constants

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._keywords import GroupKeywords

_STEPS = {value: name for name, value in constants("PDLQ_PASS_").items()}
_ROLES = constants("PDLQ_ROLE_")


@dataclass(frozen=True)
class Launch:
    """One kernel launch and its roles in Programmatic Dependent Launch.

    Attributes:
        tensors: Indices into the group.
        step: "cast", "clear", "amax" or "amax_then_cast".
        attribute: It may start before the previous kernel has finished.
        sync: It waits for the previous kernel before it touches memory.
        trigger: It lets the next kernel start.
        join: It does not finish before the previous kernel has.
        fence: It passes on what its sync saw, because the next launch does not sync.
    """

    tensors: tuple[int, ...]
    step: str
    attribute: bool
    sync: bool
    trigger: bool
    join: bool
    fence: bool


class _DryCall(QuantizeCall):
    """Neither copies nor allocates, since describing follows no pointer."""

    def copy(self, name: str, view: View) -> int:
        return PLACEHOLDER

    def allocate(self, place: Place, buffer: Buffer) -> tuple[Array, int]:
        return None, PLACEHOLDER


def describe(
    tensors: Iterable[Array], recipe: Recipe | Sequence[Recipe], **keywords: Unpack[GroupKeywords]
) -> list[Launch]:
    """The launches that `quantize_group` would make, in order. For CPU arrays, those of an sm_90 GPU."""
    options, per_tensor = split(keywords, TENSOR_KEYWORDS)
    call, launches = _DryCall(), []
    call.add_group(tensors, recipe, per_tensor)

    def visit(pointer: Any, _size: int, _user: int | None) -> None:
        launch = pointer.contents
        roles = {name: bool(launch.roles & bit) for name, bit in _ROLES.items()}
        indices = tuple(launch.tensors[: launch.tensor_count])
        launches.append(Launch(indices, _STEPS[getattr(launch, "pass")], **roles))

    settings = _abi.pdlq_call_options(schedule=options.schedule, flags=options.flags)
    visitor = _abi.pdlq_launch_visitor(visit)
    check(lib.pdlq_describe_group(*call.group(options), settings, OPTIONS_SIZE, visitor, None))
    return launches
