"""Times the sweep's recipes on the CPU backend, as a share of memcpy's bytes per second.

    PDLQ_CPU_ISA=avx2 python tests/sweep/cpu.py
    python tests/sweep/cpu.py --threads 16 --only 'nvfp4.*T'

A time is the least of several calls, which take turns with memcpy on as many threads. Bytes are counted as in
the sweep. The exit status does not tell of slow cases.
"""

import argparse
import re
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np

from call import ALIGNMENT, MIB, Call
from cases import SECTIONS, SHAPES
from library import Library, abi
from rig import CPU, WORKSPACE_BYTES, options_for
from sweep import load_libraries

VALUES = 1 << 25
WIDTHS = (7168, 128, 64)
ROUNDS = 7
OF_A_CALL = r"=|^(trigger|bf16|fp16|fp32)$"
STEPS = {
    "prologue": {"swiglu", "geglu", "relu2", "rmsnorm", "swiglu_backward"},
    "transpose": {"T"},
    "Hadamard": {"hadamard"},
    "stochastic": {"stochastic"},
    "scale search": {"scale_search"},
}


def recipes() -> list[str]:
    """What the sweep's cases ask for, without their shapes and types."""
    found = []
    for cases in SECTIONS.values():
        for case in cases(SHAPES["default"]):
            words = [word for word in case.partition(" + ")[0].split() if not re.search(OF_A_CALL, word)]
            found.append(" ".join(words[:-1]))
    return list(dict.fromkeys(found))


def kind_of(recipe: str) -> str:
    """The row of the table that it counts in."""
    words = set(recipe.split())
    if "dequantize" in words:
        return "Dequantizing"
    codes = "4 bits" if words & {"mxfp4", "nvfp4", "int4"} else "MXFP8" if "mxfp8" in words else "8 bits"
    return ", ".join([codes, *(step for step, signs in STEPS.items() if words & signs)])


def aligned(values: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as torch's tensors do and NumPy's arrays do not."""
    room = np.empty(values.nbytes + ALIGNMENT, np.uint8)
    copy = room[-room.ctypes.data % ALIGNMENT :][: values.nbytes].view(values.dtype)
    copy[:] = values
    return copy


class Bench:
    def __init__(self, library: Library, threads: int) -> None:
        self.library, self.threads, self.pool = library, threads, ThreadPoolExecutor(threads)
        library.cpu_threads = threads
        normal = np.random.default_rng(0).standard_normal(MIB, np.float32).view(np.uint32)
        self.input = aligned(np.tile((normal >> 16).astype(np.uint16), 2 * VALUES // MIB + 1))
        self.outputs = aligned(np.ones(8 * VALUES + 4 * MIB, np.uint8))  # with room for padded rows
        self.workspace = np.empty(WORKSPACE_BYTES, np.uint8)

    def share(self, case: str) -> float:
        call = Call(case, self.library)
        arenas = {"bf16": self.input, "outputs": self.outputs, "workspace": self.workspace}
        assert all(call.used.get(name, 0) <= array.nbytes for name, array in arenas.items()), case
        bases = {name: array.ctypes.data for name, array in (arenas | {"operands": call.operands}).items()}
        options = options_for(call, bases)
        (group,) = call.groups(self.library, bases, 1, abi.pdlq_tensor)
        if call.dequantizes:
            self.library.run(CPU, group, options)
            (group,) = call.groups(self.library, bases, 1, abi.pdlq_quantized)
        rounds = [
            (self.seconds(lambda: self.library.run(CPU, group, options)), self.seconds(self.copy))
            for _ in range(ROUNDS)
        ]
        ours, copying = map(min, zip(*rounds, strict=True))
        return call.moved_bytes / ours / (4 * VALUES / copying)

    def shares(self, recipe: str) -> list[float]:
        """For each of WIDTHS."""
        operands = 2 if {"swiglu", "geglu"} & set(recipe.split()) else 1
        return [self.share(f"{recipe} {VALUES // (operands * width)}x{operands * width}") for width in WIDTHS]

    def copy(self) -> None:
        ends = self.outputs[-2 * VALUES :], self.input[-VALUES:].view(np.uint8)
        list(self.pool.map(np.copyto, *(np.array_split(end, self.threads) for end in ends)))

    def seconds(self, work: Callable[[], None]) -> float:
        """One thread is timed by the processor's time, which other processes do not add to."""
        clock = time.process_time if self.threads == 1 else time.perf_counter
        start = clock()
        work()
        return clock() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--library", metavar="PATH", help="default: PDLQ_LIBRARY, or the build's")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runs", type=int, default=1, help="each figure is the median of so many")
    parser.add_argument("--only", default="", metavar="REGEX", help="the recipes in which it is found")
    arguments = parser.parse_args()
    (library,) = load_libraries(arguments.library and [arguments.library]).values()
    bench, table = Bench(library, arguments.threads), defaultdict(list)

    # A shared host is slow for seconds on end, so a recipe's runs lie far apart.
    chosen = [recipe for recipe in recipes() if re.search(arguments.only, recipe)]
    earlier = [{recipe: bench.shares(recipe) for recipe in chosen} for _ in range(arguments.runs - 1)]
    print(*(f"{width:6}" for width in WIDTHS), " values a row")
    for recipe in chosen:
        shares = np.median([bench.shares(recipe), *(run[recipe] for run in earlier)], axis=0).tolist()
        print(*(f"{share:6.2f}" for share in shares), f" {recipe}", flush=True)
        table[kind_of(recipe)].append(shares)

    print("\n| Recipes | Least | Median | Most | Rows of 128 | Rows of 64 |\n|---|--:|--:|--:|--:|--:|")
    for kind, rows in sorted(table.items()):
        wide = [row[0] for row in rows]
        short = [median(row[at] / row[0] for row in rows) for at in (1, 2)]
        print(f"| {kind} |", *(f"{figure:.2f} |" for figure in (min(wide), median(wide), max(wide), *short)))


if __name__ == "__main__":
    main()
