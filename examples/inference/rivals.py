"""What the benchmark compares pdlquant with: the same decoder in bf16, and in FP8 by torch.compile.

Both have their norms and activations fused by torch.compile, with kernels made for each shape.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pdlquant import Quantized

from .fp8 import PER_ROW, Fp8

FP8 = torch.float8_e4m3fn
LARGEST = torch.finfo(FP8).max

compiled = torch.compile(fullgraph=True, dynamic=False)


def _norm(x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    total = x.float() + residual.float()
    normed = total * torch.rsqrt(total.square().mean(-1, keepdim=True) + epsilon) * weight.float()
    return normed, total.bfloat16()


def _swiglu(x: Tensor) -> Tensor:
    gate, up = x.float().chunk(2, -1)
    return F.silu(gate) * up


def _quantize(values: Tensor) -> tuple[Tensor, Tensor]:
    scales = values.abs().amax(-1, keepdim=True).clamp(min=1e-10) / LARGEST
    return (values / scales).clamp(-LARGEST, LARGEST).to(FP8), scales


@compiled
def _bf16_norm(x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    normed, total = _norm(x, residual, weight, epsilon)
    return normed.bfloat16(), total


@compiled
def _bf16_swiglu(x: Tensor) -> Tensor:
    return _swiglu(x).bfloat16()


class Bf16:
    """The `Steps` with no quantizing."""

    def weights(self, values: Sequence[Tensor]) -> list[Tensor]:
        return list(values)

    def plain(self, x: Tensor) -> Tensor:
        return x

    def norm(self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
        return _bf16_norm(x, residual, weight, epsilon)

    def norm_with_values(
        self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        values, total = _bf16_norm(x, residual, weight, epsilon)
        return values, total, values

    def swiglu(self, x: Tensor, offsets: Tensor | None = None) -> Tensor:
        return _bf16_swiglu(x)

    def take_rows(self, rows: Tensor, sources: Tensor) -> Tensor:
        return rows.index_select(0, sources)

    def linear(self, rows: Tensor, weights: Tensor) -> Tensor:
        return F.linear(rows, weights)

    def grouped_linear(self, rows: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
        return F.grouped_mm(rows, weights.transpose(1, 2), offs=offsets)

    def new_cache(self, pages: int, page_size: int, width: int, device: torch.device) -> Tensor:
        return torch.zeros(pages * page_size, width, dtype=torch.bfloat16, device=device)

    def store(self, rows: Sequence[Tensor], caches: Sequence[Tensor], slots: Tensor) -> None:
        for own, cache in zip(rows, caches, strict=True):
            cache.index_copy_(0, slots, own)

    def load(self, caches: Sequence[Tensor], slots: Tensor) -> list[Tensor]:
        return [F.embedding(slots, cache) for cache in caches]


@compiled
def _fp8_plain(x: Tensor) -> tuple[Tensor, Tensor]:
    return _quantize(x.float())


@compiled
def _fp8_norm(x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    normed, total = _norm(x, residual, weight, epsilon)
    return *_quantize(normed), total


@compiled
def _fp8_norm_with_values(
    x: Tensor, residual: Tensor, weight: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    normed, total = _norm(x, residual, weight, epsilon)
    return *_quantize(normed), total, normed.bfloat16()


@compiled
def _fp8_swiglu(x: Tensor) -> tuple[Tensor, Tensor]:
    return _quantize(_swiglu(x))


@compiled
def _fp8_store(rows: Sequence[Tensor], caches: Sequence[tuple[Tensor, Tensor]], slots: Tensor) -> None:
    for own, (cached_codes, cached_scales) in zip(rows, caches, strict=True):
        codes, scales = _quantize(own.float().reshape(len(own), -1, 128))
        cached_codes[slots] = codes.view(torch.uint8)
        cached_scales[slots] = scales


@compiled
def _fp8_load(caches: Sequence[tuple[Tensor, Tensor]], slots: Tensor) -> list[Tensor]:
    return [(codes[slots].float() * scales[slots]).bfloat16().flatten(2) for codes, scales in caches]


def _blocks(cache: Quantized, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The codes as [slots, blocks, 128], and the scales as [slots, blocks, 1]."""
    blocks = cache.scales.shape[-1]
    return cache.codes.view(dtype).view(-1, blocks, 128), cache.scales.view(-1, blocks, 1)


class CompiledFp8(Fp8):
    """The weights, caches and GEMMs of `Fp8`, with torch.compile's kernels in place of pdlquant's."""

    def plain(self, x: Tensor) -> Quantized:
        return Quantized(*_fp8_plain(x), PER_ROW)

    def norm(self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> tuple[Quantized, Tensor]:
        codes, scales, total = _fp8_norm(x, residual, weight, epsilon)
        return Quantized(codes, scales, PER_ROW), total

    def norm_with_values(
        self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float
    ) -> tuple[Quantized, Tensor, Tensor]:
        codes, scales, total, values = _fp8_norm_with_values(x, residual, weight, epsilon)
        return Quantized(codes, scales, PER_ROW), total, values

    def swiglu(self, x: Tensor, offsets: Tensor | None = None) -> Quantized:
        return Quantized(*_fp8_swiglu(x), PER_ROW)

    def store(self, rows: Sequence[Tensor], caches: Sequence[Quantized], slots: Tensor) -> None:
        _fp8_store(rows, [_blocks(cache, torch.uint8) for cache in caches], slots)

    def load(self, caches: Sequence[Quantized], slots: Tensor) -> list[Tensor]:
        return _fp8_load([_blocks(cache, FP8) for cache in caches], slots)
