"""Times how long calls keep the host, in microseconds and in units of one `x.to(torch.float8_e4m3fn)`.

    python tests/bench/host_bench.py --json times.json
    python tests/bench/host_bench.py --parts groups recipes

groups   A group of 1, 8, 64 and 512 tensors of different heights, beside a loop of casts or of torch.compile.
recipes  For each recipe: one call, each further tensor of a group, and 512 splits that change at each call.
         A call's floor is torch's allocating plus a plan's run, and a further tensor's is its allocating.
         Splits make their arrays only when they are read, which "a split, read" includes.
layer    A compiled Llama-3-8B layer without CUDA graphs, with pdlquant's ops or with Inductor's own kernels.

A time includes allocating and freeing the results. Contenders take turns, and each time is a median. Without
a GPU it runs on small CPU tensors, and the times include the work.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import pdlquant
import pdlquant.torch
from pdlquant import Recipe
from steps import formula, random, require_close

ROUNDS = 21
SIZES = (1, 8, 64, 512)
UNIT = "x.to(float8)"

Times = dict[str, float]
Calls = dict[str, Callable[[], object]]
Rows = Iterator[tuple[str, Times]]

# Each with the keywords that it takes.
RECIPES = {
    "1x128": (Recipe(), ()),
    "padded scales": (Recipe(numerics="deepgemm", layout="col_major_4"), ()),
    "given scale": (Recipe(block="tensor"), ("scale",)),
    "delayed scale": (Recipe(block="tensor"), ("scale", "amax_out")),
    "dynamic scale": (Recipe(block="tensor"), ()),
    "SwiGLU, per row": (Recipe(block="row", prologue="swiglu"), ()),
    "add + RMSNorm": (Recipe(prologue="rmsnorm"), ("weight", "residual")),
    "NVFP4, swizzled": (Recipe("nvfp4", layout="swizzled_128x4"), ()),
    "MXFP8 + transpose": (Recipe("mxfp8", layout="swizzled_128x4", transposed=True), ()),
    "padded + transpose": (Recipe(layout="col_major_4", transposed=True), ()),
    "stacked": (Recipe(block="128x128"), ("stacked",)),
    "offsets": (Recipe(), ("offsets",)),
    "counts, SwiGLU": (Recipe(layout="col_major_4", prologue="swiglu"), ("counts",)),
}


def host_times(calls: Calls, repeats: int, device: str) -> Times:
    """The microseconds until each call returns. The queue is drained before it can fill."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS + 1):
        for name, call in calls.items():
            call()  # its code and its memory are warm
            if device == "cuda":
                torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            times[name].append((time.perf_counter() - start) * 1e6 / repeats)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def width_on(device: str) -> int:
    return 2048 if device == "cuda" else 32


def heights(count: int, device: str, seed: int = 0) -> list[int]:
    """Another seed gives other heights with the same sum."""
    most = 61 if device == "cuda" else 2
    return [1 + ((index + seed) % count * 37 + 15) % most for index in range(count)]


def keywords_for(names: tuple[str, ...], x: Tensor, scales: int = 1) -> dict[str, Any]:
    made = {
        "stacked": True,
        "scale": x.new_ones(scales, dtype=torch.float32),
        "amax_out": x.new_ones(scales, dtype=torch.float32),
        "weight": x[0].clone(),
        "residual": x * 0,
        "offsets": x.new_tensor([len(x) // 2, len(x)], dtype=torch.int32),
        "counts": x.new_ones(len(x), dtype=torch.int32),
    }
    return {name: made[name] for name in names}


def with_changing_splits(
    count: int, recipe: Recipe, device: str, names: tuple[str, ...] = ()
) -> Callable[[], Any]:
    lists = itertools.cycle([heights(count, device, seed) for seed in range(64)])
    x = random(sum(next(lists)), width_on(device), device=device)
    given = keywords_for(names, x, count)
    return lambda: pdlquant.quantize_group(x, recipe, splits=next(lists), **given)


def group_times(count: int, device: str, peer: Callable[..., Any] | None) -> Times:
    """`peer` is a compiled `formula`."""
    xs, recipe = (
        [random(rows, width_on(device), device=device) for rows in heights(count, device)],
        Recipe(block="row"),
    )
    out, split = pdlquant.quantize_group(xs, recipe), with_changing_splits(count, recipe, device)
    calls: Calls = {
        "quantize_group": lambda: pdlquant.quantize_group(xs, recipe),
        "out=": lambda: pdlquant.quantize_group(xs, recipe, out=out),
        "splits=": split,
        "splits=, all read": lambda: list(split()),
        "Plan.run": pdlquant.Plan(xs, recipe).run,
        UNIT: lambda: [x.to(torch.float8_e4m3fn) for x in xs],
    }
    if peer:
        codes, scales, _ = peer("per-token", None, xs[0], None, None, None)
        require_close("torch.compile", codes.float() * scales, pdlquant.dequantize(out[0]), tolerance=0.02)
        calls["torch.compile"] = lambda: [peer("per-token", None, x, None, None, None) for x in xs]
    return host_times(calls, max(1, 64 // count), device)


def compiled_formula() -> Callable[..., Any]:
    return torch.compile(formula, fullgraph=True, dynamic=True)


def groups(device: str, compiles: bool) -> Rows:
    peer = compiled_formula() if compiles else None
    for count in SIZES:
        yield f"{count} tensors", group_times(count, device, peer)


def allocating(results: list[pdlquant.Quantized], device: str) -> Callable[[], object]:
    """The floor of a call without `out`: making its arrays as Inductor's code does, and freeing them."""
    empty = getattr(torch._C._dynamo.guards, f"_empty_strided_{device}")
    arrays = []
    for result in results:
        arrays += [result.codes, result.scales, result.global_scale]
        if result.transposed:
            arrays += [result.transposed.codes, result.transposed.scales]
    forms = [(tuple(each.shape), each.stride(), each.dtype) for each in arrays if each is not None]
    return lambda: list(itertools.starmap(empty, forms))


def single_times(x: Tensor, recipe: Recipe, own: dict[str, Any]) -> Times:
    out, device = pdlquant.quantize(x, recipe, **own), x.device.type
    calls: Calls = {
        UNIT: lambda: x.to(torch.float8_e4m3fn),
        "quantize": lambda: pdlquant.quantize(x, recipe, **own),
        "out=": lambda: pdlquant.quantize(x, recipe, out=out, **own),
        "torch.quantize": lambda: pdlquant.torch.quantize(x, recipe, **own),
        "dequantize": lambda: pdlquant.dequantize(out, torch.bfloat16),
        "allocating": allocating([out], device),
        "Plan.run": pdlquant.Plan([x], recipe, **{name: [value] for name, value in own.items()}).run,
    }
    return host_times(calls, 50, device)


def recipe_times(recipe: Recipe, names: tuple[str, ...], device: str) -> Times:
    slabs = (4,) if "counts" in names or "stacked" in names else ()
    xs = [random(*slabs, rows, width_on(device), device=device) for rows in heights(65, device)]
    owns = [keywords_for(names, x) for x in xs]
    out = [pdlquant.quantize(x, recipe, **own) for x, own in zip(xs, owns, strict=True)]

    def of_the_first(count: int) -> Times:
        group, outs = xs[:count], out[:count]
        lists = {name: [own[name] for own in owns[:count]] for name in names}
        calls: Calls = {
            "further": lambda: pdlquant.quantize_group(group, recipe, **lists),
            "further, out=": lambda: pdlquant.quantize_group(group, recipe, out=outs, **lists),
            "further, floor": allocating(outs, device),
            "further, Plan.run": pdlquant.Plan(group, recipe, **lists).run,
        }
        return host_times(calls, 4, device)

    one, every = of_the_first(1), of_the_first(len(xs))
    times = single_times(xs[0], recipe, owns[0])
    times |= {name: (every[name] - one[name]) / (len(xs) - 1) for name in every}
    if not slabs and "offsets" not in names:
        split = with_changing_splits(512, recipe, device, names)
        times |= host_times({"512 splits": split}, 4, device)
        few = with_changing_splits(len(xs), recipe, device, names)
        times["a split, read"] = host_times({"read": lambda: list(few())}, 4, device)["read"] / len(xs)
    return times


def recipes(device: str, _: bool) -> Rows:
    for name, (recipe, names) in RECIPES.items():
        yield name, recipe_times(recipe, names, device)


PER_TOKEN = {prologue: Recipe(block="row", prologue=prologue) for prologue in (None, "rmsnorm", "swiglu")}


def with_ops(
    prologue: str | None, x: Tensor, residual: Tensor | None, weight: Tensor | None
) -> tuple[Any, ...]:
    total = None if residual is None else torch.empty_like(residual)
    q = pdlquant.torch.quantize(x, PER_TOKEN[prologue], weight=weight, residual=residual, residual_out=total)
    return q.codes, q.scales, total


def with_inductor(
    prologue: str | None, x: Tensor, residual: Tensor | None, weight: Tensor | None
) -> tuple[Any, ...]:
    return formula("per-token", prologue, x, residual, weight, None)


def llama_layer(quantize: Callable[..., Any], x: Tensor, residual: Tensor, norm: Tensor, weights: Any) -> Any:
    """The queries stand in for attention's output."""

    def gemm(codes: Tensor, scales: Tensor, index: int) -> Tensor:
        matrix, channels = weights[index]
        if not codes.is_cuda:  # the CPU's FP8 GEMM takes no scales by row
            return (codes.float() * scales @ (matrix.float() * channels).t()).bfloat16()
        return torch._scaled_mm(codes, matrix.t(), scales, channels.t(), out_dtype=torch.bfloat16)

    *normed, residual = quantize("rmsnorm", x, residual, norm)
    attended = gemm(*quantize(None, gemm(*normed, 0)[:, : x.shape[1]], None, None)[:2], 1)
    *normed, residual = quantize("rmsnorm", attended, residual, norm)
    return gemm(*quantize("swiglu", gemm(*normed, 2), None, None)[:2], 3), residual


def layer(device: str, compiles: bool) -> Rows:
    hidden, inner = (4096, 14336) if device == "cuda" else (32, 64)
    shapes = [(hidden * 3 // 2, hidden), (hidden, hidden), (2 * inner, hidden), (hidden, inner)]
    matrices = [random(*shape, device=device) * shape[1] ** -0.5 for shape in shapes]
    weights = [(q.codes, q.scales) for q in pdlquant.quantize_group(matrices, PER_TOKEN[None])]
    x, residual = random(2, 16, hidden, device=device).unbind()
    arguments = x.clone(), residual.clone(), 1 + random(hidden, device=device) / 8, weights
    forward = torch.compile(llama_layer, fullgraph=True, dynamic=False) if compiles else llama_layer
    calls: Calls = {
        name: functools.partial(forward, quantize, *arguments)
        for name, quantize in (("pdlquant.torch", with_ops), ("Inductor's own", with_inductor))
    }
    with torch.no_grad():
        require_close("the layer", *(call()[0] for call in calls.values()), tolerance=0.15)
        times = host_times(calls, 10, device)
    yield "Llama-3-8B, 16 tokens", times


PARTS = {"groups": groups, "recipes": recipes, "layer": layer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--json", type=Path, help="write the microseconds here too")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() and pdlquant.device_count() else "cpu"
    print(f"{torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}, torch {torch.__version__}")
    report: dict[str, Times] = {}
    for part in arguments.parts:
        for index, (name, times) in enumerate(PARTS[part](device, not arguments.no_compile)):
            if index == 0:
                print(
                    f"\n{'us (units)' if part == 'recipes' else 'us':<22}", *(f"{each:>17}" for each in times)
                )
            units = {
                each: f" ({us / times[UNIT]:.2f})" if part == "recipes" else "" for each, us in times.items()
            }
            print(
                f"{name:<22}", *(f"{us:.1f}{units[each]}".rjust(17) for each, us in times.items()), flush=True
            )
            report[name] = times
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
