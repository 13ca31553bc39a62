"""Block FP8 for many small experts, with one GEMM for all of them. fp8_training.py uses it.

A GEMM call for each expert would keep the host busy for far longer than the GPU, and torch's grouped GEMM
takes no block scales on an H100. This Triton kernel reads pdlquant's padded segments as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

import pdlquant
from pdlquant import Quantized, Recipe

BLOCK = tl.constexpr(128)  # of a scale, of pad_rows, and of a tile's columns
ROWS = tl.constexpr(64)  # of a tile


@triton.jit
def _bounds(offsets: tl.tensor, expert: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return tl.load(offsets + expert - 1, expert > 0, 0), tl.load(offsets + expert)


@triton.jit
def _tile(
    a: tl.tensor, a_scales: tl.tensor, a_step: tl.tensor,
    b: tl.tensor, b_scales: tl.tensor, b_step: tl.tensor, depth: tl.tensor, b_width: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """An operand is its first row's codes, its rows' first scales, and the step to their next."""
    inner = tl.arange(0, BLOCK)
    a += tl.arange(0, ROWS)[:, None] * tl.cast(depth, tl.int64) + inner[None, :]
    b += inner[None, :] * tl.cast(b_width, tl.int64) + inner[:, None]
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for step in tl.range(depth // BLOCK, num_stages=3):
        scales = tl.load(a_scales + step * a_step) * tl.load(b_scales + step * b_step)
        total += tl.dot(tl.load(a + step * BLOCK), tl.load(b + step * BLOCK)) * scales
    return total


@triton.jit(do_not_specialize=["a_step", "m"])  # see _launch
def _by_weights(
    a: tl.tensor, a_scales: tl.tensor, a_step: tl.tensor, w: tl.tensor, w_scales: tl.tensor, out: tl.tensor,
    offsets: tl.tensor, padded: tl.tensor, m: tl.tensor,
    experts: tl.constexpr, n: tl.constexpr, k: tl.constexpr, width: tl.constexpr,
) -> None:  # fmt: skip
    tile = tl.program_id(0).to(tl.int64)
    top, left = tile // (n // BLOCK) * ROWS, tile % (n // BLOCK) * BLOCK
    each = tl.arange(0, triton.next_power_of_2(experts))
    expert = tl.sum(tl.load(padded + each, each < experts, 2**31 - 1) <= top)
    if expert == experts:
        return
    start, end = _bounds(offsets, expert)
    first, end = start + top - _bounds(padded, expert)[0], tl.minimum(end, m)
    if first < 0 or first >= end:
        return
    # The experts' weights lie one below another, so their transposes lie side by side.
    rows, own = tl.arange(0, ROWS)[:, None], expert.to(tl.int64)
    w_row, w_col = (own * n + left, 0) if width == k else (left, own * k)
    w_scales += w_row // BLOCK * (tl.cdiv(width // BLOCK, 4) * 4) + w_col // BLOCK
    w += w_row * width + w_col
    total = _tile(a + top * k, a_scales + top + rows, a_step, w, w_scales, 1, k, width)
    tl.store(out + (first + rows) * n + left + tl.arange(0, BLOCK)[None, :], total, first + rows < end)


@triton.jit
def _over_tokens(
    a: tl.tensor, a_scales: tl.tensor, b: tl.tensor, b_scales: tl.tensor, out: tl.tensor,
    padded: tl.tensor, m: tl.constexpr, n: tl.constexpr,
) -> None:  # fmt: skip
    left, top, expert = tl.program_id(0) * BLOCK, tl.program_id(1) * ROWS, tl.program_id(2).to(tl.int64)
    start, end = _bounds(padded, expert)
    before, depth = (start // BLOCK).to(tl.int64), (end - start) // BLOCK * BLOCK
    rows, cols = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, BLOCK)[None, :]
    a += before * BLOCK * m + top.to(tl.int64) * depth
    b += before * BLOCK * n + left.to(tl.int64) * depth
    total = _tile(a, a_scales + before * m + rows, m, b, b_scales + before * n + cols, n, depth, depth)
    tl.store(out + (expert * m + rows) * n + cols, total)


_compiled: dict[tuple[object, ...], Any] = {}


def _launch(kernel: Any, grid: tuple[int, int, int], arguments: Sequence[Any], *constants: int) -> None:
    """Triton would spend half of each launch on choosing among its builds of the kernel.

    Here only the GPU, the constants and the types decide that, since every array is a new one and so is
    aligned. The arrays must be on the current GPU.
    """
    types = [getattr(each, "dtype", None) for each in arguments]
    key = kernel.__name__, arguments[0].device, *constants, *types
    if compiled := _compiled.get(key):
        compiled[grid](*arguments, *constants)
    else:
        _compiled[key] = kernel[grid](*arguments, *constants)


def multiply_by_weights(tokens: Quantized, weights: Quantized, offsets: Tensor, out: Tensor) -> None:
    """Each segment times the transpose of its matrix. `offsets` are those of `out`, without padding."""
    (padded_rows, k), (rows, n) = tokens.codes.shape, out.shape
    operands = tokens.codes, tokens.scales, tokens.scales.stride(1), weights.codes, weights.scales
    grid = padded_rows // ROWS.value * (n // BLOCK.value), 1, 1
    constants = offsets.numel(), n, k, weights.codes.shape[-1]
    _launch(_by_weights, grid, (*operands, out, offsets, tokens.offsets, rows), *constants)


def multiply_over_tokens(left: Quantized, right: Quantized, out: Tensor) -> None:
    """For two transposes: each segment of one times the transpose of the other's."""
    experts, m, n = out.shape
    operands = left.codes, left.scales, right.codes, right.scales
    _launch(_over_tokens, (n // BLOCK.value, m // ROWS.value, experts), (*operands, out, left.offsets), m, n)


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, ends: Any, tokens: Recipe, squares: Recipe) -> Tensor:
        # They come first, since the GPU is longest over them. No block spans two experts, so they can be one
        # matrix, which costs the host less than a stack.
        ws = pdlquant.quantize(weights, squares)
        offsets = torch.as_tensor(ends, dtype=torch.int32).to(x.device, non_blocking=True, copy=True)
        xs = pdlquant.quantize(x, tokens, offsets=offsets)
        y = x.new_empty(x.shape[0], weights.shape[1], dtype=torch.bfloat16)
        with torch.cuda.device(x.get_device()):  # autograd does this for the backward pass
            multiply_by_weights(xs, ws, offsets, y)
        ctx.kept = offsets, tokens, xs.transposed, ws.transposed, weights.shape
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        offsets, tokens, xs_t, ws_t, (experts, outputs, inputs) = ctx.kept
        dys: Any = pdlquant.quantize(dy, tokens, offsets=offsets)
        dx = dw = None
        if ctx.needs_input_grad[0]:
            dx = dy.new_empty(dy.shape[0], inputs)
            multiply_by_weights(dys, ws_t, offsets, dx)
        if ctx.needs_input_grad[1]:
            dw = dy.new_empty(experts, outputs, inputs)
            multiply_over_tokens(dys.transposed, xs_t, dw)
        return dx, dw, None, None, None


def grouped_products(x: Tensor, weights: Tensor, ends: list[int] | Tensor, *recipes: Recipe) -> Tensor:
    """`ends` has each expert's last row plus one, and may be on the GPU.

    They must ascend to all of `x`'s rows; nothing checks that, and other ends give wrong values. The recipes
    are fp8_training.py's for tokens and for weights.
    """
    experts, outputs, inputs = weights.shape
    if x.shape[1:] != (inputs,) or len(ends) != experts or inputs % BLOCK.value or outputs % BLOCK.value:
        raise ValueError(
            f"x is {list(x.shape)} with {len(ends)} ends, and the weights are {list(weights.shape)}; they "
            "must be [tokens, inputs] with an end an expert, and [experts, outputs, inputs] in blocks of 128"
        )
    y: Tensor = _Products.apply(x, weights, ends, *recipes)  # type: ignore[no-untyped-call]
    return y
