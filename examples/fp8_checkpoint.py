"""Writes a model as the block-FP8 checkpoint that vLLM, SGLang and transformers read."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from safetensors.torch import save_file
from tqdm import tqdm

import hub_model
import pdlquant

BLOCK = 128
OTHER_WEIGHT_FILES = (".safetensors", ".index.json", ".bin", ".pt", ".pth", ".h5", ".msgpack", ".gguf")


@dataclass
class Contents:
    """What the shards written so far hold."""

    weight_map: dict[str, str] = field(default_factory=dict)
    total_size: int = 0
    quantized: list[str] = field(default_factory=list)  # modules
    ragged: list[str] = field(default_factory=list)
    # A tied head has no tensor of its own, yet loaders must be told to leave it alone.
    skipped: set[str] = field(default_factory=lambda: {"lm_head"})

    def modules_to_not_convert(self) -> list[str]:
        """transformers drops the scales of any module that lies in one of these, or ends with its name."""
        names = []
        for name in sorted(self.skipped - {""}):
            if any(module.startswith(f"{name}.") for module in self.quantized):
                continue  # it has a matrix of its own beside Linear layers, and is not one itself
            if clash := next((m for m in self.quantized if m.endswith(name)), None):
                raise ValueError(f"{clash} would load without its scales, as {name} is kept; --skip it too")
            names.append(name)
        return names


def write_shard(source: Path, target: Path, device: str, skip: str | None, contents: Contents) -> None:
    tensors = hub_model.load(source)
    weights = hub_model.linear_weights(tensors, skip)
    contents.skipped |= {n.rpartition(".")[0] for n, t in tensors.items() if t.ndim > 1 and n not in weights}
    contents.ragged += [name for name, w in weights.items() if any(size % BLOCK for size in w.shape)]
    contents.quantized += [name.removesuffix(".weight") for name in weights]

    recipe = pdlquant.Recipe("fp8", block=f"{BLOCK}x{BLOCK}")
    results = pdlquant.quantize_group([w.to(device) for w in weights.values()], recipe)
    for name, result in zip(weights, results, strict=True):
        if result.scales.isnan().any():
            raise ValueError(f"{name} holds NaN or Inf")
        tensors[name] = result.codes.cpu()
        tensors[f"{name}_scale_inv"] = result.scales.cpu()  # code * this is the weight, despite the name

    save_file(tensors, target, metadata={"format": "pt"})
    contents.weight_map |= dict.fromkeys(tensors, target.name)
    contents.total_size += sum(tensor.nbytes for tensor in tensors.values())


def write(source: Path, output: Path, device: str, skip: str | None) -> None:
    """Holds one shard at a time. `output` appears by one rename, once it is complete."""
    config = json.loads((source / "config.json").read_text())
    if output.exists():
        raise ValueError(f"{output} already exists")
    if "quantization_config" in config:
        raise ValueError(f"{source} is already quantized")
    if config.get("model_type") in ("gpt2", "openai-gpt", "imagegpt"):
        raise ValueError(f"{config['model_type']} has Conv1D layers; block FP8 is for Linear layers")

    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{output.name}.partial-", dir=output.parent) as scratch:
        staged, contents = Path(scratch, "model"), Contents()
        staged.mkdir()
        for shard in tqdm(hub_model.shards(source), unit="shard"):
            write_shard(shard, staged / shard.name, device, skip, contents)
        if not contents.quantized:
            raise ValueError(f"{source} has no linear weight to quantize")

        for file in source.iterdir():
            if file.is_file() and not file.name.endswith(OTHER_WEIGHT_FILES):
                shutil.copyfile(file, staged / file.name)
        config["quantization_config"] = {
            "quant_method": "fp8",
            "fmt": "e4m3",
            "activation_scheme": "dynamic",
            "weight_block_size": [BLOCK, BLOCK],
            "modules_to_not_convert": contents.modules_to_not_convert(),
        }
        index = {"metadata": {"total_size": contents.total_size}, "weight_map": contents.weight_map}
        (staged / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        (staged / hub_model.INDEX).write_text(json.dumps(index, indent=2) + "\n")
        for shard in staged.glob("*.safetensors"):  # safetensors makes files that only their owner may read
            shutil.copymode(staged / "config.json", shard)
        staged.rename(output)

    count, megabytes = len(contents.quantized), contents.total_size / 1e6
    print(f"wrote {output}: {count} weights in FP8, {megabytes:.1f} MB in all")
    if contents.ragged:
        print(
            f"warning: {len(contents.ragged)} weights, such as {contents.ragged[0]}, have a side that is no "
            f"multiple of {BLOCK}. Some loaders refuse or misread those: see docs/checkpoints.md, and --skip",
            file=sys.stderr,
        )
