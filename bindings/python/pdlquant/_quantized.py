"""The result of quantizing."""

from __future__ import annotations

from dataclasses import dataclass, field

from ._arrays import Array
from ._recipe import Recipe, codes_dtype


@dataclass(eq=False)
class Quantized:
    """Codes and scales, as the inputs' kind of array.

    Make one yourself to dequantize stored arrays, or to name the buffers for `out=`.

    Attributes:
        codes: With the input's leading dimensions; FP4 has two a byte. None under `transposed="only"`.
        scales: A matrix for layout "row_major", and otherwise what the layout's GEMM takes.
        recipe: How to read them.
        global_scale: NVFP4's float32 scale over the whole tensor, or one for each segment.
        shape: Of the values that the codes stand for. Only FP4 of an odd width needs it to be given.
        transposed: The quantized transpose, if the recipe makes it.
        offsets: The segments' end rows: the array that was passed, not a copy.
        counts: The segments' live rows, likewise.
        is_transpose: Whether this is another result's `transposed`.
    """

    codes: Array
    scales: Array
    recipe: Recipe
    global_scale: Array = None
    shape: tuple[int, ...] | None = None
    transposed: Quantized | None = None
    offsets: Array = None
    counts: Array = None
    is_transpose: bool = False
    # The allocation beneath scales that hide their padding: the proof that a later call may write it.
    _padded_scales: Array = field(default=None, init=False, repr=False)


def decoded_shape(quantized: Quantized, codes_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the values: the one stated, or else the one that fills the codes."""
    if quantized.shape is not None:
        return tuple(quantized.shape)
    if codes_shape and codes_dtype(quantized.recipe) == "float4_e2m1fn_x2":
        return (*codes_shape[:-1], codes_shape[-1] * 2)
    return codes_shape
