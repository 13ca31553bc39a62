"""What `.ci/release` leaves in dist/ installs far from the checkout, and does the main job there."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from toolchain import ROOT, VERSION, run, tool

NAME = f"pdlquant-{VERSION}"
WHEEL = ROOT / f"dist/{NAME}-cp310-abi3-manylinux_2_28_x86_64.whl"
C_PACKAGE = ROOT / f"dist/{NAME}-linux-x86_64.tar.gz"
TOOLS = Path(os.environ.get("PDLQ_CI_TOOLS", Path.home() / ".cache/pdlquant-ci")) / "release"
OLD_GLIBC = TOOLS / "x86_64-conda-linux-gnu/sysroot/lib64"
ON_OLD_GLIBC = (OLD_GLIBC / "ld-2.28.so", "--library-path")

MAIN_JOB = """
import numpy as np, pdlquant
results = pdlquant.quantize_group([np.float32([[896, -2]]), np.float32([[-7]])], pdlquant.Recipe("fp8"))
print(pdlquant.__version__, *(result.codes.tobytes().hex() for result in results))
try:
    pdlquant.Recipe("nvfp4", block="row")
except pdlquant.Error as error:
    print(error)
"""


def installed(package, folder, **variables):
    """The interpreter of a new environment, of the least Python that the package serves."""
    run(TOOLS / "bin/python", "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-cache-dir", package, **variables)
    return folder / "bin/python"


def assert_does_the_main_job(*python, cwd):
    codes, refusal = run(*python, "-c", MAIN_JOB, cwd=cwd).splitlines()
    assert codes == f"{VERSION} 7eb8 fe"
    assert "nvfp4" in refusal


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    shutil.unpack_archive(WHEEL, folder, "zip")
    shutil.unpack_archive(C_PACKAGE, folder, filter="data")
    return folder


@pytest.fixture
def library(unpacked):
    return unpacked / "pdlquant/libpdlquant.so"


def test_wheel_is_under_25_mb():
    assert WHEEL.stat().st_size < 25_000_000


def test_binaries_are_stripped_and_search_no_folder_of_the_builder(unpacked):
    binaries = list(unpacked.rglob("*.so"))

    assert len(binaries) == 3
    for binary in binaries:
        headers = run(tool("readelf"), "--dynamic", "--sections", "--wide", binary)
        assert re.findall(r"RPATH|RUNPATH|\.symtab|\.debug_info", headers) == [], binary


def test_wheel_holds_every_release_architecture(library):
    held = re.findall(r"sm_\d+\.[a-z]+", run(tool("cuobjdump"), "--list-elf", "--list-ptx", library))
    assert set(held) == {*(f"sm_{number}.cubin" for number in (80, 89, 90, 100, 120)), "sm_90.ptx"}


def test_machine_code_of_every_architecture_keeps_the_rules(library):
    run(sys.executable, ROOT / "tests/sass/check_sass.py", library)


def test_wheel_does_the_main_job_on_glibc_2_28(tmp_path):
    python = installed(WHEEL, tmp_path)
    assert_does_the_main_job(*ON_OLD_GLIBC, f"{OLD_GLIBC}:{TOOLS / 'lib'}", python, cwd=tmp_path)


def test_sdist_does_the_main_job(tmp_path):
    """Without CUDA, for time: the wheel was made of this sdist."""
    python = installed(ROOT / f"dist/{NAME}.tar.gz", tmp_path, PDLQ_CUDA="OFF")
    assert_does_the_main_job(python, cwd=tmp_path)


def test_c_package_does_the_main_job_on_glibc_2_28(unpacked, tmp_path):
    lib_dir = unpacked / f"{NAME}-linux-x86_64/lib"
    flags = run(tool("pkg-config"), "--cflags", "--libs", "pdlquant", PKG_CONFIG_PATH=lib_dir / "pkgconfig")
    run(
        TOOLS / "bin/x86_64-conda-linux-gnu-gcc", ROOT / "examples/quickstart.c", *flags.split(), cwd=tmp_path
    )

    output = run(*ON_OLD_GLIBC, f"{OLD_GLIBC}:{lib_dir}:{TOOLS / 'lib'}", tmp_path / "a.out")

    assert output == run(tmp_path / "a.out", LD_LIBRARY_PATH=lib_dir) != ""
