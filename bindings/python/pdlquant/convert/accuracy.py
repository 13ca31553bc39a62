"""Measures a quantized weight against its source."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import torch

import pdlquant

from .schemes import Scheme

_Band = tuple[torch.Tensor, torch.Tensor]  # some rows of the source and of its codes, as float32 on the CPU

_SAMPLE = 1 << 15  # values, or one row of blocks if that is more
_BAND = 1 << 18  # values, which stay in the cache
_NOTHING = 2.0**-116  # a dead neuron's weights may be so small that float32 holds no scale for them
_SLACK = 1.001  # for float32's own rounding


def relative_error(values: torch.Tensor, result: pdlquant.Quantized, scheme: Scheme) -> float:
    """The RMS error over the RMS value."""
    return _error_of(_bands(values, result, scheme))


def estimated_error(values: torch.Tensor, result: pdlquant.Quantized, scheme: Scheme) -> float:
    """`relative_error` of evenly spaced rows, since to measure all takes longer than to quantize them."""
    step, height = values.numel() // _SAMPLE | 1, scheme.block[0]  # odd, so as not to keep pace with heads
    if height == 1:
        return _error_of([_band(values, result, slice(None, None, step), slice(None, None, step))])
    return _error_of(
        _blocks(values, result, height, first, 1) for first in range(0, len(result.scales), step)
    )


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


def _error_of(bands: Iterable[_Band]) -> float:
    error_squares = value_squares = 0.0
    for exact, decoded in bands:
        error_squares += _squares(decoded.sub_(exact).view(-1))
        value_squares += _squares(exact.reshape(-1))
    return math.sqrt(error_squares / (value_squares or 1))


def _squares(values: torch.Tensor) -> float:
    """Their sum. float64 is slower, so it serves only where float32 underflows or overflows."""
    total = float(values.dot(values))
    return total if 1e-30 < total < math.inf else float(values.double().square().sum())


def _bands(values: torch.Tensor, result: pdlquant.Quantized, scheme: Scheme) -> Iterator[_Band]:
    height = scheme.block[0]
    count = max(_BAND // (height * values.shape[1]), 1)
    return (_blocks(values, result, height, first, count) for first in range(0, len(result.scales), count))


def _blocks(values: torch.Tensor, result: pdlquant.Quantized, height: int, first: int, count: int) -> _Band:
    """So many rows of blocks."""
    last = first + count
    return _band(values, result, slice(first * height, last * height), slice(first, last))


def _band(values: torch.Tensor, result: pdlquant.Quantized, rows: slice, blocks: slice) -> _Band:
    part = pdlquant.Quantized(
        _on_cpu(result.codes[rows]),
        _on_cpu(result.scales[blocks]),
        result.recipe,
        global_scale=None if result.global_scale is None else result.global_scale.cpu(),
        zero_points=None if result.zero_points is None else _on_cpu(result.zero_points[blocks]),
    )
    return _on_cpu(values[rows]).float(), pdlquant.dequantize(part, threads=1)


def _on_cpu(rows: torch.Tensor) -> torch.Tensor:
    """They travel as bytes, since torch cannot gather every type."""
    return rows if rows.is_cpu else rows.view(torch.uint8).contiguous().cpu().view(rows.dtype)
