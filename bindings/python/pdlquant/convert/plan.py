"""Decides, from a model's config and headers alone, what becomes of each of its tensors."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch

from . import Refusal, experts
from .architecture import Architecture
from .arguments import GROUP_SIZES, GROUPED
from .building import Unknown, describe
from .checkpoint import SPELLINGS, Header
from .faults import foresee
from .listing import Listing
from .matrix import Matrix, Role
from .methods import CompressedTensors, GptOssMxfp4
from .names import experts_of, fused_sets, module_of
from .roles import role_of
from .schemes import Scheme
from .source import Source, name_of

# Gives a reason to keep a weight that could be quantized, or None.
Veto = Callable[[Matrix], str | None]


@dataclass(frozen=True)
class Plan:
    source: Source
    scheme: Scheme
    families: list[list[Matrix]]  # the weights to quantize; those that engines fuse are together
    kept: dict[str, str]  # the reason for each other tensor
    buffers: set[str]  # those of the kept tensors that are no parameters
    listing: Listing
    warnings: list[str]
    faults: list[str]  # what a loader will get wrong

    @property
    def matrices(self) -> list[Matrix]:
        return [matrix for family in self.families for matrix in family]

    @property
    def config(self) -> dict[str, Any]:
        """The source's. If it names no type, a loader takes the first tensor's, which may now be a scale."""
        if self.source.named_dtype or not isinstance(self.scheme.method, CompressedTensors):
            return self.source.config
        return self.source.config | {"dtype": name_of(self.source.dtype)}

    def shard_of(self, tensor: str) -> str:
        return self.source.headers[tensor].shard

    @functools.cached_property
    def families_by_shard(self) -> dict[str, list[list[Matrix]]]:
        """A family may lie in several."""
        found: dict[str, list[list[Matrix]]] = {shard: [] for shard in self.source.files.shards}
        for family in self.families:
            for shard in {self.shard_of(matrix.tensor) for matrix in family}:
                found[shard].append(family)
        return found

    @functools.cached_property
    def headers(self) -> dict[str, Header]:
        """Of the tensors to write. Each goes to the shard of its source."""
        found = {name: self.source.kept_header(name) for name in self.kept}
        for matrix in self.matrices:
            for part in self.scheme.parts:
                form = SPELLINGS[part.dtype], part.shape(matrix)
                found[matrix.name + part.suffix] = Header(self.shard_of(matrix.tensor), *form)
        return dict(sorted(found.items()))

    def weight_map(self) -> dict[str, str]:
        return {name: header.shard for name, header in self.headers.items()}

    def values(self, matrix: Matrix, device: str) -> torch.Tensor:
        """What is quantized."""
        values = matrix.values(self.source, device)
        return values.to(self.scheme.input_type or values.dtype)


def make_plan(source: Source, scheme: Scheme, *vetoes: Veto) -> Plan:
    architecture, warnings = _ask_transformers(source)
    roles = {name: role_of(name, source, architecture, scheme) for name in source.headers}
    for name, role in roles.items():
        if not isinstance(role, str):
            roles[name] = next(filter(None, (veto(matrix) for veto in vetoes for matrix in role)), role)
    _keep_together(roles, source, scheme)

    kept = {name: role for name, role in roles.items() if isinstance(role, str)}
    matrices = [matrix for role in roles.values() if not isinstance(role, str) for matrix in role]
    named = {matrix.name.removesuffix(".weight"): matrix for matrix in matrices}
    families = [[named[name] for name in names] for names in fused_sets(named)]
    listing = Listing(source, architecture, scheme.method, matrices)
    faults = foresee(source, matrices, kept, architecture, scheme) if architecture else []
    return Plan(source, scheme, families, kept, _buffers(kept, architecture), listing, warnings, faults)


@dataclass
class Skip:
    """The user's veto. The pattern may be found in a module's name in the files, or in transformers."""

    pattern: re.Pattern[str]
    was_used: bool = False

    def __call__(self, matrix: Matrix) -> str | None:
        if not any(map(self.pattern.search, (matrix.module, matrix.target, matrix.tensor))):
            return None
        self.was_used = True
        return f"--skip {self.pattern.pattern}"


def ragged(scheme: Scheme) -> Veto:
    """Loaders refuse partial blocks, or misread them."""
    rows, cols = scheme.unit

    def veto(matrix: Matrix) -> str | None:
        if not scheme.is_ragged(matrix.shape):
            return None
        reason = f"its shape is not whole blocks of {rows} x {cols}, which loaders need"
        fitting = (size for size in GROUP_SIZES if not (matrix.shape[0] % rows or matrix.shape[1] % size))
        size = next(fitting, None) if scheme.name in GROUPED else None
        return f"{reason}; --group-size {size} would fit" if size else reason

    return veto


def _ask_transformers(source: Source) -> tuple[Architecture | None, list[str]]:
    try:
        architecture = describe(source)
    except Unknown as why:
        return None, [
            f"the architecture is unknown ({why}), so only projections with well-known names are quantized. "
            "Check that your engine takes them for Linear layers"
        ]
    experts.check_whole(source, architecture)
    warnings = []
    if missing := architecture.missing(source.headers):
        if unlisted := source.files.unlisted_shards():
            index = source.files.folder / source.files.index
            raise Refusal(f"{index} is stale: it leaves out {unlisted[0]}, and the rest lack {missing[0]}")
        warnings.append(f"the source lacks {len(missing)} of its model's weights, such as {missing[0]}")
    return architecture, warnings


def _buffers(names: Collection[str], architecture: Architecture | None) -> set[str]:
    if architecture is None:
        return {name for name in names if not name.endswith(".weight")}
    parameters = dict(architecture.model.named_parameters(remove_duplicate=False))
    return {name for name in names if architecture.place(name).key not in parameters}


def _keep_together(roles: dict[str, Role], source: Source, scheme: Scheme) -> None:
    """Engines quantize all or none of the projections that they fuse, and of a layer's experts."""
    weights = list(filter(source.is_matrix, source.headers))
    linears = (module_of(name) for name in weights if name.endswith(".weight"))
    fused = ([f"{module}.weight" for module in modules] for modules in fused_sets(linears))
    layers = defaultdict(list)
    for name in filter(experts_of, weights):
        layers["all" if isinstance(scheme.method, GptOssMxfp4) else experts_of(name)].append(name)

    for group in (*fused, *layers.values()):
        quantized = [name for name in group if not isinstance(roles[name], str)]
        if len(quantized) < len(group):
            roles |= dict.fromkeys(quantized, "engines quantize it only together with a weight that is kept")
