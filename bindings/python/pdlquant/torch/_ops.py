"""The custom ops and their fake implementations.

An op takes its recipe as text, such as "format=fp8 block=row", and semicolons part a group's. A tensor's
outputs are those that its recipe makes of: global scale, codes, scales, transposed codes, transposed scales,
zero points, transposed global scale. Narrow floats may cross as uint8, and are returned so, since much of
torch cannot compute with them.

No op has a gradient, and its kernel advances the version of what it writes, so autograd passes over them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._keywords import GroupKeywords
from .._library import native
from .._quantized import Quantized
from .._recipe import Recipe, literal, parse
from ._results import Member, outputs_of, result_of

# The ops that end in `_out` take any keywords as text, such as "scale=[read,None] schedule=chain". Each of
# these words in it stands for the next entry of one of the lists that follow.
LISTS = ("read", "written", "integer", "real")
_KEYWORDS = "str keywords, Tensor[] read, Tensor(b!)[] written, SymInt[] integers, float[] reals"

library = torch.library.Library("pdlquant", "DEF")  # type: ignore[no-untyped-call]
SCHEMAS: dict[str, str] = {}  # by the op's name


def define_op(schema: str, fake: Callable[..., Any] = lambda *_: None) -> Callable[[Callable[..., Any]], Any]:
    """Makes the decorated function an op of its name."""

    def define(kernel: Callable[..., Any]) -> Any:
        name = kernel.__name__
        SCHEMAS[name] = schema
        library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
        library.impl(name, kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # type: ignore[no-untyped-call]
        torch.library.register_fake(f"pdlquant::{name}", fake, lib=library)
        return getattr(torch.ops.pdlquant, name).default

    return define


def as_bytes(tensor: Tensor) -> Tensor:
    """A narrow float as uint8, and any other tensor as it is."""
    narrow = tensor.is_floating_point() and tensor.element_size() == 1
    return tensor.view(torch.uint8) if narrow else tensor


@functools.lru_cache(maxsize=1024)
def _read_recipes(recipes: str) -> list[Recipe]:
    return [parse(recipe) for recipe in recipes.split(";")]


@functools.lru_cache(maxsize=1024)
def _read_keywords(keywords: str) -> list[tuple[str, bool, list[Any]]]:
    """Each keyword's name, whether it is a list, and its values."""
    read = []
    for name, _, text in (pair.partition("=") for pair in keywords.split()):
        if name not in GroupKeywords.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        words = filter(None, text.strip("[]").split(","))
        read.append((name, text.startswith("["), [literal(word) for word in words]))
    return read


def _keywords(out: Any, keywords: str, *lists: Any) -> dict[str, Any]:
    sources, given = dict(zip(LISTS, map(iter, lists), strict=True)), {"out": out}
    for name, is_list, words in _read_keywords(keywords):
        values = [next(sources[word]) if word in sources else word for word in words]
        given[name] = values if is_list else values[0]
    return given


def decode(tensors: Any, recipes: str, outputs: Any, *keywords: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The arguments of `quantize_out` as those of `quantize_group`."""
    parsed, given, present = _read_recipes(recipes), _keywords(None, *keywords), iter(outputs)
    left = present if given["out"] is None else (next(present) if has else None for has in given["out"])
    given["out"] = [result_of(left, recipe) for recipe in parsed]
    return tensors[0] if "splits" in given else tensors, parsed, given


def _refuse_retyped_twins(_tensors: Any, _recipes: str, outputs: Any, *keywords: Any) -> None:
    """torch takes a view of another type for a tensor of its own, and writes each such one back whole."""
    _, _, written, *_ = keywords
    seen: dict[Any, Tensor] = {}
    for tensor in (*outputs, *written):
        twin = seen.setdefault(tensor.untyped_storage(), tensor)
        bases = [each._base for each in (tensor, twin) if each._base is not None]
        if not tensor.is_meta and (twin.dtype != tensor.dtype or (bases and bases[0] is not bases[-1])):
            raise ArgumentError(
                "two outputs view one buffer through view(dtype), and torch would lose or misplace their "
                "writes; make the call in a custom op of your own that takes the whole buffer"
            )


@define_op(f"(Tensor[] tensors, str recipes, Tensor(a!)[] outputs, {_KEYWORDS}) -> ()", _refuse_retyped_twins)
def quantize_out(*arguments: Any) -> None:
    """`quantize_group` into `outputs`. If some are None, "out=[True,False]" says which are there."""
    native.quantize_group(*decode(*arguments))


@define_op(
    "(Tensor codes, Tensor scales, Tensor? global_scale, str recipe, Tensor? offsets, Tensor? counts, "
    f"Tensor? zero_points, Tensor(a!) output, {_KEYWORDS}) -> ()"
)
def dequantize_out(codes: Tensor, scales: Tensor, global_scale: Any, recipe: str, *rest: Any) -> None:
    """Dequantizes into `output`."""
    offsets, counts, zero_points, output, *keywords = rest
    shape = (*codes.shape[:-1], *output.shape[-1:])
    stored = Quantized(
        codes, scales, parse(recipe), global_scale, shape, None, offsets, counts, False, zero_points
    )
    native.dequantize(stored, None, _keywords(output, *keywords))


@define_op(f"(Tensor x, str recipe, Tensor(a!) output, {_KEYWORDS}) -> ()")
def amax_out(x: Tensor, recipe: str, output: Tensor, *keywords: Any) -> None:
    """Writes the largest magnitude. An empty recipe is the default one."""
    native.amax(x, parse(recipe), _keywords(output, *keywords))


def _returned(result: Quantized) -> list[Tensor]:
    return [as_bytes(tensor) for tensor in outputs_of(result, result.recipe)]


def _fake_outputs(x: Tensor, recipe: str, offsets: Tensor | None, counts: Tensor | None) -> list[Tensor]:
    member = Member(tuple(x.shape), parse(recipe), offsets, counts, False)
    return _returned(member.assemble(member.allocate(x.device)))


def _five(outputs: list[Tensor]) -> tuple[Tensor, ...]:
    """torch.compile follows a mutating op only if it returns a fixed number of tensors."""
    if len(outputs) > 5:
        raise ArgumentError("the recipe has more than five outputs; use quantize_out or quantize_group")
    return (*outputs, *(outputs[0].new_empty(0) for _ in range(5 - len(outputs))))


@define_op(
    "(Tensor x, str recipe, Tensor? offsets, Tensor? counts, Tensor? scale, Tensor? amax, "
    "Tensor(a6!)? amax_out, Tensor? weight, Tensor(a8!)? residual, float? epsilon) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    lambda *arguments: _five(_fake_outputs(*arguments[:4])),
)
def quantize(x: Tensor, recipe: str, *values: Any) -> tuple[Tensor, ...]:
    """Quantizes one tensor."""
    names = ("offsets", "counts", "scale", "amax", "amax_out", "weight", "residual", "epsilon")
    with torch.no_grad():
        return _five(_returned(native.quantize(x, parse(recipe), dict(zip(names, values, strict=True)))))


def _fake_group(tensors: Sequence[Tensor], recipes: str, offsets: Any, counts: Any, *_: Any) -> list[Tensor]:
    members = zip(tensors, recipes.split(";"), offsets, counts, strict=True)
    return [output for member in members for output in _fake_outputs(*member)]


@define_op(
    "(Tensor[] tensors, str recipes, Tensor?[] offsets, Tensor?[] counts, Tensor?[] scale, Tensor?[] amax, "
    "SymInt[] share, str schedule) -> Tensor[]",
    _fake_group,
)
def quantize_group(tensors: Sequence[Tensor], recipes: str, *values: Any) -> list[Tensor]:
    """Quantizes a group."""
    given = dict(zip(("offsets", "counts", "scale", "amax", "share", "schedule"), values, strict=True))
    results = native.quantize_group(tensors, _read_recipes(recipes), given)
    return [output for result in results for output in _returned(result)]


@define_op(
    "(Tensor codes, Tensor scales, Tensor? global_scale, str recipe, SymInt cols, Tensor? offsets, "
    "Tensor? counts, ScalarType dtype) -> Tensor",
    lambda codes, *rest: codes.new_empty((*codes.shape[:-1], rest[3]), dtype=rest[-1]),
)
def dequantize(codes: Tensor, scales: Tensor, global_scale: Any, recipe: str, cols: int, *rest: Any) -> Any:
    """Dequantizes to `cols` columns."""
    offsets, counts, dtype = rest
    shape = (*codes.shape[:-1], cols)
    return native.dequantize(
        Quantized(codes, scales, parse(recipe), global_scale, shape, None, offsets, counts), dtype, {}
    )


def new_amax(x: Tensor, _recipe: str, offsets: Tensor | None, counts: Tensor | None) -> Tensor:
    sizes = counts if offsets is None else offsets
    return torch.empty(() if sizes is None else (sizes.numel(),), dtype=torch.float32, device=x.device)


@define_op("(Tensor x, str recipe, Tensor? offsets, Tensor? counts) -> Tensor", new_amax)
def amax(x: Tensor, recipe: str, offsets: Tensor | None, counts: Tensor | None) -> Any:
    """The largest magnitude. An empty recipe is the default one."""
    return native.amax(x, parse(recipe), {"offsets": offsets, "counts": counts})
