"""A `Linear` and a `GroupedLinear` whose three GEMMs, forward and backward, take block FP8. Copy this file.

    python examples/fp8_training.py

Each operand is quantized once, together with its transpose, and all experts are one call. An H100 multiplies
with F.scaled_mm. Elsewhere, and under other recipes, the operands are dequantized and multiplied in float32.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pdlquant
from pdlquant import Quantized, Recipe


class Recipes(NamedTuple):
    """For a layer's three operands. Each has `transposed=True`."""

    input: Recipe
    weight: Recipe
    gradient: Recipe


# The weight's gradient sums over tokens, so its GEMM needs them padded to whole blocks.
_TOKENS = Recipe("fp8", "1x128", scale_rounding="up", layout="col_major_4", transposed=True, pad_rows=128)
_WEIGHT = Recipe("fp8", "128x128", scale_rounding="up", layout="row_major_4", transposed=True)
BLOCK_FP8 = Recipes(_TOKENS, _WEIGHT, _TOKENS)


@functools.cache
def has_block_gemm(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9


def product(a: Quantized, b: Quantized) -> Tensor:
    """`a` times the transpose of `b`, in bfloat16."""
    if a.recipe.layout == _TOKENS.layout and has_block_gemm(a.codes.device) and a.codes.numel():
        by_rows, by_squares = F.ScalingType.BlockWise1x128, F.ScalingType.BlockWise128x128
        scales, kind = (b.scales.t(), by_squares) if b.recipe.block == "128x128" else (b.scales, by_rows)
        return F.scaled_mm(a.codes, b.codes.t(), a.scales, by_rows, scales, kind)
    left, right = pdlquant.dequantize_group([a, b])
    with torch.autocast(left.device.type, enabled=False):
        return torch.mm(left, right.t()).bfloat16()


def joined_products(tokens: Sequence[Quantized], weights: Sequence[Quantized], splits: list[int]) -> Tensor:
    """Each expert's product, without the rows that pad it, one after another."""
    parts = [product(a, b)[:rows] for a, b, rows in zip(tokens, weights, splits, strict=True)]
    return torch.cat(parts) if len(parts) > 1 else parts[0]


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, splits: list[int], layer: GroupedLinear, *weights: Tensor) -> Tensor:
        xs = pdlquant.quantize_group(x, layer.recipes.input, splits=splits)
        ws = pdlquant.quantize_group(weights, layer.recipes.weight)
        # Only the transposes live on, at one byte a value.
        ctx.kept = splits, layer, [q.transposed for q in xs], [q.transposed for q in ws]
        return joined_products(xs, ws, splits)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        splits, layer, xs_t, ws_t = ctx.kept
        dys: Any = pdlquant.quantize_group(dy, layer.recipes.gradient, splits=splits, seed=layer.seed)
        if layer.seed is not None:
            layer.seed[1] += 2 * len(splits)  # each side of each split has used an offset
        dx = joined_products(dys, ws_t, splits) if ctx.needs_input_grad[0] else None
        wanted = zip(dys, xs_t, ctx.needs_input_grad[3:], strict=True)
        return dx, None, None, *(product(q.transposed, x_t) if needed else None for q, x_t, needed in wanted)


class GroupedLinear(nn.Module):
    """A linear layer without bias for each expert. Weights are bfloat16 or float32, and outputs bfloat16."""

    seed: Tensor | None

    def __init__(self, experts: int, inputs: int, outputs: int, recipes: Recipes = BLOCK_FP8) -> None:
        super().__init__()
        if recipes == BLOCK_FP8 and (inputs % 128 or outputs % 128):
            raise ValueError(f"the widths are {inputs} and {outputs}; block FP8 needs multiples of 128")
        self.recipes = recipes
        self.weights = nn.ParameterList(torch.randn(outputs, inputs) / inputs**0.5 for _ in range(experts))
        seed = torch.randint(1 << 62, (2,))  # and an offset
        self.register_buffer("seed", seed if recipes.gradient.rounding == "stochastic" else None)

    def forward(self, x: Tensor, splits: list[int]) -> Tensor:
        """`x` is [tokens, inputs], sorted by expert, and `splits` has each expert's number of tokens."""
        if len(splits) != len(self.weights):
            raise ValueError(f"there are {len(splits)} splits for {len(self.weights)} experts")
        y: Tensor = _Products.apply(x, splits, self, *self.weights.parameters())  # type: ignore[no-untyped-call]
        return y


class Linear(GroupedLinear):
    """The same with one expert, for an input with any leading dimensions."""

    def __init__(self, inputs: int, outputs: int, recipes: Recipes = BLOCK_FP8) -> None:
        super().__init__(1, inputs, outputs, recipes)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        rows = x.reshape(-1, x.shape[-1])
        y = super().forward(rows, [len(rows)])
        return y.view(*x.shape[:-1], y.shape[-1])


def main() -> None:
    """Teaches four experts a linear map each, under a routing that changes at every step."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() and pdlquant.device_count() else "cpu"
    layer, maps = GroupedLinear(4, 128, 128).to(device), torch.randn(4, 128, 128, device=device) / 128**0.5
    optimizer = torch.optim.SGD(layer.parameters(), lr=100)
    for step in range(41):
        x = torch.randn(512, 128, device=device)
        splits = torch.randint(4, (len(x),)).bincount(minlength=4).tolist()
        wanted = torch.cat([rows @ own for rows, own in zip(torch.split(x, splits), maps, strict=True)])
        loss = F.mse_loss(layer(x, splits).float(), wanted)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}: loss {loss.item():.4f} with splits {splits}")


if __name__ == "__main__":
    main()
