"""examples/sharded_amax.py, on two gloo ranks."""

from example_support import EXAMPLES, on_two_ranks


def test_two_ranks_give_the_bytes_of_one_process():
    output = on_two_ranks(EXAMPLES / "sharded_amax.py")

    assert sorted(line for line in output.splitlines() if line.startswith("rank")) == [
        f"rank {rank}: {format} bytes equal the one-process result"
        for rank in (0, 1)
        for format in ("fp8", "nvfp4")
    ]
