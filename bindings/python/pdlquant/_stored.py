"""Binds the codes and scales of an existing result, to read them or to write them again."""

from __future__ import annotations

from typing import Any

from ._arrays import View, dense_strides, view_of
from ._call import Call, dtypes_for, expect_shape
from ._errors import ArgumentError
from ._forms import Form
from ._quantized import Quantized


def _owns_padding(stored: Quantized, view: View) -> bool:
    flat = stored._padded_scales
    return flat is not None and view_of(flat).address == view.address


def _column_major(
    call: Call, name: str, view: View, form: Form, *, write: bool, may_pad: bool
) -> tuple[int, int]:
    """The address, and the stride between columns or 0 for the layout's own, under which C writes padding."""
    if 0 in view.shape:
        return view.address, 0
    wanted, strides = form.scales.strides, view.strides or dense_strides(view.shape)
    differs = [extent > 1 and a != b for extent, a, b in zip(view.shape, strides, wanted, strict=True)]
    if view.obstacle is None:
        if not any(differs) and (may_pad or not form.scales.hides_padding):
            return view.address, 0
        stride = strides[-1] if differs[-1] else wanted[-1]
        if form.single_matrix and not differs[0] and stride > 0:
            return view.address, stride
        if not write and view.place.has_strides:
            flat, address = call.allocate(view.place, form.flat_scales)
            view.place.as_strided(flat, form.scales)[...] = view.owner
            call.temporaries.append(flat)
            return address, 0
    if view.obstacle or any(differs):
        fault = view.obstacle or f"has strides {strides}; its column-major layout needs {wanted}"
    else:
        fault = "may lack the padding of its layout"
    raise ArgumentError(f"{name} {fault}; the flat buffer of {form.scales.size} elements is accepted too")


def bind_stored(
    call: Call, descriptor: Any, name: str, stored: Quantized, form: Form, *, write: bool
) -> None:
    """Fills in the descriptor's codes and scales with their strides. `name` starts each message."""
    bind, codes_name, scales_name = call.target if write else call.source, f"{name}codes", f"{name}scales"

    codes = call.view(codes_name, stored.codes, dtypes_for(form.codes))
    expect_shape(codes_name, codes, form.codes.shape)
    address, stride = bind(codes_name, codes)
    setattr(descriptor, f"{form.prefix}codes", address)
    setattr(descriptor, f"{form.prefix}codes_stride", stride)

    scales = call.view(scales_name, stored.scales, dtypes_for(form.scales))
    if scales.shape == form.flat_scales.shape or (not scales.shape and form.scales.size == 1):
        address, stride = bind(scales_name, scales, dense=True)
    else:
        expect_shape(scales_name, scales, form.scales.shape)
        if form.scales.contiguous:
            address, stride = bind(scales_name, scales, dense=not form.single_matrix)
        else:
            if write:
                call.will_write(scales_name, scales)
            may_pad = not write or _owns_padding(stored, scales)
            address, stride = _column_major(call, scales_name, scales, form, write=write, may_pad=may_pad)
    setattr(descriptor, f"{form.prefix}scales", address)
    setattr(descriptor, f"{form.prefix}scales_stride", stride)
