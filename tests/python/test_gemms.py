"""Results go untouched into real GEMMs, whose product is that of the dequantized operands."""

import pytest

import pdlquant
from array_libraries import values
from example_support import example
from pdlquant import Recipe

torch = pytest.importorskip("torch")
F = torch.nn.functional

M, N, K = 256, 384, 640  # K has five blocks, so unpadded 128x128 scales would be misread
ACTIVATIONS = Recipe("fp8", "1x128", layout="col_major_4")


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
    """Within bfloat16's rounding of the largest value that each dot product could have."""
    a, b = pdlquant.dequantize(a).double().cpu(), pdlquant.dequantize(b).double().cpu()
    error = (got.double().cpu() - a @ b.T).abs() / torch.outer(a.norm(dim=1), b.norm(dim=1))
    assert error.max() < 2**-8, f"{(error >= 2**-8).float().mean():.1%} of the product is wrong"


def forward(recipe_a, recipe_b, device):
    return pdlquant.quantize_group([operand(M, K, device, 0), operand(N, K, device, 1)], [recipe_a, recipe_b])


def scaled_mm_case(name, device):
    """Two results, and F.scaled_mm's arguments for the first times the transpose of the second."""
    if not hasattr(F, "scaled_mm"):
        pytest.skip("needs torch 2.10 or later")
    if name == "weight-gradient":
        both = Recipe("fp8", "1x128", layout="col_major_4", transposed=True)
        gradient, x = pdlquant.quantize_group([operand(K, N, device, 0), operand(K, M, device, 1)], both)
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
    a, b = forward(recipe_a, recipe_b, device)
    return a, b, (a.codes, b.codes.t(), a.scales, kind_a, b.scales.t(), kind_b)


each_scaled_mm = pytest.mark.parametrize("name", ["tensor", "row", "blocks", "weight-gradient"])


@pytest.mark.gpu
@each_scaled_mm
def test_scaled_mm_gives_the_product(hopper, name):
    a, b, arguments = scaled_mm_case(name, "cuda")
    assert_is_product(F.scaled_mm(*arguments), a, b)


def on_meta(argument):
    if not isinstance(argument, torch.Tensor):
        return argument
    return torch.empty_strided(argument.shape, argument.stride(), dtype=argument.dtype, device="meta")


@each_scaled_mm
def test_shapes_and_strides_pass_scaled_mms_own_checks(name):
    a, b, arguments = scaled_mm_case(name, "cpu")
    assert F.scaled_mm(*map(on_meta, arguments)).shape == (len(a.codes), len(b.codes))


def test_the_comparison_sees_a_misplaced_scale():
    a, b = forward(ACTIVATIONS, Recipe("fp8", "128x128"), "cpu")
    product = (pdlquant.dequantize(a) @ pdlquant.dequantize(b).T).bfloat16()
    assert_is_product(product, a, b)
    b.scales[2, 4] = b.scales[2, 3]
    with pytest.raises(AssertionError, match="of the product is wrong"):
        assert_is_product(product, a, b)


@pytest.mark.gpu
@pytest.mark.parametrize(("format_name", "element"), [("mxfp8", "e4m3"), ("mxfp4", "e2m1")])
def test_tritons_dot_scaled_gives_the_product(hopper, format_name, element):
    pytest.importorskip("triton")
    from triton_mx_gemm import mx_gemm

    a, b = forward(Recipe(format_name), Recipe(format_name), "cuda")
    product = torch.empty(M, N, device="cuda")
    stored = (array.view(torch.uint8) for array in (a.codes, a.scales, b.codes, b.scales))
    mx_gemm[M // 128, N // 128](*stored, product, N, K, element, a.codes.shape[1] * 128 // K, num_warps=8)
    assert_is_product(product, a, b)


@pytest.fixture
def moe_layer():
    return example("moe_layer")


@pytest.mark.gpu
def test_the_moe_example_replays_within_fp8_error(hopper, moe_layer, capsys):
    status, printed = moe_layer.main(), capsys.readouterr().out
    assert (status, printed.count("from the bf16 layer")) == (0, 4), printed


def test_the_moe_example_matches_its_twin_with_a_grouped_gemm_in_plain_torch(moe_layer, monkeypatch):
    real = torch._scaled_grouped_mm

    def grouped_mm(a, b, scale_a, scale_b, offs, out_dtype):
        shape = real(*map(on_meta, (a, b, scale_a, scale_b, offs)), out_dtype=out_dtype).shape
        product = torch.full(shape, torch.nan, dtype=out_dtype)
        for expert, (start, end) in enumerate(zip([0, *offs.tolist()], offs.tolist(), strict=False)):
            rows = a[start:end].float() * scale_a[start:end, None]
            product[start:end] = rows @ b[expert].float() * scale_b[expert]
        return product

    monkeypatch.setattr(torch, "_scaled_grouped_mm", grouped_mm)
    monkeypatch.setattr(moe_layer, "EXPERTS", 4)
    torch.manual_seed(0)
    weights = moe_layer.random_weights("cpu")
    tokens, logits = torch.randn(16, moe_layer.HIDDEN).bfloat16(), torch.randn(16, 4)
    got = moe_layer.fp8_layer(tokens, logits, *pdlquant.quantize_group(weights, moe_layer.PER_ROW))
    assert moe_layer.relative_error(got, moe_layer.bf16_layer(tokens, logits, *weights)) < moe_layer.FP8_ERROR
