"""The model to convert: a checkpoint in 16 or 32 bits, or in block FP8, which reads as its values."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

import torch

import pdlquant

from . import Refusal
from .checkpoint import SPELLINGS, Checkpoint, Header
from .files import CONFIG, Files
from .transfer import upload
from .workers import library_threads

FLOATS = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}
_FP8, _SCALES, _BLOCK = "F8_E4M3", "_scale_inv", 128
_SUFFIXES_OF_QUANTIZED = (".weight_packed", ".weight_scale", ".qweight", _SCALES)


def name_of(dtype: torch.dtype) -> str:
    """As config.json spells it."""
    return str(dtype).removeprefix("torch.")


class Source:
    """
    Attributes:
        config: The content of config.json, without a `quantization_config`.
        headers: Those of the tensors, without the scales of FP8 weights.
        dtype: The type that a loader gives the model: the config's, or else that of the tensors.
    """

    def __init__(self, files: Files) -> None:
        if not files.config:
            raise Refusal(f"{files.folder / CONFIG} is missing or empty")
        self.files = files
        self.config, is_fp8 = _without_quantization(files)
        self.checkpoint = Checkpoint(files)

        stored = self.checkpoint.headers
        self._scaled = {name for name in stored if is_fp8 and name + _SCALES in stored}
        scales = {name + _SCALES for name in self._scaled}
        self.headers = {name: header for name, header in stored.items() if name not in scales}
        for name in self.headers:
            self._check_stored(name)
        types = {header.dtype for header in self.headers.values()}
        stored_type = next((dtype for name, dtype in FLOATS.items() if name in types), torch.bfloat16)
        named_type = getattr(torch, str(self.named_dtype), None)
        self.dtype: torch.dtype = next((each for each in FLOATS.values() if each is named_type), stored_type)

    @property
    def named_dtype(self) -> object:
        return self.config.get("dtype") or self.config.get("torch_dtype")

    def is_matrix(self, name: str) -> bool:
        """Or a stack of them. The biases of a stack of experts have two dimensions too."""
        return len(self.headers[name].shape) > 1 and not name.endswith("_proj_bias")

    def is_float(self, name: str) -> bool:
        return name in self._scaled or self.headers[name].dtype in FLOATS

    def is_fp8(self, name: str) -> bool:
        return name in self._scaled

    def values(self, name: str, index: int | None, device: str) -> torch.Tensor:
        """A tensor, or one matrix of a stack. FP8 becomes float32, so that it is not rounded twice."""
        if name in self._scaled:
            return self._dequantize(name, index, device, torch.float32)
        return self._read(name, index, device)

    def kept_header(self, name: str) -> Header:
        header = self.headers[name]
        return dataclasses.replace(header, dtype=SPELLINGS[self.dtype]) if name in self._scaled else header

    def kept(self, name: str) -> torch.Tensor:
        """A tensor as it is written if it is not quantized."""
        if name not in self._scaled:
            return self.checkpoint.read(name)
        shape = self.headers[name].shape
        if len(shape) == 2:
            return self._dequantize(name, None, "cpu", self.dtype)
        return torch.stack([self._dequantize(name, index, "cpu", self.dtype) for index in range(shape[0])])

    def _read(self, name: str, index: int | None, device: str) -> torch.Tensor:
        tensor = self.checkpoint.read(name)
        return upload(tensor if index is None else tensor[index], device)

    def _dequantize(self, name: str, index: int | None, device: str, dtype: torch.dtype) -> torch.Tensor:
        codes, scales = self._read(name, index, device), self._read(name + _SCALES, index, device)
        recipe = pdlquant.Recipe("fp8", block=f"{_BLOCK}x{_BLOCK}")
        stored = pdlquant.Quantized(codes, scales.float(), recipe)
        values: torch.Tensor = pdlquant.dequantize(stored, dtype, threads=library_threads(device))
        return values

    def _check_stored(self, name: str) -> None:
        """Codes must never pass for values, whatever the config says."""
        header, where = self.headers[name], self.files.folder / self.headers[name].shard
        if name in self._scaled:
            scales = self.checkpoint.headers[name + _SCALES]
            blocks = (*header.shape[:-2], *(-(-size // _BLOCK) for size in header.shape[-2:]))
            is_fp8 = header.dtype == _FP8 and scales.dtype in (*FLOATS, "F8_E8M0")
            if not is_fp8 or len(header.shape) not in (2, 3) or scales.shape != blocks:
                raise Refusal(f"{where}: {name} and its scales are not FP8 in blocks of {_BLOCK} x {_BLOCK}")
        elif (header.dtype[0] == "F" and header.bits <= 8) or name.endswith(_SUFFIXES_OF_QUANTIZED):
            raise Refusal(
                f"{where} is already quantized, and not as block FP8: it has {name}, {header.dtype}"
            )
        elif name.endswith(".weight") and len(header.shape) > 1 and header.dtype[0] in "IU":
            raise Refusal(f"{where} is already quantized: {name} is {header.dtype}")


def _without_quantization(files: Files) -> tuple[dict[str, Any], bool]:
    """The config without its quantization, and whether that was block FP8. Any other is refused."""
    if (marker := "hf_quant_config.json") in files.others:
        raise Refusal(f"{files.folder} is already quantized, as its {marker} says")
    config, is_fp8 = copy.deepcopy(files.config), False
    for part in (config, *(value for value in config.values() if isinstance(value, dict))):
        for key in ("quantization_config", "compression_config"):
            if (found := part.pop(key, None)) is None:
                continue
            is_fp8 = (
                isinstance(found, dict)
                and found.get("quant_method") == "fp8"
                and found.get("weight_block_size") == [_BLOCK, _BLOCK]
                and found.get("activation_scheme", "dynamic") == "dynamic"
            )
            if not is_fp8:
                raise Refusal(
                    f"{files.folder} is already quantized, as {key} in its {CONFIG} says. Of such models, "
                    f"only FP8 in blocks of {_BLOCK} x {_BLOCK} with dynamic activations can be converted"
                )
    return config, is_fp8
