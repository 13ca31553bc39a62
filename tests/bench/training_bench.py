"""Times the GroupedLinear of examples/fp8_training.py, forward and backward, under splits that change.

    python tests/bench/training_bench.py --json times.json

splits   The example, beside its own GEMM calls alone and the memory limit of its quantizing: a copy of the
         input, the weights and the gradient, which moves as many bytes. Its aim is 1.1 times their sum.
offsets  torch's grouped GEMMs, on offsets that the host never reads. In FP8 they take only per-row scales, so
         the weights' gradient stays in bf16.

Times are on the wall clock, since the host may be the limit. Every contender is compared with bf16 first.

Each step starts on an idle GPU, and runs on one thread as in the example's loop. Each part also runs under
torch's default, which hands the backward pass to another thread, and then as steps in a row. The GEMM calls
are also timed under autograd, where they pay for the same hand-over.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import json
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

import pdlquant
from steps import require_close

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import fp8_grouped
import fp8_training

SHAPES = [(8, 7168, 2048), (64, 2048, 1536)]  # experts, inputs, outputs
# Whether backward has a thread of its own, and the steps between two waits for the GPU.
MODES = {"one thread": (False, 1), "two threads": (True, 1), "two, four in a row": (True, 4)}
WARM_UP_ROUNDS, ROUNDS = 3, 41
ALIGNMENT = 16  # of each expert's first row, for torch's grouped GEMMs
FP8_ERROR = 0.06  # two roundings to E4M3, of about 2.7% each, add up to about 4%
PER_ROW = pdlquant.Recipe("fp8", block="row")
EXAMPLE, GEMMS, LIMIT, BF16 = "FP8", "GEMMs alone", "limit", "bf16"
HANDED_OVER = "GEMMs under autograd"
EXAMPLES_GEMMS = [
    (torch, "_scaled_mm_v2"),
    (fp8_grouped, "multiply_by_weights"),
    (fp8_grouped, "multiply_over_tokens"),
]

Step = Callable[[], Sequence[Tensor]]  # gives the output, and the gradients of the input and of the weights


class Replay(torch.autograd.Function):
    """Makes a third of the calls in its forward pass, as a layer does its GEMMs, and the rest backward."""

    @staticmethod
    def forward(ctx, x, calls):
        ctx.later = calls[len(calls) // 3 :]
        for call in calls[: len(calls) // 3]:
            call()
        return x

    @staticmethod
    def backward(ctx, dy):
        for call in ctx.later:
            call()
        return dy, None


class Experts:
    """One layer and its data. Each part gives its contenders for one step's splits."""

    def __init__(self, experts: int, inputs: int, outputs: int, tokens: int, device: str) -> None:
        with torch.device(device):
            self.layer = fp8_training.GroupedLinear(experts, inputs, outputs).bfloat16()
            self.x = torch.randn(tokens, inputs).bfloat16().requires_grad_()
            self.dy = torch.randn(tokens, outputs).bfloat16()
        self.stack = self.layer.weights.detach()
        self.weights = [each.detach().requires_grad_() for each in self.stack]  # spares bf16 a copy
        self.source = torch.cat([each.detach().flatten() for each in (self.x, self.dy, self.stack)])
        self.target = torch.empty_like(self.source)

    def draw_splits(self) -> list[int]:
        """Some experts get three times the tokens of others."""
        choices = torch.multinomial(torch.rand(len(self.weights)) + 0.5, len(self.x), replacement=True)
        return choices.bincount(minlength=len(self.weights)).tolist()

    def splits(self, splits: list[int]) -> dict[str, Step]:
        calls = []

        def record(gemm: Callable[..., object], *arguments: object, **keywords: object) -> None:
            calls.append(functools.partial(gemm, *arguments, **keywords))
            calls[-1]()

        with contextlib.ExitStack() as patches:
            for module, name in EXAMPLES_GEMMS:
                recorder = functools.partial(record, getattr(module, name))
                patches.enter_context(mock.patch.object(module, name, recorder))
            self.example(splits)

        @torch.no_grad()
        def gemms() -> list[Tensor]:
            for call in calls:
                call()
            return []

        def handed_over() -> list[Tensor]:
            torch.autograd.grad(Replay.apply(self.x, calls), self.x, self.x)
            return []

        def limit() -> list[Tensor]:
            self.target.copy_(self.source)
            return []

        steps = {BF16: self.bf16, EXAMPLE: self.example}
        return {name: functools.partial(step, splits) for name, step in steps.items()} | {
            GEMMS: gemms,
            HANDED_OVER: handed_over,
            LIMIT: limit,
        }

    def offsets(self, splits: list[int]) -> dict[str, Step]:
        ends = torch.tensor(splits).cumsum(0) // ALIGNMENT * ALIGNMENT
        aligned, offsets = ends.diff(prepend=ends[:1] * 0).tolist(), ends.to(self.x.device, torch.int32)
        return {
            BF16: functools.partial(self.bf16, aligned),
            "bf16, grouped": functools.partial(self.grouped, bf16_grouped_gemm, offsets),
            "FP8, grouped": functools.partial(self.grouped, fp8_grouped_gemm, offsets),
        }

    def example(self, splits: list[int]) -> Sequence[Tensor]:
        return self.with_gradients(self.layer(self.x, splits), [self.layer.weights])

    def bf16(self, splits: list[int]) -> Sequence[Tensor]:
        parts = zip(self.x.split(splits), self.weights, strict=True)
        return self.with_gradients(
            torch.cat([F.linear(rows, weight) for rows, weight in parts]), self.weights
        )

    def with_gradients(self, y: Tensor, weights: Sequence[Tensor]) -> Sequence[Tensor]:
        return y.detach(), *torch.autograd.grad(y, [self.x, *weights], self.dy)

    def grouped(self, gemm: Callable[..., Tensor], offsets: Tensor) -> Sequence[Tensor]:
        x = self.x.detach()
        y, dx = gemm(x, self.stack, offsets), gemm(self.dy, self.stack.transpose(1, 2), offsets)
        return y, dx, torch._grouped_mm(self.dy.t(), x, offs=offsets)


def bf16_grouped_gemm(rows: Tensor, stack: Tensor, offsets: Tensor) -> Tensor:
    return torch._grouped_mm(rows, stack.transpose(1, 2), offs=offsets)


def fp8_grouped_gemm(rows: Tensor, stack: Tensor, offsets: Tensor) -> Tensor:
    a, b = pdlquant.quantize(rows, PER_ROW, offsets=offsets), pdlquant.quantize(stack, PER_ROW)
    scales = a.scales.view(-1), b.scales.view(len(stack), -1)
    return torch._scaled_grouped_mm(
        a.codes, b.codes.transpose(1, 2), *scales, offs=offsets, out_dtype=torch.bfloat16
    )


def milliseconds(steps: Sequence[Step]) -> float:
    """For each, on average."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for step in steps:
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3 / len(steps)


def by_expert(tensors: Sequence[Tensor]) -> list[Tensor]:
    """With a stack of gradients as its matrices."""
    return [matrix for each in tensors for matrix in (each if each.ndim == 3 else [each])]


def measure(experts: Experts, part: str, in_a_row: int = 1) -> dict[str, float]:
    """The median time of each contender. All take their turn under each step's splits, in any order."""
    contenders, order = getattr(experts, part), random.Random(0)
    first = contenders(experts.draw_splits())
    times = {name: [] for name in first}
    wanted = by_expert(first[BF16]())
    for name, step in first.items():
        for got, own in zip(by_expert(step()), wanted, strict=name not in (GEMMS, HANDED_OVER, LIMIT)):
            require_close(name, got, own, FP8_ERROR)
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        draws = [contenders(experts.draw_splits()) for _ in range(in_a_row)]
        # Each leaves the next its clocks and caches.
        for name in order.sample(list(times), len(times)):
            times[name].append(milliseconds([steps[name] for steps in draws]))
    return {name: statistics.median(own[WARM_UP_ROUNDS:]) for name, own in times.items()}


def describe(times: dict[str, float]) -> str:
    cells = [f"{name} {own:.2f}" for name, own in times.items()]
    if GEMMS in times:
        ratios = (times[EXAMPLE] / (times[floor] + times[LIMIT]) for floor in (GEMMS, HANDED_OVER))
        cells.append("FP8 / (GEMMs + limit) {:.3f}, under autograd {:.3f}".format(*ratios))
    return "; ".join(cells)


def main() -> None:
    parts = ["splits", "offsets"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--tokens", type=int, default=32768, help=f"of all experts; a multiple of {ALIGNMENT}"
    )
    parser.add_argument("--json", type=Path, help="write the times here too, after each row")
    arguments = parser.parse_args()
    if arguments.tokens <= 0 or arguments.tokens % ALIGNMENT:
        parser.error(f"--tokens must be a positive multiple of {ALIGNMENT}")
    if not (
        torch.cuda.is_available()
        and pdlquant.device_count()
        and fp8_training.has_block_gemm(torch.device("cuda", 0))
    ):
        parser.error("it needs a Hopper GPU, and both torch and pdlquant built with CUDA")

    torch.manual_seed(0)
    report = {"device": torch.cuda.get_device_name(), "torch": torch.__version__, "tokens": arguments.tokens}
    print(f"{report['device']}, torch {torch.__version__}, {arguments.tokens} tokens. Milliseconds a step.")
    layers = {
        "{} experts of {} to {}".format(*shape): Experts(*shape, arguments.tokens, "cuda") for shape in SHAPES
    }
    for part, (layer, experts), mode in itertools.product(arguments.parts, layers.items(), MODES):
        name, (has_thread, in_a_row) = f"{layer}, {mode}", MODES[mode]
        with torch.autograd.set_multithreading_enabled(has_thread):
            times = report.setdefault(part, {})[name] = measure(experts, part, in_a_row)
        print(f"{part:<8} {name:<47} {describe(times)}", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
