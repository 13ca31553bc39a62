"""The exceptions."""

import sys


class Error(Exception):
    """Any failure of pdlquant. `status` is the name of the C status, such as "PDLQ_ERROR_CUDA"."""

    def __init__(self, message: str, status: str = "PDLQ_ERROR_INVALID_ARGUMENT") -> None:
        if "torch._dynamo" in sys.modules:
            from ._torch_protocols import tell_dynamo

            tell_dynamo(message)
        super().__init__(message)
        self.status = status


class ArgumentError(Error, ValueError):
    """An argument is at fault. Nothing has been written."""
