"""Has Inductor's generated code call `pdlquant` itself for `quantize_out`, which halves the op's host time.

The hook is private to torch. Without it, the generated code calls the op through the dispatcher.
"""

from __future__ import annotations

import ast
import sys
import zlib
from collections.abc import Callable
from typing import Any

from .. import _when_imported
from .._quantized import Quantized
from .._recipe import Recipe, spell
from ._ops import decode

_REGISTRY = "torch._inductor.codegen.custom_extern_kernel_codegen"


def _write_call(node: Any, writeline: Any) -> None:
    """Inductor caches the code across versions of pdlquant, so it names nothing private."""
    define: Callable[[str], None] = writeline.__self__.add_import_once

    def source(value: Any) -> str:
        if isinstance(value, Recipe):
            name = f"pdlquant_recipe_{zlib.crc32(spell(value).encode()):x}"
            define(f"{name} = pdlquant.{value!r}")
            return name
        if isinstance(value, Quantized):
            fields = value.codes, value.scales, value.recipe, value.global_scale, None, value.transposed
            more = "" if value.zero_points is None else f", zero_points={source(value.zero_points)}"
            return f"pdlquant.Quantized({', '.join(map(source, fields))}{more})"
        if isinstance(value, list):
            return f"[{', '.join(map(source, value))}]"
        return ast.unparse(value) if isinstance(value, ast.AST) else repr(value)

    define("import pdlquant")
    parsed: list[Any] = [ast.parse(text, mode="eval").body for text in node.codegen_args()]
    tensors, recipes, keywords = decode(
        *(each.elts if hasattr(each, "elts") else each.value for each in parsed)
    )
    function = "quantize_group"
    if len(recipes) == 1 and "splits" not in keywords:
        function, tensors, recipes = "quantize", tensors[0], recipes[0]
        keywords = {name: value[0] if isinstance(value, list) else value for name, value in keywords.items()}
    named = [f"{name}={source(value)}" for name, value in keywords.items()]
    writeline(f"pdlquant.{function}({', '.join([source(tensors), source(recipes), *named])})")


def _register() -> None:
    registry = sys.modules[_REGISTRY]
    if hasattr(registry, "CustomCodegen") and hasattr(registry, "CUSTOM_EXTERN_KERNEL_CODEGEN"):
        codegen = registry.CustomCodegen(python=_write_call)
        registry.CUSTOM_EXTERN_KERNEL_CODEGEN["torch.ops.pdlquant.quantize_out.default"] = codegen


_when_imported.run(_REGISTRY, _register)
