"""The kernels that stage values in shared memory have the room, and the place, that the planner counts on."""

import pytest

from sizes import variant_of
from toolchain import BUILD, run

DRIVER_BYTES = 1024
FIRST_TO_COUNT_THE_DRIVER = 90  # the architecture from which a kernel's record includes those bytes


@pytest.fixture(scope="module")
def reserves():
    lines = run(BUILD / "tests/sass/pdlq_reserves").splitlines()
    return {name: int(reserve) for name, reserve in map(str.split, lines)}


@pytest.fixture(scope="module")
def staging(kernels, reserves):
    found = [(name, kernel) for kernel in kernels if (name := variant_of(kernel.name)) in reserves]
    assert found
    assert {name for name, _ in found} == set(reserves)
    return found


def test_staged_values_start_on_a_line_of_the_cache(staging):
    """Otherwise a copy to them may fetch each sector twice."""
    assert not [(name, kernel.shared_bytes) for name, kernel in staging if kernel.shared_bytes % 128]


def test_own_variables_fit_in_what_the_planner_sets_aside(staging, reserves):
    """Otherwise fewer CTAs run at once than it counts on, or a launch that asks for all the rest fails."""

    def taken(kernel):
        return kernel.shared_bytes + (DRIVER_BYTES if kernel.architecture < FIRST_TO_COUNT_THE_DRIVER else 0)

    assert not {
        f"{name} takes {taken(kernel)} bytes of {reserves[name]} on sm_{kernel.architecture}"
        for name, kernel in staging
        if taken(kernel) > reserves[name]
    }
