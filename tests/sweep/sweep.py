"""Times a thousand real calls on the GPU, each against a budget, and compares their bytes with the CPU's.

    python tests/sweep/sweep.py --csv sweep.csv
    python tests/sweep/sweep.py --shapes small large --only 'decode.*rmsnorm' --check all
    python tests/sweep/sweep.py --shapes 7 8 9 --only '^training'
    python tests/sweep/sweep.py --library old=old/libpdlquant.so --library new=new/libpdlquant.so

A time is the median over replays of a CUDA graph of calls that rotate through 300 MiB; where they touch less,
L2 is flushed before each replay. A case's limit is the time of a bare cast or copy of as many bytes, and its
budget is 1.15 times that plus 1 us: 1 more with segments, and 2 more under a dynamic whole-tensor scale.
The scale search has twice that.
The exit status tells of wrong bytes and failed calls, not of slow ones.
"""

import argparse
import csv
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from call import MIB, Call
from cases import SECTIONS, SHAPES, shapes_of
from gpu import CudaError, Gpu, Limits
from library import ROOT, Library, LibraryError
from results import COLUMNS, Result, tables
from rig import Rig

# Which cases have their bytes compared, given the case's number and its call.
CHECKS = {
    "none": lambda number, call: False,
    "some": lambda number, call: number % 10 == 0 and max(call.used.values()) <= 288 * MIB,
    "all": lambda number, call: True,
}


class Sweep:
    """The first library's CPU backend gives the bytes that all are compared with."""

    def __init__(self, libraries: dict[str, Library], check: str) -> None:
        self.libraries, self.reference, self.checks = libraries, next(iter(libraries.values())), CHECKS[check]
        self.rig = Rig(Gpu())
        self.limits = Limits(self.rig.gpu, self.rig.bases["bf16"], self.rig.bases["outputs"])
        self.faults = 0

    def measure(self, number: int, shapes: str, section: str, case: str) -> Iterator[Result]:
        call = Call(case, self.reference, shapes_of(shapes).seed)
        limit, checked = self.limits.microseconds(call.moved_bytes), self.checks(number, call)
        if checked:
            self.rig.expect(call, self.reference)
        for name, library in self.libraries.items():
            try:
                times = self.rig.time(call, library), limit, call.budget(limit)
                difference = self.rig.difference(call, library) if checked else None
            except LibraryError as error:
                self.report_fault(name, case, str(error))
                continue
            except CudaError as error:  # it may have cost the process its context
                sys.exit(f"FAILED with {name}: {case}: {error}")
            if difference:
                self.report_fault(name, case, f"{difference} differs from the CPU's")
            same = str(difference is None) if checked else ""
            variants = " ".join(self.rig.variants(call, library))
            yield Result(section, case, *(round(time, 2) for time in times), same, shapes, name, variants)

    def report_fault(self, library: str, case: str, fault: str) -> None:
        self.faults += 1
        print(f"FAILED with {library}: {case}: {fault}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add(
        "--library",
        action="append",
        metavar="[NAME=]PATH",
        help="repeatable; default: PDLQ_LIBRARY, or the build's",
    )
    add(
        "--shapes",
        nargs="+",
        choices=[*SHAPES, *map(str, range(1000))],
        default=["default"],
        metavar="NAME",
        help=f"whose sizes to use: {', '.join(SHAPES)}, or a number under 1000 to draw them by",
    )
    add("--only", default="", metavar="REGEX", help="the cases in whose 'SECTION CASE' it is found")
    add("--check", choices=CHECKS, default="some", help="which cases' bytes to compare; default: a tenth")
    add("--csv", type=Path, default=os.devnull, help="write each result here as it comes")
    add(
        "--worst",
        type=int,
        default=20,
        metavar="N",
        help="how many of the last library's slowest cases to show",
    )
    add("--list", action="store_true", help="only print the cases, which needs no GPU")
    return parser.parse_args()


def load_libraries(given: list[str] | None) -> dict[str, Library]:
    default = os.environ.get("PDLQ_LIBRARY", ROOT / "build/default/src/libpdlquant.so")
    named = (text.rpartition("=") for text in given or [f"pdlquant={default}"])
    return {name or path: Library(path) for name, _, path in named}


def main() -> int:
    arguments = parse_arguments()
    chosen = [
        (shapes, section, case)
        for shapes in arguments.shapes
        for section, cases in SECTIONS.items()
        for case in cases(shapes_of(shapes))
        if re.search(arguments.only, f"{section} {case}")
    ]
    if not chosen:
        sys.exit(f"No case matches '{arguments.only}'.")
    if arguments.list:
        print(*(f"{section} {case}" for _, section, case in chosen), sep="\n")
        return 0

    libraries = load_libraries(arguments.library)
    if not all(library.has_gpu() for library in libraries.values()):
        sys.exit("The sweep needs a GPU, and libraries that were built with CUDA.")
    sweep, results = Sweep(libraries, arguments.check), []
    with arguments.csv.open("w", buffering=1, newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        for number, case in enumerate(chosen):
            for result in sweep.measure(number, *case):
                writer.writerow(astuple(result))
                results.append(result)

    of_last = [result for result in results if result.library == list(libraries)[-1]]
    for result in sorted(of_last, key=lambda result: -result.budgets)[: arguments.worst]:
        print(f"{result.us:9.2f} us, budget {result.budget:8.2f}: {result.case[:90]}  {result.variants[:50]}")
    equal = sum(result.same == "True" for result in results)
    print(
        f"\n{tables(results)}\n\n{sweep.rig.gpu.name}: {equal} outputs equal the CPU's; {sweep.faults} faults"
    )
    return 1 if sweep.faults else 0


if __name__ == "__main__":
    sys.exit(main())
