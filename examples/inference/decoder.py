"""The layers of a transformers Llama or Qwen3-MoE, arranged as an engine runs them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from moe_layer import sort_by_expert

from .steps import Steps

SUPPORTED = {
    "model_type": ("llama", "qwen3_moe"),
    "hidden_act": ("silu",),
    "attention_bias": (None, False),
    "mlp_bias": (None, False),
    "sliding_window": (None,),
    "quantization_config": (None,),
}


def require_supported(config: Any) -> None:
    """Refuses a model that these layers would compute wrongly."""
    for name, allowed in SUPPORTED.items():
        if (value := getattr(config, name, None)) not in allowed:
            raise ValueError(f"the model's {name} is {value!r}; supported: {', '.join(map(repr, allowed))}")


class Context(NamedTuple):
    """Where the tokens of one pass, which are [sequences, length], stand in their sequences."""

    cos: Tensor  # RoPE's factors for each token
    sin: Tensor
    new_slots: Tensor  # the tokens' own rows of the cache
    seen_slots: Tensor  # the rows that each sequence attends to
    visible: Tensor | None  # in decoding, which of those precede the token; a prefill is causal


class Norm(NamedTuple):
    """RMSNorm's parameters, in the order that the steps take them."""

    weight: Tensor
    epsilon: float

    @classmethod
    def of(cls, module: Any) -> Norm:
        return cls(module.weight, module.variance_epsilon)


class Attention:
    """RMSNorm, the projections, RoPE, and attention over the cache."""

    def __init__(self, layer: Any, config: Any, steps: Steps[Any]) -> None:
        own = layer.self_attn
        self.steps, self.norm = steps, Norm.of(layer.input_layernorm)
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.head_size: int = own.head_dim
        qkv = torch.cat([own.q_proj.weight, own.k_proj.weight, own.v_proj.weight])
        self.qkv, self.output = steps.weights([qkv, own.o_proj.weight])
        self.head_norm = None
        if hasattr(own, "q_norm"):
            self.head_norm = torch.stack(
                [own.q_norm.weight] * self.heads + [own.k_norm.weight] * self.kv_heads
            )

    def __call__(
        self, x: Tensor, residual: Tensor, caches: Sequence[Any], context: Context
    ) -> tuple[Tensor, Tensor]:
        steps = self.steps
        rows, residual = steps.norm(x, residual, *self.norm)
        heads = steps.linear(rows, self.qkv).view(len(x), -1, self.head_size)
        qk, v = torch.split(heads, [self.heads + self.kv_heads, self.kv_heads], 1)
        if self.head_norm is not None:
            qk = F.rms_norm(qk, [self.head_size], eps=self.norm.epsilon) * self.head_norm
        qk = torch.addcmul(qk * context.cos, qk.roll(self.head_size // 2, -1), context.sin)
        q, k = torch.split(qk, [self.heads, self.kv_heads], 1)

        steps.store([k.flatten(1), v.flatten(1)], caches, context.new_slots)
        attended = self._attend(q, steps.load(caches, context.seen_slots), context.visible)
        return steps.linear(steps.plain(attended.reshape(len(x), -1)), self.output), residual

    def _attend(self, q: Tensor, seen: Sequence[Tensor], visible: Tensor | None) -> Tensor:
        k, v = (torch.unflatten(each, 2, (self.kv_heads, -1)).transpose(1, 2) for each in seen)
        if visible is None:
            q = torch.unflatten(q, 0, (len(k), -1)).transpose(1, 2)
            return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2)
        # With one token a sequence, the heads that share keys can be that many queries of one head.
        return F.scaled_dot_product_attention(
            q.view(len(k), self.kv_heads, -1, self.head_size), k, v, visible
        )


class Mlp:
    """RMSNorm and a gated feed-forward network."""

    def __init__(self, layer: Any, steps: Steps[Any]) -> None:
        own = layer.mlp
        self.steps, self.norm = steps, Norm.of(layer.post_attention_layernorm)
        gate_up = torch.cat([own.gate_proj.weight, own.up_proj.weight])
        self.gate_up, self.down = steps.weights([gate_up, own.down_proj.weight])

    def __call__(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        steps = self.steps
        rows, residual = steps.norm(x, residual, *self.norm)
        return steps.linear(steps.swiglu(steps.linear(rows, self.gate_up)), self.down), residual


class Experts:
    """RMSNorm, a router in bf16, and its experts. The host never learns their sizes."""

    def __init__(self, layer: Any, steps: Steps[Any]) -> None:
        own = layer.mlp
        self.steps, self.norm = steps, Norm.of(layer.post_attention_layernorm)
        self.router, self.top_k, self.renormalizes = own.gate.weight, own.gate.top_k, own.gate.norm_topk_prob
        self.gate_up, self.down = steps.weights([own.experts.gate_up_proj, own.experts.down_proj])

    def __call__(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        steps = self.steps
        rows, residual, values = steps.norm_with_values(x, residual, *self.norm)
        shares, experts = F.linear(values, self.router).softmax(-1, dtype=torch.float32).topk(self.top_k)
        if self.renormalizes:
            shares = shares / shares.sum(-1, keepdim=True)
        sources, offsets, places = sort_by_expert(experts, len(self.router))

        hidden = steps.grouped_linear(steps.take_rows(rows, sources), self.gate_up, offsets)
        output = steps.grouped_linear(steps.swiglu(hidden, offsets), self.down, offsets)
        return (output[places] * shares.bfloat16()[..., None]).sum(1), residual


class Decoder:
    """A bf16 model's weights, in the precision of `steps`. The embeddings and the head stay in bf16."""

    @torch.no_grad()
    def __init__(self, model: Any, steps: Steps[Any]) -> None:
        config, body = model.config, model.model
        require_supported(config)
        self.steps, self.rope, self.norm = steps, body.rotary_emb, Norm.of(body.norm)
        self.embeddings, self.head = body.embed_tokens.weight, model.lm_head.weight
        self.attentions = [Attention(layer, config, steps) for layer in body.layers]
        self.mlps = [
            (Experts if hasattr(layer.mlp, "experts") else Mlp)(layer, steps) for layer in body.layers
        ]

    def hidden(self, tokens: Tensor, caches: Sequence[Sequence[Any]], context: Context) -> Tensor:
        """The last layer's output for each token. Each layer leaves its sum to the norm of the next."""
        x = F.embedding(tokens.flatten(), self.embeddings)
        residual = torch.zeros_like(x)
        for attention, mlp, own_caches in zip(self.attentions, self.mlps, caches, strict=True):
            x, residual = mlp(*attention(x, residual, own_caches, context))
        return x + residual

    def logits(self, hidden: Tensor) -> Tensor:
        return F.linear(F.rms_norm(hidden, hidden.shape[-1:], *self.norm), self.head)
