"""A `Linear` and a `GroupedLinear` whose three GEMMs, forward and backward, take block FP8. Copy this file.

    python examples/fp8_training.py

Each operand is quantized once, together with its transpose, and all experts are one call. An H100 multiplies
in FP8, from torch 2.10 on. Elsewhere, and under other recipes, the operands are dequantized and multiplied in
float32. Many small experts share one GEMM, for which you also need fp8_grouped.py. Run the backward pass on
your own thread, as `main` does, or on a slow host the GPU will wait for it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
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

# An H100 takes about as long over so many multiplications as its host takes over one expert's GEMM.
LEAST_FOR_OWN_GEMM = 2e10


@functools.cache
def has_block_gemm(device: torch.device) -> bool:
    is_hopper = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9
    return is_hopper and hasattr(torch, "_scaled_mm_v2")


def multiply(lefts: Sequence[Quantized], rights: Quantized | list[Quantized], outs: Iterable[Tensor]) -> None:
    """Writes each expert's left times the transpose of its right, in order. `rights` may be one stack."""
    device = lefts[0].codes.device
    if lefts[0].recipe.layout != _TOKENS.layout or not has_block_gemm(device):
        dequantize: Any = pdlquant.dequantize_group if isinstance(rights, list) else pdlquant.dequantize
        with torch.autocast(device.type, enabled=False):
            for left, right, out in zip(
                pdlquant.dequantize_group(lefts), dequantize(rights), outs, strict=True
            ):
                out.copy_(left @ right.mT)
        return

    # With many experts the host is the limit, so as little as possible is done for each.
    by_rows, by_squares = [F.ScalingType.BlockWise1x128.value], [F.ScalingType.BlockWise128x128.value]
    if isinstance(rights, list):
        kind, codes, scales = by_rows, [q.codes.mT for q in rights], [q.scales for q in rights]
    else:
        kind, codes, scales = by_squares, rights.codes.mT.unbind(), rights.scales.mT.unbind()
    for a, b, b_scales, out in zip(lefts, codes, scales, outs, strict=True):
        if a.codes.numel():
            # This is what F.scaled_mm calls. That takes no `out`, so its results would have to be copied.
            torch._scaled_mm_v2(
                a.codes, b, [a.scales], by_rows, [], [b_scales], kind, [], None, out.dtype, out=out
            )
        else:
            out.zero_()


def joined_products(tokens: Sequence[Quantized], weights: Quantized, splits: list[int]) -> Tensor:
    """Each expert's product, one after another. Each overwrites the rows that pad the one before it."""
    rows, cols = sum(splits), weights.codes.shape[1]
    y: Tensor = weights.codes.new_empty(rows + tokens[0].recipe.pad_rows, cols, dtype=torch.bfloat16)
    starts = itertools.accumulate(splits[:-1], initial=0)
    multiply(tokens, weights, (y[at : at + q.codes.shape[0]] for q, at in zip(tokens, starts, strict=True)))
    return y.resize_(rows, cols)


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, splits: list[int], layer: GroupedLinear) -> Tensor:
        # Each split's result is made when its GEMM is due, so the GPU need not wait for all of them.
        xs = pdlquant.quantize_group(x, layer.recipes.input, splits=splits)
        ws = pdlquant.quantize(weights, layer.recipes.weight, stacked=True)
        y = joined_products(xs, ws, splits)
        # Only the transposes live on, at one byte a value.
        ctx.kept = splits, layer, [q.transposed for q in xs], ws.transposed
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        splits, layer, xs_t, ws_t = ctx.kept
        dys: Any = pdlquant.quantize_group(dy, layer.recipes.gradient, splits=splits, seed=layer.seed)
        if layer.seed is not None:
            layer.seed[1] += 2 * len(splits)  # each side of each split has used an offset
        dx = joined_products(dys, ws_t, splits) if ctx.needs_input_grad[0] else None
        dw = None
        if ctx.needs_input_grad[1]:
            dw = dy.new_empty(layer.weights.shape)
            multiply([q.transposed for q in dys], xs_t, dw.unbind())
        return dx, dw, None, None


class GroupedLinear(nn.Module):
    """A linear layer without bias for each expert. Weights are bfloat16 or float32, and outputs bfloat16."""

    seed: Tensor | None

    def __init__(self, experts: int, inputs: int, outputs: int, recipes: Recipes = BLOCK_FP8) -> None:
        super().__init__()
        if recipes == BLOCK_FP8 and (inputs % 128 or outputs % 128):
            raise ValueError(f"the widths are {inputs} and {outputs}; block FP8 needs multiples of 128")
        self.recipes = recipes
        self.weights = nn.Parameter(torch.randn(experts, outputs, inputs) / inputs**0.5)
        seed = torch.randint(1 << 62, (2,))  # and an offset
        self.register_buffer("seed", seed if recipes.gradient.rounding == "stochastic" else None)

    def forward(self, x: Tensor, splits: list[int]) -> Tensor:
        """`x` is [tokens, inputs], sorted by expert, and `splits` has each expert's number of tokens."""
        weights, tokens = self.weights, x.shape[0]
        experts, outputs, _ = weights.shape
        if len(splits) != experts:
            raise ValueError(f"there are {len(splits)} splits for {experts} experts")
        if min(splits) < 0 or sum(splits) != tokens:
            raise ValueError(f"the splits are {splits}; they must share out {tokens} tokens")
        are_small = experts > 1 and 0 < x.numel() * outputs < experts * LEAST_FOR_OWN_GEMM
        if are_small and self.recipes == BLOCK_FP8 and has_block_gemm(x.device):
            from fp8_grouped import grouped_products  # which needs Triton

            return grouped_products(x, weights, list(itertools.accumulate(splits)), _TOKENS, _WEIGHT)
        y: Tensor = _Products.apply(x, weights, splits, self)  # type: ignore[no-untyped-call]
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
        # With one GPU, torch's backward thread gains nothing, and waking it takes up to 0.4 ms.
        with torch.autograd.set_multithreading_enabled(False):
            torch.autograd.backward(loss)
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}: loss {loss.item():.4f} with splits {splits}")


if __name__ == "__main__":
    main()
