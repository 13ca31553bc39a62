"""Generates text with a transformers Llama or Qwen3-MoE in FP8, where pdlquant does all the quantizing.

    python examples/fp8_inference.py "What is the capital of France?" "Name three colours."
    python examples/fp8_inference.py --model NAME_OR_FOLDER --tokens 200 "Write a poem."
    python examples/fp8_inference.py --benchmark

Weights, activations and the paged KV cache are FP8, and the prompts are one batch. On a Hopper GPU the GEMMs
are torch's, and each decoding pass is one CUDA graph. On the CPU the same code multiplies dequantized values.
Needs torch 2.10 or later, and transformers 5.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import pdlquant
from inference import benchmark
from inference.batch import Batch
from inference.decoder import Decoder, require_supported
from inference.fp8 import Fp8
from inference.graph import Graphed


def generate(
    decoder: Decoder, prompts: Sequence[Sequence[int]], most: int, stops: Collection[int], graphed: bool
) -> list[list[int]]:
    """The likeliest tokens after each prompt, up to one of `stops` or until there are `most`."""
    device = decoder.head.device
    padded = pad_sequence([torch.tensor(prompt) for prompt in prompts], batch_first=True).to(device)
    lengths = torch.tensor([len(prompt) for prompt in prompts], device=device)
    batch = Batch(decoder, len(prompts), padded.shape[1] + most)

    tokens = batch.prefill(padded, lengths).argmax(-1)
    decode: Callable[..., Tensor] = Graphed(batch.decode, tokens, lengths) if graphed else batch.decode
    answers: list[list[int]] = [[token] for token in tokens.tolist()]
    for step in range(most - 1):
        if all(answer[-1] in stops for answer in answers):
            break
        tokens = decode(tokens, lengths + step).argmax(-1)
        for answer, token in zip(answers, tokens.tolist(), strict=True):
            if answer[-1] not in stops:
                answer.append(token)
    return answers


def answer(name: str, questions: Sequence[str], most: int, device: str, graphed: bool) -> list[str]:
    """What the model says to each question. One without a chat template continues the text."""
    require_supported(AutoConfig.from_pretrained(name))
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": question}] for question in questions]
        prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    else:
        prompts = tokenizer(list(questions)).input_ids
    if not all(prompts):
        raise ValueError("a prompt has no tokens")

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16, device_map=device)
    stops = model.generation_config.eos_token_id
    decoder = Decoder(model, Fp8())
    del model  # frees the bf16 weights
    answers = generate(decoder, prompts, most, stops if isinstance(stops, list) else [stops], graphed)
    return [tokenizer.decode(tokens, skip_special_tokens=True) for tokens in answers]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def has_hopper() -> bool:
    if not (pdlquant.device_count() and torch.cuda.is_available()):
        return False
    return torch.cuda.get_device_capability()[0] == 9


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompts", nargs="*", default=["What is the capital of France?"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=positive, default=48, help="the most to generate (default: 48)")
    parser.add_argument("--cpu", action="store_true", help="even if there is a Hopper GPU")
    parser.add_argument("--eager", action="store_true", help="without a CUDA graph")
    parser.add_argument(
        "--benchmark",
        nargs="*",
        choices=benchmark.MODELS,
        help="time these models, or all, with random weights",
    )
    parser.add_argument("--sequences", nargs="+", type=positive, default=[1, 16, 64], help="to time decoding")
    args = parser.parse_args(argv)

    on_gpu = not args.cpu and has_hopper()
    if args.benchmark is not None:
        if not on_gpu:
            parser.error("--benchmark needs a Hopper GPU, and both torch and pdlquant built with CUDA")
        benchmark.run(args.benchmark or list(benchmark.MODELS), args.sequences)
        return
    try:
        device, graphed = "cuda" if on_gpu else "cpu", on_gpu and not args.eager
        answers = answer(args.model, args.prompts, args.tokens, device, graphed)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    for prompt, text in zip(args.prompts, answers, strict=True):
        print(f"> {prompt}\n{text}\n")


if __name__ == "__main__":
    main()
