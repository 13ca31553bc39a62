"""Carries out a plan, a shard at a time."""

from __future__ import annotations

import hashlib
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from tqdm import tqdm

import pdlquant

from . import Refusal
from .accuracy import estimated_error
from .files import CONFIG, Files, read_json, write_json
from .matrix import Matrix
from .plan import Plan
from .ranks import Ranks
from .report import why_nothing
from .staging import staged


def config_of(plan: Plan) -> dict[str, Any]:
    """The config.json to write. It refuses a plan that would not load as it is meant."""
    if not plan.families:
        raise Refusal(why_nothing(plan))
    entries = plan.listing.entries()
    plan.listing.check(entries)
    return plan.source.config | {"quantization_config": plan.scheme.method.config(entries)}


def write(plan: Plan, output: Path, device: str, ranks: Ranks, *, resumable: bool = True) -> dict[str, float]:
    """Returns each quantized weight's estimated relative error."""
    files, config, weight_map = plan.source.files, config_of(plan), plan.weight_map()
    shards = sorted(set(weight_map.values()))
    families = defaultdict(list)
    for family in plan.families:
        for shard in {plan.shard_of(matrix.tensor) for matrix in family}:
            families[shard].append(family)

    with staged(output, _fingerprint(plan, config), ranks, resumable) as work:
        folder = work / "model"
        # A shard's record is written after it, so it marks the shard as done.
        records = {shard: work / f"{number}.json" for number, shard in enumerate(shards)}

        def write_shards() -> None:
            for shard in tqdm(ranks.share(shards), unit="shard", disable=not ranks.is_first):
                if not records[shard].exists():
                    tensors, errors = _convert_shard(plan, shard, families[shard], device)
                    _save(tensors, errors, folder / shard, records[shard])
                    del tensors

        def finish() -> dict[str, float]:
            if absent := next((shard for shard in shards if not records[shard].exists()), None):
                raise Refusal(f"{absent} is not in {work}. All the ranks must see the same folder")
            done = list(map(read_json, records.values()))
            index = {"metadata": {"total_size": sum(r["bytes"] for r in done)}, "weight_map": weight_map}
            write_json(folder / files.index, index)
            write_json(folder / CONFIG, config)  # last, since without it nothing takes the folder for a model
            return {name: error for record in done for name, error in record["errors"].items()}

        ranks.first_does(lambda: _copy_other_files(files, folder))
        ranks.all_do(write_shards)
        return ranks.first_does(finish)


def _fingerprint(plan: Plan, config: dict[str, Any]) -> str:
    """Changes with anything that the shards depend on."""
    files = plan.source.files
    states = [(files.folder / shard).stat() for shard in files.shards]
    sources = files.folder.resolve(), files.shards, [(s.st_size, s.st_mtime_ns, s.st_ino) for s in states]
    job = pdlquant.__version__, sources, config, plan.scheme, plan.families
    return hashlib.sha256(ascii(job).encode()).hexdigest()[:16]


def _convert_shard(
    plan: Plan, shard: str, families: list[list[Matrix]], device: str
) -> tuple[dict[str, torch.Tensor], dict[str, float]]:
    source, scheme = plan.source, plan.scheme
    source.checkpoint.hold(shard)
    tensors = {name: source.kept(name) for name in plan.kept if plan.shard_of(name) == shard}
    errors = {}
    for family in families:
        here = [matrix for matrix in family if plan.shard_of(matrix.tensor) == shard]
        # A global scale is the whole family's, so its members in other shards take part.
        members = family if scheme.has_global_scale else here
        weights = [matrix.values(source, device) for matrix in members]
        share = [1 if scheme.has_global_scale else None] * len(members)
        results = pdlquant.quantize_group(weights, scheme.recipe, share=share)
        for matrix, weight, result in zip(members, weights, results, strict=True):
            if result.scales.float().sum().isnan():
                culprit = next(m for m, w in zip(members, weights, strict=True) if not w.isfinite().all())
                raise Refusal(f"{culprit.tensor} holds NaN or Inf")
            if matrix in here:
                tensors |= scheme.store(matrix, result)
                errors[matrix.name] = estimated_error(weight, result, scheme)
    return tensors, errors


def _save(tensors: dict[str, torch.Tensor], errors: dict[str, float], shard: Path, record: Path) -> None:
    new_shard, new_record = record.with_suffix(".shard"), record.with_suffix(".record")
    write_json(new_record, {"bytes": sum(tensor.nbytes for tensor in tensors.values()), "errors": errors})
    try:
        save_file(tensors, new_shard, metadata={"format": "pt"})
    except SafetensorError as error:
        raise OSError(f"cannot write {shard}: {error}") from None
    shutil.copymode(new_record, new_shard)  # safetensors makes files that only their owner may read
    new_shard.replace(shard)
    new_record.replace(record)


def _copy_other_files(files: Files, folder: Path) -> None:
    for name in (*files.others, *files.shards, files.index):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name in files.others:
        shutil.copyfile(files.folder / name, folder / name)
