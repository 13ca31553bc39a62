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
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np

from call import MIB, Call
from cases import BETTER_SCALES, EVERY_PROLOGUE, INTEGERS, SERVING, SHAPES, STORED, TRAINING, WEIGHTS, steps
from library import Library, abi
from rig import CPU, WORKSPACE_BYTES, options_for
from sweep import load_libraries

VALUES = 1 << 25
WIDTHS = (7168, 128, 64)
ROUNDS = 7


def kinds() -> Iterator[tuple[str, str]]:
    """Each recipe, under the row of the table that it counts in."""
    serving = [step for step, _ in steps(SHAPES["default"], SERVING, EVERY_PROLOGUE)]
    for recipe in dict.fromkeys(serving + TRAINING + WEIGHTS + INTEGERS + BETTER_SCALES):
        words = set(recipe.split())
        kind = "4 bits" if words & {"mxfp4", "nvfp4", "int4"} else "MXFP8" if "mxfp8" in words else "8 bits"
        if "T" in words:
            kind += ", with the transpose"
        elif words & {"swiglu", "rmsnorm"}:
            kind += ", with a prologue"
        elif "scale_search" in words:
            kind += ", with the search"
        yield kind, recipe
    yield from (("Dequantizing", f"dequantize {recipe}") for recipe in ["fp8 1x128", *STORED, "int4 1x128"])


class Bench:
    def __init__(self, library: Library, threads: int) -> None:
        self.library, self.threads, self.pool = library, threads, ThreadPoolExecutor(threads)
        library.cpu_threads = threads
        normal = np.random.default_rng(0).standard_normal(MIB, np.float32).view(np.uint32)
        self.input = np.tile((normal >> 16).astype(np.uint16), 2 * VALUES // MIB + 1)
        self.outputs = np.ones(8 * VALUES, np.uint8)
        self.workspace = np.empty(WORKSPACE_BYTES, np.uint8)

    def share(self, case: str) -> float:
        call = Call(case, self.library)
        arenas = {"bf16": self.input, "outputs": self.outputs, "workspace": self.workspace}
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
    parser.add_argument("--only", default="", metavar="REGEX", help="the recipes in which it is found")
    arguments = parser.parse_args()
    (library,) = load_libraries(arguments.library and [arguments.library]).values()
    bench, table = Bench(library, arguments.threads), defaultdict(list)

    print(*(f"{width:6}" for width in WIDTHS), " values a row")
    for kind, recipe in kinds():
        if re.search(arguments.only, recipe):
            inputs = (width * (2 if "swiglu" in recipe else 1) for width in WIDTHS)
            shares = [bench.share(f"{recipe} {VALUES // cols}x{cols}") for cols in inputs]
            print(*(f"{share:6.2f}" for share in shares), f" {recipe}", flush=True)
            table[kind].append(shares)

    print("\n| Recipes | Least | Median | Most | Rows of 128 | Rows of 64 |\n|---|--:|--:|--:|--:|--:|")
    for kind, rows in sorted(table.items()):
        wide = [row[0] for row in rows]
        short = [median(row[at] / row[0] for row in rows) for at in (1, 2)]
        print(f"| {kind} |", *(f"{figure:.2f} |" for figure in (min(wide), median(wide), max(wide), *short)))


if __name__ == "__main__":
    main()
