"""The tensors that stand for a quantized weight in a checkpoint, and their way to and from a `Quantized`."""

from __future__ import annotations

from dataclasses import dataclass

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

    def restored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor


class Reciprocal(Part):
    """A global scale, which loaders divide by."""

    def shape(self, matrix: Matrix) -> tuple[int, ...]:
        return (1,)

    def stored(self, tensor: torch.Tensor, matrix: Matrix) -> torch.Tensor:
        return tensor.cpu().reciprocal().reshape(1)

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
