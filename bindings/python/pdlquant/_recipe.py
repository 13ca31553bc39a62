"""Recipes: how to quantize."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass
from typing import Any, Literal

from . import _abi
from ._errors import ArgumentError, choice
from ._library import check, lib


def constants(prefix: str) -> dict[Any, int]:
    """The C constants with `prefix`, by their Python names: PDLQ_BLOCK_1X128 is "1x128"."""
    return {
        name.removeprefix(prefix).lower(): value
        for name, value in vars(_abi).items()
        if name.startswith(prefix) and not name.endswith("_DEFAULT")
    }


# In the order of pdlq_recipe_options.
_CHOICES: dict[str, dict[Any, int]] = {
    "format": constants("PDLQ_FORMAT_"),
    "block": {None: _abi.PDLQ_BLOCK_DEFAULT, **constants("PDLQ_BLOCK_")},
    "numerics": constants("PDLQ_NUMERICS_"),
    "scale_rounding": {None: _abi.PDLQ_ROUNDING_DEFAULT, **constants("PDLQ_ROUNDING_")},
    "layout": constants("PDLQ_LAYOUT_"),
    "transposed": {
        False: _abi.PDLQ_TRANSPOSED_NO,
        True: _abi.PDLQ_TRANSPOSED_ALSO,
        "only": _abi.PDLQ_TRANSPOSED_ONLY,
    },
    "nonfinite": constants("PDLQ_NONFINITE_"),
    "prologue": {None: _abi.PDLQ_PROLOGUE_NONE, **constants("PDLQ_PROLOGUE_")},
}

# Each format's types of codes and of scales, under torch's names.
_DTYPES = {
    "fp8": ("float8_e4m3fn", "float32"),
    "fp8_e5m2": ("float8_e5m2", "float32"),
    "int8": ("int8", "float32"),
    "mxfp8": ("float8_e4m3fn", "float8_e8m0fnu"),
    "mxfp8_e5m2": ("float8_e5m2", "float8_e8m0fnu"),
    "mxfp4": ("float4_e2m1fn_x2", "float8_e8m0fnu"),
    "nvfp4": ("float4_e2m1fn_x2", "float8_e4m3fn"),
}


@functools.cache
def _create(values: tuple[int, ...]) -> tuple[int, dict[str, Any]]:
    """A handle and its resolved options. There are few recipes, so handles last as long as the process."""
    options, handle = _abi.pdlq_recipe_options(*values), ctypes.c_void_p()
    check(lib.pdlq_recipe_create(options, ctypes.sizeof(options), handle))
    check(lib.pdlq_recipe_get_options(handle, options, ctypes.sizeof(options)))
    resolved = {
        option: next(name for name, value in choices.items() if value == getattr(options, option))
        for option, choices in _CHOICES.items()
    }
    return handle.value or 0, resolved


@dataclass(frozen=True)
class Recipe:
    """How to quantize. It is immutable and belongs to no device. Options with no joint meaning are refused.

    Attributes:
        format: "fp8" (E4M3), "fp8_e5m2", "int8", "mxfp8", "mxfp8_e5m2", "mxfp4" or "nvfp4".
        block: The values that share a scale: "1x128", "128x128", "1x64", "row" or "tensor"; for MX "1x32";
            for NVFP4 "1x16" or "16x16". None becomes the format's first.
        numerics: Whose bytes to give: "te", "vllm" or "deepgemm".
        scale_rounding: "none", "up" or "floor". None becomes "up" for MX, and otherwise "none".
        layout: Of the scales: "row_major", "row_major_4", "col_major_4", "packed_ue8m0" or "swizzled_128x4".
        transposed: Whether to quantize the transpose too (True), or instead ("only").
        nonfinite: "propagate" or "saturate".
        prologue: None, "swiglu" or "rmsnorm".
    """

    format: str = "fp8"
    block: str | None = None
    numerics: str = "te"
    scale_rounding: str | None = None
    layout: str = "row_major"
    transposed: bool | Literal["only"] = False
    nonfinite: str = "propagate"
    prologue: str | None = None

    def __post_init__(self) -> None:
        handle, resolved = _create(
            tuple(choice(name, getattr(self, name), c) for name, c in _CHOICES.items())
        )
        vars(self).update(resolved, _handle=handle, _hash=hash(tuple(resolved.values())))

    def __hash__(self) -> int:
        # Every call looks its recipe up in a cache, so the hash is computed once.
        return self._hash  # type: ignore[attr-defined, no-any-return]

    def __reduce__(self) -> tuple[type[Recipe], tuple[Any, ...]]:
        # A handle means nothing in another process.
        return Recipe, tuple(getattr(self, name) for name in _CHOICES)


def expect_recipe(recipe: object) -> Recipe:
    """Refuses anything else."""
    if not isinstance(recipe, Recipe):
        raise ArgumentError(f"recipe is {recipe!r}; it must be a pdlquant.Recipe")
    return recipe


def handle_of(recipe: Recipe) -> int:
    """The address of the C recipe."""
    return int(vars(recipe)["_handle"])


def codes_dtype(recipe: Recipe) -> str:
    """The type of the recipe's codes."""
    return _DTYPES[recipe.format][0]


def scales_dtype(recipe: Recipe) -> str:
    """The type of the recipe's scales, as they are stored."""
    return "int32" if recipe.layout == "packed_ue8m0" else _DTYPES[recipe.format][1]
