"""The types of the keywords that the functions share: those of a call, and those of each tensor."""

import sys
from collections.abc import Sequence
from typing import Any, TypedDict, TypeVar

from ._arrays import Array
from ._quantized import Quantized

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
else:

    class Unpack:
        """Lets the annotations be evaluated without typing_extensions."""

        def __class_getitem__(cls, _: object) -> Any:
            return Any


T = TypeVar("T")
PerTensor = Sequence[T | None] | None


class Flags(TypedDict, total=False):
    """The PDLQ_FLAG_* constants."""

    no_pdl: bool
    trigger_last: bool
    skip_sync: bool
    check: bool


class CallKeywords(Flags, total=False):
    """What holds for a whole call."""

    schedule: str
    threads: int | None


class AmaxKeywords(CallKeywords, total=False):
    """The keywords of `amax`, and with one entry a tensor those of `amax_group`."""

    offsets: Array
    counts: Array
    expected_rows: int | PerTensor[int]
    stacked: bool | PerTensor[bool]
    limit: float | PerTensor[float]
    alpha: float | PerTensor[float]
    beta: float | PerTensor[float]
    grad: Array
    transposed_amax_out: Array
    out: Array


class TensorKeywords(CallKeywords, total=False):
    """The keywords of `quantize`."""

    offsets: Array
    counts: Array
    expected_rows: int | None
    stacked: bool
    scale: Array
    amax: Array
    amax_out: Array
    share: int | None
    weight: Array
    residual: Array
    residual_out: Array
    epsilon: float | None
    limit: float | None
    alpha: float | None
    beta: float | None
    amax_cap: float | None
    values_out: Array
    slots: Array
    sizes_out: Array
    seed: Array
    grad: Array
    transposed_scale: Array
    transposed_amax: Array
    transposed_amax_out: Array
    out: Quantized | None


class GroupKeywords(CallKeywords, total=False):
    """The same for a group. Each takes a list, or with `splits` what `quantize` takes."""

    splits: Sequence[int] | Array
    offsets: PerTensor[Array]
    counts: PerTensor[Array]
    expected_rows: PerTensor[int]
    stacked: PerTensor[bool] | bool
    scale: PerTensor[Array] | Array
    amax: PerTensor[Array] | Array
    amax_out: PerTensor[Array] | Array
    share: PerTensor[int] | int
    weight: PerTensor[Array] | Array
    residual: PerTensor[Array] | Array
    residual_out: PerTensor[Array] | Array
    epsilon: PerTensor[float] | float
    limit: PerTensor[float] | float
    alpha: PerTensor[float] | float
    beta: PerTensor[float] | float
    amax_cap: PerTensor[float] | float
    values_out: PerTensor[Array] | Array
    slots: PerTensor[Array]
    sizes_out: PerTensor[Array]
    seed: PerTensor[Array] | Array
    grad: PerTensor[Array] | Array
    transposed_scale: PerTensor[Array] | Array
    transposed_amax: PerTensor[Array] | Array
    transposed_amax_out: PerTensor[Array] | Array
    out: PerTensor[Quantized]
