"""Work goes on the array library's current stream, and a captured call keeps what it needs."""

import numpy as np
import pytest

import pdlquant
from array_libraries import assert_equal, assert_same, ints, values
from pdlquant import Recipe

pytestmark = pytest.mark.gpu

# A transposed view under a dynamic scale needs both a copy and a workspace.
TENSOR = Recipe(block="tensor")
X = values(256, 384)
SLEEP_CYCLES = 400_000_000  # about 0.2 s, far longer than the host needs


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("planned", [False, True], ids=["call", "plan"])
def test_torch_work_queues_behind_the_current_stream_without_waiting(torch, planned):
    x = torch.tensor(X, device="cuda")
    late = torch.zeros_like(x)
    plan = pdlquant.Plan([late], TENSOR)
    run = plan.run if planned else lambda: [pdlquant.quantize(late.T, TENSOR)]
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        run()  # loading a kernel may wait for the device
        torch.cuda._sleep(1)
        torch.cuda.synchronize()
        torch.cuda._sleep(SLEEP_CYCLES)
        late.copy_(x)
        (result,) = run()
        assert not stream.query(), "the call waited for the stream"
        assert_same(result, pdlquant.quantize(X if planned else X.T, TENSOR))


def test_a_torch_graph_follows_its_inputs_after_its_temporaries_are_dropped(torch):
    x, offsets = torch.zeros(X.shape, device="cuda"), torch.tensor(ints(1, 256), device="cuda")
    plan = pdlquant.Plan([x], TENSOR, offsets=[offsets])

    def work():
        copied, numbered = pdlquant.quantize_group([x.T, x], TENSOR, scale=[None, 0.5])
        return copied, numbered, plan.run()[0], pdlquant.dequantize(copied)

    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copied, numbered, planned, decoded = work()
    for factor, ends in ((100, ints(200, 256)), (1, ints(0, 256))):
        litter = [torch.full((size,), 7.0, device="cuda") for size in (1, 8, X.size) * 4]
        x.copy_(torch.tensor(X * factor))
        offsets.copy_(torch.tensor(ends))
        graph.replay()
        assert_same(copied, pdlquant.quantize(X.T * factor, TENSOR))
        assert_same(numbered, pdlquant.quantize(X * factor, TENSOR, scale=0.5))
        assert_same(planned, pdlquant.quantize(X * factor, TENSOR, offsets=ends))
        assert_equal(decoded, pdlquant.dequantize(copied))
        assert all((tensor == 7).all() for tensor in litter), "the graph wrote to memory that it had freed"


def test_cupy_work_queues_behind_the_current_stream(cupy):
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long n) { for (long long t = clock64(); clock64() - t < n;); }',
        "spin",
    )
    x, late = cupy.array(X), cupy.zeros(X.shape, np.float32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for cycles, source in ((1, cupy.zeros_like(x)), (SLEEP_CYCLES, x)):  # the first round compiles
            spin((1,), (1,), (np.int64(cycles),))
            late[...] = source
            result = pdlquant.quantize(late.T, TENSOR)
        assert not stream.done, "the call waited for the stream"
        assert_same(result, pdlquant.quantize(X.T, TENSOR))


def test_a_cupy_graph_keeps_its_temporaries(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(X.shape, np.float32)
        pdlquant.quantize(x.T, TENSOR)
        stream.begin_capture()
        try:
            result = pdlquant.quantize(x.T, TENSOR)
        finally:
            graph = stream.end_capture()
        litter = [cupy.full(size, 7, np.float32) for size in (1, 8, X.size) * 4]
        x.set(X)
        graph.launch(stream)
        assert_same(result, pdlquant.quantize(X.T, TENSOR))
        assert all((array.get() == 7).all() for array in litter), (
            "the graph wrote to memory that it had freed"
        )
