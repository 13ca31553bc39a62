"""The command line. This imports no torch, so that help and a slip of the hand are answered at once."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

import pdlquant

SCHEME_HELP = {
    "fp8-block": "FP8 weights in blocks of 128 x 128, and FP8 activations",
    "fp8-dynamic": "FP8 weights by the row, and FP8 activations",
    "w8a8": "INT8 weights by the row, and INT8 activations",
    "w4a16": "INT4 weights in groups",
    "w4a16-asym": "INT4 weights in groups, with zero points",
    "nvfp4a16": "NVFP4 weights",
    "mxfp4a16": "MXFP4 weights",
}
GROUPED = ("w4a16", "w4a16-asym")
GROUP_SIZES = (128, 64, 32)  # the default first


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="pdlquant", description="Quantizes Hugging Face models.")
    parser.add_argument("--version", action="version", version=pdlquant.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    convert = commands.add_parser(
        "convert",
        help="write a checkpoint for vLLM, SGLang and transformers",
        epilog="\n".join(["schemes:", *(f"  {name:13}{text}" for name, text in SCHEME_HELP.items())]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    verify = commands.add_parser("verify", help="decode each weight of such a checkpoint against its source")
    for command in (convert, verify):
        command.add_argument("model", metavar="MODEL", help="a folder, or a name on the Hugging Face hub")
        command.add_argument("output", metavar="OUTPUT", type=Path, help="the checkpoint's folder")
    convert.add_argument("--scheme", required=True, choices=SCHEME_HELP, metavar="SCHEME", help="see below")
    convert.add_argument(
        "--group-size",
        type=int,
        choices=GROUP_SIZES,
        help=f"the weights that share an INT4 scale (default: {GROUP_SIZES[0]})",
    )
    convert.add_argument(
        "--skip",
        metavar="REGEX",
        type=_pattern,
        action="append",
        default=[],
        help="also keep the modules in whose names this is found; may be repeated",
    )
    convert.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    convert.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")

    arguments = parser.parse_args(argv)
    if arguments.command == "convert" and arguments.group_size and arguments.scheme not in GROUPED:
        convert.error(f"--group-size is for {' and '.join(GROUPED)}; {arguments.scheme} has its own blocks")
    return arguments


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None
