"""From DTensors to cuts and local tensors, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from ..._errors import ArgumentError
from .shards import Cuts, Place


def refuse_keyword(name: str) -> NoReturn:
    raise ArgumentError(f"{name} is given, which a DTensor does not take; pass its to_local() instead")


def cuts_of(name: str, x: Any, mesh: DeviceMesh) -> tuple[Cuts, Place]:
    """How an argument is sharded, and where this rank is."""
    if not isinstance(x, DTensor):
        raise ArgumentError(f"{name} is a {type(x).__name__}; beside a DTensor it must be one too")
    if x.device_mesh != mesh:
        raise ArgumentError(f"{name} is on {x.device_mesh}; it must be on the call's one mesh, {mesh}")
    for placement in x.placements:
        if type(placement) not in (Shard, Replicate):
            raise ArgumentError(f"{name} has placement {placement!r}; redistribute it to Shard or Replicate")
    if (place := mesh.get_coordinate()) is None:
        raise ArgumentError(f"{name} is on {mesh}, which this rank is no part of")
    dims = tuple(each.dim % x.ndim if isinstance(each, Shard) else None for each in x.placements)
    return Cuts(tuple(mesh.shape), dims), tuple(place)


def placements_of(cuts: Cuts, axes: Mapping[int, int]) -> list[Placement]:
    """Of an array that has an axis for some of the dimensions that are cut."""
    return [Shard(axes[dim]) if dim is not None and dim in axes else Replicate() for dim in cuts.dims]


def local_of(x: DTensor) -> Tensor:
    """Waits for it, if it is the wrapper of a collective that is still running."""
    local = x.to_local()
    arrived: Tensor = local.wait() if hasattr(local, "wait") else local
    return arrived


def part_of(whole: Tensor, local: Tensor, mesh: DeviceMesh, placements: Any) -> DTensor:
    """A DTensor with the shape and strides of `whole`."""
    return DTensor.from_local(local, mesh, placements, shape=whole.shape, stride=whole.stride())
