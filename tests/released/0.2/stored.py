"""Results that version 0.2 stored, as arrays and as a pickle, of the recipes and kinds that were new.

With `write`, which only the release itself runs, it makes the files. Otherwise it checks that they decode to
the same values as then, and that quantizing gives the same bytes.
"""

import hashlib
import pickle
import sys
from pathlib import Path

import numpy as np

import pdlquant
from pdlquant import Quantized, Recipe

ARRAYS, PICKLE = Path(__file__).with_name("results.npz"), Path(__file__).with_name("results.pickle")
FIELDS = ("codes", "scales", "global_scale", "zero_points")
SEED = np.int64([1234, 6])
HADAMARD = {"transposed": True, "hadamard": True, "pad_rows": 16}


def cases(x):
    """Each recipe, with its keywords."""
    return [
        *((Recipe("int4", block), {}) for block in ("1x128", "1x64", "1x32")),
        (Recipe("int4", symmetric=False), {}),
        (Recipe("int4", "1x32", layout="col_major", symmetric=False, scale_search=True), {}),
        (Recipe("int4", scale_search=True), {}),
        (Recipe("int8", "row", symmetric=False), {}),
        (Recipe("nvfp4", scale_search=True), {}),
        (Recipe("mxfp4", scale_rounding="even"), {}),
        (Recipe("fp8", "1x32", "vllm", layout="col_major"), {"amax_cap": 3.0}),
        (Recipe(layout="col_major_4", pad_rows=4), {}),
        *((Recipe(prologue=prologue), {}) for prologue in ("geglu", "relu2")),
        (Recipe(prologue="swiglu"), {"limit": 7.0, "alpha": 1.702, "beta": 1.0}),
        (Recipe(prologue="swiglu_backward"), {"grad": x[:, 1:68]}),
        (Recipe(rounding="stochastic"), {"seed": SEED}),
        (Recipe("nvfp4", **HADAMARD), {}),
        (Recipe("nvfp4", rounding="stochastic", **HADAMARD), {"seed": SEED}),
    ]


def kinds(x):
    """Results whose sizes, or whose type, an array cannot hold."""
    x = x[:, :21]
    experts = Recipe("nvfp4", rounding="stochastic", **HADAMARD)
    routed = pdlquant.quantize(x, experts, offsets=np.int32([2, 2, 6]), seed=SEED)
    slabs = pdlquant.quantize(x[:4].reshape(2, 2, 21), Recipe(pad_rows=2), counts=np.int32([1, 2]))
    return {
        "splits": pdlquant.quantize_group(x, Recipe(layout="col_major_4", transposed=True), splits=[1, 0, 5]),
        "stack": [pdlquant.quantize(x.reshape(2, 3, 21), Recipe("nvfp4", "16x16"), stacked=True)],
        "zero points": [pdlquant.quantize(x, Recipe("int4", symmetric=False, scale_search=True))],
        "offsets": [routed],
        "counts": [slabs],
    }


def sides(q):
    return [q, q.transposed] if q.transposed else [q]


def digest(*results):
    """Of the values of every side and segment. Dead rows, which hold anything, are left out."""
    sha = hashlib.sha256()
    for q in results:
        sizes = q.counts if q.offsets is None else q.offsets
        for part in [q] if sizes is None else map(q.segment, range(len(sizes))):
            for values in map(pdlquant.dequantize, sides(part)):
                sha.update(repr(values.shape).encode() + values.tobytes())
    return sha.hexdigest()


def write():
    x = np.random.default_rng(0).standard_normal((6, 134)) * np.logspace(-2, 1, 6)[:, None]
    arrays = {"input": (x := x.astype(np.float16))}
    for index, (recipe, keywords) in enumerate(cases(x)):
        for side, q in enumerate(sides(pdlquant.quantize(x, recipe, **keywords))):
            fields = {name: getattr(q, name) for name in FIELDS if getattr(q, name) is not None}
            fields["digest"] = np.bytes_(digest(Quantized(recipe=recipe, **fields)))
            arrays |= {f"{index}.{side}.{name}": array for name, array in fields.items()}
    np.savez_compressed(ARRAYS, **arrays)
    pickled = {kind: (results, digest(*results)) for kind, results in kinds(x).items()}
    PICKLE.write_bytes(pickle.dumps(pickled, protocol=4))


def check():
    arrays = dict(np.load(ARRAYS))
    x = arrays["input"]
    for index, (recipe, keywords) in enumerate(cases(x)):
        again = pdlquant.quantize(x, recipe, **keywords)
        for side, q in enumerate([again, again.transposed] if recipe.transposed else [again]):
            stored = {name: arrays.get(f"{index}.{side}.{name}") for name in FIELDS}
            expected = arrays[f"{index}.{side}.digest"]
            assert digest(Quantized(recipe=recipe, **stored)).encode() == expected, recipe
            for name, array in stored.items():
                assert np.array_equal(getattr(q, name), array), (recipe, name)

    pickled = pickle.loads(PICKLE.read_bytes())
    for kind, again in kinds(x).items():
        results, expected = pickled[kind]
        assert digest(*results) == expected, kind
        assert digest(*again) == expected, kind
        assert [q.recipe for q in results] == [q.recipe for q in again], kind
    print("passed")


write() if sys.argv[1:] == ["write"] else check()
