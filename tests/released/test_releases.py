"""Programs written against each release still run, and what it stored still decodes.

Each folder here is one release, and never changes. A new release adds a folder with its own headers, programs
for what it added, and the files that its `stored.py write` and `torch_program.py write` make.
"""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

from toolchain import LIBRARY, ROOT, missing, run, tool

HERE = Path(__file__).parent
# The tests find these by pattern, so they would pass over a release that lacks one.
PROGRAMS = ("program.c", "program.cpp", "program.rs", "program.py", "stored.py", "torch_program.py")
HEADERS = ("include/pdlquant/pdlquant.h", "include/pdlquant/pdlquant.hpp")


def each(name):
    files = sorted(HERE.glob(f"*/{name}"))
    assert files
    return pytest.mark.parametrize("program", files, ids=[file.parent.name for file in files])


def run_python(program):
    variables = {"PYTHONPATH": ROOT / "bindings/python", "PDLQ_LIBRARY": LIBRARY}
    assert run(sys.executable, program, **variables).endswith("passed\n")


def test_each_release_has_every_program_and_header():
    releases = [folder for folder in HERE.iterdir() if folder.is_dir() and folder.name != "__pycache__"]
    expected = [release / name for release in releases for name in (*PROGRAMS, *HEADERS)]
    assert [file for file in expected if not file.is_file()] == []


@each("program.py")
def test_python_program_runs(program):
    run_python(program)


@each("stored.py")
def test_stored_results_decode_and_are_made_again(program):
    run_python(program)


@each("torch_program.py")
def test_torch_schemas_program_and_saved_results_hold(program):
    if not importlib.util.find_spec("torch"):
        missing("torch")
    run_python(program)


@each("program.rs")
def test_rust_program_builds_and_runs(program, tmp_path):
    (tmp_path / "src").mkdir()
    shutil.copy(program, tmp_path / "src/main.rs")
    (tmp_path / "Cargo.toml").write_text(
        'package = { name = "user", edition = "2021" }\n'
        f'dependencies.pdlquant.path = "{ROOT / "bindings/rust"}"\n'
    )
    folders = {"PDLQ_LIB_DIR": LIBRARY.parent, "LD_LIBRARY_PATH": LIBRARY.parent}
    assert run(tool("cargo"), "run", "--offline", cwd=tmp_path, **folders) == "passed\n"
