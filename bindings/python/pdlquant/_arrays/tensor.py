"""torch tensors. Their allocator follows stream order and graph capture, so temporaries need no care.

Several private functions of torch save a microsecond or more each. Every one has a public stand-in.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._errors import ArgumentError
from .base import Array, Backend, Computed, Empty, Reader, Shape, Sight

# A torch too old to have a narrow float holds it as bytes.
DTYPES = Computed(lambda name: getattr(torch, name, torch.uint8))


def _private(path: str, stand_in: Any) -> Any:
    found: Any = torch._C
    for name in path.split("."):
        found = getattr(found, name, None)
    return found or stand_in


def _increment_versions(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        torch.autograd.graph.increment_version(tensor)


def _is_recorded() -> bool:
    """Whether make_fx or a fake mode would see the call's allocations, and not its work."""
    from torch.fx.experimental import proxy_tensor

    recorder = getattr(proxy_tensor, "get_proxy_mode", lambda: None)()
    return recorder is not None or type(torch.empty(0)) is not Tensor


_current_stream = _private(
    "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)
_current_gpu = _private("_cuda_getDevice", torch.cuda.current_device)
is_jit_tracing = _private("_is_tracing", getattr(torch.jit, "is_tracing", lambda: False))
_dispatch_modes = _private("_len_torch_dispatch_stack", lambda: 1)
_has_pre_dispatch_modes = getattr(torch._ops, "_len_torch_dispatch_stack_pre_dispatch", lambda: 1)
_function_modes = _private("_len_torch_function_stack", lambda: 1)
has_transforms = _private("_are_functorch_transforms_active", lambda: True)
_is_transformed = _private("_functorch.is_functorch_wrapped_tensor", lambda _: False)
_takes_lists = torch.__version__ >= "2.5"
_mark_written = _private("_increment_version", _increment_versions) if _takes_lists else _increment_versions


def _has_modes() -> bool:
    # Tracing before the dispatcher sets a function mode too, which is quicker to ask for.
    return bool(_dispatch_modes() or (_function_modes() and _has_pre_dispatch_modes()))


def is_traced() -> Any:
    """Whether something records torch's ops, and would miss any other work."""
    return is_jit_tracing() or ((_dispatch_modes() or _function_modes()) and _has_modes() and _is_recorded())


def is_watched() -> bool:
    """Whether a mode, a transform or a tracer may want to see each op."""
    return bool(_has_modes() or is_jit_tracing() or has_transforms())


class _Torch(Backend):
    library = "torch"

    def __init__(self, gpu: int | None) -> None:
        self.gpu, self.device = gpu, torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
        # Inductor's allocator and views skip the dispatcher. The allocator knows only the current GPU.
        self.empty_here = _private(f"_dynamo.guards._empty_strided_{self.device.type}", self.empty)
        self.strided = _private("_dynamo.guards._reinterpret_tensor", torch.as_strided)  # type: ignore[method-assign]
        self.mark_written = _mark_written  # type: ignore[method-assign, assignment]

    def begin(self) -> tuple[int, Empty, Mapping[str, Any]]:
        if is_traced():
            remedy = "use pdlquant.torch" + " and torch.export" * is_jit_tracing()
            raise ArgumentError(f"the call is being traced, and the trace would lack it; {remedy}")
        if self.gpu is None:
            return 0, self.empty_here, DTYPES
        return (
            _current_stream(self.gpu),
            self.empty_here if _current_gpu() == self.gpu else self.empty,
            DTYPES,
        )

    def empty(self, shape: Shape, strides: Shape, dtype: torch.dtype) -> Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=self.device)

    def synchronize(self) -> None:
        if self.gpu is not None:
            torch.cuda.current_stream(self.gpu).synchronize()

    def full(self, count: int, value: float) -> Array:
        return torch.full((count,), value, dtype=torch.float32, device=self.device)

    def copy(self, array: Array) -> Array | None:
        source = array.detach()
        if source.element_size() == 1 and not source.is_neg():  # the narrow floats lack strided copies
            source = source.view(torch.uint8)
        return source.clone(memory_format=torch.contiguous_format).view(array.dtype)

    def widen(self, scales: Array) -> Array:
        scales = scales.detach()
        return (scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales).float()

    def pin(self, array: Array) -> Any | None:
        return array.detach()  # assigning to a parameter's .data would free the storage


_BACKENDS = Computed(_Torch)


def _look(tensor: Tensor) -> Sight:
    device = tensor.device
    if device.type != "cpu" and (device.type != "cuda" or torch.version.hip):
        raise ArgumentError(f"is on device {device}; it must be on the CPU or an NVIDIA GPU")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise ArgumentError("is a sparse or nested tensor; it must be strided")
    if _is_transformed(tensor):
        raise ArgumentError(
            "has no memory of its own inside a transform of torch.func; "
            "use pdlquant.torch, or stacked=True instead of vmap"
        )
    try:
        address, size = tensor.data_ptr(), tensor.element_size()
    except RuntimeError as error:
        raise ArgumentError(f"has no memory of its own: {error}") from None
    if tensor.numel() and address <= tensor.storage_offset() * size:  # the offset from null
        raise ArgumentError("has no memory of its own: its storage has been freed")
    obstacle = write_obstacle = None
    if tensor.is_neg():
        obstacle = "has its negative bit set"
    elif address % size:
        obstacle = "is not aligned for its type"
    if tensor.requires_grad and torch.is_grad_enabled():
        write_obstacle = (
            "requires grad, and autograd cannot follow the write; detach it, or use torch.no_grad()"
        )
    backend, dtype = (
        _BACKENDS[device.index if tensor.is_cuda else None],
        str(tensor.dtype).removeprefix("torch."),
    )
    return Sight(tensor, backend, address, dtype, tensor.shape, tensor.stride(), obstacle, write_obstacle)


def reader_of(cls: type[Tensor]) -> Reader:
    """How to look at the tensors of a class."""
    if cls.__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise ArgumentError(
            f"is a {cls.__name__}, whose values are not in its own memory; "
            "pass the plain tensor inside it, or use pdlquant.torch when tracing and for a group of DTensors"
        )
    return Reader(_look, getattr(cls, "__dlpack_c_exchange_api__", None), _BACKENDS)
