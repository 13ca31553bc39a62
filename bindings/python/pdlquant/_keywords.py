"""The keywords that the functions share: those of a call, and those of each tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, TypeVar

from . import _abi
from ._arrays import Array
from ._errors import ArgumentError, choice, integer
from ._quantized import Quantized
from ._recipe import Recipe, constants

T = TypeVar("T")
PerTensor = Sequence[T | None] | None


class Flags(TypedDict, total=False):
    """The PDLQ_FLAG_* constants."""

    no_pdl: bool
    trigger_last: bool
    skip_sync: bool
    check: bool


class CallKeywords(Flags, total=False):
    """What holds for a whole call."""

    schedule: str
    threads: int | None


class TensorKeywords(CallKeywords, total=False):
    """The keywords of `quantize`."""

    offsets: Array
    counts: Array
    scale: Array
    amax: Array
    amax_out: Array
    share: int | None
    weight: Array
    residual: Array
    residual_out: Array
    epsilon: float | None
    out: Quantized | None


class GroupKeywords(CallKeywords, total=False):
    """The same, with one entry a tensor."""

    offsets: PerTensor[Array]
    counts: PerTensor[Array]
    scale: PerTensor[Array]
    amax: PerTensor[Array]
    amax_out: PerTensor[Array]
    share: PerTensor[int]
    weight: PerTensor[Array]
    residual: PerTensor[Array]
    residual_out: PerTensor[Array]
    epsilon: PerTensor[float]
    out: PerTensor[Quantized]


class Options(NamedTuple):
    """A call's keywords as C takes them."""

    schedule: int = _abi.PDLQ_SCHEDULE_AUTO
    flags: int = 0
    threads: int = 0


TENSOR_KEYWORDS = TensorKeywords.__optional_keys__ - CallKeywords.__optional_keys__
DEFAULT_OPTIONS = Options()
FLAGS = constants("PDLQ_FLAG_")
_SCHEDULES = constants("PDLQ_SCHEDULE_")


def split(
    keywords: Mapping[str, Any], per_tensor: frozenset[str] = frozenset()
) -> tuple[Options, dict[str, Any]]:
    """The call's options, and those `per_tensor` keywords that are not None."""
    schedule, flags, threads = DEFAULT_OPTIONS
    rest = {}
    for name, value in keywords.items():
        if name in per_tensor:
            if value is not None:
                rest[name] = value
        elif name in FLAGS:
            flags |= FLAGS[name] if value else 0
        elif name == "schedule":
            schedule = choice(name, value, _SCHEDULES)
        elif name == "threads":
            threads = 0 if value is None else integer(name, value, 32)
        else:
            known = ", ".join(sorted(per_tensor | CallKeywords.__optional_keys__))
            raise TypeError(f"unexpected keyword argument {name!r}; allowed: {known}")
    return Options(schedule, flags, threads), rest


def for_each(
    tensors: Iterable[Any], keywords: Mapping[str, Any], add: Callable[[Any, dict[str, Any]], T]
) -> list[T]:
    """Calls `add` with each tensor and its own entries of `keywords`, and names the tensor in any refusal."""
    if hasattr(tensors, "shape") or not isinstance(tensors, Iterable):
        raise ArgumentError(f"the group is one {type(tensors).__name__}; it must be a list of them")
    members, columns = list(tensors), {}
    for name, entries in keywords.items():
        if entries is None:
            continue
        if name == "recipe" and isinstance(entries, Recipe):
            columns[name] = [entries] * len(members)
        elif not isinstance(entries, Sequence) or isinstance(entries, str):
            raise ArgumentError(
                f"{name} is a {type(entries).__name__}; it must be a list, one entry a tensor"
            )
        elif len(entries) != len(members):
            raise ArgumentError(
                f"{name} has {len(entries)} entries; it must have {len(members)}, one a tensor"
            )
        else:
            columns[name] = list(entries)
    results = []
    for index, member in enumerate(members):
        own = {name: entries[index] for name, entries in columns.items() if entries[index] is not None}
        try:
            results.append(add(member, own))
        except ArgumentError as error:
            raise ArgumentError(f"tensor {index}: {error}", error.status) from None
    return results
