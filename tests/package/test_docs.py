"""Runs every C, C++, Rust and Python block of the manual; all but Python against the installed library.

A C, C++ or Rust block stands alone, and becomes the body of `main` unless it has one. The Python blocks of a
page run in order in one namespace. A comment right above a block may give a mode, then lines to put first:

    <!-- test: run       `run`, `compile` (only), or `gpu` (compile, and run where there is a GPU)
    int hidden = 0;
    -->
"""

import ctypes
import re
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from toolchain import LIBRARY, ROOT, attempt, configured, missing, nvcc, run, tool

PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(
    r"(?:^ *<!-- test: (?P<mode>\w+)(?P<hidden>(?:(?!-->).)*)-->\s*)?"
    r"^ *```(?P<language>\S*)\n(?P<code>.*?)^ *```$",
    re.M | re.S,
)
GIVEN_HEADERS = ["pdlquant/pdlquant.h", "stdint.h", "stdio.h", "stdlib.h", "string.h"]
OPTIONAL_MODULES = r"No module named '(torch|cupy|jax|ml_dtypes|safetensors|transformers|triton)'"


def has_gpu():
    count = ctypes.c_int32()
    assert ctypes.CDLL(str(LIBRARY)).pdlq_device_count(ctypes.byref(count)) == 0
    return count.value > 0


@dataclass
class Block:
    name: str
    language: str
    mode: str
    code: str

    @property
    def runs(self):
        return {"run": True, "compile": False, "gpu": has_gpu()}[self.mode]


def blocks_of(page, *languages):
    text = page.read_text()
    for match in FENCE.finditer(text):
        if match["language"] in languages:
            line = text.count("\n", 0, match.start("code"))
            code = textwrap.dedent(match["hidden"] or "").strip() + "\n" + textwrap.dedent(match["code"])
            yield Block(f"{page.name}:{line}", match["language"], match["mode"] or "run", code)


def each_block(*languages):
    blocks = [block for page in PAGES for block in blocks_of(page, *languages)]
    return pytest.mark.parametrize("block", blocks, ids=[block.name for block in blocks])


def finish(block, program, lib_dir):
    if block.runs:
        run(program, cwd=program.parent, LD_LIBRARY_PATH=lib_dir)
    elif block.mode == "gpu":
        pytest.skip("compiled; running it needs a GPU")


@each_block("c", "cpp")
def test_c_or_cpp_block_works(block, prefix, lib_dir, tmp_path):
    code, include = block.code, re.compile(r"^#include.*\n", re.M)
    if "int main" not in code:
        headers = [f"#include <{name}>\n" for name in GIVEN_HEADERS] + include.findall(code)
        code = f"{''.join(headers)}int main(void) {{\n{include.sub('', code)}}}\n"
    source = tmp_path / f"block.{block.language}"
    source.write_text(code)

    flags = [f"-I{prefix / 'include'}", f"-L{lib_dir}", "-lpdlquant", "-lm"]
    if re.search(r"#include <cu(da|blas)", code):
        toolkit = Path(nvcc()).resolve().parents[1]
        flags += ["-isystem", toolkit / "include", f"-L{toolkit / 'lib64'}", "-lcudart_static"]
    compiler, standard = {"c": ("C", "c99"), "cpp": ("CXX", "c++20")}[block.language]
    output = ["-c"] if block.mode == "compile" else ["-o", "block"]
    strict = [f"-std={standard}", "-Werror", "-Wformat"]
    run(configured(f"CMAKE_{compiler}_COMPILER"), *strict, source, *flags, *output, cwd=tmp_path)
    finish(block, tmp_path / "block", lib_dir)


@each_block("rust")
def test_rust_block_works(block, crate, lib_dir, tmp_path):
    code = block.code
    if "fn main" not in code:
        code = f"fn main() -> Result<(), Box<dyn std::error::Error>> {{\n{code}Ok(())\n}}\n"
    (crate / "examples/block.rs").write_text(code)
    try:
        command = ("build", "--offline", "--example=block", f"--target-dir={crate / 'target'}")
        run(tool("cargo"), *command, cwd=crate, PDLQ_LIB_DIR=lib_dir)
    finally:
        (crate / "examples/block.rs").unlink()
    finish(block, crate / "target/debug/examples/block", lib_dir)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(blocks_of(page, "python"))], ids=lambda p: p.name
)
def test_python_blocks_of_a_page_work(page, tmp_path):
    blocks = list(blocks_of(page, "python"))
    for block in blocks:
        compile(block.code, block.name, "exec")
    (tmp_path / "page.py").write_text("".join(block.code for block in blocks if block.runs))
    variables = {"PYTHONPATH": ROOT / "bindings/python", "PDLQ_LIBRARY": LIBRARY}
    result = attempt(sys.executable, "page.py", cwd=tmp_path, **variables)
    if absent := re.search(OPTIONAL_MODULES, result.stderr):
        missing(absent[1])
    assert result.returncode == 0, result.stderr
    if left := [block.name for block in blocks if block.mode == "gpu" and not block.runs]:
        pytest.skip(f"the other blocks passed, but {', '.join(left)} needs a GPU")


def test_readme_shows_c_and_python():
    assert {block.language for block in blocks_of(ROOT / "README.md", "c", "python")} == {"c", "python"}
