"""Every case of the sweep is a valid call, is counted as the method says, and has the CPU's bytes."""

import sys

import numpy as np
import pytest

import cpu
from call import MIB, TYPES, Call
from cases import SECTIONS, SERVING, SHAPES, Shapes, shapes_of
from gpu import Gpu, Rotation
from library import Library, abi
from rig import ARENA_BYTES, CPU, WORKSPACE_BYTES, Rig, options_for, run
from toolchain import LIBRARY

# The same cases at sizes that keep a test short.
TINY = Shapes((32, 64, 96), (16, 32, 48), (1, 2, 5), 48, (2, 3, 4))
REDUCED = {
    "even": Shapes((1024, 2048, 7168), (768, 2048, 4096), (1, 16, 128), 1024, (4, 8, 64)),
    "odd": Shapes((896, 1536, 2880), (544, 1408, 2400), (3, 7, 33), 601, (3, 6, 37), seed=1),
}


@pytest.fixture(scope="module")
def library():
    return Library(LIBRARY)


@pytest.fixture(scope="module")
def rig(library):
    if not library.has_gpu():
        pytest.skip("needs a GPU, and a library built with CUDA")
    return Rig(Gpu(), 512 * MIB)


def calls(section, shapes, library):
    return ((case, Call(case, library, shapes.seed)) for case in SECTIONS[section](shapes))


@pytest.mark.parametrize("shapes", [*SHAPES, "0", "1"])
def test_every_case_fits_the_arenas_and_is_accepted(library, shapes):
    bases = dict.fromkeys((*TYPES, "outputs", "operands", "workspace"), MIB)  # nothing follows a pointer
    for section in SECTIONS:
        for case, call in calls(section, shapes_of(shapes), library):
            assert 0 < max(call.used.values()) <= ARENA_BYTES, case
            (group,) = call.groups(library, bases, 1, abi.pdlq_tensor)
            library.variants(CPU, group, options_for(call, bases))


@pytest.mark.parametrize("section", SECTIONS)
def test_every_case_runs_on_the_cpu_with_no_overlap_and_writes(library, section):
    workspace = np.empty(WORKSPACE_BYTES, np.uint8)
    for case, call in calls(section, TINY, library):
        arenas = {arena: np.full(size, 0x3C, np.uint8) for arena, size in call.used.items()}
        arenas |= {"operands": call.operands, "workspace": workspace}
        bases = {arena: array.ctypes.data for arena, array in arenas.items()}
        options = options_for(call, bases)
        options.flags |= abi.PDLQ_FLAG_CHECK
        run(call, library, CPU, bases, options)
        assert (arenas["outputs"] != 0x3C).any(), case


@pytest.mark.parametrize(
    ("case", "moved_bytes", "allowance"),
    [
        ("fp8 1x128 16x256", 16 * (512 + 256 + 8), 1),
        ("fp8 1x128 col_major_4 fp32 1x256 stride=+64", 1024 + 256 + 2 * 16, 1),
        ("fp8 row rmsnorm residual 2x256", 2 * (3 * 512 + 256 + 4), 1),
        ("mxfp4 swizzled_128x4 swiglu 1x256", 512 + 64 + 128 * 4, 1),
        ("fp8 1x128 T 128x256", 128 * (512 + 2 * (256 + 8)), 1),
        ("fp8 row 64x256 counts=4 live=3", 12 * (512 + 256 + 4), 2),
        ("fp8 row 64x256 counts=4 live=3 ragged=1", 12 * (512 + 256 + 4), 2),
        ("fp8 row n=5 ragged=1 8x256", 40 * (512 + 256 + 4), 1),
        ("fp8 tensor 3072x4096", 3 * 3072 * 4096 + 4, 3),
        ("fp8 tensor 3073x4096", 5 * 3073 * 4096 + 4, 3),
        ("fp8 tensor delayed 3073x4096", 3 * 3073 * 4096 + 4, 1),
        ("fp8 row pad4 swiglu kept 1x256", 512 + 256 + 4 * (128 + 4), 1),
        ("fp8 row swiglu_backward 1x256", 512 + 256 + 256 + 4, 1),
        ("int4 1x128 asymmetric slots 3x256", 3 * (512 + 128 + 8 + 8), 1),
        ("int4 1x128 scale_search 1x256", 512 + 128 + 8, 117),
        ("dequantize fp8 tensor 3073x4096", 3 * 3073 * 4096 + 4, 1),
    ],
)
def test_bytes_and_budget_follow_the_method(library, case, moved_bytes, allowance):
    call = Call(case, library)
    assert call.moved_bytes == moved_bytes
    assert call.budget(100) == pytest.approx(115 + allowance)


def test_a_misspelt_word_is_refused(library):
    with pytest.raises(ValueError, match="'swigloo' means nothing"):
        Call("fp8 swigloo 16x256", library)


def test_sets_have_buffers_of_their_own_but_share_weights_and_operands(library):
    call = Call("fp8 tensor given rmsnorm 2x256", library)
    bases = {"bf16": MIB, "outputs": 2 * MIB, "operands": 3 * MIB}
    (first,), (second,) = call.groups(library, bases, 2, abi.pdlq_tensor)
    assert (second.input - first.input, second.codes - first.codes) == (1024, 1024)
    assert (second.weight, second.given_scale) == (first.weight, first.given_scale)


def test_l2_is_flushed_exactly_when_the_sets_are_too_small_to_evict_each_other():
    assert Rotation.of(MIB) == Rotation(sets=64, calls=64, flushes=True)
    assert Rotation.of(100 * MIB) == Rotation(sets=3, calls=6, flushes=False)
    assert Rotation.of(100 * MIB, most_sets=2) == Rotation(sets=2, calls=6, flushes=True)


@pytest.mark.gpu
@pytest.mark.parametrize("section", SECTIONS)
@pytest.mark.parametrize("shapes", REDUCED)
def test_every_case_has_the_cpus_bytes_on_the_gpu(rig, library, shapes, section):
    wrong = []
    for case, call in calls(section, REDUCED[shapes], library):
        rig.expect(call, library)
        if difference := rig.difference(call, library):
            wrong.append(f"{case}: {difference}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.gpu
def test_one_wrong_byte_is_found_and_named(rig, library):
    call = Call("fp8 1x128 n=2 16x256", library)
    rig.expect(call, library)
    _, scales = call.members[1].pointers["scales"]
    rig.gpu.c.fill_bytes(rig.bases["expected"] + scales + 7, 0x80, 1)  # no scale is negative
    assert rig.difference(call, library) == "byte 7 of tensors[1].scales"


def test_the_cpu_benchmark_runs_each_recipe_at_each_width(monkeypatch, capsys):
    monkeypatch.setattr(cpu, "VALUES", 1 << 15)
    monkeypatch.setattr(cpu, "ROUNDS", 1)
    monkeypatch.setattr(sys, "argv", ["cpu.py", "--threads", "2", "--library", str(LIBRARY)])
    cpu.main()
    lines = capsys.readouterr().out.splitlines()
    timed = [line.split(maxsplit=3)[-1] for line in lines[1 : lines.index("")]]
    assert timed == cpu.recipes()
    assert {*SERVING, "fp8 row vllm capped", "nvfp4 swizzled_128x4 stochastic"} <= set(timed)
    assert sum(line.startswith("| Dequantizing") for line in lines) == 1
