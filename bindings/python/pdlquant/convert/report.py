"""Accounts for a conversion in words."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from .plan import Plan

_EXAMPLES = 3


def account(plan: Plan) -> Iterator[str]:
    """What is quantized, what is kept and why, and which files are left out."""
    source, quantized = plan.source, {matrix.tensor for matrix in plan.matrices}
    size, total = _bytes(plan, quantized), _bytes(plan, source.headers)
    yield (
        f"{plan.scheme.name}: {len(plan.matrices)} weights, "
        f"{size / total:.1%} of the model's bytes ({_megabytes(size)} of {_megabytes(total)})"
    )
    yield from _kept(plan)
    written = sum(header.nbytes for header in plan.headers.values())
    yield f"the checkpoint's tensors take {_megabytes(written)}"
    if source.files.left_out:
        yield f"not copied: {', '.join(source.files.left_out)}"


def warnings(plan: Plan) -> Iterator[str]:
    yield from plan.warnings
    if "adapter_config.json" in plan.source.files.left_out:
        yield "the folder's adapter is left out. Merge it into the model first if you want its effect"
    yield from plan.faults


def worst_errors(errors: dict[str, float], *, sampled: bool) -> Iterator[str]:
    yield f"worst relative RMS errors{', in a sample of rows' * sampled}:"
    for name in heapq.nlargest(_EXAMPLES, sorted(errors), key=errors.__getitem__):
        yield f"  {errors[name]:.2%}  {name}"


def why_nothing(plan: Plan) -> str:
    first = f"{plan.source.files.folder} has no linear weight to quantize as {plan.scheme.name}"
    return "\n".join([first, *_kept(plan), *plan.warnings])


def _kept(plan: Plan) -> Iterator[str]:
    tensors = defaultdict(list)
    for name, reason in plan.kept.items():
        tensors[reason].append(name)
    yield "kept:"
    for reason, names in sorted(tensors.items(), key=lambda item: -_bytes(plan, item[1])):
        yield f"  {_megabytes(_bytes(plan, names))} in {len(names)} tensor{'s' * (len(names) > 1)}: {reason}"
        kinds = defaultdict[str, list[str]](list)
        for name in names:
            kinds[re.sub(r"(?<=\.)\d+(?=\.)", "*", name)].append(name)
        largest = sorted(kinds, key=lambda kind: -_bytes(plan, kinds[kind]))
        for kind in largest[:_EXAMPLES]:
            yield f"      {kind if len(kinds[kind]) > 1 else kinds[kind][0]}"
        if rest := largest[_EXAMPLES:]:
            yield f"      and {sum(len(kinds[kind]) for kind in rest)} more"


def _bytes(plan: Plan, tensors: Iterable[str]) -> int:
    return sum(plan.source.headers[name].nbytes for name in tensors)


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
