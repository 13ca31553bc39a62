"""The results of quantizing."""

from __future__ import annotations

import dataclasses
import math
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any, overload

from ._abi import PDLQ_ORDER_COLUMNS
from ._arrays import Array, backend_of
from ._errors import ArgumentError
from ._library import native
from ._recipe import Recipe, traits_of
from ._segments import cut_segment, shaped_scales

ARRAYS = ("codes", "scales", "global_scale", "zero_points")  # the fields that a call writes


@dataclasses.dataclass(eq=False)
class Quantized:
    """Codes and scales, as the inputs' kind of array.

    Make one yourself to dequantize stored arrays, or to name the buffers for `out=`.

    Attributes:
        codes: With the input's leading dimensions, and two a byte of 4 bits. None under `transposed="only"`.
        scales: A matrix for layout "row_major", and otherwise what the layout's GEMM takes.
        recipe: How to read them.
        global_scale: NVFP4's float32 scale over the whole tensor, or one for each segment or matrix.
        shape: Of the values that the codes stand for. Only 4-bit codes of an odd width need it given.
        transposed: The quantized transpose, if the recipe makes it.
        offsets: The segments' end rows: the array that was passed, not a copy. Under `pad_rows`, new ones.
        counts: The segments' live rows, likewise.
        is_transpose: Whether this is another result's `transposed`.
        zero_points: Of an asymmetric recipe: int32, shaped as row-major scales are.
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
    zero_points: Array = None
    # The allocation beneath scales that hide their padding: the proof that a later call may write it. It is
    # no field, since torch rebuilds a dataclass from its fields.
    _padded_scales = None

    def segment(self, index: int) -> Quantized:
        """The result that one segment would get alone, as views where the layout allows.

        It reads `offsets` or `counts` back, so on a GPU it waits for them.
        """
        if not _is_tensor(self.counts if self.offsets is None else self.offsets):
            return self._segment(index)
        from ._torch_protocols import read_sizes

        segment: Quantized = read_sizes(self._segment, index)
        return segment

    def _segment(self, index: int) -> Quantized:
        transposed = self.transposed and self.transposed._segment(index)
        return dataclasses.replace(
            self, transposed=transposed, **cut_segment(self, decoded_shape(self), index)
        )

    def _expect_decodable(self) -> None:
        """Refuses a result that holds no matrix of codes."""
        if self.is_transpose and (self.offsets is not None or self.counts is not None):
            raise ArgumentError(
                "the transposed output of a tensor with offsets or counts is dequantized by segment(i)"
            )
        if self.codes is None:
            raise ArgumentError(
                'codes is None; under transposed="only", dequantize the result\'s .transposed'
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: _Narrow(value) if _is_narrow(value) else value for name, value in vars(self).items()}

    def __copy__(self) -> Quantized:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy


def decoded_shape(quantized: Quantized) -> tuple[int, ...]:
    """The shape of the values: the one stated, or else the one that fills the codes."""
    if quantized.shape is not None:
        return tuple(quantized.shape)
    *leading, row_bytes = quantized.codes.shape
    return (*leading, row_bytes * (8 // traits_of(quantized.recipe).code_bits))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_narrow(value: Any) -> bool:
    return _is_tensor(value) and value.is_floating_point() and value.element_size() == 1


@dataclasses.dataclass
class _Narrow:
    """Pickles a torch tensor of narrow floats as its bytes, since torch cannot unpickle it."""

    tensor: Any

    def __reduce__(self) -> tuple[Any, ...]:
        torch, tensor = sys.modules["torch"], self.tensor
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return typed, (tensor.detach().view(torch.uint8), tensor.dtype, is_parameter, tensor.requires_grad)


# Pickles name these two functions.
def typed(data: Any, dtype: Any, is_parameter: bool, requires_grad: bool) -> Any:
    """The tensor of a `_Narrow`."""
    tensor = data.view(dtype).requires_grad_(requires_grad)
    return sys.modules["torch"].nn.Parameter(tensor, requires_grad) if is_parameter else tensor


def listed(*results: Quantized) -> list[Quantized]:
    """The results of a `Splits`."""
    return list(results)


class Splits(Sequence[Quantized]):
    """The results of a call with `splits`, one a split. Each is made when it is first asked for.

    Their arrays are views of a few allocations. A copy or a pickle is a list of results with their own.
    """

    def __init__(self, count: int, arenas: Any) -> None:
        self._arenas = arenas
        self._made: list[Quantized | None] = [None] * count

    def __len__(self) -> int:
        return len(self._made)

    @overload
    def __getitem__(self, index: int) -> Quantized: ...
    @overload
    def __getitem__(self, index: slice) -> list[Quantized]: ...
    def __getitem__(self, index: int | slice) -> Quantized | list[Quantized]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        if (result := self._made[index]) is None:
            result = self._made[index] = native.split(self._arenas, operator.index(index) % len(self._made))
        return result

    def __iter__(self) -> Iterator[Quantized]:
        # Sequence's own goes through __getitem__, which makes reading a sixth slower.
        made, arenas = self._made, self._arenas
        for index, result in enumerate(made):
            if result is None:
                made[index] = native.split(arenas, index)
            yield made[index]  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"<Splits of {len(self)} results>"

    def __reduce__(self) -> tuple[Any, ...]:
        return listed, tuple(map(_with_own_arrays, self))


def _with_own_arrays(result: Quantized) -> Quantized:
    own = dataclasses.replace(result, transposed=result.transposed and _with_own_arrays(result.transposed))
    for name in (*ARRAYS, "_padded_scales"):
        if (array := getattr(result, name)) is not None:
            setattr(own, name, backend_of(array).copy(array))
    traits = traits_of(result.recipe)
    if result.scales is not None and traits.scale_order == PDLQ_ORDER_COLUMNS:
        flat = own._padded_scales if own._padded_scales is not None else own.scales.T.reshape(-1)
        *leading, cols = decoded_shape(result)
        own.scales = shaped_scales(traits, flat, (math.prod(leading), cols))
    return own
