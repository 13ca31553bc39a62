"""What the dynamic loader sees of the library."""

import re
from pathlib import Path

from toolchain import LIBRARY, VERSION, run, tool

RUNTIMES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi)\.so\.\d+|ld-linux.*")


def dynamic_entries(tag):
    return re.findall(rf"\({tag}\).*\[(.*)\]", run(tool("readelf"), "--dynamic", LIBRARY, LC_ALL="C"))


def test_exports_equal_the_committed_list():
    symbols = [line.split() for line in run(tool("nm"), "--dynamic", "--defined-only", LIBRARY).splitlines()]
    # Type A is the version script's own node.
    exported = sorted(name.split("@")[0] for _, kind, name in symbols if kind != "A")
    assert exported == Path(__file__).with_name("exports.txt").read_text().split()


def test_needs_only_the_c_and_cpp_runtimes():
    needed = dynamic_entries("NEEDED")
    assert needed
    assert [name for name in needed if not RUNTIMES.fullmatch(name)] == []


def test_soname_carries_the_major_version():
    assert dynamic_entries("SONAME") == [f"libpdlquant.so.{VERSION.split('.')[0]}"]
