"""Runs the Python examples and benchmarks, and provides the models that they are run on."""

import functools
import importlib
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import pdlquant
from pdlquant.convert.files import locate

EXAMPLES, BENCHMARKS = Path(__file__).parents[2] / "examples", Path(__file__).parents[1] / "bench"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def example(name, *needs):
    """Imports an example, which spares each test the seconds that a new process spends importing torch."""
    for module in ("torch", *needs):
        pytest.importorskip(module)
    with mock.patch.object(sys, "path", [str(EXAMPLES), *sys.path]):
        return importlib.import_module(name)


def python(*arguments, **environment):
    """Runs a command as a user would, with the package that the tests use, and returns what it prints."""
    path = [str(Path(pdlquant.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path), **environment}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def on_two_ranks(*arguments):
    """The same under torchrun."""
    distributed = pytest.importorskip("torch.distributed")
    if not (distributed.is_available() and distributed.is_gloo_available()):
        pytest.skip("needs torch.distributed with gloo")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    ranks = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port]
    return python("-m", "torch.distributed.run", *ranks, *arguments, GLOO_SOCKET_IFNAME="lo")


def on_meta(argument):
    """The forms of any tensors, on which torch checks the arguments of a kernel that it cannot run here."""
    torch = sys.modules["torch"]
    if isinstance(argument, list):
        return [on_meta(each) for each in argument]
    if not isinstance(argument, torch.Tensor):
        return argument
    return torch.empty_strided(argument.shape, argument.stride(), dtype=argument.dtype, device="meta")


@functools.cache
def real_model():
    """The folder of a small real model. Without a network, HF_HUB_OFFLINE=1 makes the skip immediate."""
    pytest.importorskip("huggingface_hub")
    try:
        return locate(REAL_MODEL).folder
    except ValueError as error:
        pytest.skip(str(error).splitlines()[0])
