"""A decoder's steps in FP8. Each is one call to pdlquant, or one of torch's GEMMs.

Activations have a scale for each token, weights one for each output, and the cache one for each 128 values of
a token. All follow from the values, so nothing needs calibrating.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

import moe_layer
import pdlquant
from pdlquant import Quantized, Recipe

PER_ROW = Recipe("fp8", "row")
NORM = Recipe("fp8", "row", prologue="rmsnorm")
SWIGLU = Recipe("fp8", "row", prologue="swiglu")
CACHE = Recipe("fp8", "1x128")


class Fp8:
    """The `Steps` in FP8. A step before a GEMM may trigger, because a GEMM that starts early syncs."""

    def weights(self, values: Sequence[Tensor]) -> list[Quantized]:
        return pdlquant.quantize_group(values, PER_ROW, stacked=[each.ndim == 3 for each in values])

    def plain(self, x: Tensor) -> Quantized:
        return pdlquant.quantize(x, PER_ROW, trigger_last=True)

    def norm(self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> tuple[Quantized, Tensor]:
        rows = pdlquant.quantize(
            x, NORM, residual=residual, weight=weight, epsilon=epsilon, trigger_last=True
        )
        return rows, residual

    def norm_with_values(
        self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float
    ) -> tuple[Quantized, Tensor, Tensor]:
        values = torch.empty_like(x)
        rows = pdlquant.quantize(
            x, NORM, residual=residual, weight=weight, epsilon=epsilon, values_out=values, trigger_last=True
        )
        return rows, residual, values

    def swiglu(self, x: Tensor, offsets: Tensor | None = None) -> Quantized:
        return pdlquant.quantize(x, SWIGLU, offsets=offsets, trigger_last=True)

    def take_rows(self, rows: Quantized, sources: Tensor) -> Quantized:
        return moe_layer.take_rows(rows, sources)

    def linear(self, rows: Quantized, weights: Quantized) -> Tensor:
        if rows.codes.is_cpu:
            return F.linear(pdlquant.dequantize(rows), pdlquant.dequantize(weights)).bfloat16()
        kind = F.ScalingType.RowWise
        return F.scaled_mm(
            rows.codes, weights.codes.t(), rows.scales, kind, weights.scales.t(), kind, use_fast_accum=True
        )

    def grouped_linear(self, rows: Quantized, weights: Quantized, offsets: Tensor) -> Tensor:
        if not rows.codes.is_cpu:
            return moe_layer.grouped_gemm(rows, weights, offsets)
        values = pdlquant.dequantize(rows)
        product = torch.empty(len(values), weights.codes.shape[1], dtype=torch.bfloat16)
        for expert, (start, end) in enumerate(itertools.pairwise([0, *offsets.tolist()])):
            if start < end:
                own = Quantized(weights.codes[expert], weights.scales[expert], PER_ROW)
                product[start:end] = F.linear(values[start:end], pdlquant.dequantize(own))
        return product

    def new_cache(self, pages: int, page_size: int, width: int, device: torch.device) -> Quantized:
        codes = torch.zeros(pages, page_size, width, dtype=torch.float8_e4m3fn, device=device)
        return Quantized(codes, torch.zeros(pages, page_size, -(-width // 128), device=device), CACHE)

    def store(self, rows: Sequence[Tensor], caches: Sequence[Quantized], slots: Tensor) -> None:
        pdlquant.quantize_group(rows, CACHE, slots=[slots, slots], out=caches)

    def load(self, caches: Sequence[Quantized], slots: Tensor) -> list[Tensor]:
        return pdlquant.dequantize_group(caches, torch.bfloat16, slots=[slots, slots])
