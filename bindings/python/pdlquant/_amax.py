"""The amax alone, for ranks that all-reduce it before they quantize."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ._arrays import Array, row_stride
from ._call import Call
from ._forms import forms_of, per_segment
from ._keywords import PerTensor, for_each, split
from ._library import lib
from ._recipe import Recipe, expect_recipe, handle_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._keywords import CallKeywords


def _add(call: Call, x: Array, keywords: Mapping[str, Any]) -> Array:
    tensor, view = call.input(x)
    if row_stride(view) is None:
        forms_of(Recipe(), view.shape, None)  # refuses a vast view before it is copied
    tensor.input, tensor.input_stride = call.source("input", view)
    if (recipe := keywords.get("recipe")) is not None:
        tensor.recipe = handle_of(expect_recipe(recipe))
    segments = call.segments(tensor, view.shape, keywords)
    if (out := keywords.get("out")) is None:
        out, tensor.amax = call.allocate(view.place, per_segment(segments))
    else:
        tensor.amax = call.floats("out", out, segments, write=True)
    return out


def amax(
    x: Array,
    recipe: Recipe | None = None,
    *,
    offsets: Array = None,
    counts: Array = None,
    out: Array = None,
    **keywords: Unpack[CallKeywords],
) -> Array:
    """The largest magnitude of `x` as a float32 array: of shape (), or with one value a segment.

    A recipe lends its `nonfinite` and its SwiGLU. Pass the result to `quantize` as `amax=`.
    """
    options, call = split(keywords)[0], Call()
    result = _add(call, x, {"recipe": recipe, "offsets": offsets, "counts": counts, "out": out})
    call.run(lib.pdlq_amax_group, call.group(options), options)
    return result


def amax_group(
    tensors: Iterable[Array],
    recipe: Recipe | PerTensor[Recipe] = None,
    *,
    offsets: PerTensor[Array] = None,
    counts: PerTensor[Array] = None,
    out: PerTensor[Array] = None,
    **keywords: Unpack[CallKeywords],
) -> list[Array]:
    """`amax` of each tensor in one call. Slices of one vector as `out` make a single all-reduce enough."""
    options, call = split(keywords)[0], Call()
    per_tensor = {"recipe": recipe, "offsets": offsets, "counts": counts, "out": out}
    results = for_each(tensors, per_tensor, lambda x, own: _add(call, x, own))
    call.run(lib.pdlq_amax_group, call.group(options), options)
    return results
