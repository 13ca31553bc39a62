"""examples/sharded_amax.py, on two gloo ranks."""

import socket

import pytest

from example_support import EXAMPLES, python


def test_two_ranks_give_the_bytes_of_one_process(torch):
    if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
        pytest.skip("needs torch.distributed with gloo")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    ranks = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port]

    output = python(
        "-m", "torch.distributed.run", *ranks, EXAMPLES / "sharded_amax.py", GLOO_SOCKET_IFNAME="lo"
    )

    assert sorted(line for line in output.splitlines() if line.startswith("rank")) == [
        f"rank {rank}: {format} bytes equal the one-process result"
        for rank in (0, 1)
        for format in ("fp8", "nvfp4")
    ]
