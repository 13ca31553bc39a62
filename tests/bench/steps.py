"""A quantizing step of a decoder, as pdlquant and as plain PyTorch do it, and the FP8 GEMM that it feeds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import pdlquant
from pdlquant import Recipe

LARGEST = 448.0
GIVEN_SCALE = 0.02


class Scaling(NamedTuple):
    """Of activations, and of the weights that go with them."""

    block: str
    presets: tuple[str, ...]
    weights: Recipe
    kinds: tuple[F.ScalingType, F.ScalingType]


_KIND = F.ScalingType
SCALINGS = {
    "per-token": Scaling("row", ("te", "vllm"), Recipe("fp8", "row"), (_KIND.RowWise,) * 2),
    "static": Scaling("tensor", ("te", "vllm"), Recipe("fp8", "tensor"), (_KIND.TensorWise,) * 2),
    "dynamic": Scaling("tensor", ("te", "vllm"), Recipe("fp8", "tensor"), (_KIND.TensorWise,) * 2),
    "block": Scaling(
        "1x128",
        ("te", "vllm", "deepgemm"),
        Recipe("fp8", "128x128", layout="row_major_4"),
        (_KIND.BlockWise1x128, _KIND.BlockWise128x128),
    ),
}


class Operands(NamedTuple):
    x: Tensor
    residual: Tensor | None = None
    weight: Tensor | None = None
    scale: Tensor | None = None
    counts: Tensor | None = None


class Output(NamedTuple):
    codes: Tensor
    scales: Tensor
    residual: Tensor | None = None


@dataclass(frozen=True)
class Step:
    scaling: str | None  # None: a bare cast
    prologue: str | None  # RMSNorm adds a residual first
    rows: int  # the live ones
    width: int  # of the output
    gap: int = 0  # between the input's rows
    experts: int = 0  # if set, the rows are spread evenly over so many slabs
    slab_rows: int = 0

    @property
    def input_width(self) -> int:
        return self.width * (2 if self.prologue == "swiglu" else 1)

    @property
    def moved_bytes(self) -> int:
        return self.rows * (self.input_width * (6 if self.prologue == "rmsnorm" else 2) + self.width)

    def packed(self) -> Step:
        """With only the live rows."""
        return Step(self.scaling, self.prologue, self.rows, self.width, self.gap)

    def bare(self) -> Step:
        """A cast that moves as many bytes."""
        return Step(None, None, 1, self.moved_bytes // 3 // 512 * 512)

    def operands(self, device: str) -> Operands:
        rows = (self.experts, self.slab_rows) if self.experts else (self.rows,)
        x = random(*rows, self.input_width + self.gap, device=device)[..., : self.input_width]
        operands = Operands(x)
        if self.prologue == "rmsnorm":
            weight = 1 + random(self.width, device=device) / 8
            operands = Operands(x, random(*x.shape, device=device), weight)
        if self.scaling == "static":
            operands = operands._replace(scale=torch.full((1,), GIVEN_SCALE, device=device))
        if self.experts:
            counts = torch.full((self.experts,), self.rows // self.experts, dtype=torch.int32, device=device)
            operands = operands._replace(counts=counts)
        return operands

    def live(self, array: Tensor) -> Tensor:
        return array[:, : self.rows // self.experts].flatten(0, 1) if self.experts else array


Quantizer = Callable[[Step, Operands], Output]


def random(*shape: int, device: str) -> Tensor:
    return torch.randn(*shape, device=device, dtype=torch.bfloat16)


@functools.cache
def recipe_of(step: Step, preset: str) -> Recipe:
    layout = "col_major_4" if step.scaling == "block" else "row_major"
    return Recipe("fp8", SCALINGS[step.scaling].block, numerics=preset, layout=layout, prologue=step.prologue)


def with_pdlquant(preset: str, step: Step, operands: Operands, flag: str = "trigger_last") -> Output:
    """It may trigger, because a GEMM that starts early syncs."""
    keywords = operands._asdict()
    residual = None if operands.residual is None else torch.empty_like(operands.residual)
    x, recipe = keywords.pop("x"), recipe_of(step, preset)
    result = pdlquant.quantize(x, recipe, **keywords, residual_out=residual, **{flag: True})
    return Output(result.codes, result.scales, residual)


def formula(
    scaling: str | None,
    prologue: str | None,
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    scale: Tensor | None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The codes, any scales that were not given, and any new residual."""
    values, scales = x.float(), None
    if prologue == "swiglu":
        gate, up = values.chunk(2, -1)
        values = F.silu(gate) * up
    elif prologue == "rmsnorm":
        values = values + residual.float()
        residual = values.to(x.dtype)
        values = values * torch.rsqrt(values.square().mean(-1, keepdim=True) + 1e-6) * weight.float()
    if scaling == "static":
        values = (values / scale).clamp(-LARGEST, LARGEST)
    elif scaling:
        shape = {"block": (len(x), -1, 128), "per-token": (len(x), 1, -1), "dynamic": (1, 1, -1)}[scaling]
        runs = values.reshape(shape)
        scales = runs.abs().amax(-1).clamp(min=1e-10) / LARGEST
        values = (runs / scales[..., None]).clamp(-LARGEST, LARGEST).reshape(len(x), -1)
        scales = scales.t().contiguous().t() if scaling == "block" else scales
    return values.to(torch.float8_e4m3fn), scales, residual


def with_torch(function: Callable[..., tuple], step: Step, operands: Operands) -> Output:
    """`function` is `formula`, compiled or not."""
    x, residual, weight, scale, _ = operands
    codes, scales, residual = function(step.scaling, step.prologue, x, residual, weight, scale)
    return Output(codes, scales if scale is None else scale.view(1, 1), residual)


def quantized_weights(scaling: str, outputs: int, inputs: int, device: str) -> pdlquant.Quantized:
    """They keep the size of the values."""
    return pdlquant.quantize(random(outputs, inputs, device=device) * inputs**-0.5, SCALINGS[scaling].weights)


def gemm(scaling: str, a: Output, weights: pdlquant.Quantized) -> Tensor:
    kind_a, kind_b = SCALINGS[scaling].kinds
    return F.scaled_mm(a.codes, weights.codes.t(), a.scales, kind_a, weights.scales.t(), kind_b)


def require_close(what: str, got: Tensor, wanted: Tensor, tolerance: float) -> None:
    """Contenders may round differently now and then, but they must do the same job."""
    error = float((got.float() - wanted.float()).norm() / wanted.float().norm())
    if not error <= tolerance:
        raise SystemExit(f"{what} disagrees with plain PyTorch, by {error:.1%}")
