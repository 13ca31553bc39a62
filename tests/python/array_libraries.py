"""Moves test data in and out of each array library, and compares results across them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest


class Library(NamedTuple):
    name: str
    array_type: type
    put: Callable  # a copy of a NumPy array


def load(name):
    """The library of a name such as "torch-cuda", or a skip."""
    package, _, device = name.partition("-")
    module = pytest.importorskip(package)
    if package == "torch":
        if device == "cuda" and not module.cuda.is_available():
            pytest.skip("needs torch with CUDA")
        return Library(name, module.Tensor, lambda x: module.tensor(np.array(x), device=device))
    if package == "jax":
        try:
            target = module.devices(device)[0]
        except RuntimeError as error:
            pytest.skip(f"needs JAX with {device}: {error}")
        return Library(name, module.Array, lambda x: module.device_put(np.array(x), target))
    return Library(name, module.ndarray, module.array)


def get(array):
    """Any library's array in NumPy, with narrow floats as uint8."""
    package = type(array).__module__.partition(".")[0]
    if package == "torch":
        import torch

        narrow = array.is_floating_point() and array.element_size() == 1
        return (array.view(torch.uint8) if narrow else array).detach().cpu().numpy()
    return array.get() if package == "cupy" else np.asarray(array)


def assert_equal(got, want, what=""):
    np.testing.assert_array_equal(get(got), get(want), what, strict=True)


def assert_same(got, want):
    """Two results hold the same arrays."""
    assert got.shape == want.shape
    for name in ("codes", "scales", "global_scale", "zero_points", "transposed"):
        a, b = getattr(got, name), getattr(want, name)
        assert (a is None) == (b is None), name
        if name == "transposed" and a is not None:
            assert_same(a, b)
        elif a is not None:
            assert_equal(a, b, f"{name} of {got.recipe}")


def values(*shape, seed=0):
    """float32 that is exact in bfloat16 and float16, with magnitudes that differ from block to block."""
    generator = np.random.default_rng(seed)
    exponents = generator.integers(-3, 4, (*shape[:-1], -(-shape[-1] // 32))).repeat(32, -1)[..., : shape[-1]]
    return (generator.integers(-127, 128, shape) * 2.0 ** (exponents - 6)).astype(np.float32)


def ints(*entries):
    return np.array(entries, np.int32)
