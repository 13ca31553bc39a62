"""A Python program as it was written against version 0.2. It uses the names and keywords that were new."""

import numpy as np

import pdlquant
from pdlquant import Quantized, Recipe, Splits

x = np.float32([[896, -2], [448, 1]])
fp8 = Recipe("fp8", "1x128", "te", "none", "row_major", False, "propagate", None, 1, "nearest", False, True)
assert fp8 == Recipe(scale_search=False)

int4 = Recipe("int4", symmetric=False)
q = pdlquant.quantize(np.float32([[-6, 24]]), int4)
assert (q.codes.tolist(), q.scales.tolist(), q.zero_points.tolist()) == ([[0xF0]], [[2]], [[-5]])
same = Quantized(q.codes, q.scales, int4, None, (1, 2), None, None, None, False, q.zero_points)
assert pdlquant.dequantize(same).tolist() == [[-6, 24]]

parts = pdlquant.quantize_group(x, fp8, splits=[1, 0, 1])
assert isinstance(parts, Splits)
assert [part.scales.tolist() for part in parts] == [[[2]], [], [[1]]]
assert (len(parts), parts[-1].shape, len(parts[1:])) == (3, (1, 2), 2)

stack = np.stack([x, 2 * x])
assert pdlquant.quantize(stack, Recipe(block="128x128"), stacked=True).scales.tolist() == [[[2]], [[4]]]
largest = np.zeros(2, np.float32)
assert pdlquant.amax(stack, stacked=True, out=largest) is largest
assert largest.tolist() == [896, 1792]

ends = np.zeros(2, np.int32)
padded = pdlquant.quantize(x, Recipe(pad_rows=2), offsets=np.int32([1, 2]), sizes_out=ends)
assert ends.tolist() == padded.offsets.tolist() == [2, 4]
assert pdlquant.dequantize(padded.segment(1)).tolist() == [[448, 1], [0, 0]]

cache = Quantized(np.zeros((2, 2, 2), np.uint8), np.zeros((2, 2, 1), np.float32), fp8)
assert pdlquant.quantize(x, fp8, slots=np.int32([3, -1]), out=cache) is cache
assert cache.scales.ravel().tolist() == [0, 0, 0, 2]
assert pdlquant.dequantize(cache, slots=np.int64([-1, 3])).tolist() == [[0, 0], [896, -2]]

gated, swiglu = np.empty((2, 1), np.float16), Recipe(prologue="swiglu")
capped = pdlquant.quantize(x, swiglu, limit=7.0, alpha=8.0, beta=1.0, values_out=gated, amax_cap=7.0)
assert (gated.tolist(), pdlquant.dequantize(capped).tolist()) == ([[-7], [14]], [[-7], [7]])
backward = Recipe(prologue="swiglu_backward")
assert pdlquant.amax(np.float32([[0, 448]]), backward, grad=np.float32([[8]])) == 1792

# One value among 15 rows of padding spreads into 16 values of a quarter its size.
spread, own = Recipe("nvfp4", transposed=True, hadamard=True, pad_rows=16), np.zeros(1, np.float32)
for given in ({"transposed_scale": 2.0}, {"transposed_amax": 5376.0}):
    transposed = pdlquant.quantize(np.float32([[24]]), spread, transposed_amax_out=own, **given).transposed
    assert (transposed.global_scale, own[0], pdlquant.dequantize(transposed).tolist()) == (2, 6, [[6] * 16])

assert pdlquant.describe([x], fp8)[0].variant
assert pdlquant.Launch((0,), "cast", True, True, False, False, False, "name").variant == "name"
print("passed")
