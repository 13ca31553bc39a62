"""Quantizes weights that are sharded over ranks, with the bytes that one process would give.

    torchrun --nproc-per-node 2 examples/sharded_amax.py [--device cuda]

A whole-tensor scale needs the amax of all shards, so each rank takes its own, all-reduces, and quantizes.
"""

from __future__ import annotations

import argparse
import os
import sys

import torch
import torch.distributed as dist

import pdlquant


def quantize_shards(shards: list[torch.Tensor], recipe: pdlquant.Recipe) -> list[pdlquant.Quantized]:
    """Two calls and one all-reduce for any number of weights."""
    amaxes = torch.empty(len(shards), dtype=torch.float32, device=shards[0].device)
    pdlquant.amax_group(shards, recipe, out=list(amaxes))
    # Magnitudes order as their bits do, with NaN on top, where a floating-point maximum may drop it.
    dist.all_reduce(amaxes.view(torch.int32), dist.ReduceOp.MAX)
    return pdlquant.quantize_group(shards, recipe, amax=list(amaxes))


def own_rows(matrix: torch.Tensor) -> torch.Tensor:
    return matrix.tensor_split(dist.get_world_size())[dist.get_rank()]


def equals_its_rows(part: pdlquant.Quantized, whole: pdlquant.Quantized) -> bool:
    if whole.global_scale is None:
        pairs = [(part.codes, own_rows(whole.codes)), (part.scales, whole.scales)]
    else:
        pairs = [(part.codes, own_rows(whole.codes)), (part.scales, own_rows(whole.scales))]
        pairs.append((part.global_scale[None], whole.global_scale[None]))
    return all(torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda: one GPU a rank")
    device = parser.parse_args().device
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun")
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")

    # Every rank makes the whole weights, only to have something to compare with.
    torch.manual_seed(0)
    weights = [torch.randn(shape).bfloat16().to(device) for shape in [(1536, 576), (576, 1536), (193, 576)]]
    weights[0][0, 0] = weights[1][-1, -1] = 50  # outliers that only the first rank, or the last, can see

    all_equal = True
    for recipe in (pdlquant.Recipe("fp8", block="tensor"), pdlquant.Recipe("nvfp4")):
        parts = quantize_shards([own_rows(weight) for weight in weights], recipe)
        equal = all(map(equals_its_rows, parts, pdlquant.quantize_group(weights, recipe)))
        verdict = "equal" if equal else "DIFFER FROM"
        sys.stdout.write(f"rank {dist.get_rank()}: {recipe.format} bytes {verdict} the one-process result\n")
        all_equal &= equal
    dist.destroy_process_group()
    return 0 if all_equal else 1


if __name__ == "__main__":
    sys.exit(main())
