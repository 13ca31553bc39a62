"""Times `pdlquant convert` after its imports, in turn with `cp` and llm-compressor, or measures its memory.

    python tests/bench/convert_bench.py [--model FOLDER]
    python tests/bench/convert_bench.py --devices cuda --width 4096 --layers 10 --shard 2100 --seconds 22
    python tests/bench/convert_bench.py --memory --layers 335

The model is a random Llama, by default about the size of SmolLM2-135M but of a width that every scheme takes.
llm-compressor runs if it is installed. Files stay in the page cache: no contender waits for the disk.
"""

import argparse
import contextlib
import functools
import importlib.util
import io
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

from pdlquant.__main__ import main as pdlquant
from pdlquant.convert import shard
from pdlquant.convert.arguments import SCHEME_HELP
from pdlquant.convert.checkpoint import Header
from pdlquant.convert.files import INDEX, write_json

Contender = Callable[[Path, Path], object]  # takes the model and the output


def write_model(folder: Path, layers: int, width: int, shard_bytes: float) -> Path:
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
        weights = dict(transformers.LlamaForCausalLM(config).bfloat16().named_parameters())
    shards, filled = [{}], 0
    for name, weight in weights.items():
        if filled and filled + weight.nbytes > shard_bytes:
            shards, filled = [*shards, {}], 0
        shards[-1][name] = Header(f"model-{len(shards)}.safetensors", "BF16", tuple(weight.shape))
        filled += weight.nbytes

    values = (torch.randn(1 << 22) / 50).bfloat16()
    values = values.repeat(max(weight.numel() for weight in weights.values()) // len(values) + 1)
    for number, headers in enumerate(shards, 1):
        with shard.writing(folder / f"model-{number}.safetensors", headers, {}) as put:
            for name, header in headers.items():
                put(name, values[: weights[name].numel()].view(header.shape))
    weight_map = {name: header.shard for headers in shards for name, header in headers.items()}
    write_json(folder / INDEX, {"metadata": {}, "weight_map": weight_map})
    return folder


def copy(model: Path, output: Path) -> None:
    subprocess.run(["cp", "-rL", "--reflink=never", model, output], check=True)


def convert(scheme: str, device: str, model: Path, output: Path) -> None:
    pdlquant(["convert", str(model), str(output), "--scheme", scheme, "--device", device])


def compress(scheme: str, device: str, model: Path, output: Path) -> None:
    import llmcompressor

    llmcompressor.logger.remove()
    theirs, kept = scheme.upper().replace("-", "_"), ["lm_head", "model.embed_tokens"]
    llmcompressor.model_free_ptq(model, output, theirs, ignore=kept, device=device)


def contenders(schemes: list[str], devices: list[str]) -> dict[str, Contender]:
    tools = {"pdlquant": convert}
    if importlib.util.find_spec("llmcompressor"):
        tools["llm-compressor"] = compress
    return {"cp": copy} | {
        f"{scheme}, {name}, {device}": functools.partial(tool, scheme, device)
        for device in devices
        for scheme in schemes
        for name, tool in tools.items()
    }


def seconds(work: Contender, model: Path, output: Path) -> tuple[float, float]:
    """By the clock, and of the CPU in this process and its children."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        start, spent = time.perf_counter(), sum(os.times()[:4])
        work(model, output)
        taken = time.perf_counter() - start, sum(os.times()[:4]) - spent
    shutil.rmtree(output)
    return taken


def print_times(ways: dict[str, Contender], model: Path, output: Path, runs: int, deadline: float) -> None:
    times = defaultdict(list)
    for name, work in [*ways.items()] * runs:
        if len(times) > 1 and time.perf_counter() > deadline:
            break
        times[name].append(seconds(work, model, output))
        print(f"{times[name][-1][0]:.2f} s  {name}", flush=True)
    print("| Contender | Median seconds | Least | Most | CPU seconds | Over cp |\n|---|--:|--:|--:|--:|--:|")
    copying = statistics.median(clock for clock, _ in times["cp"])
    for name, pairs in times.items():
        clock, cpu = zip(*pairs, strict=True)
        median = statistics.median(clock)
        cells = median, min(clock), max(clock), statistics.median(cpu), median / copying
        print(f"| {name} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


def resident_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def print_memory(ways: dict[str, Contender], model: Path, output: Path) -> None:
    for name in [name for name in ways if name != "cp"]:
        Path("/proc/self/clear_refs").write_text("5")  # forgets this process's peak so far
        before = resident_megabytes("VmRSS")
        seconds(ways[name], model, output)
        print(f"{name}: a peak of {resident_megabytes('VmHWM'):.0f} MB resident, from {before:.0f} MB")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, help="a folder, in place of the random model")
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--width", type=int, default=640, help="a multiple of 128")
    parser.add_argument("--shard", type=float, default=270, help="the most megabytes in one")
    parser.add_argument("--schemes", nargs="+", choices=SCHEME_HELP, default=list(SCHEME_HELP))
    parser.add_argument("--devices", nargs="+", choices=["cpu", "cuda"], default=["cpu"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=600, help="begin no run later than this")
    parser.add_argument("--memory", action="store_true", help="measure that, and not the time")
    args = parser.parse_args(argv)
    deadline = time.perf_counter() + args.seconds

    with tempfile.TemporaryDirectory() as scratch:
        ways, output = contenders(args.schemes, args.devices), Path(scratch, "output")
        model = args.model or write_model(Path(scratch, "model"), args.layers, args.width, args.shard * 1e6)
        sizes = [file.stat().st_size / 1e6 for file in model.glob("*.safetensors")]
        print(f"{sum(sizes):.0f} MB in {len(sizes)} shards of up to {max(sizes):.0f} MB", end=", ")
        print(f"on {torch.get_num_threads()} threads", flush=True)

        tiny = write_model(Path(scratch, "tiny"), 1, 128, args.shard * 1e6)
        starting = sum(seconds(work, tiny, output)[0] for work in ways.values())
        print(f"not counted: {starting:.2f} s on a tiny model, to finish the imports and start any GPU")
        if args.memory:
            print_memory(ways, model, output)
        else:
            print_times(ways, model, output, args.runs, deadline)


if __name__ == "__main__":
    main()
