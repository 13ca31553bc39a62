"""What the ranks of test_torch_dtensor.py run. Every rank makes the whole tensors too, to compare with.

    python dtensor_ranks.py FOLDER RANKS:CHECK,CHECK ...

Each rank writes FOLDER/RANKS-RANK-CHECK, which is empty if the check passed. It stops at its first failure.
"""

import contextlib
import dataclasses
import datetime
import itertools
import multiprocessing
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch._dynamo  # before the ranks fork, since each would take seconds
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import pdlquant
import pdlquant.torch
from pdlquant import Recipe

FIELDS = ("codes", "scales", "global_scale", "zero_points")
BLOCKS, NVFP4 = Recipe("fp8", "128x128"), Recipe("nvfp4")
HADAMARD = Recipe("nvfp4", transposed=True, hadamard=True)
RECIPES = [
    Recipe("fp8", "1x128", layout="col_major_4", transposed=True),
    Recipe("fp8", "128x128", layout="row_major_4", transposed=True),
    Recipe("fp8", "128x128", layout="col_major"),
    Recipe("fp8", "1x64", scale_rounding="up", layout="packed_ue8m0", transposed="only"),
    Recipe("fp8_e5m2", "tensor", layout="row_major_4", transposed=True),
    Recipe("fp8", "row", "vllm", nonfinite="saturate"),
    Recipe("fp8", "1x32", layout="col_major_4", pad_rows=64),
    Recipe("int8", "row", symmetric=False),
    Recipe("int4", "1x32", symmetric=False),
    Recipe("int4", "1x64", scale_search=True),
    Recipe("mxfp8", layout="swizzled_128x4", transposed=True),
    Recipe("mxfp4", transposed=True),
    Recipe("nvfp4", scale_search=True),
    Recipe("nvfp4", "16x16", layout="swizzled_128x4", transposed=True),
    Recipe("nvfp4", "16x16", nonfinite="saturate"),
    dataclasses.replace(HADAMARD, pad_rows=16),
    dataclasses.replace(HADAMARD, pad_rows=32, transposed="only"),
]


def weight(shape, device="cpu", seed=0):
    """Magnitudes vary so widely that a scale from part of a block differs from the whole block's."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(shape, generator=generator) * torch.randn(shape, generator=generator).exp()
    return x.to(device, (torch.bfloat16, torch.float32, torch.float16)[seed % 3])


def sharded(x, mesh, placements):
    return distribute_tensor(x, mesh, placements, src_data_rank=None)


def bits(x):
    return x.view({1: torch.uint8, 2: torch.int16, 4: torch.int32}[x.element_size()])


def assert_is_sharded(got, want, what):
    """Each rank holds what torch would give it of the whole array, so all ranks together hold all of it."""
    assert isinstance(got, DTensor), what
    assert (got.shape, got.dtype) == (want.shape, want.dtype), what
    own = sharded(bits(want), got.device_mesh, got.placements).to_local()
    assert torch.equal(bits(got.to_local()), own), what


def assert_same(got, want, what, decodes):
    assert (got.shape, got.recipe, got.is_transpose) == (want.shape, want.recipe, want.is_transpose), what
    for name in FIELDS:
        if getattr(want, name) is None:
            assert getattr(got, name) is None, f"{name} of {what}"
        else:
            assert_is_sharded(getattr(got, name), getattr(want, name), f"{name} of {what}")
    if decodes and want.codes is not None:
        values = pdlquant.torch.dequantize(got, torch.bfloat16)
        assert values.placements == got.codes.placements, what
        assert_is_sharded(values, pdlquant.dequantize(want, torch.bfloat16), f"values of {what}")
    assert (got.transposed is None) == (want.transposed is None), what
    if want.transposed is not None:
        assert_same(got.transposed, want.transposed, f"the transpose of {what}", decodes)


def compare(mesh, cases, decodes=False, **keywords):
    """One group of all the cases, each a tensor, its placements and its recipe."""
    tensors, _, recipes = zip(*cases, strict=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*span")
        got = pdlquant.torch.quantize_group([sharded(x, mesh, p) for x, p, _ in cases], recipes, **keywords)
        want = pdlquant.quantize_group(tensors, recipes, **keywords)
    for own, whole, (x, placements, recipe) in zip(got, want, cases, strict=True):
        assert_same(own, whole, f"{tuple(x.shape)} as {placements} by {recipe}", decodes)
    return got


def placements_of(mesh, ndim):
    return list(itertools.product([Replicate(), *map(Shard, range(ndim))], repeat=mesh.ndim))


def every_case(mesh, shapes, recipes=RECIPES):
    tensors = [weight(shape, mesh.device_type, seed) for seed, shape in enumerate(shapes)]
    return [(x, p, recipe) for x in tensors for p in placements_of(mesh, x.ndim) for recipe in recipes]


def line(device="cpu"):
    return init_device_mesh(device, (dist.get_world_size(),))


@contextlib.contextmanager
def collectives():
    """The names of the collectives that reach torch's dispatcher."""
    names = []

    class Counter(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            names.extend([op.overloadpacket.__name__] * ("c10d" in op.namespace))
            return op(*arguments, **keywords or {})

    with Counter():
        yield names


def matrices_equal_the_one_process_result():
    compare(line(), every_case(line(), [(256 * dist.get_world_size(),) * 2, (301, 62)]), decodes=True)


def empty_shards_and_vectors_do():
    compare(line(), every_case(line(), [(1, 70), (70, 1), (333,)]), decodes=True)
    compare(line(), every_case(line(), [(0, 40), (32, 0), (2, 0, 16)]))


def leading_dimensions_do():
    compare(line(), every_case(line(), [(5, 40, 70), (2, 3, 48, 20)]))
    compare(line(), every_case(line(), [(3, 256, 34)], RECIPES[::2]), decodes=True)


def stacks_do():
    compare(line(), every_case(line(), [(4, 150, 70)]), decodes=True, stacked=True)
    compare(line(), every_case(line(), [(1, 1, 40), (2, 3, 20, 36)], RECIPES[::2]), stacked=True)


def meshes_of_two_dimensions_do():
    mesh = init_device_mesh("cpu", (2, dist.get_world_size() // 2))
    compare(mesh, every_case(mesh, [(301, 203)]))
    compare(mesh, every_case(mesh, [(512, 256)], RECIPES[1::4]), decodes=True)
    gathers_empty_shards = torch.__version__ >= "2.11"
    compare(mesh, every_case(mesh, [(3, 1)], RECIPES[1::4]), decodes=gathers_empty_shards)
    for stacked in (False, True):
        compare(mesh, every_case(mesh, [(3, 40, 50)], RECIPES[1::12]), decodes=True, stacked=stacked)


def nan_and_inf_reach_every_rank():
    cases = every_case(line(), [(150, 70), (150, 70)])
    cases[0][0][74, 34], cases[-1][0][-1, -1] = torch.nan, -torch.inf
    compare(line(), cases)


def keywords_keep_their_meaning():
    mesh, rows = line(), [Shard(0)]
    trio = [(weight((48, 64), seed=seed) * (seed + 1), [Shard(seed % 2)], HADAMARD) for seed in range(3)]
    compare(mesh, trio, share=[7, None, 7], schedule="serial")
    compare(mesh, [(weight((4, 16, 32), seed=s), rows, NVFP4) for s in (0, 1)], share=[1, 1], stacked=True)
    compare(mesh, trio, amax_cap=[2.0, None, 3.0])
    gated = [Recipe("nvfp4", prologue="swiglu", transposed=True), Recipe(block="128x128", prologue="swiglu")]
    compare(mesh, [(weight((70, 96)), rows, recipe) for recipe in gated], True, limit=[1.5, 2.0])
    compare(mesh, [(weight((70, 96)), rows, Recipe(prologue="rmsnorm"))], epsilon=[0.5])


def parameters_views_and_compiled_calls_do():
    x = weight((203, 301))
    turned = torch.nn.Parameter(sharded(x, line(), [Shard(1)]).t())
    compiled = torch.compile(lambda w: pdlquant.torch.quantize(w * 1, BLOCKS), backend="eager")
    for got in (compiled(turned), pdlquant.torch.quantize(turned, BLOCKS)):
        assert_same(got, pdlquant.quantize(x.t(), BLOCKS), "a transposed parameter", True)
        assert not got.scales.requires_grad


def scales_lie_beside_their_codes_or_are_replicated():
    size, both = dist.get_world_size(), RECIPES[0]
    whole, cut = (weight((rows * size, 256)) for rows in (128, 100))
    aligned, ragged = compare(line(), [(whole, [Shard(0)], both), (cut, [Shard(0)], both)])
    alone = pdlquant.quantize(whole.chunk(size)[dist.get_rank()], both)
    for q in (aligned, ragged):
        assert q.codes.placements == q.scales.placements == (Shard(0),)
        assert q.transposed.codes.placements == (Shard(1),)
        assert q.scales.to_local().stride() == (1, len(q.scales.to_local()))
    assert aligned.transposed.scales.placements == (Shard(1),)
    assert torch.equal(aligned.transposed.scales.to_local(), alone.transposed.scales)
    assert ragged.transposed.scales.placements == (Replicate(),)
    assert ragged.transposed.scales.to_local().stride() == (1, 256)
    assert torch.equal(ragged.scales.full_tensor(), pdlquant.quantize(cut, both).scales)
    assert torch.equal(bits(ragged.codes).full_tensor(), bits(pdlquant.quantize(cut, both).codes))


def one_collective_serves_a_whole_group():
    mesh, size = line(), dist.get_world_size()
    for rows, recipe, expected in [
        (128, BLOCKS, []),
        (100, NVFP4, ["allreduce_"]),
        (100, Recipe("nvfp4", "16x16"), ["alltoall_base_", "allreduce_"]),
        (100, BLOCKS, ["alltoall_base_", "allreduce_"]),
        (100, Recipe("nvfp4", transposed=True), ["alltoall_base_", "allreduce_", "allreduce_"]),
    ]:
        weights = [sharded(weight((rows * size, 32 * n), seed=n), mesh, [Shard(0)]) for n in range(1, 9)]
        for group in (weights[:1], weights):
            with collectives() as names:
                pdlquant.torch.quantize_group(group, recipe)
            assert names == expected, recipe


def only_the_rows_at_a_cut_move():
    x = sharded(weight((1000 * dist.get_world_size(), 64)), line(), [Shard(0)])
    with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
        pdlquant.torch.quantize(x, BLOCKS)
    assert 0 < exchange.call_args.args[0].nbytes < 2 * 128 * 64 * x.element_size()


def every_rank_refuses_alike_and_by_name():
    mesh, x = line(), weight((200, 64))
    rows, cols = (sharded(x, mesh, [Shard(dim)]) for dim in (0, 1))
    other = sharded(x, DeviceMesh("cpu", [list(range(dist.get_world_size()))]), [Replicate(), Shard(0)])
    stacks = [sharded(weight((6, 6, 32)), mesh, [Shard(dim)]) for dim in (0, 1)]
    q, group = pdlquant.torch.quantize(rows, BLOCKS), pdlquant.torch.quantize_group
    for cause, call in {
        "placement Partial": lambda: group([rows, DTensor.from_local(x, mesh, [Partial()])], NVFP4),
        "rounding is 'stochastic'": lambda: group([rows], Recipe(rounding="stochastic"), seed=[x]),
        "prologue is 'swiglu'": lambda: group([cols], Recipe(prologue="swiglu")),
        "multiple of 16 with hadamard": lambda: group([rows], HADAMARD),
        "dynamic": lambda: group([rows], Recipe("nvfp4", prologue="rmsnorm")),
        "dtype": lambda: group([rows.double()], NVFP4),
        "one mesh": lambda: group([rows, other], NVFP4),
        "input is a Tensor": lambda: group([rows, x], NVFP4),
        "is a DTensor.*group of DTensors": lambda: group([x, rows], NVFP4),
        "is a DTensor.*pdlquant.torch": lambda: pdlquant.quantize(rows, NVFP4),
        "recipe is 'fp8'": lambda: group([rows], "fp8"),
        "splits is given": lambda: group(rows, NVFP4, splits=[100, 100]),
        "amax is given": lambda: pdlquant.torch.quantize(rows, NVFP4, amax=torch.ones(1)),
        "share": lambda: group([rows], BLOCKS, share=[1]),
        "share 1 must be alike": lambda: group(stacks, NVFP4, share=[1, 1], stacked=True),
        "out is given": lambda: pdlquant.torch.dequantize(q, out=x),
        "scales is a Tensor": lambda: pdlquant.torch.dequantize(dataclasses.replace(q, scales=x)),
        "scales has shape": lambda: pdlquant.torch.dequantize(dataclasses.replace(q, scales=rows)),
        "all-reduce": lambda: pdlquant.torch.amax(rows),
    }.items():
        with pytest.raises(pdlquant.ArgumentError, match=cause):
            call()
    compare(mesh, [(x, [Shard(0)], NVFP4)])  # no rank is a collective ahead


def one_rank_gives_the_same(device):
    mesh = line(device)
    compare(mesh, every_case(mesh, [(301, 203)]), decodes=True)
    with collectives() as names:  # of the amaxes, and of tiles that no placement cuts by columns
        pdlquant.torch.quantize(sharded(weight((301, 203), device), mesh, [Shard(1)]), RECIPES[13])
    assert names == ["allreduce_", "allreduce_"]


def run_rank(folder, ranks, rank, checks):
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        f"file://{folder}/{ranks}-store",
        datetime.timedelta(seconds=120),
        world_size=ranks,
        rank=rank,
    )
    for check in checks:
        report = Path(folder, f"{ranks}-{rank}-{check}")
        try:
            globals()[check]()
        except BaseException:
            report.write_text(traceback.format_exc())
            return
        report.touch()
    dist.barrier()
    dist.destroy_process_group()


def main(folder, *worlds):
    """Forks the ranks, which spares each the seconds of importing torch."""
    for ranks, checks in (world.split(":") for world in worlds):
        arguments = [(folder, int(ranks), rank, checks.split(",")) for rank in range(int(ranks))]
        processes = [multiprocessing.get_context("fork").Process(target=run_rank, args=a) for a in arguments]
        for process in processes:
            process.start()
        for process in processes:
            process.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
