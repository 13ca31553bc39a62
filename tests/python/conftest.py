"""Fixtures for every Python test. A test that needs a GPU is marked `gpu`, and skips where there is none."""

import gc
import importlib
import importlib.util
import os

import pytest

# JAX would otherwise take three quarters of the card from torch and CuPy.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Inductor would compile and load a probe for each instruction set, which takes longer than all its kernels.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")


def pytest_configure():
    """CI installs these, so there a missing one must fail rather than skip its tests."""
    if os.environ.get("PDLQ_REQUIRE_TOOLS"):
        for name in (
            "accelerate",
            "compressed_tensors",
            "ml_dtypes",
            "safetensors",
            "torch",
            "tqdm",
            "transformers",
        ):
            if importlib.util.find_spec(name) is None:
                raise pytest.UsageError(f"PDLQ_REQUIRE_TOOLS is set, but {name} is not installed")


def pytest_collection_finish():
    """Spares each later garbage collection the million objects that importing torch leaves."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and importlib.import_module("pdlquant").device_count() == 0:
        pytest.skip("needs a GPU, and a library built with CUDA")


@pytest.fixture
def torch(request):
    """The torch module. For a GPU test, one that was built with CUDA."""
    module = pytest.importorskip("torch")
    if request.node.get_closest_marker("gpu") and not module.cuda.is_available():
        pytest.skip("needs torch with CUDA")
    return module


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test once on the CPU and once on the GPU, where arrays come from torch."""
    if request.param == "cuda":
        request.getfixturevalue("torch")
    return request.param


def _on_gpu(name):
    return pytest.param(name, marks=pytest.mark.gpu)


@pytest.fixture(params=["numpy", "torch-cpu", _on_gpu("torch-cuda"), _on_gpu("cupy-cuda")])
def library(request):
    """Each array library that has views and writes in place, on each of its devices."""
    return importlib.import_module("array_libraries").load(request.param)
