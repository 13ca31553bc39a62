"""Plans: convert and check a group once, then run it many times."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from . import _abi
from ._arrays import Array, Buffer, Place, View, view_of
from ._call import OPTIONS_SIZE, strides_fault
from ._errors import ArgumentError
from ._keywords import FLAGS, TENSOR_KEYWORDS, split
from ._library import check, lib
from ._quantize_call import QuantizeCall
from ._quantized import Quantized
from ._recipe import Recipe

if TYPE_CHECKING:
    from collections.abc import Collection

    from typing_extensions import Unpack

    from ._keywords import Flags, GroupKeywords


class _Pin(NamedTuple):
    """What holds the memory at an address of the plan."""

    name: str
    place: Place
    holder: Any
    address: int


class _PlanCall(QuantizeCall):
    """Binds only to the caller's own memory, and pins all of it."""

    def __init__(self) -> None:
        super().__init__()
        self.pinned: list[_Pin] = []

    def view(self, name: str, array: Array, dtypes: Collection[str]) -> View:
        view = super().view(name, array, dtypes)
        pin = view.place.pin(view)
        if pin is None:
            raise ArgumentError(
                f"{name} is from {view.place}, and a plan cannot follow it: it is immutable, a copy or on "
                "an unknown stream; use quantize_group"
            )
        self.pinned.append(_Pin(name, view.place, pin, view.address))
        return view

    def copy(self, name: str, view: View) -> int:
        raise ArgumentError(f"{name} {strides_fault(view)}, and a plan would not see changes through a copy")

    def allocate(self, place: Place, buffer: Buffer) -> tuple[Array, int]:
        array, address = super().allocate(place, buffer)
        view = view_of(array)
        holder = view.place.pin(view)
        self.pinned.append(_Pin("a result", view.place, array if holder is None else holder, view.address))
        return array, address


def _destroy(handle: ctypes.c_void_p, _pinned: list[_Pin]) -> None:
    """Takes the arrays, so that they outlive the C plan."""
    lib.pdlq_plan_destroy(handle)


class Plan:
    """A group bound to its arrays, which it keeps alive. Each run reads their current values.

    The arguments are those of `quantize_group`. A view that would need a copy is refused. Keep the plan as
    long as any CUDA graph that captured a run, and never let two of its runs execute at once.

    Nothing may move a torch tensor's storage meanwhile, as `resize_` and `share_memory_` do. Under `check`,
    a run refuses that.

    Attributes:
        results: What every run writes, one a tensor. They hold nothing before the first run.
    """

    def __init__(
        self, tensors: Iterable[Array], recipe: Recipe | Sequence[Recipe], **keywords: Unpack[GroupKeywords]
    ) -> None:
        options, per_tensor = split(keywords, TENSOR_KEYWORDS)
        call = _PlanCall()
        self.results: list[Quantized] = call.add_group(tensors, recipe, per_tensor)
        self._place, self._handle = call.place, ctypes.c_void_p()
        self._pinned, self._flags = call.pinned, options.flags
        settings = _abi.pdlq_call_options(schedule=options.schedule, flags=options.flags)
        check(lib.pdlq_plan_create(*call.group(options), settings, OPTIONS_SIZE, self._handle))
        # At exit the CUDA runtime may be gone, and the process frees everything anyway.
        weakref.finalize(self, _destroy, self._handle, call.pinned).atexit = False
        call.update_reused()
        # Earlier work may still use the recycled memory of the results, and a run may not wait for it.
        self._place.synchronize()

    def run(self, **flags: Unpack[Flags]) -> list[Quantized]:
        """Quantizes on the current stream, with any further flags of `quantize`, and returns `results`."""
        settings = _abi.pdlq_call_options(self._place.stream())
        if flags:
            if unknown := flags.keys() - FLAGS.keys():
                raise TypeError(f"unexpected keyword argument {min(unknown)!r}; allowed: {', '.join(FLAGS)}")
            settings.flags = split(flags)[0].flags
        if (self._flags | settings.flags) & _abi.PDLQ_FLAG_CHECK:
            self._expect_unmoved()
        check(lib.pdlq_plan_run(self._handle, settings, OPTIONS_SIZE))
        return self.results

    def _expect_unmoved(self) -> None:
        for pin in self._pinned:
            if pin.place.has_moved(pin.holder, pin.address):
                raise ArgumentError(f"{pin.name} has moved from {pin.address:#x} since the plan was made")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Plan is bound to addresses, so it cannot be copied or pickled")
