"""Times writing K and V to their slots of an FP8 cache after the GEMM that makes them, beside torch.compile.

    python tests/bench/cache_bench.py --tokens 1 16 128

A time is what a write adds to a CUDA graph of many GEMMs. The graphs are replayed in turn.
"""

from __future__ import annotations

import argparse
import functools
import statistics
from collections.abc import Callable

import torch
from torch import Tensor

import pdlquant
from torch_bench import LARGEST, compiled, device_time, random

HIDDEN, WIDTH = 4096, 1024  # Llama-3-8B's input, and its keys of 8 heads
SLOTS, CALLS, ROUNDS = 8192, 64, 5
STATIC = pdlquant.Recipe("fp8", "tensor")

Write = Callable[[list[Tensor], list[Tensor], list[Tensor], Tensor], None]  # values, caches, scales, slots


def with_pdlquant(
    both: list[Tensor], caches: list[Tensor], scales: list[Tensor], slots: Tensor, no_pdl: bool = False
) -> None:
    out = [pdlquant.Quantized(cache, scale, STATIC) for cache, scale in zip(caches, scales, strict=True)]
    pdlquant.quantize_group(both, STATIC, scale=scales, slots=[slots] * 2, out=out, no_pdl=no_pdl)


def with_torch(both: list[Tensor], caches: list[Tensor], scales: list[Tensor], slots: Tensor) -> None:
    for values, cache, scale in zip(both, caches, scales, strict=True):
        cache[slots] = (
            (values.float() / scale).clamp(-LARGEST, LARGEST).to(torch.float8_e4m3fn).view(torch.uint8)
        )


def layer(tokens: int, device: str) -> Callable[[Write | None, int], list[Tensor]]:
    """A function that runs the GEMM and a write so many times, and returns the caches."""
    x, weight = random((tokens, HIDDEN), device), random((HIDDEN + 2 * WIDTH, HIDDEN), device) / 64
    scales = [torch.tensor([scale], device=device) for scale in (0.5, 0.25)]  # by which all round alike
    slots = torch.randperm(SLOTS, device=device)[:tokens]
    caches = [torch.zeros(SLOTS, WIDTH, dtype=torch.uint8, device=device) for _ in scales]

    def run(write: Write | None, calls: int) -> list[Tensor]:
        for _ in range(calls):
            _, *both = (x @ weight.T).split([HIDDEN, WIDTH, WIDTH], -1)
            if write:
                write(both, caches, scales, slots)
        return caches

    return run


def check(run: Callable[[Write | None, int], list[Tensor]], writes: list[Write]) -> None:
    results = []
    for write in writes:
        for cache in run(None, 0):
            cache.zero_()
        results.append(torch.stack(run(write, 1)))
    if not (results[0].any() and all(torch.equal(results[0], other) for other in results[1:])):
        raise SystemExit("the contenders wrote different caches")


def added_microseconds(tokens: int) -> list[float]:
    run = layer(tokens, "cuda")
    writes = [with_pdlquant, functools.partial(with_pdlquant, no_pdl=True), compiled(with_torch)]
    check(run, writes)
    graphs = [torch.cuda.CUDAGraph() for _ in range(1 + len(writes))]
    for graph, write in zip(graphs, [None, *writes], strict=True):
        with torch.cuda.graph(graph):
            run(write, CALLS)
    rounds = [[device_time(graph.replay, CALLS) for graph in graphs] for _ in range(ROUNDS)]
    return [statistics.median(times[which] - times[0] for times in rounds) for which in range(1, len(graphs))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 128])
    arguments = parser.parse_args()
    print("| Tokens | pdlquant | With `no_pdl` | torch.compile |\n|--:|--:|--:|--:|")
    for tokens in arguments.tokens:
        print(f"| {tokens} |", *(f"{time:.2f} |" for time in added_microseconds(tokens)), flush=True)


if __name__ == "__main__":
    main()
