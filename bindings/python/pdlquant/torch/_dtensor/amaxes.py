"""The amaxes of whole-tensor scales, over all ranks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from ... import _calls
from ..._errors import ArgumentError
from ..._keywords import CallKeywords
from .._arguments import per_tensor
from .collectives import join
from .shards import Sharding

KEYWORDS = (*CallKeywords.__optional_keys__, "stacked", "limit", "alpha", "beta")  # that the amax takes too


class _Amax:
    """One tensor's. They are held as bits, which order as magnitudes do, and keep NaN on top."""

    def __init__(self, bits: Tensor, sharding: Sharding) -> None:
        traits, dims = sharding.member.traits, sharding.cuts.dims
        plain, transposed = bits.view(torch.float32).view(2, *_slabs(sharding))
        self.bits = bits
        self.plain = plain if traits.writes_plain or not traits.has_transposed_scale else None
        self.transposed = transposed if traits.has_transposed_scale else None
        self.mesh_dims = [at for at, dim in enumerate(dims) if dim in sharding.row_dims + sharding.col_dims]
        stack_cuts = [dim if dim in sharding.slab_dims else None for dim in dims]
        self.kind = sharding.member.slabs, stack_cuts, sharding.member.recipe.nonfinite


def of_all_ranks(
    mesh: DeviceMesh, works: list[Tensor], shardings: Sequence[Sharding], keywords: dict[str, Any]
) -> dict[str, Any]:
    """The keywords that give each whole-tensor scale the amax of all ranks, and of all that share it."""
    chosen = [at for at, sharding in enumerate(shardings) if sharding.member.traits.has_whole_tensor_scale]
    if not chosen:
        return {}
    sizes = [2 * math.prod(_slabs(shardings[at])) for at in chosen]
    bits = torch.zeros(sum(sizes), dtype=torch.int32, device=works[0].device).split_with_sizes(sizes)
    amaxes = {at: _Amax(own, shardings[at]) for at, own in zip(chosen, bits, strict=True)}

    passed: dict[str, Any] = {name: value for name, value in keywords.items() if name in KEYWORDS}
    for name, value in passed.items():
        if isinstance(value, list | tuple):
            passed[name] = [per_tensor(name, value, len(works))[at] for at in chosen]
    _calls.amax_group(
        [works[at] for at in chosen],
        [shardings[at].member.recipe for at in chosen],
        out=[own.transposed if own.plain is None else own.plain for own in amaxes.values()],
        transposed_amax_out=[None if own.plain is None else own.transposed for own in amaxes.values()],
        **passed,
    )
    join(mesh, [(own.bits, own.mesh_dims) for own in amaxes.values()])

    shares = per_tensor("share", keywords.get("share"), len(works))
    for share in dict.fromkeys(shares[at] for at in chosen if shares[at]):
        _share(share, [own for at, own in amaxes.items() if shares[at] == share])
    each = [amaxes.get(at) for at in range(len(works))]
    return {
        "amax": [own and own.plain for own in each],
        "transposed_amax": [own and own.transposed for own in each],
        "share": [None if own else share for own, share in zip(each, shares, strict=True)],
    }


def _slabs(sharding: Sharding) -> list[int]:
    return [len(sharding.work[dim]) for dim in sharding.slab_dims]


def _share(share: int, family: list[_Amax]) -> None:
    if any(own.kind != family[0].kind for own in family):
        raise ArgumentError(
            f"tensors with share {share} must be alike in nonfinite and in their stacks' cuts"
        )
    joint = torch.stack([own.bits for own in family]).amax(0)
    for own in family:
        own.bits.copy_(joint)
