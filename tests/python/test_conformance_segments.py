"""Each segment gets the bytes it would get alone, in their documented place, and dead rows get none."""

from typing import NamedTuple

import numpy as np
import pytest

import conformance
import pdlquant
import reference
import reference_buffers
from conformance import ARITHMETICS, PROPAGATING, SHAPING, TYPES, Faults, upload
from reference import F


class Split(NamedTuple):
    """A tensor with NaN in its dead rows. `field` is "offsets" or "counts"."""

    field: str
    x: np.ndarray
    sizes: np.ndarray
    live: list  # each segment's index into x

    def segments(self):
        return [self.x[index] for index in self.live]

    def buffers(self, parts, options):
        if self.field == "offsets":
            return reference_buffers.by_offsets(parts, options, len(self.x))
        return reference_buffers.by_counts(parts, options, self.x.shape[1:])

    def __str__(self):
        return conformance.label(self.x, self.field, self.sizes.tolist())


def split_of(rng, field, lengths, spare_rows, kind="ordinary"):
    cols, dtype = int(rng.choice([33, 128, 144, 200])), TYPES[rng.integers(3)]
    if field == "offsets":
        sizes, shape = np.cumsum(lengths), (sum(lengths) + spare_rows, cols)
        live = [slice(end - length, end) for end, length in zip(sizes, lengths, strict=True)]
    else:
        sizes, shape = np.array(lengths), (len(lengths), max(lengths) + spare_rows, cols)
        live = [(slab, slice(length)) for slab, length in enumerate(lengths)]
    x = np.full(shape, np.nan, dtype)
    for index, length in zip(live, lengths, strict=True):
        if length:
            x[index] = conformance.values(rng, (length, cols), dtype, kind)
    return Split(field, x, sizes.astype(np.int32), live)


def random_splits(rng, field):
    """With dead rows and without; with empty segments, short ones, and ones past a tile of 128 rows."""
    mixed = [0, 1, int(rng.integers(2, 40)), int(rng.choice([16, 128])), int(rng.integers(129, 160)), 0]
    return [
        split_of(rng, field, rng.permutation(mixed).tolist(), int(rng.integers(1, 140))),
        split_of(rng, field, [*rng.integers(0, 40, 3).tolist(), 41], 0, "nonfinite"),
        split_of(rng, field, [0, 0], 5),
    ]


def check(device, splits, parts, placements, **keywords):
    tensors = [upload(split.x, device) for split in splits]
    keywords[splits[0].field] = [upload(split.sizes, device) for split in splits]
    with Faults() as faults:
        for placed in placements:
            results = conformance.quantize_group(tensors, placed, **keywords)
            for split, own, result in zip(splits, parts, results, strict=True):
                faults.compare(
                    f"{split} {placed}", result, split.buffers(own, placed), split.field == "offsets"
                )


def alone(split, options):
    return [reference_buffers.both(x, options) for x in split.segments()]


@pytest.fixture(params=["offsets", "counts"])
def field(request):
    return request.param


@pytest.mark.parametrize("options", ARITHMETICS, ids=str)
def test_each_segment_equals_itself_quantized_alone(device, field, options):
    rng = conformance.seeded(options, field)
    splits, placements = random_splits(rng, field), conformance.placements(options)
    if options not in SHAPING:
        placements = [placements[rng.integers(len(placements))]]
    check(device, splits, [alone(split, options) for split in splits], placements)


@pytest.mark.parametrize("source", ["scale", "amax", "share"])
@pytest.mark.parametrize(
    "options", [o for o in PROPAGATING if o.has_whole_tensor_scale and o.scale_rounding == "none"], ids=str
)
def test_whole_tensor_scales_go_segment_by_segment(device, field, options, source):
    rng = conformance.seeded(options, field, source)
    splits = [split_of(rng, field, [130, 0, 7, 0], 3), split_of(rng, field, [2, 33, 16, 0], 0)]
    if source == "share":
        joint = [
            reference.joint_amax(pair) for pair in zip(*(split.segments() for split in splits), strict=True)
        ]
        name, given, keywords = "amax", [joint, joint], {"share": [1, 1]}
    else:
        name, given = source, rng.uniform(0.01, 2, (2, 4)).astype(F)
        keywords = {source: [upload(floats, device) for floats in given]}
    parts = [
        [
            reference_buffers.both(x, options, **{name: v})
            for x, v in zip(split.segments(), floats, strict=True)
        ]
        for split, floats in zip(splits, given, strict=True)
    ]
    amaxes = [upload(np.full(4, 1e30, F), device) for _ in splits]

    check(device, splits, parts, conformance.placements(options, [False, True]), amax_out=amaxes, **keywords)

    with Faults() as faults:
        for split, amax in zip(splits, amaxes, strict=True):
            faults.compare_array(
                f"{split}, amax", amax, F([reference.joint_amax([x]) for x in split.segments()])
            )


@pytest.mark.parametrize("options", SHAPING, ids=str)
def test_dequantizing_writes_the_live_rows_alone(device, field, options):
    split = random_splits(conformance.seeded(options, field), field)[0]
    before = np.full(split.x.shape, 0.123, F)
    expected = before.copy()
    for index, x in zip(split.live, split.segments(), strict=True):
        if len(x):
            expected[index] = reference.dequantize(reference.quantize(x, options), options, x.shape[1])
    x, sizes = upload(split.x, device), {field: [upload(split.sizes, device)]}

    with Faults() as faults:
        for placed in conformance.placements(options, [False]):
            (result,) = conformance.quantize_group([x], placed, **sizes)
            values = pdlquant.dequantize(result, out=upload(before, device))
            faults.compare_array(f"{split} {placed}", values, expected)
