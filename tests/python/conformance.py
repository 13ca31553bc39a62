"""What the conformance tests share: the valid recipes, hard inputs, and a byte-for-byte comparison."""

import itertools
import zlib

import numpy as np
import pytest

import pdlquant
import reference
from reference import F, Options
from reference_buffers import UNTOUCHED

ml_dtypes = pytest.importorskip("ml_dtypes")

BF16 = np.dtype(ml_dtypes.bfloat16)
TYPES = [BF16, np.dtype(np.float16), np.dtype(np.float32)]
KINDS = ["ordinary", "ties", "any magnitude", "tiny", "huge", "nonfinite"]
CHOICES = Options(
    format=list(reference.ELEMENTS),
    block=list(reference.BLOCKS),
    numerics=["te", "vllm", "deepgemm"],
    scale_rounding=["none", "up", "floor", "even"],
    nonfinite=["propagate", "saturate"],
    layout=list(reference.LAYOUTS),
    transposed=[False, True, "only"],
    prologue=[None, "swiglu", "rmsnorm"],
)
PRESETS = {
    ("vllm", "fp8"): ["tensor", "row", "1x128", "1x64", "1x32"],
    ("vllm", "int8"): ["row"],
    ("deepgemm", "fp8"): ["1x128", "128x128"],
}


def is_valid(options):
    """The table of docs/formats.md."""
    if options.format == "nvfp4":
        blocks, roundings, layouts = ["1x16", "16x16"], ["none"], ["swizzled_128x4"]
    elif options.format.startswith("mx"):
        blocks, roundings, layouts = ["1x32"], ["up", "floor"], ["swizzled_128x4", "packed_ue8m0"]
        roundings += ["even"] * (options.format == "mxfp4")
    else:
        blocks, roundings = ["1x128", "128x128", "1x64", "1x32", "row", "tensor"], ["none", "up"]
        layouts = ["row_major_4", "col_major", "col_major_4"]
        if options.scale_rounding == "up" and reference.BLOCKS[options.block][0] == 1:
            layouts.append("packed_ue8m0")
    if options.numerics != "te":
        blocks = PRESETS.get((options.numerics, options.format), [])
    return (
        options.block in blocks
        and options.scale_rounding in roundings
        and options.layout in ["row_major", *layouts]
        and not (options.transposed and (options.block == "row" or options.prologue == "rmsnorm"))
    )


# The recipes that differ in their arithmetic. The layout and the transpose only move its results.
ARITHMETICS = list(filter(is_valid, itertools.starmap(Options, itertools.product(*CHOICES[:5]))))
PROPAGATING = [options for options in ARITHMETICS if options.nonfinite == "propagate"]
# One for each block and size of code. Other elements, presets and roundings move no byte to another place.
SHAPING = [
    *(Options("fp8", block, scale_rounding="up") for block in ("1x128", "1x64", "row")),
    *(Options("fp8", block) for block in ("1x128", "128x128", "tensor")),
    *(Options(format, "1x32", scale_rounding="up") for format in ("mxfp8", "mxfp4")),
    *(Options("nvfp4", block) for block in ("1x16", "16x16")),
    Options("int8", "row", "vllm", nonfinite="saturate"),
]


def placements(options, transposed=CHOICES.transposed):
    """`options` in each layout, with and without the transpose."""
    pairs = itertools.product(CHOICES.layout, transposed)
    return list(filter(is_valid, (options._replace(layout=layout, transposed=t) for layout, t in pairs)))


def recipe(options):
    return pdlquant.Recipe(**options._asdict())


def seeded(*names):
    return np.random.default_rng(zlib.crc32(" ".join(map(str, names)).encode()))


def random_shape(rng):
    """Whole blocks, ragged but aligned, or any size at all: a kernel may have a path for each."""
    steps = rng.choice([1, 16, 128]), rng.choice([1, 8, 32, 128])
    return tuple(
        int(step * rng.integers(1, most // step + 1)) for step, most in zip(steps, (160, 300), strict=True)
    )


@np.errstate(all="ignore")
def values(rng, shape, dtype, kind, element="e4m3"):
    """Random input of one of the KINDS, with zeros of both signs and a block of nothing else."""
    info = ml_dtypes.finfo(dtype)
    lowest, highest, largest = info.minexp - info.nmant, info.maxexp, float(info.max)

    def exponents(low, high):  # one for each 16 values of a row
        return rng.integers(low, high, (shape[0], -(-shape[1] // 16))).repeat(16, 1)[:, : shape[1]]

    x = np.ldexp(rng.standard_normal(shape), exponents(-6, 0))
    if kind == "ties":  # few bits, and the element's largest value in every block, so that scales are exact
        top = float(reference.LARGEST[element])
        x = np.ldexp(rng.integers(-31, 32, shape), np.frexp(top)[1] - 6 + exponents(-8, 1))
        x[:, ::16] = x[::16] = top
    elif kind == "any magnitude":
        x = np.ldexp(x, rng.integers(lowest, highest + 4, (shape[0], 1)))
    elif kind == "tiny":
        x = np.ldexp(x, rng.integers(lowest + 2, info.minexp + 12))
    elif kind == "huge":
        x = np.ldexp(x, highest)
    x = np.clip(x, -largest, largest)
    x[rng.random(shape) < 0.02] *= 0
    x[rng.integers(shape[0]), :128] *= 0
    if kind == "nonfinite":
        specials = [[np.nan, -np.nan], [np.inf, -np.inf], [np.inf, np.nan, -np.inf]][rng.integers(3)]
        x.flat[rng.integers(x.size, size=6)] = np.resize(specials, 6)
    return x.astype(F).astype(dtype)


def upload(x, device):
    """A copy of a NumPy array: as it is for the CPU, and as a torch tensor for the GPU."""
    x = np.array(x, order="C")
    if device == "cpu":
        return x
    import torch

    if x.dtype == BF16:
        return torch.from_numpy(x.view(np.int16)).to(device).view(torch.bfloat16)
    return torch.from_numpy(x).to(device)


def _allocation(array):
    """The bytes beneath an array, padding included, where they lie."""
    if isinstance(array, np.ndarray):
        while array.base is not None:
            array = array.base
        return array.reshape(-1).view(np.uint8)
    import torch

    return torch.empty(0, dtype=torch.uint8, device=array.device).set_(array.untyped_storage())


def download(array):
    allocation = _allocation(array)
    return allocation if isinstance(allocation, np.ndarray) else allocation.cpu().numpy()


def outputs(result):
    arrays = {"codes": result.codes, "scales": result.scales, "global_scale": result.global_scale}
    if result.transposed:
        arrays |= {"transposed codes": result.transposed.codes, "transposed scales": result.transposed.scales}
    return {name: array for name, array in arrays.items() if array is not None}


def quantize_group(tensors, options, **keywords):
    """Quantizes into buffers of UNTOUCHED bytes, so that a missing write shows, and so does a stray one."""
    results = pdlquant.quantize_group(tensors, recipe(options), **keywords)
    for result in results:
        for array in outputs(result).values():
            _allocation(array)[:] = UNTOUCHED
    return pdlquant.quantize_group(tensors, recipe(options), out=results, **keywords)


class Faults(list):
    """Collects differences, so that one failure shows which cases share a fault."""

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if self and not error:
            pytest.fail("\n".join([f"{len(self)} buffers differ:", *self[:8]]), pytrace=False)

    def compare_array(self, case, array, expected, spare=False):
        """With `spare`, the buffer may be longer than `expected`, and is untouched there."""
        actual, wanted = download(array), np.ascontiguousarray(expected).reshape(-1).view(np.uint8)
        if spare:
            wanted = np.pad(wanted, (0, max(actual.size - wanted.size, 0)), constant_values=UNTOUCHED)
        if actual.size != wanted.size:
            self.append(f"{case}: {actual.size} bytes, not {wanted.size}")
        elif not np.array_equal(actual, wanted):
            actual, wanted = (a.view(f"u{expected.itemsize}") for a in (actual, wanted))
            wrong = np.flatnonzero(actual != wanted)
            shape = expected.shape if expected.size == wanted.size else wanted.shape
            places = [
                f"{list(map(int, np.unravel_index(i, shape)))} is {actual[i]:#x}, not {wanted[i]:#x}"
                for i in sorted({*wrong[:2], wrong[-1]})
            ]
            self.append(f"{case}: {wrong.size} wrong of {list(shape)}: {'; '.join(places)}")

    def compare(self, case, result, expected, spare=False):
        arrays = outputs(result)
        assert arrays.keys() == expected.keys(), case
        for name, array in arrays.items():
            self.compare_array(f"{case}, {name}", array, expected[name], spare)


def label(x, *more):
    return " ".join(map(str, [x.dtype, list(x.shape), *more]))
