"""Runs clang-tidy over C, C++ and CUDA files, several at a time.

    python .ci/tidy.py CLANG_TIDY BUILD_FOLDER FILE...

Clang cannot read nvcc's command lines, so each file gets just the paths and macros that the build gave it.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def preprocessor_flags(entry: dict[str, str]) -> list[str]:
    command = entry["command"]
    for name in re.findall(r"--options-file (\S+)", command):
        command += " " + Path(entry["directory"], name).read_text()
    words = shlex.split(re.sub(r"-isystem[ =]", "-isystem", command))
    # With NDEBUG left out, assertions are checked too.
    return [word for word in words if word.startswith(("-I", "-D", "-isystem")) and word != "-DNDEBUG"]


def language_flags(file: Path) -> list[str]:
    if file.suffix != ".cu":
        return ["-std=c11" if file.suffix == ".c" else "-std=c++20"]
    toolkit = Path(shutil.which("nvcc") or sys.exit("nvcc is not on PATH")).resolve().parents[1]
    cuda = ["-xcuda", f"--cuda-path={toolkit}", "--cuda-gpu-arch=sm_90", "--cuda-host-only"]
    return ["-std=c++20", *cuda, f"-isystem{toolkit}/include/cccl", "-Wno-unknown-cuda-version"]


def main(clang_tidy: str, build: str, *names: str) -> int:
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    # A file that is built twice keeps its first command.
    flags = {Path(entry["file"]): preprocessor_flags(entry) for entry in reversed(entries)}

    def is_clean(file: Path) -> bool:
        given = flags.get(file, ["-Iinclude", "-Isrc"])  # for a file that only another build has
        command = [clang_tidy, "--quiet", str(file), "--", *language_flags(file), *given]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode:
            print(result.stdout, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", os.cpu_count() or 1))) as pool:
        clean = sum(pool.map(is_clean, (Path(name).resolve() for name in names)))
    print(f"clang-tidy: {clean} of {len(names)} files are clean")
    return 0 if names and clean == len(names) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
