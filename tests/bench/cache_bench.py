"""Times writing K and V to their slots of an FP8 cache after the GEMM that makes them, beside torch.compile.

    python tests/bench/cache_bench.py --tokens 1 16 128

A time is what a write adds to a CUDA graph of many GEMMs. Each is the median of several graphs, which take
turns, since two graphs of the same work differ by up to 0.1 us.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import statistics
from collections.abc import Callable

import torch
from torch import Tensor

import pdlquant
from replays import capture
from torch_bench import LARGEST, compiled, device_time, random

HIDDEN, WIDTH = 4096, 1024  # Llama-3-8B's input, and its keys of 8 heads
SLOTS, PAGE, CALLS, ROUNDS = 8192, 16, 64, 9
CACHES = {"One for K and one for V": False, "Pages of K and V in turn": True}  # and whether they are paged
STATIC = pdlquant.Recipe("fp8", "tensor")

Write = Callable[[list[Tensor], list[Tensor], list[Tensor], Tensor], None]  # values, memory, scales, slots


def with_pdlquant(
    both: list[Tensor], memory: list[Tensor], scales: list[Tensor], slots: Tensor, no_pdl: bool = False
) -> None:
    caches = memory if len(memory) == 2 else memory[0].unbind(1)
    out = [pdlquant.Quantized(cache, scale, STATIC) for cache, scale in zip(caches, scales, strict=True)]
    pdlquant.quantize_group(both, STATIC, scale=scales, slots=[slots] * 2, out=out, no_pdl=no_pdl)


def with_torch(both: list[Tensor], memory: list[Tensor], scales: list[Tensor], slots: Tensor) -> None:
    codes = [
        (values.float() / scale).clamp(-LARGEST, LARGEST).to(torch.float8_e4m3fn).view(torch.uint8)
        for values, scale in zip(both, scales, strict=True)
    ]
    if len(memory) == 2:
        memory[0][slots], memory[1][slots] = codes
    else:  # given a view for K and one for V, Inductor would copy the whole cache
        memory[0][slots // PAGE, :, slots % PAGE] = torch.stack(codes, 1)


def layer(tokens: int, device: str, paged: bool) -> Callable[[Write | None, int], list[Tensor]]:
    """A function that runs the GEMM and a write so many times, and returns the caches."""
    x, weight = random((tokens, HIDDEN), device), random((HIDDEN + 2 * WIDTH, HIDDEN), device) / 64
    scales = [torch.tensor([scale], device=device) for scale in (0.5, 0.25)]  # by which all round alike
    slots = torch.randperm(SLOTS, device=device)[:tokens]
    shapes = [(SLOTS // PAGE, 2, PAGE, WIDTH)] if paged else [(SLOTS, WIDTH)] * 2
    memory = [torch.zeros(shape, dtype=torch.uint8, device=device) for shape in shapes]

    def run(write: Write | None, calls: int) -> list[Tensor]:
        for _ in range(calls):
            _, *both = (x @ weight.T).split([HIDDEN, WIDTH, WIDTH], -1)
            if write:
                write(both, memory, scales, slots)
        return memory

    return run


def check(run: Callable[[Write | None, int], list[Tensor]], writes: list[Write]) -> None:
    results = []
    for write in writes:
        for cache in run(None, 0):
            cache.zero_()
        results.append(torch.stack(run(write, 1)))
    if not (results[0].any() and all(torch.equal(results[0], other) for other in results[1:])):
        raise SystemExit("the contenders wrote different caches")


def added_microseconds(tokens: int, paged: bool) -> list[float]:
    run = layer(tokens, "cuda", paged)
    writes = [with_pdlquant, functools.partial(with_pdlquant, no_pdl=True), compiled(with_torch)]
    check(run, writes)
    contenders = [None, *writes]
    graphs = [capture(lambda _, write=write: run(write, 1), CALLS) for write in contenders * ROUNDS]
    times = [device_time(graph.replay, CALLS) for graph in graphs]
    alone, *others = (statistics.median(times[at :: len(contenders)]) for at in range(len(contenders)))
    return [time - alone for time in others]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 128])
    arguments = parser.parse_args()
    print("| Caches | Tokens | pdlquant | With `no_pdl` | torch.compile |\n|---|--:|--:|--:|--:|")
    for (name, paged), tokens in itertools.product(CACHES.items(), arguments.tokens):
        times = added_microseconds(tokens, paged)
        print(f"| {name} | {tokens} |", *(f"{time:.2f} |" for time in times), flush=True)


if __name__ == "__main__":
    main()
