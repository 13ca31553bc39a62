"""Checks the machine code of every kernel against the rules of Programmatic Dependent Launch (PDL).

    python tests/sass/check_sass.py build/default/src/libpdlquant.so

Roles are run-time flags, so each kernel holds a sync, a fence, a trigger and a join, each behind a branch.
The checks are about their order: what can come before the sync, and that a join can follow each access. Which
flag guards which is left to the tests on a GPU, except for the join, which its thread must reach, and the one
trigger that may come early: that of a launch without a sync.
"""

import re
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from binary import cubins
from disassembly import SYNC, TRIGGER, Instruction, Kernel, disassemble, registers
from joiner import exits_before_the_join, unsynced_under_roles

SYNC_ROLE, TRIGGER_ROLE = 2, 4
AND = "0xc0"  # LOP3's truth table for its first two operands
FIRST_WITH_PDL = 90

# Loads, stores, atomics, and asynchronous, bulk and texture copies. LD, ST and ATOM take a generic address.
GLOBAL = re.compile(r"(LD|ST|ATOM|RED)G?|LDGSTS|LDGMC|UBLK\w+|UTMA\w+|TEX|TLD4?|SU(LD|ST|ATOM|RED)")
# A descriptor is an aligned pair of registers.
ODD_DESCRIPTOR = re.compile(r"desc\[UR\d*[13579]\]")
# The opcodes whose result can differ between threads although their operands do not.
PER_THREAD = {"S2R", "S2UR", "CS2R", "LDS", "LDL", "ELECT"}

Fault = tuple[str, str]  # the rule that is broken, and where


def touches_global_memory(kernel: Kernel, index: int) -> bool:
    instruction = kernel.code[index]
    if instruction.opcode == "CALL":
        if "REL" not in instruction.modifiers:
            return True
        return any(touches_global_memory(kernel, inner) for inner in kernel.subroutine(index))
    if instruction.opcode in ("CCTL", "UCCTL"):  # a prefetch has an address; a fence's invalidation has none
        return bool(instruction.operands)
    return bool(GLOBAL.fullmatch(instruction.opcode))


def propagate(instruction: Instruction, varying: set[str]) -> set[str]:
    """The registers that depend on the thread or the block after `instruction`, given those before it."""
    per_thread = instruction.opcode in PER_THREAD and "SRZ" not in instruction.operands
    if per_thread or varying & registers(instruction.guard, *instruction.sources):
        return varying | instruction.written
    return varying if instruction.conditional else varying - instruction.written


def uneven_skips(kernel: Kernel, entry: set[int]) -> Iterator[int]:
    """Where some threads can leave `entry`, the code up to the sync, unsynced while others go on to it."""
    varying: dict[int, set[str]] = {0: set()}
    pending = [0]
    while pending:
        index = pending.pop()
        result = propagate(kernel.code[index], varying[index])
        for successor in entry.intersection(kernel.successors[index]):
            if successor not in varying or not result <= varying[successor]:
                varying[successor] = varying.get(successor, set()) | result
                pending.append(successor)
    for index, known in varying.items():
        instruction = kernel.code[index]
        can_skip = instruction.opcode in (SYNC, "EXIT") or not entry.issuperset(kernel.successors[index])
        if can_skip and known & registers(instruction.guard, *instruction.operands):
            yield index


def last_writer(kernel: Kernel, register: str, before: int) -> int:
    """Its index, or 0, where no kernel compares or masks anything."""
    return max((at for at in range(before) if kernel.code[at].operands[:1] == (register,)), default=0)


def triggers_only_without_a_sync(kernel: Kernel, index: int) -> bool:
    """Whether the trigger's guard is `(roles & (SYNC | TRIGGER)) == TRIGGER`."""
    guard = kernel.code[index].guard or ""
    compared = last_writer(kernel, guard.removeprefix("!"), index)
    comparison = kernel.code[compared]
    relation = "NE" if guard.startswith("!") else "EQ"
    if comparison.opcode != "ISETP" or not {relation, "AND"} <= set(comparison.modifiers):
        return False
    _, _, masked, *rest = comparison.operands
    masking = kernel.code[last_writer(kernel, masked.removesuffix(".reuse"), compared)]
    is_masked = masking.opcode == "LOP3" and masking.operands[2:5] == (
        hex(SYNC_ROLE | TRIGGER_ROLE),
        "RZ",
        AND,
    )
    return is_masked and rest == [hex(TRIGGER_ROLE), "PT"]


def ordering_faults(kernel: Kernel) -> Iterator[Fault]:
    def each(rule: str, indices: set[int]) -> Iterator[Fault]:
        if indices:
            yield rule, str(kernel.code[min(indices)])

    reachable = {0} | kernel.after([0])
    syncs, triggers, fences = (
        {index for index in reachable if kernel.code[index].opcode == opcode}
        for opcode in (SYNC, TRIGGER, "MEMBAR")
    )
    triggers = {index for index in triggers if not triggers_only_without_a_sync(kernel, index)}
    accesses = {index for index in reachable if touches_global_memory(kernel, index)}
    entry_syncs = syncs & kernel.before(accesses)
    joins = syncs - entry_syncs

    unjoined = accesses - kernel.before(joins)
    if unjoined:
        unjoined &= unsynced_under_roles(kernel)
    yield from each("no join after an access", unjoined)
    if not unjoined:
        yield from each("the joining thread can exit without its join", exits_before_the_join(kernel, joins))
    if not triggers:
        yield "no trigger", ""
    if not entry_syncs:
        yield "no entry sync", ""
        return
    entry = kernel.before(entry_syncs)
    yield from each("global access before the sync", accesses & entry)
    yield from each("trigger before the sync", triggers & entry)
    yield from each("some threads skip the sync", set(uneven_skips(kernel, entry | entry_syncs)))
    between = kernel.after(entry_syncs) & kernel.before(triggers)
    if triggers and not any({"GPU", "SYS"} & set(kernel.code[index].modifiers) for index in fences & between):
        yield "no fence between the sync and the trigger", ""


def faults(kernel: Kernel) -> dict[str, str]:
    """Each rule that the kernel breaks, with the first instruction that does."""
    found = dict(ordering_faults(kernel)) if kernel.architecture >= FIRST_WITH_PDL else {}
    for instruction in kernel.code:
        if "CONSTANT" in instruction.modifiers:
            found.setdefault("non-coherent load", str(instruction))
        if instruction.opcode in ("STL", "LDL"):
            found.setdefault("register spill or local array", str(instruction))
        # ptxas 13.0 gives this predicate one meaning, whichever operand the result was compared with.
        is_clamp = instruction.opcode == "VIMNMX" and "RELU" in instruction.modifiers
        if is_clamp and re.fullmatch(r"P\d", instruction.operands[1]):
            found.setdefault("comparison fused into a clamp", str(instruction))
        # It may also guard this with whatever an earlier comparison left in a predicate.
        if instruction.opcode == "REDUX" and instruction.guard is not None:
            found.setdefault("reduction under a predicate", str(instruction))
        # And it garbles a copy with a cache policy if the target has a uniform term. No GPU runs that.
        if instruction.opcode == "LDGSTS" and ODD_DESCRIPTOR.search(str(instruction)):
            found.setdefault("descriptor in an odd register", str(instruction))
    return found


def faults_by_kernel(cubin: Path) -> dict[str, dict[str, str]]:
    return {f"sm_{kernel.architecture} {kernel.name}": faults(kernel) for kernel in disassemble(cubin)}


def report(binary: Path) -> tuple[int, list[str]]:
    """The number of kernels in `binary`, and a line for each fault."""
    with cubins(binary) as paths, ProcessPoolExecutor() as pool:
        kernels = [kernel for found in pool.map(faults_by_kernel, paths) for kernel in found.items()]
    return len(kernels), [
        f"{name}: {rule} {where}" for name, found in kernels for rule, where in found.items()
    ]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    kernels, problems = report(Path(sys.argv[1]))
    print(*problems, f"{kernels} kernels, {len(problems)} faults", sep="\n")
    sys.exit(1 if problems or not kernels else 0)
