"""Repeats an accepted call on one torch tensor without converting it again.

Binding costs more host time than the launch. But all that it derives, except the addresses, follows from the
tensors' signatures and the other keywords, so a call with the same ones reuses the descriptor.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping
from ctypes import byref, c_size_t, sizeof
from typing import TYPE_CHECKING, Any

from . import _abi
from ._arrays import Array, Buffer, signer
from ._call import OPTIONS_SIZE
from ._library import check, context, lib
from ._outputs import create_result, relabel
from ._quantized import Quantized

if TYPE_CHECKING:
    from ._forms import Forms
    from ._keywords import Options
    from ._quantize_call import QuantizeCall
    from ._recipe import Recipe

_CAPACITY = 4096
# Without argument types, whose conversions take a microsecond: each argument is already of its C type.
_quantize = lib["pdlq_quantize_group"]
_ONE, _TENSOR_SIZE, _OPTIONS_SIZE = map(c_size_t, (1, sizeof(_abi.pdlq_tensor), OPTIONS_SIZE))
_FIELDS = {
    **{name: name for name in ("offsets", "counts", "weight", "residual", "residual_out")},
    "scale": "given_scale",
    "amax": "given_amax",
    "amax_out": "amax",
}
_ONLY_READ = {"input", "offsets", "counts", "weight", "given_scale", "given_amax"}

# The call's tensors, by the descriptor's field for each.
Tensors = dict[str, Array]


def identify(x: Array, recipe: Recipe, keywords: Mapping[str, Any]) -> tuple[Hashable, Tensors]:
    """A key that two calls share only if they bind alike, or None for a call that must be bound in full."""
    key: list[Any] = [recipe]
    tensors = {"input": x}
    try:
        for name, value in keywords.items():
            if name in _FIELDS and value is not None:
                tensors[_FIELDS[name]] = value
            elif name == "out" and isinstance(value, Quantized):
                key += _add_out(tensors, "", value)
                if value.global_scale is not None:
                    tensors["global_scale"] = value.global_scale
                if value.transposed is not None:
                    key += _add_out(tensors, "transposed_", value.transposed)
            else:
                key += name, value, value.__class__  # 1.0 equals 1, but may be refused
        for field, tensor in tensors.items():
            if (sign := signer(tensor.__class__)) is None:
                return None, tensors
            key += field, sign(tensor)
    except (AttributeError, RuntimeError):  # no plain tensor: binding says what is wrong with it
        return None, tensors
    return tuple(key), tensors


def _add_out(tensors: Tensors, prefix: str, out: Quantized) -> tuple[Any, ...]:
    if out.codes is not None:
        tensors[f"{prefix}codes"], tensors[f"{prefix}scales"] = out.codes, out.scales
    padded = out._padded_scales
    return out.recipe, padded is not None and padded.data_ptr() == out.scales.data_ptr()


def _maker(tensors: Tensors, forms: Forms) -> Callable[[], tuple[Array, Array]] | None:
    """For the commonest result, which is new codes and new scales and no more, what allocates both."""
    from ._arrays.tensor import pair_maker

    form = forms.plain
    if not form or form.scales.hides_padding or forms.transposed or forms.global_scale:
        return None
    if tensors.keys() & {"codes", "offsets", "counts"}:
        return None
    return pair_maker(tensors["input"], form.codes, form.scales)


class Shortcut:
    """What an accepted call leaves behind. It holds no tensor."""

    def __init__(self, call: QuantizeCall, recipe: Recipe, options: Options, tensors: Tensors) -> None:
        self.place, self.recipe, self.forms = call.place, recipe, call.forms
        self.context = context(call.place.gpu, options.threads)
        self.tensor, self.options = bytes(call.descriptors[0]), bytes(call.settings)
        self.workspace: Buffer | None = call.workspace
        # An `out` may carry tensors that the recipe does not write.
        self.fields = [field for field in tensors if getattr(call.descriptors[0], field)]
        read = _ONLY_READ | {"residual"} if "residual_out" in tensors else _ONLY_READ
        self.written = [field for field in self.fields if field not in read]
        self.maker = _maker(tensors, call.forms)

    def run(self, tensors: Tensors, keywords: Mapping[str, Any]) -> Quantized:
        """Makes the same call on other tensors."""
        place = self.place
        tensor = _abi.pdlq_tensor.from_buffer_copy(self.tensor)
        options = _abi.pdlq_call_options.from_buffer_copy(self.options)
        for field in self.fields:
            setattr(tensor, field, tensors[field].data_ptr())
        out: Quantized | None = keywords.get("out")
        if self.maker:
            codes, scales = self.maker()
            tensor.codes, tensor.scales = codes.data_ptr(), scales.data_ptr()
            result = Quantized(codes, scales, self.recipe, None, self.forms.shape)
        else:
            result = out or create_result(place, place.empty, tensor, self.recipe, self.forms, keywords)
        workspace = None
        if self.workspace:
            workspace, options.workspace = place.empty(self.workspace)
        options.stream = place.stream()
        check(_quantize(self.context, byref(tensor), _ONE, _TENSOR_SIZE, byref(options), _OPTIONS_SIZE))
        del workspace  # only now: the CPU's allocator follows no stream
        if self.written:
            place.mark_written([tensors[field] for field in self.written])
        if out:
            relabel(out, self.forms, keywords)
        return result


_known: dict[Hashable, Shortcut] = {}


def find(key: Hashable) -> Shortcut | None:
    """The shortcut that an earlier call left."""
    try:
        return _known.get(key)
    except TypeError:  # an argument with no hash
        return None


def remember(key: Hashable, call: QuantizeCall, recipe: Recipe, options: Options, tensors: Tensors) -> None:
    """Keeps an accepted call, unless it read a copy or its right to write depends on torch's grad mode."""
    if key is None or call.temporaries or any(view.owner.requires_grad for view in call.written):
        return
    if len(_known) >= _CAPACITY:
        _known.clear()
    with contextlib.suppress(TypeError):
        _known[key] = Shortcut(call, recipe, options, tensors)
