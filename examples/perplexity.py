"""Prints the perplexity of a language model with its linear weights in each format, as a Markdown table.

    python examples/perplexity.py [--model NAME_OR_FOLDER] [--text FILE] [--tokens N] [--recipes fp8:row ...]
    python examples/perplexity.py --recipes --checkpoints FOLDER ...

Each weight is quantized and dequantized; activations stay in float32. A checkpoint that `pdlquant convert`
made of the model is dequantized by transformers. Needs torch and transformers.
"""

from __future__ import annotations

import argparse
import functools
import math
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import pdlquant
from weight_names import linear_weights

WINDOW = 512
RECIPES = [
    *("fp8:1x128", "fp8:128x128", "fp8:row", "fp8:tensor", "fp8_e5m2:128x128", "int8:row"),
    *("mxfp8:1x32", "mxfp8_e5m2:1x32", "mxfp4:1x32", "nvfp4:1x16", "nvfp4:16x16"),
    *("mxfp4:1x32:even", "nvfp4:1x16:search"),
    *(f"int4:1x{size}{option}" for size in (128, 64, 32) for option in ("", ":search", ":asym")),
]
OPTIONS: dict[str, dict[str, Any]] = {
    "asym": {"symmetric": False},
    "even": {"scale_rounding": "even"},
    "search": {"scale_search": True},
}


def recipe_of(name: str) -> pdlquant.Recipe:
    format, block, *words = name.split(":") if ":" in name else (name, "")
    if unknown := set(words) - OPTIONS.keys():
        raise ValueError(f"{name} has the option {min(unknown)!r}; allowed: {', '.join(OPTIONS)}")
    options = {key: value for word in words for key, value in OPTIONS[word].items()}
    return pdlquant.Recipe(format, block=block or None, **options)


def stored_bits(result: pdlquant.Quantized) -> int:
    """A checkpoint holds INT4's scales in 16 bits, and its zero points in 4."""
    is_int4 = result.recipe.format == "int4"
    scale = 16 if is_int4 else 8 * result.scales.itemsize
    zero_point = 0 if result.zero_points is None else 4 if is_int4 else 32
    return int(8 * result.codes.nbytes + (scale + zero_point) * result.scales.numel())


def evaluate(model: torch.nn.Module, tokens: torch.Tensor) -> tuple[float, torch.Tensor]:
    """The perplexity, and the likeliest next token at each position."""
    loss, choices = 0.0, []
    for inputs, targets in zip(
        torch.split(tokens[:-1], WINDOW), torch.split(tokens[1:], WINDOW), strict=True
    ):
        logits = model(inputs[None]).logits[0]
        loss += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
        choices.append(logits.argmax(-1))
    return math.exp(loss / (len(tokens) - 1)), torch.cat(choices)


@torch.no_grad()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="default: the language reference that ships with Python")
    parser.add_argument("--tokens", type=int, default=4096, help="the most to predict (default: 4096)")
    parser.add_argument("--recipes", nargs="*", default=RECIPES, metavar="FORMAT:BLOCK[:asym|even|search]")
    parser.add_argument("--checkpoints", nargs="+", default=[], type=Path, metavar="FOLDER")
    args = parser.parse_args(argv)
    try:
        recipes = list(map(recipe_of, args.recipes))
        text = args.text.read_text() if args.text else "\n".join(topics[name] for name in sorted(topics))
        tokenizer = AutoTokenizer.from_pretrained(args.model)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    device = "cuda" if torch.cuda.is_available() else "cpu"
    ids = tokenizer(text, verbose=False).input_ids[: max(args.tokens, 0) + 1]
    if len(ids) < 2:
        parser.error("--text and --tokens leave no token to predict")
    tokens = torch.tensor(ids, device=device)
    load = functools.partial(AutoModelForCausalLM.from_pretrained, dtype=torch.float32, device_map=device)
    model = load(args.model)
    weights = list(linear_weights(model.state_dict(), skip=None).values())
    originals = [weight.to(torch.bfloat16) for weight in weights]
    count = sum(weight.numel() for weight in weights)

    for weight, original in zip(weights, originals, strict=True):
        weight.copy_(original)
    baseline, baseline_choices = evaluate(model, tokens)
    print("| Weights | Bits a weight | Perplexity | Change | Same next token |\n|---|--:|--:|--:|--:|")
    print(f"| bf16 | 16.00 | {baseline:.3f} | | |")

    def print_row(name: str, bits: str, model: torch.nn.Module) -> None:
        perplexity, choices = evaluate(model, tokens)
        change, same = perplexity / baseline - 1, (choices == baseline_choices).float().mean()
        print(f"| {name} | {bits} | {perplexity:.3f} | {change:+.1%} | {same:.1%} |", flush=True)

    for name, recipe in zip(args.recipes, recipes, strict=True):
        results = pdlquant.quantize_group(originals, recipe)
        for weight, result in zip(weights, results, strict=True):
            weight.copy_(pdlquant.dequantize(result))
        bits = sum(map(stored_bits, results)) / count
        print_row(name, f"{bits:.2f}", model)
    for folder in args.checkpoints:
        config = AutoConfig.from_pretrained(folder)
        config.quantization_config["dequantize"] = True
        print_row(folder.name, "", load(folder, config=config))


if __name__ == "__main__":
    main()
