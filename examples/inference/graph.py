"""A pass of the decoder as one CUDA graph."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor


class Graphed:
    """Stands in for `function`, for arguments shaped as the examples are. Each call overwrites `output`."""

    def __init__(self, function: Callable[..., Tensor], *examples: Tensor) -> None:
        self.function = function  # owns the weights and caches that the graph points to
        self.arguments = [example.clone() for example in examples]
        function(*self.arguments)  # torch sets up its kernels outside the capture
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.output = function(*self.arguments)

    def __call__(self, *arguments: Tensor) -> Tensor:
        for captured, argument in zip(self.arguments, arguments, strict=True):
            captured.copy_(argument)
        self.graph.replay()
        return self.output
