"""Checks a converted checkpoint against its source, trusting nothing that the writer recorded."""

from __future__ import annotations

import filecmp
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from tqdm import tqdm

import pdlquant

from . import Refusal
from .accuracy import count_wrong, relative_error
from .checkpoint import Checkpoint, are_same
from .files import CONFIG, Files, read_json
from .matrix import Matrix
from .methods import CompressedTensors
from .plan import Plan, make_plan
from .schemes import Scheme, schemes_for
from .source import Source


@dataclass
class Findings:
    plan: Plan
    problems: list[str] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)  # each quantized weight's relative error


def verify(source: Source, files: Files) -> Findings:
    scheme, entries = _read_config(files)
    written = Checkpoint(files)

    def was_kept(matrix: Matrix) -> str | None:
        has_scales = any(name in written.headers for name in scheme.names(matrix.name) if name != matrix.name)
        return "kept" if matrix.tensor in written.headers and not has_scales else None

    plan = make_plan(source, scheme, was_kept)
    found = Findings(plan, list(_problems_of_files(plan, written, entries)))
    kept = [name for name in plan.kept if name in written.headers]
    whole = [m for m in plan.matrices if written.headers.keys() >= set(scheme.names(m.name))]
    for shard in tqdm(source.files.shards, unit="shard"):
        source.checkpoint.hold(shard)
        written.hold(shard if shard in files.shards else files.shards[0])
        for name in kept:
            if plan.shard_of(name) == shard and not are_same(source.kept(name), written.read(name)):
                found.problems.append(f"{name} should be kept as it is, but differs from its source")
        for matrix in whole:
            if plan.shard_of(matrix.tensor) == shard:
                _decode(matrix, written, found)

    for family in plan.families if scheme.has_global_scale else ():
        decoded = [matrix.name for matrix in family if matrix.name in found.errors]
        if len({float(scheme.restore(name, written.read).global_scale) for name in decoded}) > 1:
            found.problems.append(f"{' and '.join(decoded)} are fused, but have different global scales")
    return found


def _read_config(files: Files) -> tuple[Scheme, list[str]]:
    """The checkpoint's scheme, and its list of kept modules."""
    config = files.config.get("quantization_config")
    if isinstance(config, dict):
        for scheme in schemes_for(files.config).values():
            entries = config.get(scheme.method.list_key)
            is_list = isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)
            if is_list and config == scheme.method.config(entries):  # type: ignore[arg-type]
                return scheme, entries  # type: ignore[return-value]
    raise Refusal(f"{files.folder / CONFIG} has no quantization_config that pdlquant writes")


def _problems_of_files(plan: Plan, written: Checkpoint, entries: list[str]) -> Iterator[str]:
    ours, theirs, expected = written.files, plan.source.files, plan.weight_map().keys()
    yield from (f"{name} is missing" for name in sorted(expected - written.headers.keys()))
    yield from (f"{name} should not be there" for name in sorted(written.headers.keys() - expected))
    try:
        plan.listing.check(entries)
    except Refusal as refusal:
        yield str(refusal)

    for key in sorted((ours.config.keys() | plan.source.config.keys()) - {"quantization_config"}):
        if ours.config.get(key) != plan.source.config.get(key):
            yield f'{CONFIG} differs from the source\'s in "{key}"'
    if (ours.folder / ours.index).exists():
        shards = {name: header.shard for name, header in written.headers.items()}
        if read_json(ours.folder / ours.index).get("weight_map") != shards:
            yield f"{ours.index} does not say what the shards hold"
    _, different, absent = filecmp.cmpfiles(theirs.folder, ours.folder, theirs.others, shallow=False)
    plan.warnings.extend(f"{name} differs from the source's, or is absent" for name in different + absent)


def _decode(matrix: Matrix, written: Checkpoint, found: Findings) -> None:
    plan, scheme = found.plan, found.plan.scheme
    values = matrix.values(plan.source, "cpu")
    stored = {name: written.read(name) for name in scheme.names(matrix.name)}
    expected = scheme.store(matrix, pdlquant.quantize(values, scheme.recipe))
    for name, tensor in stored.items():
        if _form(tensor) != _form(expected[name]):
            found.problems.append(f"{name} is {_form(tensor)}, and should be {_form(expected[name])}")
            return

    result = scheme.restore(matrix.name, stored.__getitem__)
    found.errors[matrix.name] = relative_error(values, result, scheme)
    if wrong := count_wrong(values, result, scheme):
        found.problems.append(
            f"{matrix.name} is wrong: {wrong} values are further off than its format allows"
        )
    elif plan.faults and ".experts.0." in matrix.name:
        found.problems += _second_opinion(matrix, stored, result, scheme)


def _form(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"


def _second_opinion(
    matrix: Matrix, stored: dict[str, torch.Tensor], result: pdlquant.Quantized, scheme: Scheme
) -> Iterator[str]:
    """Where transformers cannot vouch for the experts' layout, the format's own decoder does."""
    if not isinstance(scheme.method, CompressedTensors):
        return
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationScheme

    group = QuantizationScheme.model_validate(scheme.method.config([])["config_groups"]["group_0"])
    decoder: Any = BaseCompressor.get_value_from_registry(scheme.method.format)
    module = {name.rpartition(".")[2]: tensor for name, tensor in stored.items()}
    theirs = decoder.decompress(module, group)["weight"].float()
    if not torch.allclose(theirs, pdlquant.dequantize(result), rtol=2**-6, atol=0):  # it works in bfloat16
        yield f"compressed-tensors decodes {matrix.name} to other values"
