"""Kernel entries, launches and PDL stay in one file, so that a kernel can be tuned without touching them."""

import re
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "src"
LAUNCH_FILE = "cuda/launch.cuh"

COMMENT_OR_STRING = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.S)
LAUNCH_CODE = re.compile(
    r"__global__|<<<|\bcu(da)?Launch(Cooperative)?Kernel|cudaGridDependencySynchronize|griddepcontrol"
    r"|cudaTriggerProgrammaticLaunchCompletion|[pP]rogrammaticStreamSerialization|ATTRIBUTE_PROGRAMMATIC"
)


def files_with_launch_code(root):
    def code(path):
        # Strings stay, since inline PTX is one.
        return COMMENT_OR_STRING.sub(lambda match: match[1] or " ", path.read_text())

    files = (path for path in root.rglob("*") if path.is_file())
    return sorted(path.relative_to(root).as_posix() for path in files if LAUNCH_CODE.search(code(path)))


def test_launch_code_is_in_one_file():
    assert files_with_launch_code(SOURCES) == [LAUNCH_FILE]


def test_that_file_has_one_kernel_entry():
    assert COMMENT_OR_STRING.sub("", (SOURCES / LAUNCH_FILE).read_text()).count("__global__") == 1


@pytest.mark.parametrize(
    "line",
    [
        "__global__ void kernel() {}",
        "kernel<<<1, 1>>>();",
        "cudaLaunchKernelEx(&config, kernel);",
        "cudaGridDependencySynchronize();",
        'puts("http://"); cudaTriggerProgrammaticLaunchCompletion();',
        'asm volatile("griddepcontrol.wait;");',
        "attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;",
    ],
)
def test_planted_line_is_found_unless_it_is_a_comment(tmp_path, line):
    (tmp_path / "stray.cuh").write_text(line)
    (tmp_path / "prose.h").write_text(f"// {line}\n/* {line}\n*/")
    assert files_with_launch_code(tmp_path) == ["stray.cuh"]
