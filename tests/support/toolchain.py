"""The build under test, and the programs that the ABI, package and machine-code tests run."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("PDLQ_BUILD_DIR", ROOT / "build/default"))
LIBRARY = Path(os.environ.get("PDLQ_LIBRARY", BUILD / "src/libpdlquant.so"))
VERSION = (ROOT / "VERSION").read_text().strip()


@cache
def configured(variable):
    """A variable of the build's CMake cache, or None."""
    match = re.search(rf"^{variable}:\w+=(.+)$", (BUILD / "CMakeCache.txt").read_text(), re.M)
    return match[1] if match and not match[1].endswith("NOTFOUND") else None


def missing(what):
    """Skips the test. CI installs everything and sets PDLQ_REQUIRE_TOOLS, so there it fails."""
    (pytest.fail if os.environ.get("PDLQ_REQUIRE_TOOLS") else pytest.skip)(f"needs {what}")


def tool(name):
    return shutil.which(name) or missing(name)


def nvcc():
    compiler = configured("CMAKE_CUDA_COMPILER")
    with_cuda = compiler and configured("PDLQ_CUDA").upper() not in ("OFF", "FALSE", "NO", "0")
    return compiler if with_cuda else missing("a build with the CUDA backend")


def attempt(*command, cwd=None, **variables):
    """Runs a command that cannot find the library or the checkout, except through `variables`."""
    hidden = ("PDLQ_LIBRARY", "PDLQ_LIB_DIR", "PYTHONPATH", "PKG_CONFIG_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment |= {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        [str(word) for word in command], cwd=cwd, env=environment, capture_output=True, text=True
    )


def run(*command, **options):
    """The output of a command that must succeed."""
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{' '.join(result.args)}\n{result.stdout}{result.stderr}"
    return result.stdout
