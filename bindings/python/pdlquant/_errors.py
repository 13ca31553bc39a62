"""The exceptions, and the checks that Python values need before they can become C fields."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Mapping
from ctypes import c_float
from typing import Any


class Error(Exception):
    """Any failure of pdlquant. `status` is the name of the C status, such as "PDLQ_ERROR_CUDA"."""

    def __init__(self, message: str, status: str = "PDLQ_ERROR_INVALID_ARGUMENT") -> None:
        super().__init__(message)
        self.status = status


class ArgumentError(Error, ValueError):
    """An argument is at fault. Nothing has been written."""


def choice(name: str, value: object, choices: Mapping[Any, int]) -> int:
    """The C constant that `value` names."""
    try:
        return choices[value]
    except (KeyError, TypeError):
        raise ArgumentError(f"{name} is {value!r}; allowed: {', '.join(map(repr, choices))}") from None


def integer(name: str, value: Any, bits: int) -> int:
    """`value` for a signed field, which ctypes would wrap around without a word."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} is {value!r}; it must be an integer") from None
    if not -(1 << (bits - 1)) <= number < 1 << (bits - 1):
        raise ArgumentError(f"{name} is {number}; it must fit in {bits} bits")
    return number


def float32(name: str, value: object) -> float:
    """`value` rounded to float32."""
    if not isinstance(value, numbers.Real):
        raise ArgumentError(f"{name} is {value!r}; it must be a number")
    try:
        number = float(value)
    except OverflowError:
        raise ArgumentError(f"{name} is too large for a float") from None
    rounded = c_float(number).value
    if math.isinf(rounded) and not math.isinf(number):
        raise ArgumentError(f"{name} is {number}; it must fit in a float32")
    return rounded
