"""Zero points and better 4-bit scales, by the rules of reference.py: each operator is one float32 step.

Inputs are finite, non-empty matrices. "Equals" marks what further_digests.txt compares with a peer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from reference import FLT_MAX, MAGNITUDES, F, Options, Quantized, encode, quantize

E2M1, E4M3 = (MAGNITUDES[element].astype(F) for element in ("e2m1", "e4m3"))
EPSILON = {"bf16": F(2**-7), "f16": F(2**-10), "f32": F(2**-23)}
NVFP4 = Options("nvfp4", "1x16")
NVFP4_STEPS = (0, 5, -1, 4)  # added to the E4M3 code; 4 and 5 put the amax near 4 in place of 6
INT4_SHRINKS = (1, 29 / 32)  # factors on the group's range


class Affine(NamedTuple):
    """A value is (code - zero point) * scale."""

    codes: np.ndarray  # int8, one a value: pack_int4 gives INT4 its stored form
    scales: np.ndarray  # float32
    zero_points: np.ndarray  # int32; all 0 if symmetric


def narrow(x: np.ndarray | np.floating, dtype: str) -> np.ndarray:
    """The nearest "bf16", "f16" or "f32" value, ties to even, as float32."""
    x = np.asarray(x, F)
    if dtype != "bf16":
        return x.astype(np.float16).astype(F) if dtype == "f16" else x
    bits = x.view(np.uint32)
    return ((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) & np.uint32(0xFFFF0000)).view(F)


def blocks_of(x: np.ndarray, width: int) -> np.ndarray:
    """[rows, blocks, width]. A width of 0 is the whole row."""
    width = width or x.shape[1]
    return np.pad(np.asarray(x, F), [(0, 0), (0, -x.shape[1] % width)]).reshape(len(x), -1, width)


def rows_of(blocks: np.ndarray, cols: int) -> np.ndarray:
    return blocks.reshape(len(blocks), -1)[:, :cols]


def _amax(blocks: np.ndarray) -> np.ndarray:
    return np.abs(blocks).max(-1, keepdims=True)


def nibbles(codes: np.ndarray) -> np.ndarray:
    codes = np.pad(codes, [(0, 0), (0, codes.shape[1] % 2)])
    return codes[:, 0::2] | codes[:, 1::2] << 4


def _e2m1_values(codes: np.ndarray) -> np.ndarray:
    return np.concatenate([E2M1, -E2M1])[codes]


def _int4_blocks(b: np.ndarray, symmetric: bool, dtype: str, shrink: float = 1) -> Affine:
    low = np.minimum(b.min(-1, keepdims=True), 0) * F(shrink)
    high = np.maximum(b.max(-1, keepdims=True), 0) * F(shrink)
    if symmetric:  # the largest positive value clips, and -8 occurs
        scale, zero = narrow(np.maximum(high, -low) / F(7.5), dtype), np.zeros_like(low)
    else:
        scale = narrow(narrow(high - low, dtype) / F(15), dtype)
        zero = narrow(F(-8) - narrow(low / scale, dtype), dtype)
        zero = np.where((scale == 0) & (low == 0), 0, np.rint(np.clip(zero, -8, 7)))
    scale = np.where(scale == 0, EPSILON[dtype], scale)
    return Affine(np.rint(np.clip(b / scale + zero, -8, 7)).astype(np.int8), scale, zero.astype(np.int32))


@np.errstate(all="ignore")
def int4(x: np.ndarray, group: int, symmetric: bool = True, dtype: str = "bf16") -> Affine:
    """Equals llm-compressor's GPU kernels. Scales are rounded to `dtype`, as engines keep them in it."""
    codes, scales, zero_points = _int4_blocks(blocks_of(x, group), symmetric, dtype)
    return Affine(rows_of(codes, x.shape[1]), scales[..., 0], zero_points[..., 0])


def pack_int4(values: np.ndarray) -> np.ndarray:
    """int32 words of value + 8, the first column lowest, and unused nibbles 0."""
    biased = np.pad((values + 8).astype(np.uint8), [(0, 0), (0, -values.shape[1] % 8)])
    return np.ascontiguousarray(nibbles(biased)).view("<i4")


@np.errstate(all="ignore")
def int8_asymmetric(x: np.ndarray) -> Affine:
    """Equals vLLM's per-token kernel. The range need not hold 0, so a zero point may lie far outside int8.

    vLLM loses a constant row, as it divides by zero. Such a row falls back to the symmetric default.
    """
    x, fallback = np.asarray(x, F), quantize(x, Options("int8", "row"))
    low = x.min(1, keepdims=True)
    scale = (x.max(1, keepdims=True) - low) / F(255)
    zero = np.rint(F(-128) - low / scale)
    usable = np.isfinite(scale) & np.isfinite(F(1) / scale) & (np.abs(zero) < 2**30)
    zero = np.where(usable, zero, 0).astype(np.int32)
    codes = np.clip(np.rint(x * (F(1) / scale)).astype(np.int32) + zero, -128, 127).astype(np.int8)
    return Affine(
        np.where(usable, codes, fallback.codes.view(np.int8)), np.where(usable, scale, fallback.scales), zero
    )


@np.errstate(all="ignore")
def mxfp4_even(x: np.ndarray) -> Quantized:
    """As "floor", but one higher from a significand of 1.75. Equals llm-compressor, but for -0."""
    b = blocks_of(x, 32)
    scales = np.maximum(((_amax(b).view(np.int32) + 0x200000) >> 23) - 2, 0)
    codes = encode(b * np.ldexp(F(1), 127 - scales), "e2m1")
    return Quantized(nibbles(rows_of(codes, x.shape[1])), scales[..., 0].astype(np.uint8))


# A search tries its candidates in order, the plain scale first, and the earliest of equal errors wins.
# Errors are measured near the codes' range, where squares cannot overflow.


def _squared_error(scaled: np.ndarray, rounded: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Adds neighbours, then neighbouring sums."""
    terms = (scaled - rounded) * (scaled - rounded)
    while terms.shape[-1] > 1:
        terms = terms[..., 0::2] + terms[..., 1::2]
    return terms * (unit * unit)


def _best(
    attempt: Callable[..., tuple[np.ndarray, ...]], candidates: Sequence[object]
) -> Sequence[np.ndarray]:
    """`attempt` returns each block's error, then its results."""
    best = attempt(candidates[0])
    for other in map(attempt, candidates[1:]):
        best = tuple(np.where(other[0] < best[0], new, old) for new, old in zip(other, best, strict=True))
    return best[1:]


def nvfp4_scaled(b: np.ndarray, scales: np.ndarray, global_scale: np.float32 | None) -> np.ndarray:
    return b * np.minimum(F(1) / (E4M3[scales] * global_scale), FLT_MAX)


@np.errstate(all="ignore")
def nvfp4_search(x: np.ndarray, tensor_amax: float | None = None) -> Quantized:
    """Keeps the global scale of plain NVFP4. A block whose plain scale is 0 stays as it is."""
    b, plain = blocks_of(x, 16), quantize(x, NVFP4, amax=tensor_amax)
    first = plain.scales[..., None].astype(np.int32)

    def attempt(step: int) -> tuple[np.ndarray, ...]:
        scales = np.where(first == 0, 0, np.clip(first + step, 1, 126)).astype(np.uint8)
        scaled = nvfp4_scaled(b, scales, plain.global_scale)
        codes = encode(scaled, "e2m1")
        return _squared_error(scaled, _e2m1_values(codes), E4M3[scales]), codes, scales

    codes, scales = _best(attempt, NVFP4_STEPS)
    return Quantized(nibbles(rows_of(codes, x.shape[1])), scales[..., 0], plain.global_scale)


@np.errstate(all="ignore")
def int4_search(x: np.ndarray, group: int, symmetric: bool = True, dtype: str = "bf16") -> Affine:
    """Starts from int4. `group` is a power of two."""
    b = blocks_of(x, group)
    first = _int4_blocks(b, symmetric, dtype).scales

    def attempt(shrink: float) -> tuple[np.ndarray, ...]:
        codes, scale, zero = _int4_blocks(b, symmetric, dtype, shrink)
        return _squared_error(b / scale, (codes - zero).astype(F), scale / first), codes, scale, zero

    codes, scales, zero_points = _best(attempt, INT4_SHRINKS)
    return Affine(rows_of(codes, x.shape[1]), scales[..., 0], zero_points[..., 0])
