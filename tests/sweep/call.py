"""Turns the text of a case into descriptors, and says how many bytes it moves and how long it may take."""

import ctypes
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from library import RECIPE_WORDS, Library, abi

MIB = 1 << 20
ALIGNMENT = 512
# Under a dynamic whole-tensor scale, a larger input has left L2 by the time its amax is known.
LARGEST_READ_ONCE = 24 * MIB
TYPES = {"bf16": (abi.PDLQ_TYPE_BF16, 2), "fp16": (abi.PDLQ_TYPE_FP16, 2), "fp32": (abi.PDLQ_TYPE_FP32, 4)}
SWITCHES = {
    "dequantize",
    "trigger",
    "given",
    "delayed",
    "residual",
    "gate",
    "capped",
    "kept",
    "slots",
    "told",
}
OUTPUTS = ("codes", "scales", "transposed_codes", "transposed_scales", "zero_points")
PAGE_ROWS = 16

# A pointer is an offset into an arena: that of an input type, "outputs", or "operands" for the small arrays.
Pointer = tuple[str, int]


@dataclass(frozen=True)
class Words:
    """The text of one tensor, read. cases.py says what each word means."""

    recipe: tuple[str, ...]
    switches: frozenset[str]
    dtype: str
    rows: int
    cols: int
    n: int = 1
    ragged: int = 0
    offsets: int = 0
    counts: int = 0
    live: int = 0
    stride: int = 0

    @staticmethod
    def read(text: str) -> "Words":
        before, rows, cols, after = re.fullmatch(r"(.*)\b(\d+)x(\d+)\b(.*)", text).groups()
        recipe, switches, fields = [], set(), {"dtype": "bf16", "rows": int(rows), "cols": int(cols)}
        for word in (before + after).split():
            if word in RECIPE_WORDS:
                recipe.append(word)
            elif word in SWITCHES:
                switches.add(word)
            elif word in TYPES:
                fields["dtype"] = word
            elif setting := re.fullmatch(r"(\w+)=(\+?\d+)", word):
                fields[setting[1]] = int(setting[2])
            else:
                raise ValueError(f"'{word}' means nothing in '{text}'")
        return Words(tuple(recipe), frozenset(switches), **fields)


@dataclass(frozen=True)
class Member:
    words: Words
    rows: int
    pointers: dict[str, Pointer]  # by the descriptor's field


def slot_fields(words: Words, rows: int) -> dict[str, int]:
    """A cache has twice the pages that the rows would fill."""
    if "slots" not in words.switches:
        return {}
    count = 2 * PAGE_ROWS * -(-rows // PAGE_ROWS)
    return {"slots_type": abi.PDLQ_TYPE_INT32, "slot_count": count, "page_rows": PAGE_ROWS}


@cache
def output_sizes(library: Library, words: Words, rows: int, segmented: bool = False) -> abi.pdlq_sizes:
    """Of a whole tensor, or of so many rows of it alone. The query notes which pointers are set, no more."""
    tensor = abi.pdlq_tensor(library.recipe(words.recipe), rows=rows, cols=words.cols)
    tensor.input_type = TYPES[words.dtype][0]
    tensor.given_scale = ALIGNMENT * ("given" in words.switches)
    if segmented:
        for field, value in slot_fields(words, rows).items():
            setattr(tensor, field, value)
        tensor.offsets, tensor.counts = ALIGNMENT * bool(words.offsets), ALIGNMENT * bool(words.counts)
        tensor.segments = words.offsets or words.counts
    return library.sizes(tensor)


class Call:
    """`moved_bytes` are the live inputs and all that must be written, padding included, once each."""

    def __init__(self, case: str, library: Library, seed: int = 0) -> None:
        self.dequantizes = "dequantize" in case.split()
        self.flags = abi.PDLQ_FLAG_TRIGGER_LAST if "trigger" in case.split() else 0
        self.members: list[Member] = []
        self.used: Counter[str] = Counter()  # the bytes of each arena that one set of buffers takes
        self.operands = np.zeros(1, np.int32)  # all sets share them
        self.moved_bytes = 0
        self._has_segments = self._has_dynamic_scale = False
        self._library, self._random = library, np.random.default_rng(seed)
        for words in map(Words.read, case.split(" + ")):
            uneven = words.n > 1 and words.ragged
            for rows in (
                self._split(words.n * words.rows, words.n, words.ragged) if uneven else [words.rows] * words.n
            ):
                self._add(words, rows)

    def budget(self, limit: float) -> float:
        """15% and a microsecond over the limit; more where sizes are read first, or all blocks meet."""
        searches = not self.dequantizes and any(
            "scale_search" in member.words.recipe for member in self.members
        )
        return (1.15 * limit + 1 + self._has_segments + 2 * self._has_dynamic_scale) * (1 + searches)

    def groups(
        self, library: Library, bases: Mapping[str, int], sets: int, struct: type
    ) -> list[ctypes.Array]:
        """For each set of buffers, an array of `struct`: pdlq_tensor or pdlq_quantized."""
        first = (struct * len(self.members))(*(_describe(member, library, struct) for member in self.members))
        start = np.frombuffer(first, np.uint64).reshape(len(first), -1)
        step = np.zeros_like(start)
        for index, member in enumerate(self.members):
            for field, (arena, offset) in member.pointers.items():
                if hasattr(struct, field):
                    word = index, getattr(struct, field).offset // start.itemsize
                    start[word] = bases[arena] + offset
                    step[word] = 0 if field == "weight" else self.used[arena]
        return [type(first).from_buffer(start + np.uint64(index) * step) for index in range(sets)]

    def name_output(self, offset: int) -> str:
        """Where a byte of the outputs' arena lies."""
        start, index, field = max(
            (start, index, field)
            for index, member in enumerate(self.members)
            for field, (arena, start) in member.pointers.items()
            if arena == "outputs" and start <= offset
        )
        return f"byte {offset - start} of tensors[{index}].{field}"

    def _add(self, words: Words, rows: int) -> None:
        item = TYPES[words.dtype][1]
        span, dense = rows * (words.cols + words.stride) * item, rows * words.cols * item
        pointers, live = {"input": self._take(words.dtype, span)}, [rows]
        if words.offsets:
            live = self._split(rows, words.offsets, words.ragged or 1)
            pointers["offsets"] = self._keep(np.cumsum(live, dtype=np.int32))
        if words.counts:
            live = [words.live] * words.counts
            if words.ragged:
                live = self._split(sum(live), words.counts, words.ragged)
            pointers["counts"] = self._keep(np.array(live, np.int32))
        if "given" in words.switches:
            pointers["given_scale"] = self._keep(np.full(len(live), 0.01, np.float32))
        if "delayed" in words.switches:
            pointers["given_amax"] = self._keep(np.full(len(live), 4, np.float32))
            pointers["amax"] = self._take("outputs", 4 * len(live))
        if "rmsnorm" in words.recipe:
            pointers["weight"] = words.dtype, 0
        if "residual" in words.switches:
            pointers["residual"] = self._take(words.dtype, dense)
            pointers["residual_out"] = self._take("outputs", dense)
        self._add_further_operands(words, rows, live, pointers)

        sizes = output_sizes(self._library, words, rows, segmented=True)
        parts = [output_sizes(self._library, words, own) for own in live if own]
        for field in OUTPUTS:
            if size := getattr(sizes, f"{field}_bytes"):
                pointers[field] = self._take("outputs", size)
                self.moved_bytes += sum(getattr(part, f"{field}_bytes") for part in parts)
        if "nvfp4" in words.recipe:
            pointers["global_scale"] = self._take("outputs", 4 * len(live))

        reads = [own * words.cols * item for own in live]
        self.moved_bytes += sum(reads) * (3 if "residual" in words.switches else 1)
        self._has_segments |= bool(words.offsets or words.counts)
        if self.dequantizes:
            pointers["output"] = self._take("outputs", span)
        elif sizes.whole_tensor_scales and not words.switches & {"given", "delayed"}:
            self._has_dynamic_scale = True
            self.moved_bytes += sum(size for size in reads if size > LARGEST_READ_ONCE)
        self.members.append(Member(words, rows, pointers))

    def _add_further_operands(
        self, words: Words, rows: int, live: list[int], pointers: dict[str, Pointer]
    ) -> None:
        if "kept" in words.switches:
            row_bytes = 2 * words.cols // (2 if {"swiglu", "geglu"} & {*words.recipe} else 1)
            pointers["values_out"] = self._take("outputs", rows * row_bytes)
            self.moved_bytes += sum(live) * row_bytes
        if "slots" in words.switches:
            slots = self._random.permutation(slot_fields(words, rows)["slot_count"])[:rows]
            pointers["slots"] = self._keep(slots.astype(np.int32))
        if (words.offsets or words.counts) and any(word.startswith("pad") for word in words.recipe):
            pointers["sizes_out"] = self._take("outputs", 4 * len(live))
        if "stochastic" in words.recipe:
            self._keep(np.zeros(len(self.operands) % 2, np.int32))
            pointers["seed"] = self._keep(np.int64([1, 2 * len(self.members)]))
        if "swiglu_backward" in words.recipe:
            row_bytes = words.cols // 2 * TYPES[words.dtype][1]
            pointers["grad"] = self._take(words.dtype, rows * row_bytes)
            self.moved_bytes += sum(live) * row_bytes
        if "hadamard" in words.recipe:
            pointers["transposed_global_scale"] = self._take("outputs", 4 * len(live))

    def _split(self, rows: int, parts: int, step: int) -> list[int]:
        """As uneven as a router's."""
        shares = self._random.dirichlet(np.full(parts, 4.0))
        return (step * self._random.multinomial(rows // step, shares)).tolist()

    def _take(self, arena: str, size: int) -> Pointer:
        start = self.used[arena]
        self.used[arena] += -(-size // ALIGNMENT) * ALIGNMENT
        return arena, start

    def _keep(self, values: np.ndarray) -> Pointer:
        start = self.operands.nbytes
        self.operands = np.concatenate([self.operands, values.view(np.int32)])
        return "operands", start


def _describe(member: Member, library: Library, struct: type) -> ctypes.Structure:
    """A descriptor without its pointers."""
    words, dtype = member.words, TYPES[member.words.dtype][0]
    common = {"recipe": library.recipe(words.recipe), "rows": member.rows, "cols": words.cols}
    common |= slot_fields(words, member.rows)
    if struct is abi.pdlq_quantized:
        return struct(**common, output_type=dtype)
    segments = words.offsets or words.counts
    if "gate" in words.switches:
        common |= {"limit": 7, "alpha": 1.702, "beta": 1}
    if "capped" in words.switches:
        common["amax_cap"] = 2
    if "told" in words.switches:
        common["expected_rows"] = words.counts * words.live
    return struct(**common, input_type=dtype, input_stride=words.cols + words.stride, segments=segments)
