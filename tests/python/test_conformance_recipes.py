"""Every recipe gives the bytes of other libraries and of the reference, and no other recipe exists."""

import hashlib
import itertools
from pathlib import Path

import numpy as np
import pytest

import conformance
import pdlquant
import reference
import reference_buffers
from conformance import ARITHMETICS, BF16, KINDS, SHAPING, TYPES, Faults, label, upload
from reference import Options

DIGESTS = Path(__file__).with_name("peer_digests.txt").read_text().splitlines()
PEER_CASES = [line.split() for line in DIGESTS if not line.startswith("#")]


def peer_options(library, kind, first, *rest):
    if kind == "mx":
        formats = {"e4m3": "mxfp8", "e5m2": "mxfp8_e5m2", "e2m1": "mxfp4"}
        return Options(formats[first], "1x32", "te", rest[0], layout=rest[1] if rest[1:] else "row_major")
    rounding, format = "up" if "pow2" in rest else "none", {"e4m3": "fp8", "nvfp4": "nvfp4"}[kind]
    return Options(format, first, library, rounding, transposed="transposed" in rest)


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("case", PEER_CASES, ids=lambda case: "-".join(case[5:]))
def test_the_library_and_the_reference_give_the_bytes_of_other_libraries(device, case):
    x, options = reference.sample(*map(int, case[:3])), peer_options(*case[5:])
    names = ["transposed codes", "transposed scales"] if options.transposed else ["codes", "scales"]

    expected = reference_buffers.whole(reference_buffers.both(x, options), options)
    (result,) = conformance.quantize_group([upload(x.astype(BF16), device)], options)

    assert [digest(expected[name]) for name in names] == case[3:5]
    assert [digest(conformance.download(conformance.outputs(result)[name])) for name in names] == case[3:5]


def test_exactly_the_documented_pairings_are_accepted():
    def is_accepted(options):
        try:
            conformance.recipe(options)
        except ValueError:
            return False
        return True

    pairings = itertools.starmap(Options, itertools.product(*conformance.CHOICES))
    assert [
        str(options) for options in pairings if is_accepted(options) != conformance.is_valid(options)
    ] == []


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        (Options("fp8", "1x16"), "block: 1x128, 128x128, 1x64, row, tensor, 1x32"),
        (Options("mxfp4", "1x16", scale_rounding="up"), "block: 1x32"),
        (Options("nvfp4", "row"), "block: 1x16, 16x16"),
        (Options("fp8", "128x128", "vllm"), "block: 1x128, 1x64, row, tensor, 1x32"),
        (Options("int8", "tensor", "vllm"), "block: row"),
        (Options("fp8", "row", "deepgemm"), "block: 1x128, 128x128"),
        (Options("fp8_e5m2", "1x128", "deepgemm"), "format: fp8"),
        (Options("fp8", "1x128", scale_rounding="floor"), "scale_rounding: none, up"),
        (Options("mxfp8", "1x32"), "scale_rounding: up, floor"),
        (
            Options("fp8", "1x128", layout="packed_ue8m0"),
            "layout: row_major, row_major_4, col_major_4, col_major",
        ),
        (Options("nvfp4", "1x16", layout="col_major_4"), "layout: row_major, swizzled_128x4"),
        (Options("fp8", "row", transposed=True), "transposed: no"),
        (Options("fp8", "1x128", transposed=True, prologue="rmsnorm"), "transposed: no"),
    ],
    ids=lambda value: str(value) if isinstance(value, Options) else "refused",
)
def test_a_refused_pairing_says_what_is_allowed(options, allowed):
    with pytest.raises(pdlquant.Error, match=f"allows {allowed}$"):
        conformance.recipe(options)


def check(device, options, inputs, placements):
    """`inputs` are pairs of a description and an array."""
    tensors = [upload(x, device) for _, x in inputs]
    expected = [reference_buffers.both(x, options) for _, x in inputs]
    with Faults() as faults:
        for placed in placements:
            results = conformance.quantize_group(tensors, placed)
            for (kind, x), result, outputs in zip(inputs, results, expected, strict=True):
                faults.compare(label(x, kind, placed), result, reference_buffers.whole(outputs, placed))


@pytest.mark.parametrize("options", ARITHMETICS, ids=str)
def test_every_recipe_equals_the_reference(device, options):
    rng = conformance.seeded(options)
    inputs = [
        (kind, conformance.values(rng, conformance.random_shape(rng), dtype, kind, options.element))
        for dtype, kind in zip(np.repeat(rng.permutation(TYPES), 4), KINDS * 2, strict=True)
    ]
    check(device, options, inputs, conformance.placements(options))


@pytest.mark.parametrize("options", SHAPING, ids=str)
def test_long_rows_and_long_columns_equal_the_reference(device, options):
    rng = conformance.seeded(options)
    shapes = [(1, 1), (2, 17), (5, 1368), (3, 2880), (3, 7168), (2, 28672), (1, 70001)]
    shapes += [(1031, 24), (300, 640)]
    inputs = [
        ("ordinary", conformance.values(rng, shape, dtype, "ordinary"))
        for shape, dtype in zip(shapes, itertools.cycle(rng.permutation(TYPES)))
    ]
    check(device, options, inputs, conformance.placements(options, [options.block != "row"])[-1:])
