"""The `pdlquant` command, which needs the `convert` extra."""

import sys


def main() -> None:
    try:
        from .convert.command import main as command

        command()
    except ImportError as error:
        sys.exit(f'error: {error}. Install what the command needs with: pip install "pdlquant[convert]"')


if __name__ == "__main__":
    main()
