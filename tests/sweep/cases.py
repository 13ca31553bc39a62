"""The calls that engines, trainers and converters make, as text. The timings and the byte checks share them.

A case is `[dequantize] [trigger] TENSOR + TENSOR ...`, and a tensor is made of these words:

    fp8, 1x128, vllm, up, ...   a recipe's options; T asks for the transpose too, and pad4 for pad_rows=4
    bf16, fp16, fp32            the type of the values; bf16 unless named
    ROWSxCOLS                   the shape of the input; it follows a block, which looks alike
    n=COPIES                    so many such tensors
    offsets=E                   E segments, of uneven sizes
    counts=E live=ROWS          E slabs, each with so many live rows
    told                        their sum is given as expected_rows
    ragged=STEP                 the rows of the copies, segments or slabs vary, in multiples of STEP
    given, delayed              a given scale; a given amax, with the new one written
    residual                    added before RMSNorm
    gate, capped, kept          gpt-oss's limit, alpha and beta; an amax_cap; values_out
    slots                       the rows lie at random in a cache of pages
    stride=+ELEMENTS            a gap after each row
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

SERVING = [
    "fp8 1x128 col_major_4",
    "fp8 1x128 vllm",
    "fp8 1x128 deepgemm col_major_4",
    "fp8 1x128 deepgemm up packed_ue8m0",
    "fp8 row vllm",
    "int8 row vllm",
    "fp8 tensor given",
    "fp8 tensor vllm",
    "mxfp8 swizzled_128x4",
    "mxfp4 swizzled_128x4",
    "nvfp4 swizzled_128x4 given",
]
TRAINING = [
    "fp8 1x128 col_major_4 T",
    "fp8 1x128 up col_major_4 T",
    "fp8 tensor T",
    "fp8 tensor delayed T",
    "fp8_e5m2 tensor delayed T",
    "mxfp8 swizzled_128x4 T",
    "nvfp4 swizzled_128x4 T",
]
STORED = [
    "fp8 128x128",
    "fp8 row",
    "int8 row",
    "fp8 tensor",
    "mxfp8 swizzled_128x4",
    "mxfp4",
    "nvfp4",
    "nvfp4 swizzled_128x4",
]
WEIGHTS = [*STORED, "fp8 128x128 up", "fp8 128x128 T", "nvfp4 16x16 swizzled_128x4 T"]
INTEGERS = ["int4 1x128", "int4 1x32", "int4 1x128 asymmetric", "int4 1x32 asymmetric", "int8 row asymmetric"]
BETTER_SCALES = [
    "mxfp4 even",
    "nvfp4 scale_search",
    "int4 1x128 scale_search",
    "int4 1x32 asymmetric scale_search",
]


@dataclass(frozen=True)
class Shapes:
    """Sizes taken from a few models. Each triple ascends."""

    hidden: tuple[int, int, int]
    inner: tuple[int, int, int]  # the width of SwiGLU's output: of two kinds of expert, then of a dense layer
    decode: tuple[int, int, int]  # rows
    prefill: int  # rows
    experts: tuple[int, int, int]
    seed: int = 0  # of the uneven splits


# No budget depends on the model, so a gain that shows under only one of these is a gain for a benchmark.
SHAPES = {
    "default": Shapes((2880, 4096, 7168), (768, 2048, 14336), (1, 16, 128), 8192, (8, 64, 256)),
    "small": Shapes((896, 1536, 2560), (512, 1408, 8960), (2, 7, 48), 4096, (4, 60, 128), seed=1),
    "medium": Shapes((3584, 5120, 6144), (1536, 2560, 18944), (3, 24, 200), 6000, (16, 72, 160), seed=2),
    "large": Shapes((5376, 8192, 16384), (1024, 3072, 28672), (5, 33, 256), 5003, (6, 32, 384), seed=3),
}

HIDDEN = [768, 896, 1024, 1152, 1536, 2048, 2304, 2560, 2880, 3072, 3584, 3840, 4096, 4608, 5120, 5376, 6144]
HIDDEN += [6656, 7168, 8192, 12288, 16384]
EXPERT_INNER = [512, 640, 768, 896, 1024, 1280, 1408, 1536, 1792, 2048, 2560, 2880, 3072, 4096]
DENSE_INNER = [4864, 5632, 8192, 8960, 9728, 11008, 12288, 13824, 14336, 17408, 18944, 21504, 25600, 28672]
DECODE_ROWS = [[1, 2, 3, 4, 6], [8, 12, 16, 20, 24, 32, 40], [48, 64, 80, 96, 128, 144, 192, 224, 256]]
PREFILL_ROWS = [2048, 3000, 4096, 5000, 6144, 7000, 8192, 10000, 12288, 16384]
EXPERTS = [[4, 6, 8, 12, 16], [24, 32, 48, 64, 96, 128], [128, 160, 192, 256, 384]]


def shapes_of(name: str) -> Shapes:
    """A number draws its own from many models' sizes. A new one gives shapes that nothing was tuned for."""
    if name in SHAPES:
        return SHAPES[name]
    draw = random.Random(int(name))
    narrow, wide = sorted(draw.sample(EXPERT_INNER, 2))
    hidden = tuple(sorted(draw.sample(HIDDEN, 3)))
    inner = narrow, wide, draw.choice(DENSE_INNER)
    decode, prefill = tuple(map(draw.choice, DECODE_ROWS)), draw.choice(PREFILL_ROWS)
    return Shapes(hidden, inner, decode, prefill, tuple(map(draw.choice, EXPERTS)), seed=20 + int(name))


ACTIVATIONS = ("", "swiglu")
EVERY_PROLOGUE = (*ACTIVATIONS, "rmsnorm", "rmsnorm residual")


def steps(s: Shapes, recipes: list[str], prologues: tuple[str, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each recipe under each prologue that it allows, with the widths of its input."""
    for recipe, prologue in product(recipes, prologues):
        if "rmsnorm" not in prologue or recipe != "fp8 tensor vllm":
            widths = tuple(2 * width for width in s.inner) if prologue == "swiglu" else s.hidden
            yield f"{recipe} {prologue}".strip(), widths


def decode(s: Shapes) -> Iterator[str]:
    for step, widths in steps(s, SERVING, EVERY_PROLOGUE):
        yield from (f"trigger {step} {rows}x{width}" for rows, width in product(s.decode, widths))
        yield f"trigger {step} fp16 {s.decode[1]}x{widths[1]}"


def prefill(s: Shapes) -> Iterator[str]:
    for step, widths in steps(s, SERVING, EVERY_PROLOGUE):
        yield from (f"{step} {s.prefill}x{width}" for width in widths)
        yield f"{step} fp16 {s.prefill // 4 + 3}x{widths[1]}"


def experts(s: Shapes) -> Iterator[str]:
    _, some, many = s.experts
    for step, widths in steps(s, SERVING, ACTIVATIONS):
        yield f"trigger {step} {2 * many}x{widths[0]} offsets={many}"
        yield f"{step} {4 * s.prefill}x{widths[1]} offsets={some}"
        yield f"trigger {step} {some * 512}x{widths[1]} counts={some} live=16"
        yield f"trigger {step} {many * 128}x{widths[1]} counts={many} live=3"


def lists(s: Shapes) -> Iterator[str]:
    (_, some, many), hidden = s.experts, s.hidden[1]
    for recipe in SERVING:
        yield f"{recipe} n={many} ragged=1 16x{s.hidden[2]}"
        yield f"{recipe} n={some} ragged=1 128x{hidden}"
        yield f"{recipe} {s.prefill}x{hidden} + {recipe} 1x130"
        yield f"{recipe} {s.prefill}x512 stride=+64"
        yield f"{recipe} {32 * s.prefill}x128"
        yield f"{recipe} 8x{32 * hidden}"


def training(s: Shapes) -> Iterator[str]:
    few, some, _ = s.experts
    for step, widths in steps(s, TRAINING, ACTIVATIONS):
        yield from (f"{step} {s.prefill}x{width}" for width in widths)
        for (count, rows), multiple in product(((few, s.prefill // 2), (some, 384)), (1, 16)):
            yield f"{step} n={count} ragged={multiple} {rows}x{widths[1]}"
            yield f"{step} {count * rows}x{widths[1]} offsets={count} ragged={multiple}"


def small_experts(s: Shapes) -> list[str]:
    some, hidden, inner = s.experts[1], s.hidden[1] // 2, s.inner[0]
    return [f"n={some} {inner}x{hidden}", f"n={some // 2} {hidden}x{inner}"]


def layers(s: Shapes, recipes: list[str]) -> Iterator[str]:
    hidden, inner = s.hidden[1], s.inner[2]
    dense = [
        f"{3 * hidden // 2}x{hidden}",
        f"{hidden}x{hidden}",
        f"{2 * inner}x{hidden}",
        f"{hidden}x{inner}",
    ]
    large_experts = [f"n={s.experts[0]} {2 * s.hidden[0]}x{s.hidden[0]}"]
    for recipe, layer, dtype in product(recipes, (dense, small_experts(s), large_experts), ("bf16", "fp32")):
        yield " + ".join(f"{recipe} {dtype} {shape}" for shape in layer)


def weights(s: Shapes) -> Iterator[str]:
    return layers(s, WEIGHTS)


def decodings(s: Shapes, recipes: list[str]) -> Iterator[str]:
    shapes = [f"{s.prefill}x{width}" for width in s.hidden]
    shapes += [f"{s.decode[1]}x{s.hidden[1]}", small_experts(s)[0], f"fp32 {s.prefill}x{s.hidden[1]}"]
    yield from (f"dequantize {recipe} {shape}" for recipe, shape in product(recipes, shapes))


def dequantize(s: Shapes) -> Iterator[str]:
    return decodings(s, ["fp8 1x128", *STORED])


def engines(s: Shapes) -> Iterator[str]:
    """Their further options."""
    plain = [
        "fp8 1x128 col_major",
        "fp8 1x32 vllm",
        "fp8 1x128 col_major_4 pad4",
        "mxfp8 pad128",
        "mxfp4 pad128",
        "fp8 row vllm capped",
        "int8 row vllm asymmetric",
    ]
    formats = ["fp8 1x128 col_major_4", "fp8 row vllm", "fp8 tensor given", "mxfp8 swizzled_128x4"]
    fused = [("swiglu gate", 2), ("geglu", 2), ("relu2", 1)]
    (_, some, many), hidden, inner = s.experts, s.hidden[1], s.inner[1]
    for rows in (s.decode[0], s.decode[1], s.prefill - 1):
        trigger = "trigger " * (rows != s.prefill - 1)
        yield from (f"{trigger}{recipe} {rows}x{hidden}" for recipe in plain)
        for recipe in formats:
            yield from (f"{trigger}{recipe} {step} {rows}x{width * inner}" for step, width in fused)
            yield f"{trigger}{recipe} rmsnorm residual kept {rows}x{hidden}"
        for recipe in ("fp8 tensor given", "fp8 1x128"):
            yield f"{trigger}{recipe} slots n=2 {rows}x{hidden // 4} stride=+{hidden}"
            yield f"dequantize {recipe} slots {rows}x{hidden // 4}"
    for recipe in ("fp8 1x128 col_major_4", "mxfp8 swizzled_128x4"):
        yield f"trigger {recipe} swiglu gate {some * 512}x{2 * inner} counts={some} live=16"
        for slabs, live in ((some, 12), (many, 3)):
            yield f"trigger {recipe} swiglu {slabs * 128}x{2 * inner} counts={slabs} live={live} ragged=1"
        yield f"{recipe} pad128 {2 * s.prefill}x{hidden} offsets={some}"
        yield f"{recipe} pad128 swiglu gate {2 * s.prefill}x{2 * inner} offsets={some}"


def trainers(s: Shapes) -> Iterator[str]:
    """Their further options."""
    some, hidden = s.experts[1], s.hidden[1]
    for recipe in (
        "fp8 1x128 col_major_4 T pad16",
        "fp8 1x128 col_major_4 T pad16 swiglu_backward",
        "fp8_e5m2 tensor T pad16",
        "fp8 tensor delayed T pad16 fp16",
        "fp8_e5m2 tensor delayed T pad16 swiglu_backward",
        "mxfp8 swizzled_128x4 T pad128 swiglu",
        "mxfp8 swizzled_128x4 T pad128 swiglu_backward",
        "mxfp8 swizzled_128x4 T pad128 stochastic",
        "nvfp4 swizzled_128x4 stochastic",
        "nvfp4 swizzled_128x4 T pad16 stochastic",
        "nvfp4 swizzled_128x4 T pad16 hadamard",
        "nvfp4 swizzled_128x4 T pad16 hadamard stochastic",
    ):
        yield f"{recipe} {s.prefill}x{hidden}"
        yield f"{recipe} n={some} ragged=1 384x{hidden}"
        yield f"{recipe} {some * 384}x{hidden} offsets={some}"
    # Too small and too large for both amaxes to be found in one launch.
    yield f"nvfp4 swizzled_128x4 T pad16 hadamard {4 * s.decode[2]}x{hidden // 4}"
    yield f"nvfp4 swizzled_128x4 T pad16 hadamard n={s.experts[0]} ragged=1 {s.prefill // 2}x{hidden}"


def converters(s: Shapes) -> Iterator[str]:
    """Zero points, and better scales for 4 bits."""
    yield from layers(s, INTEGERS + BETTER_SCALES)
    yield from decodings(s, INTEGERS)


SECTIONS = {
    cases.__name__: cases
    for cases in (
        decode,
        prefill,
        experts,
        lists,
        training,
        weights,
        dequantize,
        engines,
        trainers,
        converters,
    )
}
