"""Finds the values that would spoil a model: those that are not finite, or too large or small for a scale."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator

import torch

import pdlquant

from .accuracy import estimated_error
from .matrix import Matrix
from .methods import CompressedTensors
from .plan import Plan
from .source import FLOATS, name_of

Notes = dict[str, str]  # a warning for some tensors, with {} in the place of their names

_LARGEST_CODE = 448  # of any scheme
_MOST_ERROR = 0.25  # twice what 4 bits cost an ordinary weight


def notes_on_kept(plan: Plan, name: str, tensor: torch.Tensor) -> Notes:
    """It is no worse than its source, so it is not refused. A buffer may be a mask, with Inf on purpose."""
    if not (tensor.is_floating_point() and tensor.numel()):
        return {}
    is_native = tensor.dtype in FLOATS.values()  # the library reads those several times faster than torch
    amax = float(pdlquant.amax(tensor.view(1, -1), threads=1) if is_native else tensor.abs().max())
    if math.isnan(amax):
        return {name: "the source has NaN in {}, and so has the checkpoint"}
    if amax >= torch.finfo(dtype := plan.source.dtype).max and name not in plan.buffers:
        return {name: f"the source has Inf, or values that reach the largest {name_of(dtype)}, in {{}}"}
    return {}


def notes_on_quantized(
    plan: Plan, name: str, values: torch.Tensor, result: pdlquant.Quantized, error: float
) -> Notes:
    """`error` is the weight's with the scales that are stored."""
    scheme, dtype = plan.scheme, plan.source.dtype
    is_narrowed = isinstance(scheme.method, CompressedTensors) and scheme.block == (1, None)
    if is_narrowed and dtype == torch.float16:  # as transformers holds them, where small ones vanish
        error = estimated_error(
            values, dataclasses.replace(result, scales=result.scales.half().float()), scheme
        )
    if error <= _MOST_ERROR:
        return {}
    return {
        name: f"{scheme.name} leaves an error of over {_MOST_ERROR:.0%} in {{}}: the values are too "
        f"uneven, or too small for scales in {name_of(dtype)}. --skip keeps a weight"
    }


def warnings_from(notes: Notes) -> Iterator[str]:
    tensors = defaultdict(list)
    for name in sorted(notes):
        tensors[notes[name]].append(name)
    for note, (first, *rest) in tensors.items():
        yield note.format(f"{first} and {len(rest)} more" if rest else first)


def fits(result: pdlquant.Quantized, dtype: torch.dtype) -> bool:
    """Whether every value decodes to a near and finite one of this type."""
    largest, scales = torch.finfo(dtype).max, result.scales
    if result.zero_points is not None:  # the library clips a range that is too wide for the type
        return float(scales.max()) * 16 < largest
    scales = scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales
    global_scale = 1 if result.global_scale is None else float(result.global_scale)
    bound = float(scales.float().max()) * _LARGEST_CODE * global_scale
    # Only scales that are far from ordinary leave it in doubt.
    return bound < largest or bool(pdlquant.dequantize(result).abs().max() < largest)


def why_unfit(plan: Plan, members: list[Matrix]) -> str:
    """For weights that were quantized together, since one can spoil the global scale of all."""
    source = plan.source
    amaxes = {matrix.tensor: _amax_or_inf(matrix.values(source, "cpu")) for matrix in members}
    name = max(amaxes, key=amaxes.__getitem__)
    where = f"{source.files.folder / plan.shard_of(name)}: {name}"
    if math.isinf(amaxes[name]):
        return f"{where} holds NaN or Inf"
    limits = f"{plan.scheme.name} in {name_of(source.dtype)}"
    return f"{where} has values up to {amaxes[name]:.3g}, too large for {limits}; --skip keeps it"


def _amax_or_inf(values: torch.Tensor) -> float:
    return float(values.abs().max()) if values.isfinite().all() else math.inf
