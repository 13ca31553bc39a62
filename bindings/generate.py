"""Writes the ctypes and Rust declarations from pdlquant.h. With --check, fails if they are stale instead.

It needs pycparser, and a C compiler for its preprocessor: `cc`, or the one that CC names.
"""

import argparse
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pycparser import CParser, c_ast

ROOT = Path(__file__).parents[1]
HEADER = ROOT / "include/pdlquant/pdlquant.h"
NOTICE = "Written by bindings/generate.py from pdlquant.h, which documents it. Do not edit."
LINE_LENGTH = 110

# Each C type, as ctypes and Rust spell it.
SCALARS = {
    "void": ("None", "c_void"),
    "char": ("c_char", "c_char"),
    "float": ("c_float", "f32"),
    "int32_t": ("c_int32", "i32"),
    "int64_t": ("c_int64", "i64"),
    "size_t": ("c_size_t", "usize"),
    "uint32_t": ("c_uint32", "u32"),
    "uint64_t": ("c_uint64", "u64"),
}
# To ctypes a pointer in a struct is just an address, often a device's. Python follows only these.
FOLLOWED_FIELDS = {"pdlq_launch.tensors"}


class Type(NamedTuple):
    name: str
    pointers: int = 0
    const: bool = False  # of what the pointers lead to


class Signature(NamedTuple):
    result: Type
    parameters: dict[str, Type]


class Constant(NamedTuple):
    name: str
    type: Type
    value: str


@dataclass
class Header:
    constants: list[list[Constant]] = field(default_factory=list)
    aliases: dict[str, Type] = field(default_factory=dict)
    handles: list[str] = field(default_factory=list)
    structs: dict[str, dict[str, Type]] = field(default_factory=dict)
    callbacks: dict[str, Signature] = field(default_factory=dict)
    functions: dict[str, Signature] = field(default_factory=dict)


def type_of(node):
    if isinstance(node, c_ast.PtrDecl):
        target = type_of(node.type)
        return target._replace(pointers=target.pointers + 1)
    return Type(" ".join(node.type.names), const="const" in node.quals)


def signature_of(node):
    parameters = {parameter.name: type_of(parameter.type) for parameter in node.args.params if parameter.name}
    return Signature(type_of(node.type), parameters)


def value_of(node):
    if isinstance(node, c_ast.BinaryOp):
        return f"{value_of(node.left)} {node.op} {value_of(node.right)}"
    return node.value


def syntax_tree(text, macros):
    """The parser sees no macros, so each family of them becomes an enum, under lower-case names."""
    families = {}
    for name in macros:
        families.setdefault(name.split("_")[1], []).append(f"{name.lower()} = {name}")
    source = "\n".join(
        [
            *(f"typedef int {name};" for name in SCALARS if name.endswith("_t")),
            "#define INT64_C(value) value",
            re.sub(r"^#include.*", "", text, flags=re.M),
            *(f"enum {{ {', '.join(family)} }};" for family in families.values()),
        ]
    )
    command = [os.environ.get("CC", "cc"), "-E", "-P", "-nostdinc", "-xc", "-"]
    expanded = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True)
    return CParser().parse(expanded.stdout)


def parse(text):
    macros = dict(re.findall(r"^#define (PDLQ_\w+) (.*)", text, re.M))
    # Constants take the type of the field that holds them, whose comment names their family.
    unsigned = tuple(re.findall(r"uint32_t \w+; +/\* (PDLQ_\w+_)\*", text))

    def constant_of(node):
        name = node.name.upper()
        is_wide = "INT64_C" in macros.get(name, "")
        c_type = "int64_t" if is_wide else "uint32_t" if name.startswith(unsigned) else "int32_t"
        return Constant(name, Type(c_type), value_of(node.value))

    header = Header()
    for node in syntax_tree(text, macros).ext:
        if isinstance(node.type, c_ast.Enum):
            header.constants.append([constant_of(entry) for entry in node.type.values.enumerators])
        elif isinstance(node.type, c_ast.FuncDecl):
            header.functions[node.name] = signature_of(node.type)
        elif isinstance(node.type.type, c_ast.FuncDecl):
            header.callbacks[node.name] = signature_of(node.type.type)
        elif not isinstance(node.type.type, c_ast.Struct):
            if node.name not in SCALARS:
                header.aliases[node.name] = type_of(node.type)
        elif members := node.type.type.decls:
            header.structs[node.name] = {member.name: type_of(member.type) for member in members}
        else:
            header.handles.append(node.name)
    return header


def listed(opening, items, closing, *, one_a_line=False):
    """On one line if that fits, as the formatters would have it."""
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= LINE_LENGTH and not one_a_line:
        return line
    indent = " " * (len(opening) - len(opening.lstrip()))
    return "\n".join([opening, *(f"{indent}    {item}," for item in items), f"{indent}{closing.lstrip(',')}"])


def python_source(header):
    def spell(c_type, *, followed=True):
        name, pointers, _ = c_type
        if not pointers:
            return SCALARS[name][0] if name in SCALARS else name
        if (name, pointers) == ("char", 1):
            return "c_char_p"
        if not followed or (pointers == 1 and name in ("void", *header.handles)):
            return "c_void_p"
        return f"POINTER({spell(Type(name, pointers - 1))})"

    def types_of(signature):
        return [spell(c_type) for c_type in (signature.result, *signature.parameters.values())]

    def struct(name, members):
        fields = [
            f'("{member}", {spell(c_type, followed=f"{name}.{member}" in FOLLOWED_FIELDS)})'
            for member, c_type in members.items()
        ]
        return f"class {name}(Structure):\n" + listed("    _fields_ = (", fields, ")", one_a_line=True)

    constants = ["\n".join(f"{c.name} = {c.value}" for c in family) for family in header.constants]
    types = [f"{name} = {spell(c_type)}" for name, c_type in header.aliases.items()]
    types += [listed(f"{name} = CFUNCTYPE(", types_of(s), ")") for name, s in header.callbacks.items()]
    functions = [
        listed(f'    "{name}": (', types_of(signature), ")," if signature.parameters else ",),")
        for name, signature in header.functions.items()
    ]
    table = [
        "# Each function's result type, then its parameter types.",
        "FUNCTIONS: dict[str, tuple[Any, ...]] = {",
    ]
    body = "\n\n\n".join(
        [
            "\n\n".join(constants),
            *(struct(*entry) for entry in header.structs.items()),
            "\n".join([*types, "", *table, *functions, "}"]),
        ]
    )
    used = ["CFUNCTYPE", "POINTER", "Structure", *sorted(set(re.findall(r"\bc_\w+", body)))]
    imports = listed("from ctypes import (", used, ")", one_a_line=True)
    summary = "The C ABI in ctypes: every constant, struct and function under its C name, and nothing else."
    return f'"""{summary}\n\n{NOTICE}\n"""\n\n{imports}\nfrom typing import Any\n\n{body}\n'


RUST_OPENING = f"""//! The C ABI, name for name.
//!
//! {NOTICE}
#![allow(non_camel_case_types, missing_docs)]

use std::ffi::{{c_char, c_void}};"""

RUST_STRUCTS = """/// Declares C structs whose default, as the ABI has it, is all zeros.
macro_rules! structs {
    ($(struct $name:ident { $($field:ident: $kind:ty,)* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        pub struct $name { $(pub $field: $kind,)* }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is a number or a raw pointer.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}"""


def rust_source(header):
    def spell(c_type):
        name, pointers, const = c_type
        target = SCALARS[name][1] if name in SCALARS else name
        return "*mut " * (pointers - 1) + ("*const " if const else "*mut ") * min(pointers, 1) + target

    def declared(names):
        return [f"{name}: {spell(c_type)}" for name, c_type in names.items()]

    def function(opening, signature, closing):
        result = "" if signature.result == Type("void") else f" -> {spell(signature.result)}"
        return listed(f"{opening}(", declared(signature.parameters), f"){result}{closing}")

    types = [f"pub type {name} = {spell(c_type)};" for name, c_type in header.aliases.items()]
    for name, signature in header.callbacks.items():
        types += [f"pub type {name} =", function('    Option<unsafe extern "C" fn', signature, ">;")]
    constants = [
        "\n".join(f"pub const {c.name}: {spell(c.type)} = {c.value};" for c in family)
        for family in header.constants
    ]
    handles = [f"#[repr(C)]\npub struct {name} {{\n    _opaque: [u8; 0],\n}}" for name in header.handles]
    structs = "\n\n".join(
        listed(f"    struct {name} {{", declared(members), "}", one_a_line=True)
        for name, members in header.structs.items()
    )
    functions = "\n".join(function(f"    pub fn {name}", s, ";") for name, s in header.functions.items())
    parts = [RUST_OPENING, "\n".join(types), *constants, *handles, RUST_STRUCTS]
    return "\n\n".join([*parts, f"structs! {{\n{structs}\n}}", f'unsafe extern "C" {{\n{functions}\n}}\n'])


# The families of constants that Rust also has as enums.
RUST_ENUMS = {
    "Format": "The types of the codes and the scales.",
    "Block": "The values that share a scale, as rows x columns.",
    "Numerics": "Whose bytes to give.",
    "Rounding": "Whether and how a scale becomes a power of two.",
    "Layout": "Where each scale lies.",
    "Transposed": "Whether the transpose is quantized.",
    "Nonfinite": "What NaN and Inf become.",
    "Prologue": "A step in float32 before quantizing.",
    "Round": "How a scaled value becomes a code.",
}
RUST_SPELLINGS = {"DEEPGEMM": "DeepGemm", "RMSNORM": "RmsNorm"}


def rust_enums_source(header):
    def enum(name, summary):
        prefix = f"PDLQ_{name.upper()}_"
        lines = [
            f"/// {summary}",
            "#[repr(i32)]",
            "#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]",
            "#[non_exhaustive]",
            f"pub enum {name} {{",
        ]
        for constant in next(family for family in header.constants if family[0].name.startswith(prefix)):
            words = constant.name.removeprefix(prefix).split("_")
            variant = "".join(RUST_SPELLINGS.get(word, word.capitalize()) for word in words)
            lines += [f"    /// `{constant.name}`", *["    #[default]"] * (constant.value == "0")]
            lines.append(f"    {name[0] * variant[0].isdigit()}{variant} = sys::{constant.name},")
        return "\n".join([*lines, "}\n"])

    opening = f"//! The values of a recipe's options.\n//!\n//! {NOTICE}\n\nuse crate::sys;\n"
    return "\n".join([opening, *(enum(*entry) for entry in RUST_ENUMS.items())])


OUTPUTS = {
    "bindings/python/pdlquant/_abi.py": python_source,
    "bindings/rust/src/sys.rs": rust_source,
    "bindings/rust/src/options.rs": rust_enums_source,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_check = parser.parse_args().check
    header = parse(HEADER.read_text())
    for name, source_of in OUTPUTS.items():
        path, source = ROOT / name, source_of(header)
        if not only_check:
            path.write_text(source)
        elif path.read_text() != source:
            sys.exit(f"{name} is stale; run `python bindings/generate.py`")


if __name__ == "__main__":
    main()
