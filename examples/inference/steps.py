"""The steps of a decoder that depend on its precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeVar

import torch
from torch import Tensor

Matrix = TypeVar("Matrix")


class Steps(Protocol[Matrix]):
    """A Tensor holds bf16 values. A Matrix holds them as the GEMMs read them and the cache stores them."""

    def weights(self, values: Sequence[Tensor]) -> list[Matrix]:
        """Each is [outputs, inputs], or a stack of such matrices with one for each expert."""

    def plain(self, x: Tensor) -> Matrix:
        """The values as they are."""

    def norm(self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> tuple[Matrix, Tensor]:
        """The RMSNorm of x + residual, and that sum."""

    def norm_with_values(
        self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float
    ) -> tuple[Matrix, Tensor, Tensor]:
        """The same, and then the normalized values, which a router reads."""

    def swiglu(self, x: Tensor, offsets: Tensor | None = None) -> Matrix:
        """Of rows that are [gate | up]. Those after the last offset are dead."""

    def take_rows(self, rows: Matrix, sources: Tensor) -> Matrix:
        """The rows with these numbers."""

    def linear(self, rows: Matrix, weights: Matrix) -> Tensor:
        """The rows times the transpose of the weights."""

    def grouped_linear(self, rows: Matrix, weights: Matrix, offsets: Tensor) -> Tensor:
        """The same for each expert, whose rows end at its offset."""

    def new_cache(self, pages: int, page_size: int, width: int, device: torch.device) -> Matrix:
        """A cache of zeros."""

    def store(self, rows: Sequence[Tensor], caches: Sequence[Matrix], slots: Tensor) -> None:
        """Writes keys and values to these slots of their caches. Slots count rows across pages."""

    def load(self, caches: Sequence[Matrix], slots: Tensor) -> list[Tensor]:
        """The keys and values in these slots."""
