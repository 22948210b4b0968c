"""The arguments that say which convolutions to time, and how."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

from nbdnn.cli.batch import read_jobs
from nbdnn.cli.operands import DTYPES, LAYOUT_TAGS
from nbdnn.conv.strings import Layer


def add_convolution_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--mb", type=_count, metavar="N", help="batch size, in place of each problem's own")
    add("--dt", choices=DTYPES, default="f32", help="data type (default: f32)")
    add("--alg", choices=("auto", "direct", "winograd"), default="auto", help="(default: auto)")
    add("--layout", choices=LAYOUT_TAGS, default="nxc", help="of src and dst (default: nxc)")
    add_engine_options(parser)


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", type=_count, metavar="N", help="(default: the CPUs this process may use)")
    add("--target", help="one that `python -m nbdnn info` lists (default: the best)")


def load_layers(arguments: Iterable[str], mb: int | None = None) -> list[Layer]:
    """The layers that problem strings and files name, with batch size `mb` if that is given."""
    jobs = read_jobs([*arguments, *[f"--mb={mb}"] * bool(mb)])
    if unusable := [name for job in jobs for name in job.settings if name != "mb"]:
        raise ValueError(f"the option --{unusable[0]} in a file is supported only by `nbdnn bench`")
    return [job.layer for job in jobs]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number, 1 or more, got {text!r}")
    return int(text)
