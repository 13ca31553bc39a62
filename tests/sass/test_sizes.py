"""No variant of the library outgrows its record or repeats another, and sizes.py sees it when one does."""

from pathlib import Path

import pytest

from binary import images
from disassembly import disassemble
from sizes import ARCHITECTURE, RECORD, Size, Sizes, duplicates, host_of, variant_of
from toolchain import LIBRARY


def test_no_variant_has_outgrown_its_record(kernels):
    sizes, record = Sizes.of(kernels, host_of(LIBRARY)), Sizes.read(RECORD.read_text())
    if not sizes.variants:
        pytest.skip(f"the record is for sm_{ARCHITECTURE}, which this build leaves out")
    if sizes.compiler != record.compiler:
        pytest.skip(f"the record is for nvcc {record.compiler}, not {sizes.compiler}")
    departures = list(sizes.departures_from(record))
    assert not departures, "\n".join([*departures, "If that is meant, run tests/sass/sizes.py --record."])


def test_no_two_variants_are_the_same(kernels):
    assert kernels
    found = list(duplicates(kernels))
    assert not found, "\n".join(found)


@pytest.fixture(scope="module")
def named(compile_for):
    return compile_for(ARCHITECTURE, Path(__file__).with_name("named.cu"))


def test_a_variant_has_the_figures_of_its_largest_kernel(named):
    sizes = Sizes.of(list(images(named)))
    longest = max(sum(line.opcode != "NOP" for line in kernel.code) for kernel in disassemble(named))
    assert set(sizes.variants) == {"Lean", "lean_again", "Wide2"}
    assert sizes.variants["Wide2"].instructions == longest
    assert sizes.variants["Wide2"].registers > 64 > sizes.variants["Lean"].registers
    assert Sizes.read(str(sizes)) == sizes


def test_the_same_code_under_two_names_is_found(named):
    (found,) = duplicates(list(images(named)))
    assert {variant_of(name) for name in found.split(" is the same as ")} == {"Lean", "lean_again"}


@pytest.mark.parametrize(
    ("variants", "departures"),
    [
        ({"a": Size(510, 40)}, []),
        ({"a": Size(300, 20)}, []),
        ({"a": Size(511, 38)}, ["a has grown from 500 instructions to 511, past the 510 that it may have"]),
        ({"a": Size(500, 41)}, ["a has grown from 38 registers to 41, past the 40 that it may have"]),
        ({"b": Size(500, 38)}, ["a is recorded, but gone", "b is not recorded"]),
    ],
)
def test_only_growth_past_the_slack_or_a_stale_record_is_a_fault(variants, departures):
    assert list(Sizes("13.0", variants).departures_from(Sizes("13.0", {"a": Size(500, 38)}))) == departures
