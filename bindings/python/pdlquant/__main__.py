"""The `pdlquant` command, which needs the `convert` extra."""

from __future__ import annotations

import importlib.util
import sys

from .convert.arguments import parse

_INSTALL = 'Install what the command needs with: pip install "pdlquant[convert]"'


def main(argv: list[str] | None = None) -> None:
    if not importlib.util.find_spec("transformers"):
        sys.exit(f"error: transformers is not installed. {_INSTALL}")
    arguments = parse(argv)
    try:
        from .convert.command import run

        run(arguments)
    except ImportError as error:
        sys.exit(f"error: {error}. {_INSTALL}")


if __name__ == "__main__":
    main()
