"""Sequences that are decoded together, and their paged KV cache."""

from __future__ import annotations

import torch
from torch import Tensor

from .decoder import Context, Decoder

PAGE_SIZE = 16


class Batch:
    """Room for `sequences` of up to `longest` tokens. No pass waits for the GPU, so a graph can hold it."""

    def __init__(self, decoder: Decoder, sequences: int, longest: int) -> None:
        device, pages_each = decoder.head.device, -(-longest // PAGE_SIZE)
        self.decoder, self.positions = decoder, torch.arange(pages_each * PAGE_SIZE, device=device)
        pages = sequences * pages_each
        self.caches = [
            [
                decoder.steps.new_cache(pages, PAGE_SIZE, layer.kv_heads * layer.head_size, device)
                for _ in "kv"
            ]
            for layer in decoder.attentions
        ]

        # The sequences take pages in turn, as they would by growing together.
        page_table = torch.arange(pages, device=device).view(pages_each, sequences).t()
        self.slots = (
            page_table[:, self.positions // PAGE_SIZE] * PAGE_SIZE + self.positions % PAGE_SIZE
        ).contiguous()

        cos, sin = decoder.rope(decoder.head, self.positions[None])
        sin[..., : sin.shape[-1] // 2] *= -1  # the sign of the half that RoPE moves forward
        self.cos, self.sin = cos[0, :, None], sin[0, :, None]

    @torch.no_grad()
    def prefill(self, prompts: Tensor, lengths: Tensor) -> Tensor:
        """The logits after each prompt. Short ones are padded at the end, where decoding then overwrites."""
        sequences, longest = prompts.shape
        positions, slots = self.positions[:longest].repeat(sequences), self.slots[:, :longest].contiguous()
        context = Context(self.cos[positions], self.sin[positions], slots.flatten(), slots, None)
        hidden = self.decoder.hidden(prompts, self.caches, context)
        return self.decoder.logits(
            hidden[torch.arange(sequences, device=hidden.device) * longest + lengths - 1]
        )

    @torch.no_grad()
    def decode(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """The logits after one more token of each sequence."""
        new_slots = self.slots.gather(1, positions[:, None]).flatten()
        visible = self.positions <= positions[:, None, None, None]
        context = Context(self.cos[positions], self.sin[positions], new_slots, self.slots, visible)
        return self.decoder.logits(self.decoder.hidden(tokens, self.caches, context))
