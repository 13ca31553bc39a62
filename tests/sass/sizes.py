"""Compares each variant's instructions and registers on sm_90 with the record, sizes.txt, or rewrites it.

    python tests/sass/sizes.py build/default/src/libpdlquant.so
    python tests/sass/sizes.py build/default/src/libpdlquant.so --record

An option that leaks into a tuned kernel shows here before any GPU times it. A variant has a kernel for each
kind of table, and its figures are their largest. It also finds variants that are the same, byte for byte.
"""

import argparse
import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from binary import Image, images

RECORD = Path(__file__).with_name("sizes.txt")
ARCHITECTURE = 90

# The slack. A harmless edit still moves a few instructions, and registers are handed out in eights.
SPARE_INSTRUCTIONS = 0.02
REGISTER_STEP = 8


class Size(NamedTuple):
    instructions: int
    registers: int

    def with_slack(self) -> "Size":
        instructions = math.ceil(self.instructions * (1 + SPARE_INSTRUCTIONS))
        return Size(instructions, math.ceil(self.registers / REGISTER_STEP) * REGISTER_STEP)


def variant_of(kernel: str) -> str:
    """NAME, where the mangled name mentions the type `variants::NAME`."""
    if not (match := re.search(r"8variants(\d+)(\w+)", kernel)):
        raise ValueError(f"the kernel {kernel} names no variant")
    return match[2][: int(match[1])]


def host_of(library: Path) -> str:
    """Kernels include the C++ library's headers, so GCC's version moves their registers too."""
    versions = re.findall(rb"GCC: \(.*?\) (\d+)", Path(library).read_bytes())
    return f"+gcc{max(map(int, versions), default=0)}"


@dataclass(frozen=True)
class Sizes:
    compiler: str
    variants: dict[str, Size]

    @staticmethod
    def of(kernels: Sequence[Image], host: str = "") -> "Sizes":
        variants: dict[str, Size] = {}
        for kernel in kernels:
            if kernel.architecture == ARCHITECTURE:
                name, size = variant_of(kernel.name), Size(kernel.instructions, kernel.registers)
                variants[name] = Size(*map(max, size, variants.get(name, size)))
        return Sizes(kernels[0].compiler + host, variants)

    @staticmethod
    def read(text: str) -> "Sizes":
        (_, compiler), *rows = (line.split() for line in text.splitlines() if not line.startswith("#"))
        return Sizes(compiler, {name: Size(*map(int, figures)) for name, *figures in rows})

    def __str__(self) -> str:
        heading = (
            f"# Written by sizes.py --record: each variant's instructions and registers on sm_{ARCHITECTURE}."
        )
        rows = (f"{name:<47} {a:>6} {b:>4}" for name, (a, b) in sorted(self.variants.items()))
        return "\n".join([heading, f"nvcc {self.compiler}", *rows, ""])

    def departures_from(self, record: "Sizes") -> Iterator[str]:
        yield from (f"{name} is recorded, but gone" for name in record.variants if name not in self.variants)
        for name, size in self.variants.items():
            if (recorded := record.variants.get(name)) is None:
                yield f"{name} is not recorded"
                continue
            for what, now, then, most in zip(
                Size._fields, size, recorded, recorded.with_slack(), strict=True
            ):
                if now > most:
                    yield f"{name} has grown from {then} {what} to {now}, past the {most} that it may have"


def duplicates(kernels: Sequence[Image]) -> Iterator[str]:
    """A variant may have one code for several sizes of parameter, since a small one is cheaper to launch."""
    first: dict[tuple[int, bytes], Image] = {}
    for kernel in kernels:
        original = first.setdefault((kernel.architecture, kernel.code), kernel)
        if variant_of(original.name) != variant_of(kernel.name):
            yield f"sm_{kernel.architecture} {kernel.name} is the same as {original.name}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("--record", action="store_true", help="accept the library's figures")
    arguments = parser.parse_args()
    kernels = list(images(arguments.library))
    if not any(kernel.architecture == ARCHITECTURE for kernel in kernels):
        sys.exit(f"{arguments.library} has no code for sm_{ARCHITECTURE}.")
    sizes = Sizes.of(kernels, host_of(arguments.library))
    if arguments.record:
        RECORD.write_text(str(sizes))
    problems = [*sizes.departures_from(Sizes.read(RECORD.read_text())), *duplicates(kernels)]
    print(sizes, *problems, f"{len(kernels)} kernels, {len(problems)} faults", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
