"""A torch program as it was written against version 0.2, the schemas of its new ops, and what it saved.

With `write`, which only the release itself runs, it makes the files. Otherwise it checks them.
"""

import sys
from pathlib import Path

import torch

import pdlquant
import pdlquant.torch
from pdlquant import Quantized, Recipe

SCHEMAS, SAVED = Path(__file__).with_name("schemas.txt"), Path(__file__).with_name("results.pt")
OPS = torch.ops.pdlquant
NAMES = [f"{op}_out{twin}" for op in ("quantize", "dequantize", "amax") for twin in ("", "_on_copies")]
X = torch.tensor([[-6, 24], [0, 60]], dtype=torch.bfloat16)
HADAMARD = Recipe("nvfp4", transposed=True, hadamard=True, pad_rows=16)


def write():
    SCHEMAS.write_text("".join(f"{getattr(OPS, name).default._schema}\n" for name in NAMES))
    x = torch.linspace(-3, 5, 4 * 20).reshape(4, 20).bfloat16()
    results = pdlquant.quantize_group([x, x], [Recipe("int4", symmetric=False), HADAMARD])
    results.append(results[1].transposed)
    results.append(pdlquant.quantize(x.reshape(2, 2, 20), Recipe("mxfp8"), stacked=True))
    splits = pdlquant.quantize_group(x, Recipe(layout="col_major_4"), splits=[1, 3])
    torch.save((results, splits, [pdlquant.dequantize(q) for q in (*results, *splits)]), SAVED)


def check_schemas():
    for name, line in zip(NAMES, SCHEMAS.read_text().splitlines(), strict=True):
        today = getattr(OPS, name).default._schema
        assert today.is_backward_compatible_with(torch._C.parse_schema(line)), f"{today} was {line}"


def check_ops():
    """The calls that a graph exported by this release holds, with its recipes and keywords as text."""
    int4 = "format=int4 block=1x128 pad_rows=2 symmetric=False"
    outputs = [torch.zeros(2, 1, dtype=dtype) for dtype in (torch.uint8, torch.float32, torch.int32) * 2]
    OPS.quantize_out([X], f"{int4};{int4}", outputs, "splits=[integer,integer]", [], [], [1, 1], [])
    assert [output[0].item() for output in outputs] == [0xF0, 2, -5, 0xF0, 4, -8]
    codes, scales, zero_points, values = *outputs[:3], torch.ones(2, 2)
    OPS.dequantize_out(codes, scales, None, int4, None, None, zero_points, values, "slots=None", *[[]] * 4)
    assert values.tolist() == [[-6, 24], [0, 0]]

    cache, largest = torch.zeros(3, 2, dtype=torch.uint8), torch.zeros(1)
    keywords = "scale=[read] slots=[read] amax_out=[written] schedule=chain out=[True,False]"
    read = [torch.tensor([2.0]), torch.tensor([2, -1])]
    OPS.quantize_out([X], "format=fp8 block=tensor", [cache], keywords, read, [largest], [], [])
    assert (cache.tolist(), largest.item()) == ([[0, 0], [0, 0], [0xC4, 0x54]], 60)

    arguments = X.flip(1), "prologue=swiglu", largest, "limit=real alpha=real", [], [], [], [7.0, 8.0]
    assert (OPS.amax_out_on_copies(*arguments)[0].item(), largest.item()) == (42, 60)
    OPS.amax_out(*arguments)
    assert largest.item() == 42

    # The transposed output's own global scale comes last.
    spread = "format=nvfp4 block=1x16 transposed=True pad_rows=16 hadamard=True"
    outputs = OPS.quantize_group([X[:1, 1:] * 224], spread, *[[None]] * 4, [0], "auto")
    assert [tuple(output.shape) for output in outputs] == [(), (16, 1), (16, 1), (1, 8), (1, 1), ()]
    assert (outputs[0].item(), outputs[-1].item()) == (2, 0.5)


def check_functions():
    int4 = Recipe("int4", symmetric=False)
    cache = Quantized(torch.zeros(3, 1).byte(), torch.zeros(3, 1), int4, zero_points=torch.zeros(3, 1).int())

    def step(x, slots, gathered):
        pdlquant.torch.quantize(x, int4, slots=slots, out=cache)
        pdlquant.torch.dequantize(cache, slots=slots, out=gathered)
        parts = pdlquant.torch.quantize_group(x, int4, splits=[1, 1])
        return parts[1].zero_points, pdlquant.torch.amax(x[:, None], stacked=True)

    gathered = torch.zeros_like(X)
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    zero_points, largest = compiled(X, torch.tensor([2, 0]), gathered)
    assert (cache.scales.tolist(), gathered.tolist()) == ([[4], [0], [2]], X.tolist())
    assert (zero_points.item(), largest.tolist()) == (-8, [24, 60])


def check_saved():
    results, splits, values = torch.load(SAVED, weights_only=True)
    assert (results[1].recipe, results[3].scales.dtype) == (HADAMARD, torch.float8_e8m0fnu)
    for q, expected in zip((*results, *splits), values, strict=True):
        assert pdlquant.dequantize(q).equal(expected), q.recipe


if sys.argv[1:] == ["write"]:
    write()
else:
    for check in (check_schemas, check_ops, check_functions, check_saved):
        check()
    print("passed")
