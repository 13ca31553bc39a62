"""The tensors that stand for a quantized weight in a checkpoint, and their way to and from a `Quantized`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .matrix import Matrix

Block = tuple[int, int | None]  # rows and columns; None is a whole row


@dataclass(frozen=True)
class Part:
    """A field of the `Quantized`, with the same bytes."""

    field: str
    suffix: str  # to the weight's name
    dtype: torch.dtype
    covers: Block = (1, 1)  # the values that one element stands for

    def shape(self, matrix: Matrix) -> tuple[int, ...]:
        return tuple(-(-size // (step or size)) for size, step in zip(matrix.shape, self.covers, strict=True))

    def stored(self, tensor: torch.Tensor, matrix: Matrix) -> torch.Tensor:
        return tensor.view(self.dtype).view(self.shape(matrix))

    def restored(self, tensor: torch.Tensor) -> Any:
        return tensor


class Words(Part):
    """Packed codes, as wider integers."""

    def restored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view(torch.uint8)


class Narrowed(Part):
    """Scales in float32 that the narrower type holds exactly."""

    def stored(self, tensor: torch.Tensor, matrix: Matrix) -> torch.Tensor:
        return tensor.to(self.dtype)

    def restored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float()


class PackedDown(Part):
    """Each word holds the values of eight rows, plus 8, with the first row lowest."""

    _SHIFTS = np.arange(0, 32, 4, dtype=np.int32)

    def stored(self, tensor: torch.Tensor, matrix: Matrix) -> torch.Tensor:
        # torch takes several times as long over such short sums.
        nibbles = (tensor.cpu().numpy() + 8).reshape(-1, 8, tensor.shape[1])
        return torch.from_numpy((1 << self._SHIFTS) @ nibbles)

    def restored(self, tensor: torch.Tensor) -> torch.Tensor:
        shifts = torch.from_numpy(self._SHIFTS)[:, None]
        return (tensor[:, None] >> shifts & 15).flatten(0, 1) - 8


class Sides(Part):
    """The weight's rows and columns."""

    def shape(self, matrix: Matrix) -> tuple[int, ...]:
        return (2,)

    def stored(self, tensor: object, matrix: Matrix) -> torch.Tensor:
        return torch.tensor(matrix.shape, dtype=self.dtype)

    def restored(self, tensor: torch.Tensor) -> tuple[int, ...]:
        return tuple(tensor.tolist())


class Reciprocal(Part):
    """A global scale, which loaders divide by."""

    def shape(self, matrix: Matrix) -> tuple[int, ...]:
        return (1,)

    def stored(self, tensor: torch.Tensor, matrix: Matrix) -> torch.Tensor:
        # The library's least is the rounded reciprocal of the largest float32, and its own overflows.
        return tensor.cpu().reciprocal().clamp(max=torch.finfo(self.dtype).max).reshape(1)

    def restored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.reciprocal().reshape(())


@dataclass(frozen=True)
class Stacked(Part):
    """Has a dimension for the experts, and cuts each row into pieces of this shape."""

    piece: tuple[int, ...] = ()

    def shape(self, matrix: Matrix) -> tuple[int, ...]:
        rows, cols = super().shape(matrix)
        return (matrix.stack, rows // matrix.stack, cols, *self.piece)

    def restored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.flatten(2).flatten(0, 1)
