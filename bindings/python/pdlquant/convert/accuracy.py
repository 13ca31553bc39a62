"""Measures a quantized weight against its source."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

import pdlquant

from .schemes import Scheme

_SAMPLE = 1 << 15  # values, or one row of blocks if that is more
_BAND = 1 << 18  # values, which stay in the cache
_NOTHING = 2.0**-116  # a dead neuron's weights may be so small that float32 holds no scale for them
_SLACK = 1.001  # for float32's own rounding


def relative_error(values: torch.Tensor, result: pdlquant.Quantized, scheme: Scheme) -> float:
    """The RMS error over the RMS value."""
    error_squares = value_squares = 0.0
    for exact, decoded in _bands(values, result, scheme):
        error_squares += _squares(decoded.sub_(exact).view(-1))
        value_squares += _squares(exact.view(-1))
    return math.sqrt(error_squares / (value_squares or 1))


def estimated_error(values: torch.Tensor, result: pdlquant.Quantized, scheme: Scheme) -> float:
    """`relative_error` of evenly spaced rows, since to measure all takes longer than to quantize them."""
    step, height = values.numel() // _SAMPLE | 1, scheme.block[0]  # odd, so as not to keep pace with heads
    blocks = torch.arange(0, len(result.scales), step)
    rows = (blocks[:, None] * height + torch.arange(height)).view(-1)
    rows = rows[rows < len(values)]

    def pick(tensor: torch.Tensor) -> torch.Tensor:
        which = (rows if len(tensor) == len(values) else blocks).to(tensor.device)
        return tensor.view(torch.uint8).index_select(0, which).cpu().view(tensor.dtype)

    return relative_error(pick(values), _cut(result, pick), scheme)


def count_wrong(values: torch.Tensor, result: pdlquant.Quantized, scheme: Scheme) -> int:
    """How many values lie further from their source than the format's rounding can take them."""
    (of_value, of_amax), (rows, cols) = scheme.error, scheme.block
    floor = _NOTHING + scheme.least_error * (float(result.global_scale) if scheme.has_global_scale else 1)
    wrong = 0
    for exact, decoded in _bands(values, result, scheme):
        sizes = exact.abs()
        block = (rows, cols or exact.shape[1])
        amax = torch.nn.functional.max_pool2d(sizes[None], block, ceil_mode=True)[0]
        amax = amax.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
        allowed = torch.maximum(sizes * of_value, amax[: len(sizes), : sizes.shape[1]] * of_amax) + floor
        wrong += exact.numel() - int(((decoded - exact).abs() <= allowed * _SLACK).sum())
    return wrong


def _squares(values: torch.Tensor) -> float:
    """Their sum. float64 is slower, so it serves only where float32 underflows or overflows."""
    total = float(values.dot(values))
    return total if 1e-30 < total < math.inf else float(values.double().square().sum())


def _bands(
    values: torch.Tensor, result: pdlquant.Quantized, scheme: Scheme
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """The source's values and the decoded ones in float32, some rows at a time."""
    height = scheme.block[0]
    count = max(_BAND // (height * values.shape[1]), 1)
    for first in range(0, len(result.scales), count):
        blocks, rows = slice(first, first + count), slice(first * height, (first + count) * height)

        def pick(tensor: torch.Tensor, rows: slice = rows, blocks: slice = blocks) -> torch.Tensor:
            return tensor[rows if len(tensor) == len(values) else blocks]

        yield values[rows].float(), pdlquant.dequantize(_cut(result, pick), threads=1)


def _cut(result: pdlquant.Quantized, pick: Callable[[torch.Tensor], torch.Tensor]) -> pdlquant.Quantized:
    """Some rows of a result, on the CPU."""
    fields = (name for name in ("codes", "scales", "zero_points") if getattr(result, name) is not None)
    arrays: dict[str, Any] = {name: pick(getattr(result, name)) for name in fields}
    if result.global_scale is not None:
        arrays["global_scale"] = result.global_scale.cpu()
    return pdlquant.Quantized(recipe=result.recipe, **arrays)
