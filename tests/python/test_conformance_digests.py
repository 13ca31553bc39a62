"""The 4-bit and training options give the bytes of other libraries, as do their references."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

import reference
import reference_low_bit as low_bit
import reference_training as training
from conformance import BF16
from equalities import quantize
from pdlquant import Recipe

LINES = Path(__file__).with_name("further_digests.txt").read_text().splitlines()
CASES = [line.split() for line in LINES if line and not line.startswith("#")]
TYPES = {"bf16": BF16, "f16": np.float16, "f32": np.float32}


def stored_int4(codes, scales, zero_points, dtype):
    """As a checkpoint holds it."""
    packed = [] if zero_points is None else [low_bit.pack_int4(zero_points.T).T]
    return codes, [scales.astype(TYPES[dtype]), *packed]


def by_the_reference(x, dtype, words):
    """The codes, and the arrays that the second digest covers."""
    match words:
        case ["int4", block, *options]:
            symmetric = "asymmetric" not in options
            q = (low_bit.int4_search if "search" in options else low_bit.int4)(
                x, int(block[2:]), symmetric, dtype
            )
            return stored_int4(
                low_bit.pack_int4(q.codes), q.scales, None if symmetric else q.zero_points, dtype
            )
        case ["int8", "row", "asymmetric"]:
            q = low_bit.int8_asymmetric(x)
        case ["mxfp4", "even", *_]:
            q = low_bit.mxfp4_even(x)
        case ["nvfp4", "search"]:
            q = low_bit.nvfp4_search(x)
        case ["nvfp4", "hadamard", "transposed"]:
            q = reference.quantize(training.hadamard(x.T), low_bit.NVFP4)
        case [format, "stochastic", seed, offset]:
            q = getattr(training, f"{format}_stochastic")(x, int(seed, 0), int(offset, 0))
    return q[0], [array for array in q[1:] if array is not None]


def by_the_library(device, x, dtype, words):
    options = {"symmetric": "asymmetric" not in words, "scale_search": "search" in words}
    keywords = {}
    if words[0].startswith("int"):
        options["block"] = words[1]
    elif "even" in words:
        options["scale_rounding"] = "even"
    elif "hadamard" in words:
        options |= {"hadamard": True, "transposed": "only"}
    elif "stochastic" in words:
        options["rounding"] = "stochastic"
        keywords["seed"] = np.array([int(word, 0) for word in words[2:]], np.uint64).view(np.int64)
    q = quantize(device, x.astype(TYPES[dtype]), Recipe(words[0], **options), **keywords)
    q = q.transposed or q
    if words[0] == "int4":
        return stored_int4(q.codes, q.scales, q.zero_points, dtype)
    return q.codes, [array for array in (q.scales, q.zero_points, q.global_scale) if array is not None]


def digests(codes, rest):
    return [
        hashlib.sha256(b"".join(a.tobytes() for a in arrays)).hexdigest()[:16] for arrays in ([codes], rest)
    ]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join([*case[5:], *case[:2]]))
def test_the_library_and_the_reference_give_the_recorded_bytes(device, case):
    words = case[7:]
    dtype = next((word for word in words if word in TYPES), "bf16")
    x = low_bit.narrow(
        {"sample": reference.sample, "bell": training.bell}[case[5]](*map(int, case[:3])), dtype
    )
    assert digests(*by_the_library(device, x, dtype, words)) == case[3:5]
    assert digests(*by_the_reference(x, dtype, words)) == case[3:5]
