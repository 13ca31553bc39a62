"""What C, ctypes and Rust each hold the ABI to be, as facts that can be compared:

    PDLQ_OK: 0                           a constant's value
    pdlq_launch: 24                      a struct's size
    pdlq_launch.pass: 16 i32             a field's offset and type
    pdlq_plan_run(): i32 ptr ptr u64     a function's result and parameters

Only the names are parsed from C and Rust. Their compilers give the rest.
"""

import ctypes
import re
import runpy
from pathlib import Path

from toolchain import configured, run, tool

CPP_PRELUDE = Path(__file__).with_name("declarations.h")


def parse(output):
    return dict(line.split(": ") for line in output.splitlines())


def of_header(header, scratch):
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
    constants = re.findall(r"\b(PDLQ_\w+)\b", text)
    lines = [f'fact("{name}", {name});' for name in constants]
    for struct, body in re.findall(r"struct (\w+) \{(.*?)\}", text, re.S):
        lines.append(f'fact("{struct}", sizeof({struct}));')
        lines += [
            f'fact("{struct}.{name}", offsetof({struct}, {name}), kind<decltype({struct}::{name})>());'
            for name in re.findall(r"(\w+);", body)
        ]
    for name in re.findall(r"\b(pdlq_\w+)\(", text):
        lines.append(f'signature("{name}()", decltype(&{name}){{}});')
    source, program = scratch / "facts.cpp", scratch / "facts"
    source.write_text(f'#include "{header}"\n#include "{CPP_PRELUDE}"\nint main() {{ {" ".join(lines)} }}\n')
    run(configured("CMAKE_CXX_COMPILER"), "-std=c++20", source, "-o", program)
    emulator = configured("CMAKE_CROSSCOMPILING_EMULATOR")
    return parse(run(emulator, program) if emulator else run(program))


def of_ctypes(module):
    def kind(c_type):
        if c_type is None:
            return "void"
        code = getattr(c_type, "_type_", None)
        letter = {"i": "i", "l": "i", "q": "i", "I": "u", "L": "u", "Q": "u", "f": "f", "d": "f"}.get(code)
        return f"{letter}{8 * ctypes.sizeof(c_type)}" if letter else "ptr"

    names = runpy.run_path(module)
    facts = {f"{name}()": " ".join(map(kind, types)) for name, types in names["FUNCTIONS"].items()}
    for name, value in names.items():
        if name.startswith("PDLQ_"):
            facts[name] = str(value)
        elif hasattr(value, "_fields_"):
            facts[name] = str(ctypes.sizeof(value))
            for field, c_type in value._fields_:
                facts[f"{name}.{field}"] = f"{getattr(value, field).offset} {kind(c_type)}"
    return facts


RUST_PRELUDE = """
#![allow(dead_code)]
use std::ffi::{c_char, c_void};
fn kind<T>() -> &'static str {
    match std::any::type_name::<T>() {
        "()" => "void",
        "usize" => "u64",
        name if name.starts_with('*') || name.contains("fn(") => "ptr",
        name => name,
    }
}
fn kind_of<T>(_: T) -> &'static str { kind::<T>() }
"""


def of_rust(module, scratch):
    text = module.read_text()
    lines = [f'println!("{name}: {{}}", {name});' for name in re.findall(r"pub const (\w+)", text)]
    for struct, body in re.findall(r"(?<!pub )struct (pdlq_\w+) \{(.*?)\}", text, re.S):
        lines.append(f'println!("{struct}: {{}}", size_of::<{struct}>());')
        for name in re.findall(r"(\w+):", body):
            values = f"std::mem::offset_of!({struct}, {name}), kind_of({struct}::default().{name})"
            lines.append(f'println!("{struct}.{name}: {{}} {{}}", {values});')
    for name, parameters, result in re.findall(r"pub fn (\w+)\((.*?)\)\s*(?:-> (.*?))?;", text, re.S):
        types = [result or "()", *re.findall(r": ([^,]+)", parameters)]
        kinds = ", ".join(f"kind::<{rust_type}>()" for rust_type in types)
        lines.append(f'println!("{name}(): {{}}", [{kinds}].join(" "));')
    source, program = scratch / "facts.rs", scratch / "facts"
    imports = f'#[path = "{module}"] mod sys; use sys::*;'
    source.write_text(f"{RUST_PRELUDE}{imports}\nfn main() {{ {' '.join(lines)} }}\n")
    run(tool("rustc"), "--edition=2024", source, "-o", program)
    return parse(run(program))
