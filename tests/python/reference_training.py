"""Stochastic rounding and the Hadamard transform, by the rules of reference.py.

TransformerEngine's noise follows thread numbers, so no other launch shape can repeat its bytes. The generator
and the rounding below are the same as its; the map from value to noise is ours.
"""

from __future__ import annotations

import numpy as np

from reference import LARGEST, MAGNITUDES, F, Options, Quantized, quantize
from reference_low_bit import NVFP4, blocks_of, narrow, nibbles, nvfp4_scaled, rows_of


def philox(seed: int, offset: int, subsequence: np.ndarray) -> np.ndarray:
    """Philox4x32-10, as [..., 4] words. Equals torch's engine; `offset` counts calls, not words."""
    low, subsequence = np.uint64(0xFFFFFFFF), np.asarray(subsequence, np.uint64)
    c = np.broadcast_arrays(
        np.uint64(offset) & low, np.uint64(offset >> 32), subsequence & low, subsequence >> 32
    )
    for i in range(10):
        key0, key1 = (np.uint64(k % 2**32) for k in (seed + i * 0x9E3779B9, (seed >> 32) + i * 0xBB67AE85))
        p, q = c[0] * np.uint64(0xD2511F53), c[2] * np.uint64(0xCD9E8D57)
        c = q >> 32 ^ c[1] ^ key0, q & low, p >> 32 ^ c[3] ^ key1, p & low
    return np.stack(c, -1).astype("<u4")


def noise(seed: int, offset: int, rows: int, cols: int) -> np.ndarray:
    """A byte for each value of an output: byte col % 16 of subsequence row * 2**32 + col // 16.

    It depends on no shape, stride, group or schedule. Give each output of each step an offset of its own.
    """
    row, block = np.indices((rows, -(-cols // 16)), dtype=np.uint64)
    return rows_of(philox(seed, offset, row << 32 | block).view(np.uint8), cols)


def encode_stochastic(values: np.ndarray, element: str, noise_bytes: np.ndarray) -> np.ndarray:
    """Adds noise / 256 of a step to the size and truncates. For e2m1, equals TransformerEngine's rounding.

    Exact values never move. The mean lies under the value by less than 1/256 of a step. Not for NaN.
    """
    table = MAGNITUDES[element].astype(F)
    size = np.minimum(np.abs(values), LARGEST[element])
    step = np.append(np.diff(table), F(0))[np.searchsorted(table, size, "right") - 1]
    code = np.searchsorted(table, size + noise_bytes.astype(F) / F(256) * step, "right") - 1
    return (code | np.signbit(values) * (8 if element == "e2m1" else 128)).astype(np.uint8)


@np.errstate(all="ignore")
def nvfp4_stochastic(x: np.ndarray, seed: int, offset: int) -> Quantized:
    """Only `encode` changes, here as in every other format: the scales are those of rounding to nearest."""
    plain = quantize(x, NVFP4)
    scaled = rows_of(nvfp4_scaled(blocks_of(x, 16), plain.scales[..., None], plain.global_scale), x.shape[1])
    return plain._replace(codes=nibbles(encode_stochastic(scaled, "e2m1", noise(seed, offset, *x.shape))))


def mxfp8_stochastic(x: np.ndarray, seed: int, offset: int) -> Quantized:
    """Rounding "up" never clips. NVFP4's scales do, in half of all blocks, and no noise removes that bias."""
    plain = quantize(x, Options("mxfp8", "1x32", scale_rounding="up"))
    scaled = rows_of(
        blocks_of(x, 32) * np.ldexp(F(1), 127 - plain.scales[..., None].astype(np.int32)), x.shape[1]
    )
    return plain._replace(codes=encode_stochastic(scaled, "e4m3", noise(seed, offset, *x.shape)))


def hadamard(x: np.ndarray, sign_mask: int = 0xD7E8) -> np.ndarray:
    """Each 16 values of a row, negated by the mask's bits, times Sylvester's matrix over 4, as bfloat16.

    The default mask is TransformerEngine's. It sums in a matrix product, in no stated order, so the two are
    equal wherever float32 holds the sums exactly.
    """
    index = np.arange(16)
    v = np.asarray(x, F).reshape(-1, 16) * np.where(sign_mask >> index & 1, F(-0.25), F(0.25))
    for stride in (1, 2, 4, 8):
        v = v[:, index ^ stride] + np.where(index & stride, -v, v)
    return narrow(v + F(0), "bf16").reshape(x.shape)


def bell(seed: int, rows: int, cols: int) -> np.ndarray:
    """Input like a trained weight, exact in bfloat16: sums of four bytes, times a size for each row."""
    sums = noise(seed, 0, rows, cols * 4).reshape(rows, cols, 4).sum(-1, dtype=np.int32) - 510
    return narrow((sums * (8 + np.arange(rows)[:, None] * 5 % 24)).astype(F) * F(2**-17), "bf16")
