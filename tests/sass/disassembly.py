"""Reads cuobjdump's SASS into kernels with a control-flow graph."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from binary import cuobjdump

SYNC, TRIGGER = "ACQBULK", "PREEXIT"

INSTRUCTION = re.compile(r" /\*([0-9a-f]{4,})\*/ +([^;]*);")
HEADING = re.compile(r"code for sm_(\d+)|Function : (\S+)")
JUMP_TABLE = re.compile(r"Offset of Indirect Branch: (\w+).*\s+Targets:((?:\s+0x\w+)+)")
REGISTER = re.compile(r"\b(U?[RP])(\d+)\b")
PREDICATE = re.compile(r"U?P(\d|T)")

JumpTables = dict[int, list[int]]  # by the address of an indirect branch, those that it may go to


def registers(*operands: str | None) -> set[str]:
    text = re.sub(r"\b(U?P)R\b", lambda all_: " ".join(f"{all_[1]}{n}" for n in range(7)), f"{operands}")
    return {kind + number for kind, number in REGISTER.findall(text)}


class Instruction(NamedTuple):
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

    @property
    def sources(self) -> tuple[str, ...]:
        return self.operands[_count_outputs(self.opcode, self.operands) :]

    @property
    def written(self) -> set[str]:
        return _written(self.opcode, self.modifiers, self.operands)


def _count_outputs(opcode: str, operands: tuple[str, ...]) -> int:
    if not operands or "[" in operands[0] or opcode in ("BRA", "EXIT", "WARPSYNC"):
        return 0
    is_predicate = [bool(PREDICATE.fullmatch(operand)) for operand in (*operands, "", "")]
    if opcode in ("IADD3", "UIADD3") and all(is_predicate[1:3]):  # two carries
        return 3
    # A predicate that is written comes second, or first with the register that is written after it.
    return 2 if is_predicate[1] or (is_predicate[0] and opcode in ("LOP3", "ULOP3", "SHFL", "ATOMG")) else 1


@cache
def _written(opcode: str, modifiers: tuple[str, ...], operands: tuple[str, ...]) -> set[str]:
    if opcode == "R2P":
        return {f"P{bit}" for bit in range(7) if int(operands[-1], 16) >> bit & 1}
    outputs = operands[: _count_outputs(opcode, operands)]
    written = registers(*outputs)
    if outputs and (first := re.fullmatch(r"(U?R)(\d+)", outputs[0])):
        width = max({"64": 2, "WIDE": 2, "128": 4}.get(name, 1) for name in ("", *modifiers))
        written |= {f"{first[1]}{int(first[2]) + offset}" for offset in range(width)}
    return written


@dataclass
class Kernel:
    """Instructions are named by their index in `code`."""

    name: str
    architecture: int
    code: list[Instruction]
    jump_tables: JumpTables
    _writers: dict[tuple[str, int], set[int]] = field(default_factory=dict)

    @cached_property
    def _indices(self) -> dict[int, int]:
        return {instruction.address: index for index, instruction in enumerate(self.code)}

    def target(self, index: int) -> int:
        """Where a branch or a call goes."""
        return self._indices[int(self.code[index].operands[-1], 16)]

    @cached_property
    def successors(self) -> list[list[int]]:
        """A call steps over its subroutine."""
        count = len(self.code)
        edges: list[list[int]] = []
        for index, instruction in enumerate(self.code):
            edges.append([] if instruction.ends_flow or index + 1 == count else [index + 1])
            if instruction.opcode == "BRA":
                edges[-1].append(self.target(index))
            elif instruction.opcode in ("BRX", "BRXU"):
                edges[-1] += [self._indices[address] for address in self.jump_tables[instruction.address]]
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

    def subroutine(self, call: int) -> set[int]:
        entry = self.target(call)
        return {entry} | self.after([entry])

    def writers(self, register: str, reader: int) -> set[int]:
        """The instructions whose result the register may hold when `reader` runs."""
        if (register, reader) not in self._writers:
            found, seen, pending = set(), set(), [reader]
            while pending:
                for index in set(self.predecessors[pending.pop()]) - seen:
                    seen.add(index)
                    instruction = self.code[index]
                    if instruction.opcode == "CALL" and "REL" in instruction.modifiers:
                        found |= {at for at in self.subroutine(index) if register in self.code[at].written}
                    if writes := register in instruction.written:
                        found.add(index)
                    if not writes or instruction.conditional:
                        pending.append(index)
            self._writers[register, reader] = found
        return self._writers[register, reader]


def _reach(edges: list[list[int]], starts: Iterable[int]) -> set[int]:
    reached: set[int] = set()
    pending = list(starts)
    while pending:
        new = [index for index in edges[pending.pop()] if index not in reached]
        reached.update(new)
        pending += new
    return reached


@cache
def _parse(text: str) -> tuple[str | None, str, tuple[str, ...], tuple[str, ...]]:
    guard, mnemonic, operands = re.fullmatch(r"(?:@(!?\w+)\s+)?([\w.]+)\s*(.*?)\s*", text).groups()
    opcode, *modifiers = mnemonic.split(".")
    operands = operands.replace("Rpc.LO", "R256")  # ptxas may park a value in the return address
    return guard, opcode, tuple(modifiers), tuple(operands.split(", ")) if operands else ()


def _jump_tables(binary: Path) -> dict[str, JumpTables]:
    _, *parts = re.split(r"^\.nv\.info\.(\S+)", cuobjdump("--dump-elf", binary), flags=re.MULTILINE)
    return {
        name: {
            int(at, 16): [int(to, 16) for to in targets.split()] for at, targets in JUMP_TABLE.findall(text)
        }
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


def disassemble(binary: Path) -> Iterator[Kernel]:
    """Every kernel in a cubin, or in a fatbin for one architecture."""
    jump_tables = _jump_tables(binary)
    _, *parts = HEADING.split(cuobjdump("--dump-sass", binary))
    architecture = 0
    for new_architecture, name, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        architecture = int(new_architecture or architecture)
        if name:
            code = [
                Instruction(int(address, 16), *_parse(line)) for address, line in INSTRUCTION.findall(text)
            ]
            yield Kernel(name, architecture, code, jump_tables[name])
