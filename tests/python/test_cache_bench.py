"""The cache benchmark's contenders do the same work, and its check can tell. No time is asserted."""

import importlib

import pytest

from example_support import BENCHMARKS


@pytest.fixture
def bench(torch, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    module = importlib.import_module("cache_bench")
    monkeypatch.setattr(module, "HIDDEN", 64)
    return module


@pytest.mark.parametrize("paged", [False, True])
def test_both_contenders_write_the_same_caches(bench, paged):
    run = bench.layer(3, "cpu", paged)
    bench.check(run, [bench.with_pdlquant, bench.with_torch])
    assert [int(cache.any(-1).sum()) for cache in run(None, 0)] == ([6] if paged else [3, 3])


def test_a_contender_that_writes_other_rows_is_refused(bench):
    def shifted(both, caches, scales, slots):
        bench.with_torch(both, caches, scales, slots.roll(1))

    with pytest.raises(SystemExit, match="different caches"):
        bench.check(bench.layer(3, "cpu", paged=False), [bench.with_pdlquant, shifted])
