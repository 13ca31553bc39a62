"""Whole-tensor scales that are given, derived from a given amax, or shared; and the amax output."""

import itertools

import numpy as np
import pytest

import conformance
import pdlquant
import reference
import reference_buffers
from conformance import ARITHMETICS, KINDS, TYPES, Faults, label, upload
from reference import FLT_MAX, F, Options

WHOLE = [options for options in ARITHMETICS if options.has_whole_tensor_scale]


def inputs_of(rng, options, kinds):
    return [
        conformance.values(rng, conformance.random_shape(rng), dtype, kind, options.element)
        for kind, dtype in zip(kinds, itertools.cycle(rng.permutation(TYPES)))
    ]


def check(device, options, inputs, given, **keywords):
    """`given` has each tensor's keywords for the reference. Whatever they are, its amax output is its own."""
    tensors = [upload(x, device) for x in inputs]
    expected = [reference_buffers.both(x, options, **own) for x, own in zip(inputs, given, strict=True)]
    with Faults() as faults:
        # A cast that also takes the amax, or also transposes, may be another kernel.
        for transposed, wants_amax in itertools.product([False, True], repeat=2):
            placed = conformance.placements(options, [transposed])[-1 if wants_amax else 0]
            amaxes = [upload(F(1e30), device) if wants_amax else None for _ in inputs]
            results = conformance.quantize_group(tensors, placed, amax_out=amaxes, **keywords)
            for x, own, result, outputs, amax in zip(inputs, given, results, expected, amaxes, strict=True):
                case = label(x, own, placed)
                faults.compare(case, result, reference_buffers.whole(outputs, placed))
                if wants_amax:
                    faults.compare_array(f"{case}, amax", amax, reference.joint_amax([x], options.nonfinite))


@pytest.mark.parametrize("options", [o for o in WHOLE if o.scale_rounding == "none"], ids=str)
def test_a_given_scale_is_used_as_it_is(device, options):
    scales = [("ordinary", 0.0123), ("ordinary", 1e-5), ("ties", 1), ("tiny", 2**-127), ("huge", 3e36)]
    scales += [("any magnitude", 3), *[("nonfinite", 0.003)] * 3]
    if options.format == "nvfp4":
        scales.append(("tiny", 1e-44))  # its reciprocal overflows
        scales += [("ordinary", poison) for poison in (-0.0123, -0.0, np.inf)]
    else:
        scales.append(("ordinary", -0.0123))
    inputs = inputs_of(conformance.seeded(options), options, [kind for kind, _ in scales])
    given = [{"scale": F(scale)} for _, scale in scales]
    check(device, options, inputs, given, scale=[upload(own["scale"], device) for own in given])


@pytest.mark.parametrize("options", WHOLE, ids=str)
def test_a_given_amax_stands_in_for_the_tensors_own(device, options):
    amaxes = [("ordinary", 2.7), ("ordinary", -0.1), ("ordinary", 0), ("tiny", 1e-40), ("huge", FLT_MAX)]
    amaxes += [*[("nonfinite", 1.3)] * 3, ("ordinary", np.inf), ("nonfinite", np.nan)]
    inputs = inputs_of(conformance.seeded(options), options, [kind for kind, _ in amaxes])
    given = [{"amax": F(amax)} for _, amax in amaxes]
    check(device, options, inputs, given, amax=[upload(own["amax"], device) for own in given])


@pytest.mark.parametrize("options", WHOLE, ids=str)
def test_tensors_with_one_id_share_their_amax(device, options):
    kinds = ["ordinary", "ordinary", "ordinary", "nonfinite", "ties", "ordinary", "tiny", "tiny"]
    ids = [7, -1, None, -1, 7, 7, 1 << 40, None]
    inputs = inputs_of(conformance.seeded(options), options, kinds)
    sharers = [[y for y, other in zip(inputs, ids, strict=True) if other == id] for id in ids]
    given = [
        {"amax": reference.joint_amax(tensors, options.nonfinite)} if id else {}
        for tensors, id in zip(sharers, ids, strict=True)
    ]
    check(device, options, inputs, given, share=ids)


@pytest.mark.parametrize("nonfinite", conformance.CHOICES.nonfinite)
def test_the_amax_alone_equals_the_reference(device, nonfinite):
    options = Options("fp8", "tensor", nonfinite=nonfinite)
    inputs = inputs_of(conformance.seeded(options), options, np.repeat([*KINDS, "nonfinite", "nonfinite"], 3))

    amaxes = pdlquant.amax_group([upload(x, device) for x in inputs], conformance.recipe(options))

    with Faults() as faults:
        for x, amax in zip(inputs, amaxes, strict=True):
            faults.compare_array(label(x), amax, reference.joint_amax([x], nonfinite))
