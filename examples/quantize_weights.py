"""Quantizes every linear weight of a Hugging Face safetensors model.

    python examples/quantize_weights.py HuggingFaceTB/SmolLM2-135M-Instruct     # reports error and speed
    python examples/quantize_weights.py path/to/model --output path/to/model-fp8  # writes a checkpoint

Needs the `examples` extra. `pdlquant convert` writes more kinds of checkpoint.
"""

from __future__ import annotations

import argparse
import re
import signal
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import fp8_checkpoint
import pdlquant
from pdlquant.convert.checkpoint import Checkpoint
from pdlquant.convert.files import Files, locate
from weight_names import linear_weights


def median_seconds(work: Callable[[], object], device: str) -> float:
    times = []
    for _ in range(7):
        start = time.perf_counter()
        work()
        if device != "cpu":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(files: Files, recipe: pdlquant.Recipe, device: str, skip: str | None) -> None:
    checkpoint = Checkpoint(files)
    named: dict[str, torch.Tensor] = {}
    for shard in files.shards:
        named |= linear_weights(checkpoint.read_shard(shard), skip)
    if not named:
        raise ValueError(f"{files.folder} has no linear weight to quantize")
    weights = [weight.to(device) for weight in named.values()]

    results = pdlquant.quantize_group(weights, recipe)

    sizes = torch.stack([w.float().norm() for w in weights])
    errors = torch.stack([(pdlquant.dequantize(q) - w).norm() for w, q in zip(weights, results, strict=True)])
    relative = errors / sizes.clamp(min=torch.finfo(torch.float32).tiny)
    read, written = sum(w.nbytes for w in weights), sum(q.codes.nbytes + q.scales.nbytes for q in results)
    print(f"{len(weights)} linear weights on {device}: {read / 1e6:.1f} MB -> {written / 1e6:.1f} MB")
    print(f"relative RMS error: {errors.norm() / sizes.norm():.2%} overall", end=", ")
    print(f"{relative.max():.2%} at worst ({list(named)[int(relative.argmax())]})")

    # A call also allocates its outputs and describes each tensor; a plan does both once.
    ways = {
        "one call": lambda: pdlquant.quantize_group(weights, recipe),
        "one plan run": pdlquant.Plan(weights, recipe).run,
    }
    for way, work in ways.items():
        seconds = median_seconds(work, device)
        print(f"{way}: {seconds * 1e3:.3f} ms, {(read + written) / seconds / 1e9:.1f} GB/s")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU")
    parser.add_argument("--format", default="fp8", help="of the report (default: fp8)")
    parser.add_argument("--block", help="of the report (default: 128x128 for fp8, else the format's own)")
    parser.add_argument("--skip", metavar="REGEX", help="more modules to leave as they are")
    parser.add_argument("--output", type=Path, help="write a block-FP8 checkpoint to this new folder")
    args = parser.parse_args(argv)
    block = args.block or ("128x128" if args.format == "fp8" else None)
    device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: torch finds no GPU")
    if args.output and (args.format, block) != ("fp8", "128x128"):
        parser.error("--output writes only --format fp8 --block 128x128")

    try:
        if args.output:
            fp8_checkpoint.write(locate(args.model), args.output, device, args.skip)
        else:
            recipe = pdlquant.Recipe(args.format, block=block)
            report(locate(args.model), recipe, device, args.skip)
    except re.error as error:
        parser.error(f"--skip: {error}")
    except (OSError, ValueError, pdlquant.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a terminated run cleans up too
    main()
