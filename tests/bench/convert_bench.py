"""Times `pdlquant convert` after its imports, in turn with `cp` and llm-compressor, and measures its memory.

    python tests/bench/convert_bench.py [--layers 24] [--width 640] [--model FOLDER] [--device cuda]
    python tests/bench/convert_bench.py --memory --layers 300

The model is a random Llama, by default about the size of SmolLM2-135M but of a width that every scheme takes.
llm-compressor runs if it is installed. Files stay in the page cache: no contender waits for the disk.
"""

import argparse
import contextlib
import importlib.util
import io
import json
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

from pdlquant.__main__ import main as pdlquant
from pdlquant.convert.schemes import SCHEMES

SHARD_BYTES = 270_000_000


def write_model(folder: Path, layers: int, width: int) -> None:
    """A shard at a time, so that the model need not fit in memory."""
    config = transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"],
        dtype="bfloat16",
        hidden_size=width,
        intermediate_size=width * 12 // 5 // 128 * 128,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        num_key_value_heads=4 if width % 256 == 0 else 2,
        tie_word_embeddings=True,
        vocab_size=49152,
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {name: p.shape for name, p in transformers.LlamaForCausalLM(config).named_parameters()}
    shards: list[list[str]] = [[]]
    for name, shape in shapes.items():
        if 2 * sum(shapes[other].numel() for other in shards[-1]) + 2 * shape.numel() > SHARD_BYTES:
            shards.append([])
        shards[-1].append(name)

    values = (torch.randn(max(shape.numel() for shape in shapes.values())) / 50).bfloat16()
    weight_map = {}
    for number, names in enumerate(filter(None, shards)):
        tensors = {name: values[: shapes[name].numel()].view(shapes[name]).clone() for name in names}
        save_file(tensors, folder / f"model-{number}.safetensors", metadata={"format": "pt"})
        weight_map |= dict.fromkeys(names, f"model-{number}.safetensors")
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": weight_map})
    )


def contenders(model: Path, output: Path, scheme: str, device: str) -> dict[str, Callable[[], object]]:
    arguments = ["convert", str(model), str(output), "--scheme", scheme, "--device", device]
    found: dict[str, Callable[[], object]] = {
        "pdlquant": lambda: pdlquant(arguments),
        "cp": lambda: subprocess.run(["cp", "-rL", "--reflink=never", model, output], check=True),
    }
    if importlib.util.find_spec("llmcompressor"):
        import llmcompressor

        llmcompressor.logger.remove()
        theirs, kept = scheme.upper().replace("-", "_"), ["lm_head", "model.embed_tokens"]
        found["llm-compressor"] = lambda: llmcompressor.model_free_ptq(
            model, output, theirs, ignore=kept, device=device
        )
    return found


def seconds(work: Callable[[], object], output: Path) -> float:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        start = time.perf_counter()
        work()
        taken = time.perf_counter() - start
    shutil.rmtree(output)
    return taken


def resident_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def print_times(ways: dict[str, Callable[[], object]], output: Path, scheme: str, runs: int) -> None:
    """The first round is not counted, since it finishes the contenders' imports."""
    rounds = [{name: seconds(work, output) for name, work in ways.items()} for _ in range(1 + runs)][1:]
    cells = []
    for name in ways:
        times = [each[name] for each in rounds]
        cells.append(f"{name} {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
    print(f"{scheme}: {', '.join(cells)}", flush=True)


def print_memory(work: Callable[[], object], output: Path, scheme: str) -> None:
    Path("/proc/self/clear_refs").write_text("5")  # forgets this process's peak so far
    before = resident_megabytes("VmRSS")
    seconds(work, output)
    print(
        f"{scheme}: a peak of {resident_megabytes('VmHWM'):.0f} MB resident, from {before:.0f} MB", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, help="a folder, in place of the random model")
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--width", type=int, default=640, help="a multiple of 128")
    parser.add_argument("--schemes", nargs="+", choices=list(SCHEMES), default=list(SCHEMES))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--memory", action="store_true", help="measure that, and not the time")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        model, output = args.model or Path(scratch, "model"), Path(scratch, "output")
        if not args.model:
            write_model(model, args.layers, args.width)
        sizes = [shard.stat().st_size / 1e6 for shard in model.glob("*.safetensors")]
        print(f"{sum(sizes):.0f} MB in {len(sizes)} shards of up to {max(sizes):.0f} MB, on {args.device}")
        for scheme in args.schemes:
            ways = contenders(model, output, scheme, args.device)
            if args.memory:
                print_memory(ways["pdlquant"], output, scheme)
            else:
                print_times(ways, output, scheme, args.runs)


if __name__ == "__main__":
    main()
