"""One build of libpdlquant.so, through its C ABI. A process may load several."""

import ctypes
import runpy
from collections.abc import Callable
from ctypes import sizeof
from functools import cache
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parents[2]

# Read as a file, because importing the package would load a library of its own choosing.
abi = SimpleNamespace(**runpy.run_path(str(ROOT / "bindings/python/pdlquant/_abi.py")))


def _words(field: str, prefix: str) -> dict[str, tuple[str, int]]:
    names = (name for name in vars(abi) if name.startswith(prefix))
    return {name.removeprefix(prefix).lower(): (field, getattr(abi, name)) for name in names}


# What a word of a case sets in pdlq_recipe_options.
RECIPE_WORDS = {
    **_words("format", "PDLQ_FORMAT_"),
    **_words("block", "PDLQ_BLOCK_"),
    **_words("numerics", "PDLQ_NUMERICS_"),
    **_words("scale_rounding", "PDLQ_ROUNDING_"),
    **_words("layout", "PDLQ_LAYOUT_"),
    **_words("prologue", "PDLQ_PROLOGUE_"),
    "T": ("transposed", abi.PDLQ_TRANSPOSED_ALSO),
    "stochastic": ("rounding", abi.PDLQ_ROUND_STOCHASTIC),
    **{word: (word, 1) for word in ("hadamard", "asymmetric", "scale_search")},
    **{f"pad{rows}": ("pad_rows", rows) for rows in (4, 16, 128)},
}


class LibraryError(Exception):
    pass


class Library:
    def __init__(self, path: Path | str) -> None:
        self.c = ctypes.CDLL(str(Path(path).resolve()))
        for name, (result, *parameters) in abi.FUNCTIONS.items():
            if function := getattr(self.c, name, None):  # an older build lacks the newer ones
                function.restype, function.argtypes = result, parameters
        self.cpu_threads = 0  # read when the CPU's context is first needed
        self.context, self.recipe = cache(self._context), cache(self._recipe)

    def check(self, status: int) -> None:
        if status != abi.PDLQ_OK:
            raise LibraryError(self.c.pdlq_last_error().decode())

    def has_gpu(self) -> bool:
        count = ctypes.c_int32()
        self.check(self.c.pdlq_device_count(count))
        return count.value > 0

    def sizes(self, tensor: abi.pdlq_tensor) -> abi.pdlq_sizes:
        sizes = abi.pdlq_sizes()
        self.check(self.c.pdlq_output_sizes(tensor, sizeof(tensor), sizes, sizeof(sizes)))
        return sizes

    def run(self, device: int, group: ctypes.Array, options: abi.pdlq_call_options) -> None:
        """Quantizes an array of pdlq_tensor, or dequantizes one of pdlq_quantized."""
        quantizes = isinstance(group[0], abi.pdlq_tensor)
        function = self.c.pdlq_quantize_group if quantizes else self.c.pdlq_dequantize_group
        self.check(
            function(self.context(device), group, len(group), sizeof(group[0]), options, sizeof(options))
        )

    def variants(self, device: int, group: ctypes.Array, options: abi.pdlq_call_options) -> list[str]:
        """The variant of each launch that would quantize `group`; none, if the build does not name them."""
        names = []

        @abi.pdlq_launch_visitor
        def visit(launch, launch_size, _):
            if launch_size > abi.pdlq_launch.variant.offset:
                names.append((launch.contents.variant or b"").decode())

        tensors = self.context(device), group, len(group), sizeof(group[0])
        self.check(self.c.pdlq_describe_group(*tensors, options, sizeof(options), visit, None))
        return names

    def _context(self, device: int) -> int:
        threads = self.cpu_threads if device == abi.PDLQ_DEVICE_CPU else 0
        options = abi.pdlq_context_options(device_kind=device, cpu_threads=threads)
        return self._create(self.c.pdlq_context_create, options)

    def _recipe(self, words: tuple[str, ...]) -> int:
        options = abi.pdlq_recipe_options(**dict(RECIPE_WORDS[word] for word in words))
        return self._create(self.c.pdlq_recipe_create, options)

    def _create(self, function: Callable[..., int], options: ctypes.Structure) -> int:
        handle = ctypes.c_void_p()
        self.check(function(options, sizeof(options), handle))
        return handle.value
