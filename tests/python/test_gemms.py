"""The recipes of docs/engines.md go into real GEMMs, whose product is that of the dequantized operands."""

import itertools

import pytest

import pdlquant
from array_libraries import values
from example_support import example
from pdlquant import Recipe

torch = pytest.importorskip("torch")
F = torch.nn.functional

N, K = 384, 640  # K has five blocks, so unpadded 128x128 scales would be misread
ACTIVATIONS = Recipe("fp8", "1x128", layout="col_major_4", pad_rows=4)
ROUNDING = 2**-8 + 2**-10  # to bfloat16, and in the tensor cores' short accumulators

each_token_count = pytest.mark.parametrize("tokens", [1, 7, 130])


@pytest.fixture
def hopper(torch):
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs a Hopper GPU")


def operand(rows, cols, device, seed):
    """Magnitudes differ between 128x128 blocks too, so that a misplaced scale shows."""
    x = torch.tensor(values(rows, cols, seed=seed))
    row, col = torch.arange(rows)[:, None] // 128, torch.arange(cols) // 128
    return (x * 2.0 ** ((row + 2 * col) % 3)).to(device, torch.bfloat16)


def assert_is_product(got, a, b):
    """Within the rounding of the largest value that each dot product could have, so padding gives zeros."""
    a, b = pdlquant.dequantize(a).double().cpu(), pdlquant.dequantize(b).double().cpu()
    is_right = (got.double().cpu() - a @ b.T).abs() <= ROUNDING * torch.outer(a.norm(dim=1), b.norm(dim=1))
    assert is_right.all(), f"{1 - is_right.float().mean():.1%} of the product is wrong"


def forward(recipe_a, recipe_b, tokens, device):
    operands = [operand(tokens, K, device, 0), operand(N, K, device, 1)]
    return pdlquant.quantize_group(operands, [recipe_a, recipe_b])


def scaled_mm_case(name, tokens, device):
    """Two results, and F.scaled_mm's arguments for the first times the transpose of the second."""
    if not hasattr(F, "scaled_mm"):
        pytest.skip("needs torch 2.10 or later")
    if name == "weight-gradient":
        both = Recipe("fp8", "1x128", layout="col_major_4", transposed=True, pad_rows=128)
        operands = [operand(tokens, N, device, 0), operand(tokens, K, device, 1)]
        gradient, x = pdlquant.quantize_group(operands, both)
        a, b, kind = gradient.transposed, x.transposed, F.ScalingType.BlockWise1x128
        return a, b, (a.codes, b.codes.t(), a.scales, kind, b.scales, kind)
    recipe_a, kind_a, recipe_b, kind_b = {
        "tensor": (Recipe(block="tensor"), F.ScalingType.TensorWise) * 2,
        "row": (Recipe(block="row"), F.ScalingType.RowWise) * 2,
        "blocks": (
            ACTIVATIONS,
            F.ScalingType.BlockWise1x128,
            Recipe("fp8", "128x128", layout="row_major_4"),
            F.ScalingType.BlockWise128x128,
        ),
    }[name]
    a, b = forward(recipe_a, recipe_b, tokens, device)
    return a, b, (a.codes, b.codes.t(), a.scales, kind_a, b.scales.t(), kind_b)


each_scaled_mm = pytest.mark.parametrize("name", ["tensor", "row", "blocks", "weight-gradient"])


@pytest.mark.gpu
@each_token_count
@each_scaled_mm
def test_scaled_mm_gives_the_product(hopper, name, tokens):
    a, b, arguments = scaled_mm_case(name, tokens, "cuda")
    assert_is_product(F.scaled_mm(*arguments), a, b)


def on_meta(argument):
    if not isinstance(argument, torch.Tensor):
        return argument
    return torch.empty_strided(argument.shape, argument.stride(), dtype=argument.dtype, device="meta")


@each_token_count
@each_scaled_mm
def test_shapes_and_strides_pass_scaled_mms_own_checks(name, tokens):
    a, b, arguments = scaled_mm_case(name, tokens, "cpu")
    assert F.scaled_mm(*map(on_meta, arguments)).shape == (len(a.codes), len(b.codes))


def test_the_comparison_sees_a_misplaced_scale():
    a, b = forward(ACTIVATIONS, Recipe("fp8", "128x128"), 130, "cpu")
    product = (pdlquant.dequantize(a) @ pdlquant.dequantize(b).T).bfloat16()
    assert_is_product(product, a, b)
    b.scales[2, 4] = b.scales[2, 3]
    with pytest.raises(AssertionError, match="of the product is wrong"):
        assert_is_product(product, a, b)


@pytest.mark.gpu
@each_token_count
@pytest.mark.parametrize(("format_name", "element"), [("mxfp8", "e4m3"), ("mxfp4", "e2m1")])
def test_tritons_dot_scaled_gives_the_product(hopper, format_name, element, tokens):
    pytest.importorskip("triton")
    from triton_mx_gemm import mx_gemm

    a, b = forward(Recipe(format_name, pad_rows=128), Recipe(format_name), tokens, "cuda")
    rows, row_bytes = a.codes.shape
    product = torch.empty(rows, N, device="cuda")
    stored = (array.view(torch.uint8) for array in (a.codes, a.scales, b.codes, b.scales))
    mx_gemm[rows // 128, N // 128](*stored, product, N, K, element, row_bytes * 128 // K, num_warps=8)
    assert_is_product(product, a, b)


@pytest.fixture
def moe_layer():
    return example("moe_layer")


@pytest.fixture
def grouped_mm(device, request, monkeypatch):
    """torch's grouped GEMM. The CPU has none, so there it is its own checks and then plain torch."""
    if device == "cuda":
        request.getfixturevalue("hopper")
        return
    real = torch._scaled_grouped_mm

    def in_plain_torch(a, b, scale_a, scale_b, offs, **options):
        checked = real(*map(on_meta, (a, b, scale_a, scale_b, offs)), **options)
        product = torch.full(checked.shape, torch.nan, dtype=checked.dtype)
        for expert, (start, end) in enumerate(itertools.pairwise([0, *offs.tolist()])):
            rows = a[start:end].float() * scale_a[start:end, None]
            product[start:end] = rows @ b[expert].float() * scale_b[expert]
        return product

    monkeypatch.setattr(torch, "_scaled_grouped_mm", in_plain_torch)


@each_token_count
def test_the_grouped_gemm_gives_each_experts_product(grouped_mm, moe_layer, device, tokens):
    offsets = torch.tensor([tokens, tokens, 2 * tokens], dtype=torch.int32, device=device)
    weights = operand(3 * N, K, device, 1).view(3, N, K)
    a = pdlquant.quantize(
        operand(2 * tokens, K, device, 0), Recipe(block="row", pad_rows=16), offsets=offsets
    )
    b = pdlquant.quantize(weights, Recipe(block="row"), stacked=True)

    product, ends = moe_layer.grouped_gemm(a, b, a.offsets), [0, *a.offsets.tolist()]

    for expert in (0, 2):
        own = pdlquant.quantize(weights[expert], b.recipe)
        assert_is_product(product[ends[expert] : ends[expert + 1]], a.segment(expert), own)


@pytest.mark.gpu
def test_the_moe_example_replays_within_fp8_error(hopper, moe_layer, capsys):
    status, printed = moe_layer.main(), capsys.readouterr().out
    assert (status, printed.count("from the bf16 layer")) == (0, 4), printed


@pytest.mark.parametrize("count", [1, 19])
def test_the_moe_example_matches_its_bf16_twin(grouped_mm, moe_layer, device, count, monkeypatch):
    monkeypatch.setattr(moe_layer, "EXPERTS", 4)
    torch.manual_seed(0)
    weights = moe_layer.random_weights(device)
    tokens = torch.randn(count, moe_layer.HIDDEN, device=device).bfloat16()
    logits = torch.randn(count, 4, device=device)
    quantized = pdlquant.quantize_group(weights, moe_layer.PER_ROW, stacked=True)
    got, want = (
        moe_layer.fp8_layer(tokens, logits, *quantized),
        moe_layer.bf16_layer(tokens, logits, *weights),
    )
    assert moe_layer.relative_error(got, want) < moe_layer.FP8_ERROR
