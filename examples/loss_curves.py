"""Trains one small transformer in each of several formats, on the CPU, and draws the loss curves.

    python examples/loss_curves.py curves.svg

The text is the source of Python's standard library, a byte a token. Runs with the same seed start from the
same weights and see the same batches, so only the rounding in the blocks' linear layers differs.
"""

from __future__ import annotations

import argparse
import math
import sysconfig
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fp8_training import BLOCK_FP8, Linear, Recipes
from pdlquant import Recipe

LAYERS, WIDTH, HEADS, INNER, CONTEXT = 2, 128, 4, 256, 64
BATCH, HELD_OUT_BATCH, LEARNING_RATE, EVALUATIONS = 16, 128, 4e-3, 15

_MXFP8, _NVFP4 = Recipe("mxfp8", transposed=True), Recipe("nvfp4", transposed=True)
_SQUARES, _TRANSFORMED = replace(_NVFP4, block="16x16"), replace(_NVFP4, hadamard=True, pad_rows=16)
FORMATS: dict[str, Recipes | None] = {
    "bf16": None,
    "block FP8": BLOCK_FP8,
    "MXFP8": Recipes(_MXFP8, _MXFP8, _MXFP8),
    "NVFP4, plain": Recipes(_NVFP4, _SQUARES, _NVFP4),
    "NVFP4, Hadamard and stochastic": Recipes(
        _TRANSFORMED, _SQUARES, replace(_TRANSFORMED, rounding="stochastic")
    ),
}

Curve = dict[int, float]  # the held-out loss by step


class Bf16Linear(Linear):
    """The baseline, with the same initial weights."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return F.linear(x, self.weights[0].bfloat16())


class Block(nn.Module):
    """Causal attention and a SwiGLU network. All but its four linear layers is float32."""

    def __init__(self, recipes: Recipes | None) -> None:
        super().__init__()
        shapes = (WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 2 * INNER), (INNER, WIDTH)
        self.qkv, self.out, self.gate_up, self.down = (
            Linear(*shape, recipes) if recipes else Bf16Linear(*shape) for shape in shapes
        )

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(F.rms_norm(x, [WIDTH]).bfloat16()).float()
        q, k, v = qkv.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + self.out(attended.bfloat16())
        gate, up = self.gate_up(F.rms_norm(x, [WIDTH]).bfloat16()).float().chunk(2, -1)
        y: Tensor = x + self.down((F.silu(gate) * up).bfloat16())
        return y


class Transformer(nn.Module):
    def __init__(self, recipes: Recipes | None) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, WIDTH), nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block(recipes) for _ in range(LAYERS)))
        self.head = nn.Linear(WIDTH, 256, bias=False)

    def forward(self, windows: Tensor) -> Tensor:
        """The loss of predicting each byte from those before it."""
        x = self.blocks(self.tokens(windows[:, :-1]) + self.positions)
        return F.cross_entropy(self.head(F.rms_norm(x, [WIDTH])).flatten(0, 1), windows[:, 1:].flatten())


def read_texts() -> tuple[Tensor, Tensor]:
    """The modules to train on, and every tenth, which is held out."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    parts = [file for index, file in enumerate(files) if index % 10], files[::10]
    seen, held_out = (bytearray().join(file.read_bytes() for file in part) for part in parts)
    return torch.frombuffer(seen, dtype=torch.uint8), torch.frombuffer(held_out, dtype=torch.uint8)


def windows_of(text: Tensor, count: int, generator: torch.Generator) -> Tensor:
    starts = torch.randint(len(text) - CONTEXT, (count, 1), generator=generator)
    return text[starts + torch.arange(CONTEXT + 1)].long()


def train(recipes: Recipes | None, steps: int, seed: int) -> Curve:
    """AdamW on float32 weights, with a warm-up and a cosine decay."""
    torch.manual_seed(seed)
    model, batches, (seen, unseen) = Transformer(recipes), torch.Generator().manual_seed(seed), read_texts()
    held_out = windows_of(unseen, HELD_OUT_BATCH, torch.Generator().manual_seed(0))
    optimizer, curve = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True), {}
    for step in range(1, steps + 1):
        rate = min(20 * step / steps, 1) * (0.55 + 0.45 * math.cos(math.pi * step / steps))
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * rate
        optimizer.zero_grad()
        model(windows_of(seen, BATCH, batches)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step * EVALUATIONS % steps < EVALUATIONS:
            with torch.no_grad():
                curve[step] = float(
                    torch.stack([model(batch) for batch in torch.split(held_out, BATCH)]).mean()
                )
    return curve


def draw(curves: dict[str, list[Curve]], path: Path) -> None:
    """Each format's mean loss over the seeds, and how far each run lies above the bf16 run of its seed."""
    import matplotlib.pyplot as plt

    plt.rc("svg", fonttype="none", hashsalt="pdlquant")
    plt.rc("font", size=9)
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
    losses = {name: torch.tensor([list(run.values()) for run in runs]) for name, runs in curves.items()}
    steps = list(curves["bf16"][0])
    for index, (name, own) in enumerate(losses.items()):
        left.plot(steps, own.mean(0), color=f"C{index}", label=name, linewidth=1.2)
        right.plot(steps, (own - losses["bf16"]).T, color=f"C{index}", linewidth=1.2)
    left.set(xlabel="step", title="Held-out loss, in nats a byte")
    right.set(xlabel="step", title="Above bf16, a line for each seed")
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(curves), frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figure", type=Path, help="the chart to write; it needs matplotlib")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=1, help="runs of each format")
    arguments = parser.parse_args(words)
    if min(arguments.steps, arguments.seeds) < 1:
        parser.error("--steps and --seeds must be at least 1")
    curves = {}
    for name, recipes in FORMATS.items():
        curves[name] = [train(recipes, arguments.steps, seed) for seed in range(arguments.seeds)]
        print(f"{name:<32}", *(f"{curve[arguments.steps]:.3f}" for curve in curves[name]), flush=True)
    draw(curves, arguments.figure)


if __name__ == "__main__":
    main()
