"""DTensors give the one-process result. The checks are in dtensor_ranks.py, and each world starts once."""

import sys
from pathlib import Path

import pytest

from example_support import python

torch = pytest.importorskip("torch")
if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
    pytest.skip("needs torch.distributed with gloo", allow_module_level=True)

IN_EVERY_LINE = [
    "matrices_equal_the_one_process_result",
    "nan_and_inf_reach_every_rank",
    "keywords_keep_their_meaning",
    "scales_lie_beside_their_codes_or_are_replicated",
    "one_collective_serves_a_whole_group",
    "only_the_rows_at_a_cut_move",
    "every_rank_refuses_alike_and_by_name",
]
WORLDS = {
    2: ["parameters_views_and_compiled_calls_do", *IN_EVERY_LINE],
    3: [*IN_EVERY_LINE, "empty_shards_and_vectors_do", "leading_dimensions_do", "stacks_do"],
    4: ["meshes_of_two_dimensions_do"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    worlds = [f"{ranks}:{','.join(checks)}" for ranks, checks in WORLDS.items()]
    python(Path(__file__).with_name("dtensor_ranks.py"), folder, *worlds, GLOO_SOCKET_IFNAME="lo")
    return folder


@pytest.mark.parametrize(("ranks", "check"), [(n, check) for n, checks in WORLDS.items() for check in checks])
def test_on_gloo_ranks(folder, ranks, check):
    reports = [report.read_text() for report in sorted(folder.glob(f"{ranks}-*-{check}"))]
    assert not any(reports), "\n".join(reports)
    assert len(reports) == ranks, "a rank stopped before this check"


def test_one_rank_of_gloo_or_nccl_gives_the_same(device, tmp_path, monkeypatch):
    from dtensor_ranks import one_rank_gives_the_same

    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(variable, "lo")
    backend = "nccl" if device == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        one_rank_gives_the_same(device)
    finally:
        torch.distributed.destroy_process_group()


def test_plain_tensors_never_load_the_code_for_dtensors(monkeypatch):
    import pdlquant.torch

    monkeypatch.delattr(pdlquant.torch, "_dtensor", raising=False)
    monkeypatch.delitem(sys.modules, "pdlquant.torch._dtensor", raising=False)
    for device in ("cpu", "meta"):
        pdlquant.torch.dequantize(pdlquant.torch.quantize(torch.ones(4, 8, device=device), pdlquant.Recipe()))
    assert "pdlquant.torch._dtensor" not in sys.modules
