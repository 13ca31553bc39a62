"""Every byte of every output buffer, for a whole tensor and for segments, on top of reference.py."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import reference
from reference import Options, Quantized

# What a buffer holds before the call, and so wherever the call must not write.
UNTOUCHED = 0xFF

Buffers = dict[str, np.ndarray]
Both = tuple[Quantized, Quantized]


def both(x: np.ndarray, options: Options, **given: np.float32) -> Both:
    """The plain and the transposed output. An empty segment has only its whole-tensor scale."""
    if len(x):
        return reference.quantize(x, options, **given), reference.quantize(x.T, options, **given)
    plain, turned = both(np.zeros((1, x.shape[1])), options, **given)
    scales = None if options.block == "tensor" else 0
    return (
        Quantized(plain.codes[:0], plain.scales[:scales], plain.global_scale),
        Quantized(turned.codes[:, :0], turned.scales[:, :scales], turned.global_scale),
    )


def _untouched(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.full((*shape[:-1], shape[-1] * dtype.itemsize), UNTOUCHED, np.uint8).view(dtype)


def _corner(live: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    whole = _untouched(shape, live.dtype)
    whole[: live.shape[0], : live.shape[1]] = live
    return whole


def _lay_out_corner(live: np.ndarray, shape: tuple[int, ...], layout: str) -> np.ndarray:
    """A scale matrix with only a corner live. Padding is written beside live scales, and in live tiles."""
    padded = [n + after for n, (_, after) in zip(shape, reference.padding(shape, layout), strict=True)]
    zeros = [
        pad if layout == "swizzled_128x4" or live.shape[axis] == shape[axis] else (0, 0)
        for axis, pad in enumerate(reference.padding(live.shape, layout))
    ]
    return reference.lay_out(_corner(np.pad(live, zeros), tuple(padded)), layout)


def _buffers(parts: list[Both], options: Options, place: Callable[[list[Quantized], int], tuple]) -> Buffers:
    """`place` takes each segment's plain (0) or transposed (1) output, and gives the codes and scales."""
    buffers = {}
    if options.transposed != "only":
        buffers["codes"], buffers["scales"] = place([part[0] for part in parts], 0)
    if options.transposed:
        buffers["transposed codes"], buffers["transposed scales"] = place([part[1] for part in parts], 1)
    if options.format == "nvfp4":
        buffers["global_scale"] = np.array([part[0].global_scale for part in parts], np.float32)
    return buffers


def whole(outputs: Both, options: Options) -> Buffers:
    """A tensor without segments."""
    return _buffers(
        [outputs], options, lambda q, _: (q[0].codes, reference.lay_out(q[0].scales, options.layout))
    )


def by_offsets(parts: list[Both], options: Options, rows: int) -> Buffers:
    """Segments of a tensor of `rows` rows. Past the bytes returned, a buffer is untouched."""

    def place(outputs: list[Quantized], transposed: int) -> tuple:
        codes = np.concatenate([q.codes.ravel() for q in outputs])
        if transposed or options.block in ("128x128", "tensor") or options.layout == "swizzled_128x4":
            blocks = [reference.lay_out(q.scales, options.layout) for q in outputs if q.scales.size]
            return codes, np.concatenate(blocks) if blocks else np.zeros(0, np.uint8)
        live = np.concatenate([q.scales for q in outputs])
        return codes, _lay_out_corner(live, (rows, live.shape[1]), options.layout)

    return _buffers(parts, options, place)


def by_counts(parts: list[Both], options: Options, slab_shape: tuple[int, ...]) -> Buffers:
    """Segments at the start of equal slabs."""
    full = both(np.zeros(slab_shape), options)

    def place(outputs: list[Quantized], transposed: int) -> tuple:
        slab = full[transposed]
        return (
            np.stack([_corner(q.codes, slab.codes.shape) for q in outputs]),
            np.stack([_lay_out_corner(q.scales, slab.scales.shape, options.layout) for q in outputs]),
        )

    return _buffers(parts, options, place)
