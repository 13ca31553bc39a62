"""The schemes: how each quantizes a weight, stores it, and describes itself in config.json."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from pdlquant import Quantized, Recipe

from .arguments import GROUP_SIZES
from .matrix import Matrix
from .methods import BlockFp8, CompressedTensors, GptOssMxfp4, Method
from .parts import Block, Narrowed, PackedDown, Part, Reciprocal, Sides, Stacked, Words
from .source import Source


@dataclass(frozen=True)
class Scheme:
    """
    Attributes:
        block: The rows and columns that share a scale.
        error: The most that a value is off by: as a share of itself, or if that is more, of its block's amax.
        transformers_fault: What transformers does with the scheme's experts, if it does not load them right.
        least_error: What any value may be off by where a scale is subnormal, in units of any global scale.
        input_type: What a weight is rounded to first, if its scales take its type.
    """

    name: str
    recipe: Recipe
    block: Block
    parts: tuple[Part, ...]
    method: Method
    error: tuple[float, float]
    transformers_fault: str | None = None
    least_error: float = 0
    input_type: torch.dtype | None = None

    @property
    def has_global_scale(self) -> bool:
        return _GLOBAL_SCALE in self.parts

    @property
    def is_packed(self) -> bool:
        """Whether the codes go under another name than the weight's own."""
        return all(part.suffix for part in self.parts)

    @property
    def unit(self) -> tuple[int, int]:
        """The rows and columns that must divide a weight's."""
        rows, cols = (math.lcm(*(part.covers[axis] or 1 for part in self.parts)) for axis in (0, 1))
        return rows, cols

    def is_ragged(self, shape: tuple[int, int]) -> bool:
        return any(size % step for size, step in zip(shape, self.unit, strict=True))

    def names(self, weight: str) -> list[str]:
        return [weight + part.suffix for part in self.parts]

    def store(self, matrix: Matrix, result: Quantized) -> dict[str, torch.Tensor]:
        tensors = (part.stored(getattr(result, part.field), matrix) for part in self.parts)
        return dict(zip(self.names(matrix.name), tensors, strict=True))

    def restore(self, weight: str, read: Callable[[str], torch.Tensor]) -> Quantized:
        fields = {part.field: part.restored(read(weight + part.suffix)) for part in self.parts}
        return Quantized(recipe=self.recipe, **fields)


def _arguments(bits: int, kind: str, strategy: str, *, dynamic: bool = False, **more: Any) -> dict[str, Any]:
    return {
        "num_bits": bits,
        "type": kind,
        "strategy": strategy,
        "symmetric": True,
        "dynamic": dynamic,
        **more,
    }


_FP8_CODES = Part("codes", "", torch.float8_e4m3fn)
_FP4_CODES = Part("codes", "_packed", torch.uint8, (1, 2))
_ROW_SCALES = Part("scales", "_scale", torch.float32, (1, None))
_GLOBAL_SCALE = Reciprocal("global_scale", "_global_scale", torch.float32)

# Half a step of a normal number, and of a subnormal one where a scale may be twice what its amax needs.
_E4M3_ERROR = (1 / 16, 2**-10 / 224)
_E2M1_ERROR = (1 / 4, 1 / 12)

_TABLE = (
    Scheme(
        "fp8-block",
        # vLLM quantizes the weights again at load unless the scales are powers of two.
        Recipe("fp8", block="128x128", scale_rounding="up"),
        block=(128, 128),
        parts=(_FP8_CODES, Part("scales", "_scale_inv", torch.float32, (128, 128))),
        method=BlockFp8(),
        error=_E4M3_ERROR,
    ),
    Scheme(
        "fp8-dynamic",
        Recipe("fp8", block="row"),
        block=(1, None),
        parts=(_FP8_CODES, _ROW_SCALES),
        method=CompressedTensors(
            "float-quantized",
            weights=_arguments(8, "float", "channel"),
            activations=_arguments(8, "float", "token", dynamic=True),
        ),
        error=_E4M3_ERROR,
    ),
    Scheme(
        "w8a8",
        Recipe("int8", block="row"),
        block=(1, None),
        parts=(Part("codes", "", torch.int8), _ROW_SCALES),
        method=CompressedTensors(
            "int-quantized",
            weights=_arguments(8, "int", "channel"),
            activations=_arguments(8, "int", "token", dynamic=True),
        ),
        error=(0, 1 / 254),
        transformers_fault="refuses them",
    ),
    Scheme(
        "nvfp4a16",
        Recipe("nvfp4", block="1x16", scale_search=True),
        block=(1, 16),
        parts=(_FP4_CODES, Part("scales", "_scale", torch.float8_e4m3fn, (1, 16)), _GLOBAL_SCALE),
        method=CompressedTensors(
            "nvfp4-pack-quantized",
            weights=_arguments(4, "float", "tensor_group", group_size=16, scale_dtype="torch.float8_e4m3fn"),
        ),
        error=_E2M1_ERROR,
        transformers_fault="drops their global scale, and SILENTLY loads them thousands of times too large",
        least_error=6 * 1.5 * 2**-9,  # a code is at most 6, and the search may round E4M3 down a step further
    ),
    Scheme(
        "mxfp4a16",
        Recipe("mxfp4", block="1x32", scale_rounding="even"),
        block=(1, 32),
        parts=(_FP4_CODES, Part("scales", "_scale", torch.uint8, (1, 32))),
        method=CompressedTensors(
            "mxfp4-pack-quantized",
            weights=_arguments(4, "float", "group", group_size=32, scale_dtype="torch.uint8"),
        ),
        error=_E2M1_ERROR,
    ),
)
FIXED_SCHEMES: Mapping[str, Scheme] = {scheme.name: scheme for scheme in _TABLE}

_GPT_OSS = replace(
    FIXED_SCHEMES["mxfp4a16"],
    parts=(
        Stacked("codes", "_blocks", torch.uint8, (1, 32), piece=(16,)),
        Stacked("scales", "_scales", torch.uint8, (1, 32)),
    ),
    method=GptOssMxfp4(),
)


def _int4(group_size: int, dtype: torch.dtype, *, symmetric: bool) -> Scheme:
    """Engines hold the scales in the model's type, so the codes are chosen against scales of that type."""
    block = (1, group_size)
    parts = (
        Words("codes", "_packed", torch.int32, (1, 8)),
        Narrowed("scales", "_scale", dtype, block),
        Sides("shape", "_shape", torch.int64),
    )
    zero_points = (
        () if symmetric else (PackedDown("zero_points", "_zero_point", torch.int32, (8, group_size)),)
    )
    return Scheme(
        "w4a16" if symmetric else "w4a16-asym",
        Recipe("int4", block=f"1x{group_size}", symmetric=symmetric, scale_search=symmetric),
        block=block,
        parts=(*parts, *zero_points),
        method=CompressedTensors(
            "pack-quantized",
            weights=_arguments(4, "int", "group", group_size=group_size, symmetric=symmetric),
        ),
        # Half a step is 1/15 of the amax. The search clips at 7/7.5 of 29/32 of it. A zero point is worked
        # out in the model's type, whose rounding can clip a further quarter of a step.
        error=(0.16, 0.067) if symmetric else (0, 0.085),
        transformers_fault=None if symmetric else "refuses them",
        least_error=16 * torch.finfo(dtype).tiny * torch.finfo(dtype).eps,
        input_type=dtype,
    )


def schemes_for(source: Source, group_size: int | None = None) -> Mapping[str, Scheme]:
    """Every scheme, in the form that this model takes."""
    schemes = [_int4(group_size or GROUP_SIZES[0], source.dtype, symmetric=each) for each in (True, False)]
    if source.config.get("model_type") == "gpt_oss":  # loaders take its experts only in an MXFP4 of its own
        schemes.append(_GPT_OSS)
    return {**FIXED_SCHEMES, **{scheme.name: scheme for scheme in schemes}}
