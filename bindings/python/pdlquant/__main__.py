"""The `pdlquant` command, which needs the `convert` extra."""

import sys


def main() -> None:
    try:
        from .convert.command import main as command
    except ModuleNotFoundError as error:
        sys.exit(f'error: the command needs {error.name}. Install it with: pip install "pdlquant[convert]"')
    command()


if __name__ == "__main__":
    main()
