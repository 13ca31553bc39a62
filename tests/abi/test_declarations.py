"""The header, its released copies, ctypes and Rust agree on every constant, size, offset and signature."""

import importlib.util
import sys
from pathlib import Path

import pytest

from declarations import of_ctypes, of_header, of_rust
from toolchain import ROOT, VERSION, configured, missing, run

HEADER = ROOT / "include/pdlquant/pdlquant.h"
RELEASED = sorted(ROOT.glob("tests/released/*/include/pdlquant/pdlquant.h"))


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return of_header(HEADER, tmp_path_factory.mktemp("today"))


def broken_promises(old, new):
    """The facts of `old` that `new` drops or changes. Only a struct's size may change, by growing."""

    def kept(name):
        is_struct = any(other.startswith(f"{name}.") for other in old)
        return name in new and (int(new[name]) >= int(old[name]) if is_struct else new[name] == old[name])

    return [name for name in old if not kept(name) and not name.startswith("PDLQ_VERSION_")]


def test_generated_declarations_are_fresh():
    if not importlib.util.find_spec("pycparser"):
        missing("pycparser")
    run(sys.executable, ROOT / "bindings/generate.py", "--check", CC=configured("CMAKE_C_COMPILER"))


def test_version_macros_agree_with_the_version_file(today):
    assert ".".join(today[f"PDLQ_VERSION_{part}"] for part in ("MAJOR", "MINOR", "PATCH")) == VERSION


def test_ctypes_agrees_with_the_header(today):
    assert of_ctypes(ROOT / "bindings/python/pdlquant/_abi.py") == today


def test_rust_agrees_with_the_header(today, tmp_path):
    assert of_rust(ROOT / "bindings/rust/src/sys.rs", tmp_path) == today


def test_header_declares_exactly_the_listed_exports(today):
    functions = sorted(name.removesuffix("()") for name in today if name.endswith("()"))
    assert functions == Path(__file__).with_name("exports.txt").read_text().split()


def test_structs_have_no_hidden_padding(today):
    ends = {}
    for name, fact in today.items():
        if "." in name:
            struct, (offset, kind) = name.split(".")[0], fact.split()
            assert int(offset) == ends.get(struct, 0), name
            ends[struct] = int(offset) + (8 if kind == "ptr" else int(kind[1:]) // 8)
    assert ends
    assert ends == {struct: int(today[struct]) for struct in ends}


def test_header_keeps_everything_in_each_released_one(today, tmp_path):
    assert RELEASED
    for header in RELEASED:
        assert broken_promises(of_header(header, tmp_path), today) == [], header


@pytest.mark.parametrize(
    ("before", "after", "broken"),
    [
        ("PDLQ_BLOCK_ROW = 4", "PDLQ_BLOCK_ROW = 9", ["PDLQ_BLOCK_ROW"]),
        ("float epsilon;", "int32_t epsilon;", ["pdlq_tensor.epsilon"]),
        (
            "int32_t cpu_threads;",
            "int32_t inserted; int32_t cpu_threads;",
            ["pdlq_context_options.cpu_threads"],
        ),
        ("(pdlq_status status)", "(int64_t status)", ["pdlq_status_name()"]),
        ("int32_t cpu_threads;", "int32_t cpu_threads; int32_t appended;", []),
    ],
)
def test_planted_change_to_the_header_is_judged_by_the_rules(today, tmp_path, before, after, broken):
    changed = tmp_path / "changed.h"
    changed.write_text(HEADER.read_text().replace(before, after))
    facts = of_header(changed, tmp_path)
    assert facts != today
    assert broken_promises(today, facts) == broken
