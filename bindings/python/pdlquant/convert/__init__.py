"""The `pdlquant convert` and `pdlquant verify` commands. They use only the package's public names.

`files` and `checkpoint` read a model. `architecture` and `roles` say what each tensor is, and `plan` what
becomes of it under one of the `schemes`. `write` carries a plan out, with `workers` that fill each `shard`,
and `verify` checks the result.
"""


class Refusal(ValueError):
    """The input is at fault, and the message says how."""
