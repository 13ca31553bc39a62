"""Recipes: how to quantize. The library names each option's values, and says what follows from them."""

from __future__ import annotations

import ast
import ctypes
import dataclasses
import functools
import itertools
import operator
from types import SimpleNamespace
from typing import Any, Literal

from . import _abi
from ._errors import ArgumentError
from ._library import check, lib

# Where Python spells a value otherwise than the library: in any option, or in one.
_SPELLINGS: dict[Any, Any] = {
    "default": None,
    "no": False,
    "yes": True,
    "also": True,
    ("prologue", "none"): None,
    ("symmetric", "no"): True,
    ("symmetric", "yes"): False,
}
_FIELDS = {"symmetric": "asymmetric"}  # zero is every field's default
_ALWAYS_SPELLED = 8  # traces that are stored hold a recipe's text, so later options enter it only where set

# Each recipe's pdlq_recipe_traits, by its text. torch.compile takes the numbers in a global as constants.
TRAITS: dict[str, Any] = {}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to quantize. It is immutable and belongs to no device. Options with no joint meaning are refused.

    Attributes:
        format: "fp8" (E4M3), "fp8_e5m2", "int8", "mxfp8", "mxfp8_e5m2", "mxfp4", "nvfp4" or "int4".
        block: The values that share a scale: "1x128", "128x128", "1x64", "1x32", "row" or "tensor"; for MX
            "1x32"; for NVFP4 "1x16" or "16x16". None becomes the format's first.
        numerics: Whose bytes to give: "te", "vllm" or "deepgemm".
        scale_rounding: "none", "up", "floor" or "even". None becomes "up" for MX, and otherwise "none".
        layout: Of the scales: "row_major", "row_major_4", "col_major", "col_major_4", "packed_ue8m0" or
            "swizzled_128x4".
        transposed: Whether to quantize the transpose too (True), or instead ("only").
        nonfinite: "propagate" or "saturate".
        prologue: None, "swiglu", "geglu", "relu2", "rmsnorm" or "swiglu_backward".
        pad_rows: Zero rows follow the values, up to a multiple of this power of two.
        rounding: Of the codes: "nearest", or "stochastic" by the call's `seed`.
        hadamard: Whether NVFP4's transposed output is that of a Hadamard transform.
        symmetric: False gives INT4, or INT8 by "row", zero points.
        scale_search: Whether INT4 or NVFP4 takes the best of a few scales for each block.
    """

    format: str = "fp8"
    block: str | None = None
    numerics: str = "te"
    scale_rounding: str | None = None
    layout: str = "row_major"
    transposed: bool | Literal["only"] = False
    nonfinite: str = "propagate"
    prologue: str | None = None
    pad_rows: int = 1
    rounding: str = "nearest"
    hadamard: bool = False
    symmetric: bool = True
    scale_search: bool = False

    def __post_init__(self) -> None:
        vars(self).update(_resolve(tuple(_value_of(name, getattr(self, name)) for name in _CHOICES)))

    def __reduce__(self) -> tuple[type[Recipe], tuple[Any, ...]]:
        # A handle means nothing in another process.
        return Recipe, dataclasses.astuple(self)

    @functools.cached_property
    def _decoding(self) -> Recipe:
        """The recipe whose plain output, for an input of the decoded shape, is laid out as this one's are."""
        return dataclasses.replace(self, transposed=False, prologue=None, pad_rows=1, hadamard=False)


def _choices(option: str) -> list[Any]:
    """The option's values, in the order of their constants. One that is a plain number has none."""
    names = (
        lib.pdlq_recipe_option_name(_FIELDS.get(option, option).encode(), value)
        for value in itertools.count()
    )
    known = (name.decode() for name in itertools.takewhile(bool, names))
    return [_SPELLINGS.get((option, name), _SPELLINGS.get(name, name)) for name in known]


_CHOICES = {field.name: _choices(field.name) for field in dataclasses.fields(Recipe)}


def _value_of(option: str, given: Any) -> int:
    choices = _CHOICES[option]
    try:
        return choices.index(given) if choices else range(1 << 31).index(operator.index(given))
    except (TypeError, ValueError):
        allowed = ", ".join(map(repr, choices)) or "integers from 0"
        raise ArgumentError(f"{option} is {given!r}; allowed: {allowed}") from None


@functools.cache
def _resolve(values: tuple[int, ...]) -> dict[str, Any]:
    """A recipe's attributes. There are few recipes, so each has one handle for the life of the process."""
    names = [_FIELDS.get(name, name) for name in _CHOICES]
    options, handle = _abi.pdlq_recipe_options(**dict(zip(names, values, strict=True))), ctypes.c_void_p()
    check(lib.pdlq_recipe_create(options, ctypes.sizeof(options), handle))
    check(lib.pdlq_recipe_get_options(handle, options, ctypes.sizeof(options)))
    resolved = {name: getattr(options, field) for name, field in zip(_CHOICES, names, strict=True)}
    if tuple(resolved.values()) != values:
        lib.pdlq_recipe_destroy(handle)
        return _resolve(tuple(resolved.values()))
    resolved = {name: _CHOICES[name][value] if _CHOICES[name] else value for name, value in resolved.items()}
    spelled = [
        name
        for at, name in enumerate(resolved)
        if at < _ALWAYS_SPELLED or resolved[name] != getattr(Recipe, name)
    ]
    text, traits = " ".join(f"{name}={resolved[name]}" for name in spelled), _abi.pdlq_recipe_traits()
    check(lib.pdlq_recipe_get_traits(handle, traits, ctypes.sizeof(traits)))
    fields = ((name, getattr(traits, name)) for name, *_ in traits._fields_)
    TRAITS[text] = SimpleNamespace(**{name: v.decode() if isinstance(v, bytes) else v for name, v in fields})
    return {**resolved, "_handle": handle.value, "_text": text}


def spell(recipe: Any) -> str:
    """A recipe as text, such as "format=fp8 block=row ...". Anything else is refused."""
    if not isinstance(recipe, Recipe):
        raise ArgumentError(f"recipe is {recipe!r}; it must be a pdlquant.Recipe")
    return recipe._text  # type: ignore[attr-defined, no-any-return]


def traits_of(recipe: Recipe) -> Any:
    """What follows from the recipe's options: the fields of pdlq_recipe_traits."""
    return TRAITS[spell(recipe)]


def literal(word: str) -> Any:
    """The value that `word` spells: None, a bool, an integer, or else the word itself."""
    return ast.literal_eval(word) if word in ("None", "False", "True") or word.isdecimal() else word


@functools.cache
def parse(text: str) -> Recipe:
    """The recipe that `text` spells. Options that it leaves out have their defaults."""
    return Recipe(**{name: literal(word) for name, _, word in (pair.partition("=") for pair in text.split())})
