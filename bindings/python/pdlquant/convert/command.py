"""What each command does with its arguments, and how it ends."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Iterable

import torch

import pdlquant

from . import Refusal, ranks, report
from .files import locate
from .plan import Skip, make_plan, ragged
from .schemes import schemes_for
from .source import Source
from .staging import check_free
from .verify import verify
from .write import config_of, write

_PROBLEMS_SHOWN = 20


def run(arguments: argparse.Namespace) -> None:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        (_convert if arguments.command == "convert" else _verify)(arguments)
    except (Refusal, OSError, pdlquant.Error, torch.OutOfMemoryError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted; the same command resumes a conversion", file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, before)


def _convert(arguments: argparse.Namespace) -> None:
    output, device = arguments.output, _device(arguments.device)
    check_free(output)  # before a long download
    with ranks.joined() as team:
        source = Source(locate(arguments.model, headers_only=arguments.dry_run))
        scheme = schemes_for(source, arguments.group_size)[arguments.scheme]
        skips = list(map(Skip, arguments.skip))
        plan = make_plan(source, scheme, *skips, ragged(scheme))
        plan.warnings.extend(
            f"--skip {s.pattern.pattern} keeps nothing more" for s in skips if not s.was_used
        )
        if arguments.dry_run:
            config_of(plan)
            lines = [*report.account(plan), f"a dry run: {output} was not written"]
        else:
            errors = write(plan, output, device, team)
            lines = [*report.account(plan), *report.worst_errors(errors, sampled=True), f"wrote {output}"]
    if team.is_first:
        _print(lines, report.warnings(plan))


def _verify(arguments: argparse.Namespace) -> None:
    if not arguments.output.is_dir():
        raise Refusal(f"{arguments.output} is not a folder")
    found = verify(Source(locate(arguments.model)), locate(str(arguments.output)))
    if problems := found.problems:
        more = [f"and {len(problems) - _PROBLEMS_SHOWN} more"] * (len(problems) > _PROBLEMS_SHOWN)
        first = f"{arguments.output} is not a sound conversion of {arguments.model}:"
        raise Refusal("\n  ".join([first, *problems[:_PROBLEMS_SHOWN], *more]))
    plan = found.plan
    last = f"verified {len(found.errors)} weights in {plan.scheme.name}, and {len(plan.kept)} kept tensors"
    _print([*report.worst_errors(found.errors, sampled=False), last], report.warnings(plan))


def _device(kind: str) -> str:
    if kind == "cpu":
        return kind
    if not torch.cuda.is_available():
        raise Refusal("--device cuda: torch finds no GPU")
    if not pdlquant.device_count():
        raise Refusal("--device cuda: this pdlquant was built without CUDA")
    torch.cuda.init()  # type: ignore[no-untyped-call]
    return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"


def _print(lines: Iterable[str], warnings: Iterable[str]) -> None:
    print(*lines, sep="\n", flush=True)
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
