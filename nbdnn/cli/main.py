"""The commands, and how their failures reach the user."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from nbdnn.cli import bench, info
from nbdnn.cli.check import WrongAnswerError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m nbdnn", description="Fast CPU convolution.")
    commands = parser.add_subparsers(required=True)
    info.configure(commands.add_parser("info", help="show the CPU, target, threads and cache"))
    bench.configure(commands.add_parser("bench", help="check and time convolutions"))
    return run_command(parser, argv)


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Call the chosen `command`. The status is 1 for a failed run and 2 for bad input."""
    options, others = parser.parse_known_args(argv)
    if "words" in options:
        options.words = others
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        return options.command(options)
    except (WrongAnswerError, ValueError, OSError, MemoryError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1 if isinstance(error, WrongAnswerError) else 2
    except KeyboardInterrupt:
        return 130  # What a shell reports for SIGINT.
