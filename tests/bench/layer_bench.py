"""Times pdlquant where an engine runs it, at decode sizes in CUDA graphs, beside torch.compile's quantizers.

    python tests/bench/layer_bench.py --json times.json
    python tests/bench/layer_bench.py --parts layer --only 'static, 16'
    python tests/bench/layer_bench.py --parts alone between --no-compile

layer    A Llama-3-8B layer on FP8 GEMMs. The queries stand in for attention's output.
alone    One step, on rotating buffers, beside a bare cast of as many bytes.
between  What the step adds to a GEMM before it and one after it, which leave its code out of the caches.

pdlquant takes the flag `trigger_last`, but for one column with `no_pdl`.

torch.compile cannot skip dead rows, so for a masked step it gets the live ones, packed. Every contender's
result is compared with plain PyTorch's.
"""

from __future__ import annotations

import argparse
import functools
import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

import compiling
import pdlquant
from replays import microseconds
from steps import (
    SCALINGS,
    Operands,
    Output,
    Quantizer,
    Step,
    formula,
    gemm,
    quantized_weights,
    require_close,
    with_pdlquant,
    with_torch,
)

ROTATION_BYTES, MOST_INPUT_BYTES, MOST_CALLS = 300 << 20, 4 << 30, 64
CALLS_WITH_GEMMS = 8
NEIGHBOUR_WIDTH, NEIGHBOUR_ROWS = 4096, 16
NO_PDL, PEER, BARE, GEMMS = "te, no_pdl", "torch.compile", "bare cast", "GEMMs alone"

Times = dict[str, float]
with_eager = functools.partial(with_torch, formula)

STEPS = {
    "1x128": Step("block", None, 16, 7168),
    "per row": Step("per-token", None, 16, 7168),
    "dynamic tensor scale": Step("dynamic", None, 16, 7168),
    "dynamic tensor scale, one row": Step("dynamic", None, 1, 7168),
    "add + RMSNorm + 1x128": Step("block", "rmsnorm", 16, 7168),
    "add + RMSNorm + 1x128, width 4096": Step("block", "rmsnorm", 16, 4096),
    "add + RMSNorm + given scale": Step("static", "rmsnorm", 16, 7168),
    "add + RMSNorm + per row, width 4096": Step("per-token", "rmsnorm", 16, 4096),
    "SwiGLU + 1x128": Step("block", "swiglu", 16, 7168),
    "SwiGLU + given scale": Step("static", "swiglu", 16, 7168),
    "SwiGLU + given scale, 8192 rows": Step("static", "swiglu", 8192, 7168),
    "masked SwiGLU, 32 experts x 32 rows": Step("block", "swiglu", 32 * 32, 2048, experts=32, slab_rows=1024),
    "masked SwiGLU, 32 experts x 1 row": Step("block", "swiglu", 32, 2048, experts=32, slab_rows=1024),
    "masked SwiGLU, 256 experts x 4 rows": Step("block", "swiglu", 256 * 4, 2048, experts=256, slab_rows=128),
}


@dataclass(frozen=True)
class Layer:
    scaling: str
    tokens: int
    hidden: int = 4096
    keys_and_values: int = 2048
    inner: int = 14336

    def steps(self) -> list[Step]:
        """Before the GEMMs for qkv, o, gate and up, and down."""
        norm = Step(self.scaling, "rmsnorm", self.tokens, self.hidden)
        attended = Step(self.scaling, None, self.tokens, self.hidden, gap=self.keys_and_values)
        return [norm, attended, norm, Step(self.scaling, "swiglu", self.tokens, self.inner)]

    def output_widths(self) -> list[int]:
        return [self.hidden + self.keys_and_values, self.hidden, 2 * self.inner, self.hidden]


# cuBLASLt takes block scales only for a multiple of four rows.
LAYERS = {
    f"{scaling}, {tokens} tokens": Layer(scaling, tokens)
    for scaling, least in (("per-token", 1), ("static", 1), ("block", 4))
    for tokens in (least, 16, 64)
}


@dataclass(frozen=True)
class Bench:
    device: str
    peer: Quantizer | None

    def quantizers(self, scaling: str) -> dict[str, Quantizer]:
        own = {preset: functools.partial(with_pdlquant, preset) for preset in SCALINGS[scaling].presets}
        own[NO_PDL] = functools.partial(with_pdlquant, "te", flag="no_pdl")
        return own | ({PEER: self.peer} if self.peer else {})

    def contenders(self, step: Step) -> Iterator[tuple[str, Step, Quantizer]]:
        """Each with the step that it does, once it has been seen to do it."""
        for name, quantize in self.quantizers(step.scaling).items():
            own = step.packed() if name == PEER else step
            check_step(name, own, quantize, own.operands(self.device))
            yield name, own, quantize
        if self.peer:
            yield BARE, step.bare(), self.peer

    def layer(self, layer: Layer) -> Times:
        steps = layer.steps()
        operands = [step.operands(self.device) for step in steps]
        shapes = zip(layer.output_widths(), (step.width for step in steps), strict=True)
        weights = [quantized_weights(layer.scaling, *shape, self.device) for shape in shapes]

        def forward(quantize: Quantizer, _: int = 0) -> Tensor:
            x, residual = operands[0].x, operands[0].residual
            for step, own, matrix in zip(steps, operands, weights, strict=True):
                normalizes = step.prologue == "rmsnorm"
                given = own._replace(x=x[:, : step.input_width], residual=residual if normalizes else None)
                output = quantize(step, given)
                x, residual = gemm(layer.scaling, output, matrix), output.residual if normalizes else residual
            return x

        quantizers, wanted = self.quantizers(layer.scaling), forward(with_eager)
        for name, quantize in quantizers.items():
            require_close(f"the layer with {name}", forward(quantize), wanted, tolerance=0.15)
        stored = {step: with_eager(step, own) for step, own in zip(steps, operands, strict=True)}
        quantizers[GEMMS] = lambda step, _: stored[step]
        return microseconds(
            {name: functools.partial(forward, q) for name, q in quantizers.items()}, CALLS_WITH_GEMMS
        )

    def alone(self, step: Step) -> Times:
        calls = min(math.ceil(2 * ROTATION_BYTES / step.moved_bytes), MOST_CALLS)

        @functools.cache
        def rotation(own: Step) -> list[Operands]:
            """Only the input and the residual change from call to call."""
            first = own.operands(self.device)
            others = (
                own.operands(self.device) for _ in range(min(calls, MOST_INPUT_BYTES // first.x.nbytes) - 1)
            )
            return [first, *(first._replace(x=other.x, residual=other.residual) for other in others)]

        def call(own: Step, quantize: Quantizer, index: int) -> Output:
            return quantize(own, rotation(own)[index % len(rotation(own))])

        return microseconds(
            {name: functools.partial(call, *rest) for name, *rest in self.contenders(step)}, calls
        )

    def between(self, step: Step) -> Times:
        """The GEMMs make its input and read its output. Beside a masked step or a cast they only run."""
        dense = Step(step.scaling, step.prologue, NEIGHBOUR_ROWS, step.width) if step.experts else step
        source = Step(step.scaling, None, dense.rows, NEIGHBOUR_WIDTH)
        before, after = (with_eager(own, own.operands(self.device)) for own in (source, dense))
        shapes = (step.input_width, NEIGHBOUR_WIDTH), (NEIGHBOUR_WIDTH, step.width)
        weights = [
            [quantized_weights(step.scaling, *shape, self.device) for shape in shapes]
            for _ in range(CALLS_WITH_GEMMS)
        ]

        def chain(
            own: Step | None, quantize: Quantizer | None, operands: Operands | None, index: int
        ) -> Tensor:
            first, second = weights[index]
            x, output = gemm(step.scaling, before, first), after
            if own == dense:
                output = quantize(own, operands._replace(x=x))
            elif own:
                quantize(own, operands)
            return gemm(step.scaling, output, second)

        chains = {
            name: functools.partial(chain, own, quantize, own.operands(self.device))
            for name, own, quantize in self.contenders(step)
        }
        times = microseconds(chains | {GEMMS: functools.partial(chain, None, None, None)}, CALLS_WITH_GEMMS)
        return {name: time if name == GEMMS else time - times[GEMMS] for name, time in times.items()}


def check_step(name: str, step: Step, quantize: Quantizer, operands: Operands) -> None:
    got, wanted = (
        quantize(step, operands),
        with_eager(step.packed(), operands._replace(x=step.live(operands.x))),
    )
    require_close(f"{name}'s codes", step.live(got.codes), wanted.codes, tolerance=0.02)
    require_close(f"{name}'s scales", step.live(got.scales), wanted.scales, tolerance=1e-4)
    if wanted.residual is not None:
        require_close(f"{name}'s residual", got.residual, wanted.residual, tolerance=0)


PARTS: dict[str, tuple[Callable[..., Times], dict]] = {
    "layer": (Bench.layer, LAYERS),
    "alone": (Bench.alone, STEPS),
    "between": (Bench.between, STEPS),
}
COLUMNS = ("te", "vllm", "deepgemm", NO_PDL, PEER, BARE, GEMMS)


def steps_to_compile(work: Layer | Step) -> list[Step]:
    return work.steps() if isinstance(work, Layer) else [work.packed(), work.bare()]


def print_line(first: str, cells: list[str]) -> None:
    print(f"{first:<38}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows in whose name it is found")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile and its bare cast")
    parser.add_argument("--json", type=Path, help="write the times here too, after each row")
    arguments = parser.parse_args()
    chosen = {
        part: {name: work for name, work in PARTS[part][1].items() if re.search(arguments.only, name)}
        for part in arguments.parts
    }
    if not any(chosen.values()):
        parser.error(f"no row matches '{arguments.only}'")
    if not (torch.cuda.is_available() and pdlquant.device_count()):
        parser.error("it needs a GPU, and both torch and pdlquant built with CUDA")

    if not arguments.no_compile:
        works = (work for rows in chosen.values() for work in rows.values())
        compiling.fill_caches(
            dict.fromkeys(step for work in works for step in steps_to_compile(work)), "cuda"
        )
    torch.manual_seed(0)
    bench = Bench("cuda", None if arguments.no_compile else compiling.quantizer())
    report = {"device": torch.cuda.get_device_name(), "torch": torch.__version__}
    print(
        f"{report['device']}, torch {torch.__version__}. Microseconds; pdlquant is under its presets' names."
    )
    for part, rows in chosen.items():
        print_line(f"-- {part}", list(COLUMNS))
        for name, work in rows.items():
            times = report.setdefault(part, {})[name] = PARTS[part][0](bench, work)
            print_line(name, [f"{times[column]:.2f}" if column in times else "" for column in COLUMNS])
            if arguments.json:
                arguments.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
