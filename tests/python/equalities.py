"""For options that are defined by an equality with other calls: NumPy in, NumPy out, on either device."""

import dataclasses

import numpy as np

import pdlquant
from array_libraries import get
from conformance import BF16, upload

SCHEDULES = ["auto", "serial", "chain", "fused"]
FIELDS = ("codes", "scales", "global_scale", "zero_points", "offsets", "counts")


def fetch(array):
    """As `get`, with bfloat16 too."""
    if str(array.dtype) == "torch.bfloat16":
        return array.float().cpu().numpy().astype(BF16)
    return get(array)


def on_host(result):
    arrays = {name: get(array) for name in FIELDS if (array := getattr(result, name)) is not None}
    return dataclasses.replace(result, transposed=result.transposed and on_host(result.transposed), **arrays)


def uploaded(device, keywords):
    return {name: upload(v, device) if isinstance(v, np.ndarray) else v for name, v in keywords.items()}


def quantize(device, x, recipe, **keywords):
    return on_host(pdlquant.quantize(upload(x, device), recipe, check=True, **uploaded(device, keywords)))


def assert_same_bits(got, want, what=""):
    got, want = (np.ascontiguousarray(fetch(np.asarray(a) if np.isscalar(a) else a)) for a in (got, want))
    np.testing.assert_array_equal(
        got.view(f"u{got.itemsize}"), want.view(f"u{want.itemsize}"), what, strict=True
    )


def assert_same_bytes(got, want):
    """Two results without dead rows, of whatever recipes, hold the same arrays."""
    assert got.shape == want.shape
    for name in FIELDS[:4]:
        a, b = getattr(got, name), getattr(want, name)
        assert (a is None) == (b is None), name
        if a is not None:
            assert_same_bits(a, b, f"{name} of {got.recipe}")
    assert (got.transposed is None) == (want.transposed is None)
    if got.transposed is not None:
        assert_same_bytes(got.transposed, want.transposed)


def name_of(recipe):
    """For a test's id."""
    plain = pdlquant.Recipe(recipe.format)
    changed = {name: v for name, v in dataclasses.asdict(recipe).items() if v != getattr(plain, name)}
    return "-".join(
        [recipe.format, *(v if isinstance(v, str) else f"{name}={v}" for name, v in changed.items())]
    )
