"""Writes a block-FP8 checkpoint with the parts of `pdlquant convert`.

Unlike that command, it leaves the scales unrounded, quantizes ragged weights, and keeps stacked experts.
"""

from __future__ import annotations

import dataclasses
import re
import sys
from pathlib import Path

import pdlquant
from pdlquant.convert.files import Files, read_json
from pdlquant.convert.matrix import Matrix
from pdlquant.convert.names import experts_of
from pdlquant.convert.ranks import Ranks
from pdlquant.convert.schemes import FIXED_SCHEMES
from pdlquant.convert.source import Source

SCHEME = dataclasses.replace(FIXED_SCHEMES["fp8-block"], recipe=pdlquant.Recipe("fp8", block="128x128"))


def keep_odd_experts(matrix: Matrix) -> str | None:
    is_odd = matrix.expert is not None or (experts_of(matrix.name) and SCHEME.is_ragged(matrix.shape))
    return "experts that are stacked or ragged" if is_odd else None


def write(files: Files, output: Path, device: str, skip: str | None) -> None:
    # These import transformers, which the example's report does without.
    from pdlquant.convert import report
    from pdlquant.convert.plan import Skip, make_plan
    from pdlquant.convert.write import write as write_plan

    skips = [Skip(re.compile(skip))] if skip else []
    plan = make_plan(Source(files), SCHEME, *skips, keep_odd_experts)
    write_plan(plan, output, device, Ranks(), resumable=False)

    megabytes = read_json(output / files.index)["metadata"]["total_size"] / 1e6
    print(*report.account(plan), sep="\n")
    print(f"wrote {output}: {len(plan.matrices)} weights in FP8, {megabytes:.1f} MB in all")
    warnings = list(report.warnings(plan))
    if ragged := [matrix.name for matrix in plan.matrices if SCHEME.is_ragged(matrix.shape)]:
        warnings.append(
            f"{len(ragged)} weights, such as {ragged[0]}, have a side that is no multiple of 128. "
            "Some loaders refuse or misread those: see docs/checkpoints.md, and --skip"
        )
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
