"""Reads cuobjdump's SASS into kernels with a control-flow graph."""

import re
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

INSTRUCTION = re.compile(r"\s+/\*([0-9a-f]{4,})\*/\s+(?:@(!?\w+)\s+)?([\w.]+)\s*(.*?)\s*;")
HEADING = re.compile(r"\s+(?:code for sm_(\d+)|Function : (\S+))")


@dataclass(frozen=True)
class Instruction:
    address: int
    guard: str | None  # the predicate that it runs under, if any, such as "P0" or "!P0"
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.address:#06x}: {'.'.join((self.opcode, *self.modifiers))} {', '.join(self.operands)}"

    @property
    def conditional(self) -> bool:
        # A branch may also take its condition as an operand.
        return self.guard is not None or len(self.operands) > {"BRA": 1, "EXIT": 0}.get(self.opcode, 99)

    @property
    def ends_flow(self) -> bool:
        return self.opcode in ("BRA", "BRX", "BRXU", "EXIT", "RET") and not self.conditional


@dataclass
class Kernel:
    """Instructions are named by their index in `code`."""

    name: str
    architecture: int
    code: list[Instruction]

    @cached_property
    def _indices(self) -> dict[int, int]:
        return {instruction.address: index for index, instruction in enumerate(self.code)}

    def target(self, index: int) -> int:
        """Where a branch or a call goes."""
        return self._indices[int(self.code[index].operands[-1], 16)]

    @cached_property
    def successors(self) -> list[list[int]]:
        """A call steps over its subroutine. A jump table may go to any later run of code."""
        count = len(self.code)
        runs = [index + 1 for index in range(count - 1) if self.code[index].ends_flow]
        edges: list[list[int]] = []
        for index, instruction in enumerate(self.code):
            edges.append([] if instruction.ends_flow or index + 1 == count else [index + 1])
            if instruction.opcode == "BRA":
                edges[-1].append(self.target(index))
            elif instruction.opcode in ("BRX", "BRXU"):
                edges[-1] += [run for run in runs if run > index]
        return edges

    @cached_property
    def predecessors(self) -> list[list[int]]:
        edges: list[list[int]] = [[] for _ in self.code]
        for index, successors in enumerate(self.successors):
            for successor in successors:
                edges[successor].append(index)
        return edges

    def after(self, starts: Iterable[int]) -> set[int]:
        """What can run after any of `starts`."""
        return _reach(self.successors, starts)

    def before(self, starts: Iterable[int]) -> set[int]:
        """What can run before any of `starts`."""
        return _reach(self.predecessors, starts)


def _reach(edges: list[list[int]], starts: Iterable[int]) -> set[int]:
    reached: set[int] = set()
    pending = list(starts)
    while pending:
        new = [index for index in edges[pending.pop()] if index not in reached]
        reached.update(new)
        pending += new
    return reached


def disassemble(binary: Path) -> Iterator[Kernel]:
    """Every kernel in a library or fatbin, once for each architecture."""
    command = ["cuobjdump", "--dump-sass", str(binary)]
    architecture, kernel = 0, None
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        for line in process.stdout:
            if kernel and (match := INSTRUCTION.match(line)):
                address, guard, mnemonic, operands = match.groups()
                opcode, *modifiers = mnemonic.split(".")
                parts = tuple(operands.split(", ")) if operands else ()
                kernel.code.append(Instruction(int(address, 16), guard, opcode, tuple(modifiers), parts))
            elif match := HEADING.match(line):
                if kernel:
                    yield kernel
                architecture = int(match[1] or architecture)
                kernel = Kernel(match[2], architecture, []) if match[2] else None
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    if kernel:
        yield kernel
