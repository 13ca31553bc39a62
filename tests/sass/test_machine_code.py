"""The library's kernels keep the rules of PDL, and the checker finds each fault of planted.cu."""

import re
from pathlib import Path

import pytest

from check_sass import faults, report
from disassembly import Instruction, Kernel, disassemble
from joiner import Thread
from toolchain import LIBRARY

PLANTED = Path(__file__).with_name("planted.cu")

EARLY_ACCESS = "global access before the sync"
NO_FENCE = "no fence between the sync and the trigger"
EARLY_EXIT = "the joining thread can exit without its join"
EXPECTED = {
    "none": None,
    "other_warps_exit": None,
    "other_blocks_exit": None,
    "copy_for_no_roles": None,
    "no_sync": "no entry sync",
    "one_thread_syncs": "some threads skip the sync",
    "load_before_sync": EARLY_ACCESS,
    "atomic_before_sync": EARLY_ACCESS,
    "copy_before_sync": EARLY_ACCESS,
    "prefetch_before_sync": EARLY_ACCESS,
    "load_on_syncing_path_only": EARLY_ACCESS,
    "return_before_sync": "some threads skip the sync",
    "trigger_before_sync": "trigger before the sync",
    "early_trigger_inverted": "trigger before the sync",
    "early_trigger_ignores_sync": "trigger before the sync",
    "no_fence": NO_FENCE,
    "block_fence": NO_FENCE,
    "fence_after_trigger": NO_FENCE,
    "no_trigger": "no trigger",
    "no_join": "no join after an access",
    "path_around_join": "no join after an access",
    "copy_for_no_sync": "no join after an access",
    "copy_for_no_join": "no join after an access",
    "exit_on_data": EARLY_EXIT,
    "exit_without_work": EARLY_EXIT,
    "first_threads_exit": EARLY_EXIT,
    "first_block_exits": EARLY_EXIT,
    "late_blocks_exit": EARLY_EXIT,
    "join_under_wrong_role": EARLY_EXIT,
    "non_coherent_load": "non-coherent load",
    "fused_clamp": "comparison fused into a clamp",
    "guarded_sum": "reduction under a predicate",
    "spill": "register spill or local array",
}


def test_every_kernel_of_the_library_is_sound(cuda_build_and_disassembler):
    kernels, problems = report(LIBRARY)
    assert kernels > 0
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(("low_half", "value"), [("0", 0), ("5.9604644775390625e-08", None)])
def test_the_joiner_takes_only_a_half_precision_zero_for_zero(low_half, value):
    clear = Instruction(0, None, "HFMA2", ("MMA",), ("R0", "-RZ", "RZ", "0", low_half))
    kernel = Kernel("clears", 90, [clear, Instruction(16, None, "EXIT", (), ())], {})
    assert Thread(kernel, {}).read("R0", 1) == value


@pytest.mark.parametrize(("counter", "value"), [("R3", 5), ("R2", None)])
def test_the_joiner_follows_a_value_that_a_loop_only_puts_aside(counter, value):
    lines = [
        (None, "MOV", (), ("R2", "0x5")),
        (None, "RPCMOV", ("32",), ("R256", "R2")),
        (None, "MOV", (), ("R2", "0x7")),
        (None, "RPCMOV", ("32",), ("R2", "R256")),
        (None, "VIADD", (), (counter, counter, "0x1")),
        ("P0", "BRA", (), ("0x10",)),
        (None, "EXIT", (), ()),
    ]
    kernel = Kernel("loops", 100, [Instruction(16 * at, *line) for at, line in enumerate(lines)], {})
    assert Thread(kernel, {}).read("R2", len(lines) - 1) == value


@pytest.mark.parametrize(("register", "is_garbled"), [("UR1", True), ("UR11", True), ("UR10", False)])
def test_a_copy_needs_its_descriptor_in_an_even_register(register, is_garbled):
    copy = Instruction(0, None, "LDGSTS", ("E", "128"), ("[R7+UR0]", f"desc[{register}][R8.64]"))
    kernel = Kernel("copies", 80, [copy, Instruction(16, None, "EXIT", (), ())], {})
    assert list(faults(kernel)) == ["descriptor in an odd register"] * is_garbled


@pytest.fixture(scope="module", params=[90, 100, 120])
def planted(request, compile_for):
    """Each instance of the planted kernel, by the name of its fault."""
    kernels = disassemble(compile_for(request.param, PLANTED))
    names = re.findall(r"\w+", re.search(r"enum class Fault \{(.*?)\}", PLANTED.read_text(), re.S)[1])
    return {names[int(re.search(r"Fault(\d+)E", kernel.name)[1])]: kernel for kernel in kernels}


@pytest.mark.parametrize(("fault", "rule"), EXPECTED.items(), ids=EXPECTED)
def test_planted_fault_breaks_its_rule_and_no_other(planted, fault, rule):
    if fault == "fused_clamp" and planted[fault].architecture == 120:
        pytest.skip("sm_120's clamp gives no predicate")
    assert list(faults(planted[fault])) == ([rule] if rule else [])
