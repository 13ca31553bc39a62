"""Tokens per second with pdlquant, beside bf16 and beside torch.compile's quantizers."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from moe_layer import relative_error

from .batch import Batch
from .decoder import Decoder
from .fp8 import Fp8
from .graph import Graphed
from .rivals import Bf16, CompiledFp8
from .steps import Steps

LAYERS, VOCABULARY = 4, 1024  # a real head would outweigh so few layers
CONTEXT, PREFILL = 256, 4096
WARM_UP_ROUNDS, ROUNDS = 5, 21

MODELS: dict[str, dict[str, Any]] = {
    "Llama-3-8B": {
        "model_type": "llama",
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    },
    "Qwen3-30B-A3B": {
        "model_type": "qwen3_moe",
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
    },
}
CONTENDERS: dict[str, Steps[Any]] = {"bf16": Bf16(), "torch.compile": CompiledFp8(), "pdlquant": Fp8()}

Pass = tuple[Callable[..., Tensor], Tensor, Tensor]  # a method of a Batch, and its arguments


def random_model(sizes: Mapping[str, Any], device: str) -> Any:
    config = AutoConfig.for_model(**{"num_hidden_layers": LAYERS, "vocab_size": VOCABULARY, **sizes})
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]


def decoding(decoder: Decoder, tokens: Tensor) -> Pass:
    """The pass for the last token of each sequence."""
    batch, positions = Batch(decoder, *tokens.shape), torch.full_like(tokens[:, 0], tokens.shape[1] - 1)
    with torch.compiler.set_stance("force_eager"):  # what is not timed need not be compiled
        batch.prefill(tokens[:, :-1], positions)
    return batch.decode, tokens[:, -1], positions


def prefilling(decoder: Decoder, tokens: Tensor) -> Pass:
    """The pass for all of the tokens."""
    return Batch(decoder, *tokens.shape).prefill, tokens, torch.full_like(tokens[:, 0], tokens.shape[1])


def seconds(graphs: Sequence[Graphed]) -> list[float]:
    """The median time of each graph. They are replayed in turn, so that drift touches all alike."""
    replays = [*graphs] * (WARM_UP_ROUNDS + ROUNDS)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(replays) + 1)]  # type: ignore[no-untyped-call]
    marks[0].record()
    for replay, mark in zip(replays, marks[1:], strict=True):
        replay.graph.replay()
        mark.record()
    torch.cuda.synchronize()
    times = [start.elapsed_time(end) / 1e3 for start, end in itertools.pairwise(marks)]
    return [statistics.median(times[index :: len(graphs)][WARM_UP_ROUNDS:]) for index in range(len(graphs))]


def measure(model: Any, batch_sizes: Sequence[int]) -> Iterator[list[str]]:
    """For each pass: its name, each contender's rate, and the error of each one's logits after the first."""
    decoders = [Decoder(model, steps) for steps in CONTENDERS.values()]
    cases = [(f"decode {size}", decoding, (size, CONTEXT), size) for size in batch_sizes]
    for name, prepare, shape, count in [*cases, (f"prefill {PREFILL}", prefilling, (1, PREFILL), PREFILL)]:
        tokens = torch.randint(model.config.vocab_size, shape, device=model.device)
        graphs = [Graphed(*prepare(decoder, tokens)) for decoder in decoders]
        rates = [f"{count / time:,.0f}" for time in seconds(graphs)]
        bf16, *others = (graph.output.float() for graph in graphs)
        yield [name, *rates, ", ".join(f"{relative_error(logits, bf16):.1%}" for logits in others)]


def run(names: Sequence[str], batch_sizes: Sequence[int]) -> None:
    """Prints a Markdown table."""
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
    torch.manual_seed(0)
    print(f"Tokens per second on {torch.cuda.get_device_name()} with torch {torch.__version__}.")
    print(f"Each model has {LAYERS} layers of its real size, random weights and {VOCABULARY} words.")
    print(f"Each pass is one CUDA graph, and decoding attends to {CONTEXT} tokens a sequence.\n")
    print(f"| Model | Pass | {' | '.join(CONTENDERS)} | Logits from bf16's |\n|---|---|--:|--:|--:|--:|")
    for name in names:
        for cells in measure(random_model(MODELS[name], "cuda"), batch_sizes):
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
