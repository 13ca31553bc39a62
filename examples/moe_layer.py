"""An FP8 mixture-of-experts layer in one CUDA graph: captured once, replayed with other routings.

The experts' sizes exist only on the GPU. pdlquant and torch's grouped GEMM read them from the same offsets,
so the host never waits for the router. Needs a GPU with torch._scaled_grouped_mm, such as an H100.
"""

import sys

import torch
from torch import Tensor

import pdlquant

EXPERTS, TOP_K, TOKENS, HIDDEN, INNER = 16, 2, 256, 1024, 512
ALIGNMENT = 16  # of each expert's first row, for the GEMM; pdlquant needs none
FP8_ERROR = 0.1  # four roundings to E4M3, of about 2.7% each, add up to about 7%

PER_ROW = pdlquant.Recipe("fp8", block="row")
SWIGLU_PER_ROW = pdlquant.Recipe("fp8", block="row", prologue="swiglu")


def route(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's experts, and their weights."""
    scores, experts = logits.topk(TOP_K)
    return experts, scores.softmax(-1)


def sort_by_expert(experts: Tensor, expert_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Gives each expert one run of rows. Returns each row's token, each run's end, and each choice's row.

    The rows that align a run repeat the first token, and nothing reads their products.
    """
    choices, device = experts.flatten(), experts.device
    seen = (torch.arange(expert_count, device=device)[:, None] == choices).cumsum(1)
    sizes = (seen[:, -1] + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
    ends = sizes.cumsum(0)
    places = (ends - sizes)[choices] + seen.gather(0, choices[None])[0] - 1
    sources = choices.new_zeros(len(choices) + min(expert_count, len(choices)) * ALIGNMENT)
    sources.index_copy_(0, places, torch.arange(len(choices), device=device) // experts.shape[1])
    return sources, ends.int(), places.view_as(experts)


def take_rows(rows: pdlquant.Quantized, sources: Tensor) -> pdlquant.Quantized:
    """Moving codes is cheaper than moving values, and quantizes a token once for all of its experts."""
    codes = rows.codes.view(torch.uint8).index_select(0, sources).view(rows.codes.dtype)
    return pdlquant.Quantized(codes, rows.scales.index_select(0, sources), PER_ROW)


def grouped_gemm(rows: pdlquant.Quantized, weights: pdlquant.Quantized, offsets: Tensor) -> Tensor:
    """Each expert's rows times its weights. Without fast accumulation, a prefill is slower than in bf16."""
    return torch._scaled_grouped_mm(
        rows.codes,
        weights.codes.transpose(1, 2),
        rows.scales.squeeze(-1),
        weights.scales.squeeze(-1),
        offs=offsets,
        out_dtype=torch.bfloat16,
        use_fast_accum=True,
    )


def fp8_layer(
    tokens: Tensor, logits: Tensor, gate_up: pdlquant.Quantized, down: pdlquant.Quantized
) -> Tensor:
    """Route, quantize, gather, GEMM, SwiGLU and quantize in one pass, GEMM, combine."""
    experts, weights = route(logits)
    sources, offsets, places = sort_by_expert(experts, EXPERTS)
    hidden = grouped_gemm(take_rows(pdlquant.quantize(tokens, PER_ROW), sources), gate_up, offsets)
    output = grouped_gemm(pdlquant.quantize(hidden, SWIGLU_PER_ROW, offsets=offsets), down, offsets)
    return (output[places] * weights[..., None]).sum(1)


def bf16_layer(tokens: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    """The reference: every expert on every token, then the chosen ones."""
    experts, weights = route(logits)
    gate, up = (tokens @ gate_up.transpose(1, 2)).chunk(2, -1)
    output = (torch.nn.functional.silu(gate) * up) @ down.transpose(1, 2)
    return (
        output[experts, torch.arange(len(tokens), device=tokens.device)[:, None]] * weights[..., None]
    ).sum(1)


def random_weights(device: str) -> list[Tensor]:
    """The experts' [gate | up] and down projections."""
    shapes = (EXPERTS, 2 * INNER, HIDDEN), (EXPERTS, HIDDEN, INNER)
    return [(torch.randn(shape, device=device) / shape[-1] ** 0.5).bfloat16() for shape in shapes]


def relative_error(got: Tensor, want: Tensor) -> float:
    """The error's norm over the norm of `want`."""
    return float((got - want).norm() / want.norm())


def main() -> int:
    """Prints the error of each replay, and fails if one is beyond FP8's."""
    if not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] != 9:
        print("This example needs a Hopper GPU.", file=sys.stderr)
        return 2
    torch.manual_seed(0)
    weights = random_weights("cuda")
    gate_up, down = pdlquant.quantize_group(weights, PER_ROW, stacked=True)
    tokens = torch.randn(TOKENS, HIDDEN, device="cuda", dtype=torch.bfloat16)
    logits = torch.randn(TOKENS, EXPERTS, device="cuda")

    fp8_layer(tokens, logits, gate_up, down)  # torch sets up its kernels outside the capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = fp8_layer(tokens, logits, gate_up, down)

    errors = []
    ramp = torch.arange(EXPERTS, device="cuda")
    for routing, bias in {"even": 0.0, "skewed": 0.5, "first two experts": -20.0, "last two": 20.0}.items():
        tokens.normal_()
        logits.normal_().add_(ramp * bias)
        graph.replay()
        errors.append(relative_error(output, bf16_layer(tokens, logits, *weights)))
        print(f"{routing:>18}: {errors[-1]:.1%} from the bf16 layer")
    return 0 if all(error < FP8_ERROR for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
