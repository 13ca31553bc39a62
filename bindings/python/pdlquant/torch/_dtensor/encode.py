"""The steps of quantizing a group of DTensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from ... import _calls
from ..._arrays import Shape
from ..._errors import ArgumentError
from ..._keywords import GroupKeywords
from ..._quantized import Quantized
from ..._recipe import Recipe, traits_of
from .._arguments import per_tensor
from . import amaxes
from .collectives import Route, fetch_work
from .outputs import place_results
from .placed import cuts_of, local_of, refuse_keyword
from .shards import Cuts, Place, Sharding

_SERVED = (*amaxes.KEYWORDS, "epsilon", "amax_cap", "share")


def quantize_group(tensors: Sequence[Any], recipe: Any, keywords: dict[str, Any]) -> list[Quantized]:
    """`pdlquant.quantize_group` of the whole tensors, with each array of each result a DTensor."""
    mesh, recipes = tensors[0].device_mesh, per_tensor("recipe", recipe, len(tensors))
    _refuse_options(recipes, keywords)
    stacks = per_tensor("stacked", keywords.get("stacked"), len(tensors))
    prepared = []
    for x, own, stacked in zip(tensors, recipes, stacks, strict=True):
        cuts, place = cuts_of("input", x, mesh)
        prepared.append(_prepare(tuple(x.shape), x.dtype, own, bool(stacked), cuts, place))
    shardings, routes = zip(*prepared, strict=True)

    works = fetch_work(mesh, list(map(_shard, tensors, shardings)), shardings, routes)
    keywords = keywords | amaxes.of_all_ranks(mesh, works, shardings, keywords)
    return place_results(mesh, _calls.quantize_group(works, recipes, **keywords), shardings)


def _refuse_options(recipes: Sequence[Recipe], keywords: dict[str, Any]) -> None:
    for recipe in recipes:
        if "seed" in traits_of(recipe).operands.split():
            raise ArgumentError(f"rounding is {recipe.rounding!r}; a DTensor is rounded only to nearest")
    for name in keywords:
        if name not in GroupKeywords.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if name not in _SERVED:
            refuse_keyword(name)


@functools.lru_cache(maxsize=1024)
def _prepare(
    shape: Shape, dtype: torch.dtype, recipe: Recipe, stacked: bool, cuts: Cuts, place: Place
) -> tuple[Sharding, Route]:
    if recipe.prologue is not None and len(shape) - 1 in cuts.dims:
        raise ArgumentError(f"prologue is {recipe.prologue!r}, so the DTensor's columns must not be sharded")
    sharding = Sharding(shape, recipe, stacked, cuts, place)
    # The library judges the whole tensor's rows and columns, since only some ranks' work would show a fault.
    for empty in ((sharding.member.rows, 0), (0, shape[-1])):
        _calls.quantize(torch.empty(empty, dtype=dtype, device="cpu"), recipe)
    return sharding, Route(sharding)


def _shard(x: DTensor, sharding: Sharding) -> Tensor:
    shard, expected = local_of(x), tuple(map(len, sharding.shard))
    if shard.shape != expected:
        raise ArgumentError(f"input has a shard of shape {tuple(shard.shape)}; its placements say {expected}")
    return shard
