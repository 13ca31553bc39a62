"""A weight to quantize, and how it is cut from a stored tensor."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from .names import module_of
from .source import Source
from .transfer import upload


@dataclass(frozen=True)
class Matrix:
    name: str  # under which it is written
    shape: tuple[int, int]  # outputs, inputs
    tensor: str  # of the source, which holds it
    target: str  # the module that transformers loads it into
    expert: int | None = None  # its place in a stack
    first_row: int = 0
    is_transposed: bool = False
    stack: int = 0  # the number of experts, if it is all their rows together

    @classmethod
    def whole(cls, source: Source, name: str, target: str) -> Matrix:
        rows, cols = source.headers[name].shape
        return cls(name, (rows, cols), name, target)

    @property
    def module(self) -> str:
        return module_of(self.name)

    def values(self, source: Source, device: str) -> torch.Tensor:
        rows = slice(self.first_row, self.first_row + self.shape[0])
        if not self.is_transposed and not source.is_fp8(self.tensor):  # then only these rows need travel
            return upload(source.values(self.tensor, self.expert, "cpu")[rows], device)
        stored = source.values(self.tensor, self.expert, device)
        return (stored.mT if self.is_transposed else stored).flatten(0, -2)[rows].contiguous()


# What a stored tensor is: weights to quantize, or else the reason to keep it.
Role = list[Matrix] | str
