"""Follows the one thread that joins, thread 0 of the last block, to see whether it can exit without doing so.

Every other thread exits just before the join, and some may leave sooner. So an exit is harmless only if its
condition is false for that thread, whatever the data. The condition is worked out from the instructions that
feed it, given the thread's place and its roles. All else is unknown, which is None.
"""

import operator
import re
from collections.abc import Callable, Iterator
from itertools import product

from disassembly import SYNC, TRIGGER, Instruction, Kernel

Value = int | None  # of a register, or 0 or 1 of a predicate

JOINING_ROLES = (1 | 8, 1 | 4 | 8)  # the attribute and the join, without and with the trigger
SYNCING_ROLES = (
    1 | 2,
    1 | 2 | 4,
    1 | 2 | 4 | 16,
)  # the attribute and the sync, then the trigger and the fence
GRID_SIZES = (1, 2, 1_000_003)
ALL_BITS = 0xFFFFFFFF
COMPARISONS = {name: getattr(operator, name.lower()) for name in ("EQ", "NE", "LT", "LE", "GT", "GE")}
TRUTH_TABLES = {"AND": 0xC0, "OR": 0xFC, "XOR": 0x3C}
CONSTANT = re.compile(r"c\[0x0\]\[(0x\w+)\]")


def bitwise(table: int, *inputs: Value, ones: int = ALL_BITS) -> Value:
    """LOP3's function of three inputs. It is known if the unknown inputs cannot change it."""
    results = set()
    for a, b, c in product(*((0, ones) if value is None else (value,) for value in inputs)):
        terms = [x & y & z for x, y, z in product((~a, a), (~b, b), (~c, c))]
        results.add(sum(term & ones for row, term in enumerate(terms) if table >> row & 1))
    return results.pop() if len(results) == 1 else None


def known(function: Callable[..., int], *inputs: Value) -> Value:
    return None if None in inputs else function(*inputs) & ALL_BITS


def compare(modifiers: tuple[str, ...], a: Value, b: Value, other: Value) -> Value:
    sign = 0 if "U32" in modifiers else 1 << 31
    holds = known(lambda x, y: COMPARISONS[modifiers[0]](x ^ sign, y ^ sign), a, b)
    return bitwise(TRUTH_TABLES[modifiers[-1]], holds, other, 0, ones=1)


class Thread:
    """What one thread holds. `given` has special registers by name, and constants by address."""

    def __init__(self, kernel: Kernel, given: dict[str | int, int]) -> None:
        self.kernel, self.given = kernel, given
        self.constants_read: list[int] = []
        self._results: dict[tuple[int, str], Value] = {}

    def condition(self, index: int) -> Value:
        """Whether the instruction takes effect. A branch or an exit may have a predicate operand too."""
        instruction = self.kernel.code[index]
        extra = {"BRA": instruction.operands[:-1], "EXIT": instruction.operands}.get(instruction.opcode)
        conditions = instruction.guard or "PT", extra[0] if extra else "PT"
        return bitwise(TRUTH_TABLES["AND"], *(self.read(own, index) for own in conditions), 0, ones=1)

    def read(self, operand: str, index: int) -> Value:
        operand = operand.removesuffix(".reuse")
        if invert := {"!": operator.not_, "~": operator.invert, "-": operator.neg}.get(operand[0]):
            return known(invert, self.read(operand[1:], index))
        if constant := CONSTANT.fullmatch(operand):
            self.constants_read.append(int(constant[1], 16))
            return self.given.get(self.constants_read[-1])
        if operand.startswith("0x"):
            return int(operand, 16)
        if re.fullmatch(r"U?[RP]\d+", operand):
            values = {self._result(*origin) for origin in self._origins(operand, index)}
            return values.pop() if len(values) == 1 else None
        return {"RZ": 0, "URZ": 0, "PT": 1, "UPT": 1}.get(operand, self.given.get(operand))

    def _origins(self, register: str, reader: int) -> Iterator[tuple[int, str]]:
        """Its writers, past the moves that put it aside and back, which may form a loop."""
        seen, pending = set(), [(register, reader)]
        while pending:
            register, reader = pending.pop()
            for writer in self.kernel.writers(register, reader):
                instruction = self.kernel.code[writer]
                if (instruction.opcode, *instruction.modifiers) != ("RPCMOV", "32"):
                    yield writer, register
                elif writer not in seen:
                    seen.add(writer)
                    pending.append((instruction.sources[0], writer))

    def _result(self, index: int, register: str) -> Value:
        if (index, register) not in self._results:
            self._results[index, register] = None  # what a loop finds
            self._results[index, register] = self._execute(self.kernel.code[index], index, register)
        return self._results[index, register]

    def _execute(self, instruction: Instruction, index: int, register: str) -> Value:
        """Only the few integer instructions that ptxas makes of tests of a place or a role."""
        operands, modifiers = instruction.operands, instruction.modifiers
        sources, is_first = instruction.sources, operands[:1] == (register,)

        def values(count: int = len(sources)) -> Iterator[Value]:
            return (self.read(source, index) for source in sources[:count])

        match instruction.opcode.removeprefix("U"), *modifiers:
            case ("MOV" | "S2R" | "S2UR" | "R2UR" | "LDC" | "LDCU",) | ("LDC" | "LDCU", "64") if is_first:
                return next(values())
            case ("LDC" | "LDCU", "U8" | "U16" as width):
                return known(lambda word: word % (1 << int(width[1:])), *values())
            case ("HFMA2", *_) if sources == ("-RZ", "RZ", "0", "0"):  # a way to clear a register
                return 0
            case ("SEL",):
                chosen, other, condition = values()
                return None if condition is None else chosen if condition else other
            case ("IADD3" | "IADD" | "VIADD",) if is_first:
                return known(lambda *terms: sum(terms), *values())
            case ("IMAD", *kinds) if is_first and set(kinds) <= {"MOV", "IADD", "SHL", "U32"}:
                return known(lambda a, b, c: a * b + c, *values())
            case ("LEA",) if is_first:
                return known(lambda shifted, base, shift: (shifted << shift) + base, *values())
            case ("SHF", "R", "U32", "HI"):
                return known(lambda _, shift, high: high >> shift, *values())
            case ("LOP3", "LUT"):
                result = bitwise(int(sources[3], 16), *values(3))
                return known(bool, result) if "P" in register else result
            case ("PLOP3", "LUT") if is_first:
                return bitwise(int(sources[3], 16), *values(3), ones=1)
            case ("ISETP", _, "AND" | "OR" | "XOR") | ("ISETP", _, "U32", "AND" | "OR" | "XOR") if is_first:
                return compare(modifiers, *values())
            case ("R2P",):
                return known(lambda bits: bits >> int(register[1:]) & 1, *values(1))
            case ("P2R",) if sources[1] == "RZ":
                bits = [bit for bit in range(7) if int(sources[2], 16) >> bit & 1]
                held = [known(operator.lshift, self.read(f"P{bit}", index), bit) for bit in bits]
                return known(lambda *terms: sum(terms), *held)
        return None


def reached_without_a_sync(kernel: Kernel, condition: Callable[[int], Value]) -> set[int]:
    """The instructions that may take effect. Where a condition is unknown, the thread may go either way."""
    reached, pending, idle = {0}, [0], set()
    while pending:
        index = pending.pop()
        instruction, successors = kernel.code[index], kernel.successors[index]
        if instruction.opcode in ("BRA", "EXIT", SYNC):
            happens = condition(index) if instruction.conditional else 1
            if happens == 0:
                idle.add(index)
                successors = [index + 1]
            elif happens:
                successors = [kernel.target(index)] if instruction.opcode == "BRA" else []
        new = [successor for successor in successors if successor not in reached]
        reached.update(new)
        pending += new
    return reached - idle


def exits_without_a_sync(kernel: Kernel, condition: Callable[[int], Value]) -> set[int]:
    return {at for at in reached_without_a_sync(kernel, condition) if kernel.code[at].opcode == "EXIT"}


def launches(kernel: Kernel, all_roles: tuple[int, ...]) -> Iterator[dict[str | int, int]]:
    """Their roles, which are the constant that the first trigger depends on."""
    probe = Thread(kernel, {})
    probe.condition(next((index for index, line in enumerate(kernel.code) if line.opcode == TRIGGER), 0))
    return (dict.fromkeys(probe.constants_read[:1], roles) for roles in all_roles)


def unsynced_under_roles(kernel: Kernel) -> set[int]:
    """What a launch with any roles may reach before it syncs, which leaves out a copy for those with none."""
    threads = (Thread(kernel, roles) for roles in launches(kernel, JOINING_ROLES + SYNCING_ROLES))
    return {index for thread in threads for index in reached_without_a_sync(kernel, thread.condition)}


def joiners(kernel: Kernel) -> Iterator[Thread]:
    """That of several launches."""
    grid_size = 0xC if kernel.architecture < 100 else 0x370  # where gridDim.x lies among the constants
    for blocks, roles in product(GRID_SIZES, launches(kernel, JOINING_ROLES)):
        yield Thread(
            kernel, {"SR_TID.X": 0, "SR_LANEID": 0, "SR_CTAID.X": blocks - 1, grid_size: blocks} | roles
        )


def exits_before_the_join(kernel: Kernel, joins: set[int]) -> set[int]:
    can_join = joins | kernel.before(joins)
    last_chances = [
        index
        for index in can_join
        if kernel.code[index].opcode in ("EXIT", SYNC) or not can_join.issuperset(kernel.successors[index])
    ]
    # Working out every branch is slow, and the few last chances nearly always settle it.
    threads = list(joiners(kernel))
    choices = {tuple((index, thread.condition(index)) for index in last_chances) for thread in threads}
    if not any(exits_without_a_sync(kernel, dict(choice).get) for choice in choices):
        return set()
    return {index for thread in threads for index in exits_without_a_sync(kernel, thread.condition)}
