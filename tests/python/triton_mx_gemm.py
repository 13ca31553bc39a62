"""A Triton GEMM over MX codes and row-major scales, in tiles of 128 x 128 x 128."""

import triton
import triton.language as tl


@triton.jit
def mx_gemm(
    a,
    a_scales,
    b,
    b_scales,
    product,
    n: tl.constexpr,
    k: tl.constexpr,
    element: tl.constexpr,
    tile_bytes: tl.constexpr,
):
    """product = a @ b.T, where 128 codes take `tile_bytes`."""
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)
    cols = tl.program_id(1) * 128 + tl.arange(0, 128)
    total = tl.zeros((128, 128), tl.float32)
    for step in range(k // 128):
        codes = step * tile_bytes + tl.arange(0, tile_bytes)
        scales = step * 4 + tl.arange(0, 4)
        total = tl.dot_scaled(
            tl.load(a + rows[:, None] * (k // 128 * tile_bytes) + codes[None, :]),
            tl.load(a_scales + rows[:, None] * (k // 32) + scales[None, :]),
            element,
            tl.load(b + cols[None, :] * (k // 128 * tile_bytes) + codes[:, None]),
            tl.load(b_scales + cols[:, None] * (k // 32) + scales[None, :]),
            element,
            total,
        )
    tl.store(product + rows[:, None] * n + cols[None, :], total)
