"""Output forms for symbolic shapes.

The library answers only for numbers, and asking it would compile a graph again for every batch size. So the
sizes are restated here, for tracing alone, and a test holds them equal to the library's.
"""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

from .._arrays import Shape
from .._forms import Forms, Segments, forms_from, forms_of, is_single_matrix, value_shapes
from .._recipe import Recipe, codes_dtype, scales_dtype


def _blocks(extent: int, size: int) -> int:
    return (extent + size - 1) // size


def _padded(extent: int, size: int) -> int:
    return _blocks(extent, size) * size


def _sizes(recipe: Recipe, rows: int, cols: int, slabs: int) -> dict[str, int]:
    height, width = 1, 1
    if recipe.block not in ("row", "tensor"):
        block_rows, block_cols = map(int, str(recipe.block).split("x"))
        height, width = (
            _blocks(rows, 1 if recipe.format == "nvfp4" else block_rows),
            _blocks(cols, block_cols),
        )
    elif recipe.block == "row":
        height = rows
    stride, lines = {
        "row_major": (width, height),
        "row_major_4": (_padded(width, 4), height),
        "col_major_4": (_padded(height, 4), width),
        "packed_ue8m0": (_padded(height, 4), _blocks(width, 4)),
        "swizzled_128x4": (_padded(width, 4), _padded(height, 128)),
    }[recipe.layout]
    return {
        "codes_row_bytes": _blocks(cols, 2) if codes_dtype(recipe) == "float4_e2m1fn_x2" else cols,
        "scales_bytes": slabs * lines * stride * (4 if scales_dtype(recipe) in ("float32", "int32") else 1),
        "scale_rows": height,
        "scale_cols": width,
        "scales_stride": stride,
    }


def restated_forms(recipe: Recipe, input_shape: Shape, segments: Segments | None) -> Forms | None:
    """The forms by formula, or None for those that only the library knows: empty, or sized for any split."""
    slabs = segments.number if segments and segments.field == "counts" else 0
    if segments and not slabs and (recipe.transposed or not is_single_matrix(recipe, segments, "")):
        return None
    if any(isinstance(extent, int) and extent == 0 for extent in input_shape):
        return None
    shape, _ = value_shapes(recipe, input_shape, slabs=slabs > 0)
    rows, cols = math.prod(shape[1 if slabs else 0 : -1]), shape[-1]
    sizes: dict[str, Any] = _sizes(recipe, rows, cols, slabs or 1)
    sizes.update(
        {f"transposed_{name}": size for name, size in _sizes(recipe, cols, rows, slabs or 1).items()}
    )
    sizes["whole_tensor_scales"] = recipe.block == "tensor" or recipe.format == "nvfp4"
    return forms_from(recipe, input_shape, segments, SimpleNamespace(**sizes))


def symbolic_forms(recipe: Recipe, input_shape: Shape, segments: Segments | None) -> Forms:
    """What `recipe` makes of an input whose extents may be symbols."""
    symbolic = not all(isinstance(extent, int) for extent in input_shape)
    forms = restated_forms(recipe, input_shape, segments) if symbolic else None
    return forms or forms_of(recipe, tuple(map(int, input_shape)), segments)
