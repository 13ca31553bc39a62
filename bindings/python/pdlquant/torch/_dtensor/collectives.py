"""The two exchanges of a sharded call. Each is one collective a mesh dimension, whatever the group."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from .shards import Piece, Place, Sharding, overlap, within


def join(mesh: DeviceMesh, parts: Sequence[tuple[Tensor, Collection[int]]]) -> None:
    """Makes each dense tensor of integers its maximum over the ranks along its own mesh dimensions."""
    for mesh_dim in range(mesh.ndim):
        if tensors := [tensor.view(-1) for tensor, along in parts if mesh_dim in along and tensor.numel()]:
            joined = torch.cat(tensors)
            dist.all_reduce(joined, dist.ReduceOp.MAX, mesh.get_group(mesh_dim))
            torch.split_with_sizes_copy(joined, [len(tensor) for tensor in tensors], out=tensors)


def _stop(piece: Piece, mesh_dim: int) -> Place:
    """Where a piece is before it moves along a mesh dimension. A mesh has process groups only along those."""
    return piece.target[:mesh_dim] + piece.source[mesh_dim:]


class Route:
    """What one rank sends and receives of one tensor, along each mesh dimension in which anything moves."""

    def __init__(self, sharding: Sharding) -> None:
        self.legs: dict[int, tuple[list[Piece], list[Piece]]] = {}
        for piece in sharding.pieces():
            for mesh_dim, (source, target) in enumerate(zip(piece.source, piece.target, strict=True)):
                if source != target:
                    sent, received = self.legs.setdefault(mesh_dim, ([], []))
                    sent += [piece] * (_stop(piece, mesh_dim) == sharding.place)
                    received += [piece] * (_stop(piece, mesh_dim + 1) == sharding.place)


def fetch_work(
    mesh: DeviceMesh, shards: Sequence[Tensor], shardings: Sequence[Sharding], routes: Sequence[Route]
) -> list[Tensor]:
    """The values of each tensor's work: its shard itself, unless a cut runs through a block."""
    held: list[dict[Piece, Tensor]] = [{} for _ in shards]  # the bytes of the pieces that have come here
    for mesh_dim in sorted({mesh_dim for route in routes for mesh_dim in route.legs}):
        outgoing: list[list[Tensor]] = [[] for _ in range(mesh.size(mesh_dim))]
        incoming: list[list[tuple[dict[Piece, Tensor], Piece, int]]] = [[] for _ in outgoing]
        for shard, sharding, route, own in zip(shards, shardings, routes, held, strict=True):
            sent, received = route.legs.get(mesh_dim, ((), ()))
            for piece in sent:
                data = own.pop(piece) if piece in own else _bytes(shard[within(sharding.shard, piece.box)])
                outgoing[piece.target[mesh_dim]].append(data)
            for piece in received:
                size = math.prod(map(len, piece.box)) * shard.element_size()
                incoming[piece.source[mesh_dim]].append((own, piece, size))

        sizes = [[size for *_, size in pieces] for pieces in incoming]
        arrived = _all_to_all(mesh.get_group(mesh_dim), outgoing, sizes, shards[0].device)
        for (own, piece, _), data in zip(itertools.chain(*incoming), arrived, strict=True):
            own[piece] = data
    return [_assemble(*each) for each in zip(shards, shardings, held, strict=True)]


def _bytes(values: Tensor) -> Tensor:
    return values.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def _all_to_all(
    group: dist.ProcessGroup, outgoing: list[list[Tensor]], sizes: list[list[int]], device: torch.device
) -> Sequence[Tensor]:
    """Sends each rank its list of bytes, and returns all that arrives, whose sizes are given by rank."""
    nothing = torch.empty(0, dtype=torch.uint8, device=device)
    sent, received = (
        torch.cat([nothing, *itertools.chain(*outgoing)]),
        nothing.new_empty(sum(map(sum, sizes))),
    )
    sent_sizes = [sum(map(len, pieces)) for pieces in outgoing]
    dist.all_to_all_single(received, sent, list(map(sum, sizes)), sent_sizes, group)
    return received.split_with_sizes([size for each in sizes for size in each])


def _assemble(shard: Tensor, sharding: Sharding, pieces: dict[Piece, Tensor]) -> Tensor:
    if sharding.work == sharding.shard:
        return shard
    work, own = shard.new_empty(tuple(map(len, sharding.work))), overlap(sharding.work, sharding.shard)
    if all(own):
        work[within(sharding.work, own)] = shard[within(sharding.shard, own)]
    for piece, data in pieces.items():
        part = work[within(sharding.work, piece.box)].view(torch.uint8)
        part.copy_(data.view(part.shape))
    return work
