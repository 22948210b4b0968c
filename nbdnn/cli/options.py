"""The arguments that say which convolutions to time, and how."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterable
from dataclasses import replace

from nbdnn.cli.operands import DTYPES, LAYOUT_TAGS
from nbdnn.conv.strings import Layer, parse_layer, read_layers


def add_convolution_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--mb", type=_count, metavar="N", help="batch size, in place of each problem's own")
    add("--dt", choices=DTYPES, default="f32", help="data type (default: f32)")
    add("--alg", choices=("auto", "direct", "winograd"), default="auto", help="(default: auto)")
    add("--layout", choices=LAYOUT_TAGS, default="nxc", help="of src and dst (default: nxc)")
    add("--threads", type=_count, metavar="N", help="(default: the CPUs this process may use)")
    add("--target", help="one that `python -m nbdnn info` lists (default: the best)")


def load_layers(arguments: Iterable[str], mb: int | None = None) -> list[Layer]:
    """The layers that problem strings and files name, with batch size `mb` if that is given."""
    layers = [layer for argument in arguments for layer in _layers_of(argument)]
    if mb is None:
        return layers
    return [replace(layer, problem=replace(layer.problem, mb=mb)) for layer in layers]


def _layers_of(argument: str) -> list[Layer]:
    if os.path.exists(argument):
        layers = read_layers(argument)
        if not layers:
            raise ValueError(f"{argument} holds no problems")
        return layers
    # A layer's name may hold dots and slashes too, but then channel counts come with it.
    if re.search(r"[./\\]", argument) and not re.search(r"[io]c\d", argument):
        raise FileNotFoundError(f"no such file: {argument}")
    return [parse_layer(argument)]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number, 1 or more, got {text!r}")
    return int(text)
