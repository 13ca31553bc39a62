"""The library's kernels keep the rules of PDL, and the checker finds each fault of planted.cu."""

import re
from pathlib import Path

import pytest

from check_sass import faults, report
from disassembly import disassemble
from toolchain import LIBRARY, nvcc, run, tool

PLANTED = Path(__file__).with_name("planted.cu")


@pytest.fixture(scope="module", autouse=True)
def cuda_build_and_disassembler():
    nvcc()
    tool("cuobjdump")
    tool("nvdisasm")


EARLY_ACCESS = "global access before the sync"
NO_FENCE = "no fence between the sync and the trigger"
EXPECTED = {
    "none": None,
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
    "non_coherent_load": "non-coherent load",
    "spill": "register spill or local array",
}


def test_every_kernel_of_the_library_is_sound():
    kernels, problems = report(LIBRARY)
    assert kernels > 0
    assert not problems, "\n".join(problems)


@pytest.fixture(scope="module", params=[90, 100, 120])
def planted(request, tmp_path_factory):
    """Each instance of the planted kernel, by the name of its fault."""
    architecture = f"sm_{request.param}"
    if architecture not in run(nvcc(), "--list-gpu-code").split():
        pytest.skip(f"this nvcc cannot compile for {architecture}")
    cubin = tmp_path_factory.mktemp("planted") / "planted.cubin"
    run(nvcc(), "-std=c++20", "-cubin", f"-arch={architecture}", PLANTED, "-o", cubin)
    names = re.findall(r"\w+", re.search(r"enum class Fault \{(.*?)\}", PLANTED.read_text(), re.S)[1])
    return {names[int(re.search(r"Fault(\d+)E", kernel.name)[1])]: kernel for kernel in disassemble(cubin)}


@pytest.mark.parametrize(("fault", "rule"), EXPECTED.items(), ids=EXPECTED)
def test_planted_fault_breaks_its_rule_and_no_other(planted, fault, rule):
    assert list(faults(planted[fault])) == ([rule] if rule else [])
