"""Quantizes DTensors to the bytes that one process would give. It is imported when the first one arrives.

A call has up to three exchanges, each for its whole group: the values where a cut runs through a block, the
amaxes of whole-tensor scales, and the scales that cannot be sharded like the codes. Each refusal follows from
what every rank knows, so none is left waiting.
"""

from typing import Any

import torch

from . import decode, encode

_between_graphs: Any = torch.compiler.disable  # a compiler cannot follow the library's calls

quantize_group = _between_graphs(torch.no_grad()(encode.quantize_group))
dequantize = _between_graphs(torch.no_grad()(decode.dequantize))
