"""`race`: nbdnn against chosen peers, layer by layer."""

from __future__ import annotations

import argparse
import functools
import math
from collections.abc import Sequence
from typing import Any

from benchmarks import measure, peers
from benchmarks.child import run_in_child
from benchmarks.entrants import Entrant, Ours, Peer
from benchmarks.training import DIRECTIONS, OurGradient, PeerGradient
from nbdnn.cli.check import WrongAnswerError
from nbdnn.cli.info import describe_setting
from nbdnn.cli.options import add_convolution_options
from nbdnn.cli.table import LayerTable
from nbdnn.conv.strings import Layer


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    suites = ", ".join(measure.SUITES)
    add("problems", nargs="+", metavar="SUITE|PROBLEM", help=f"{suites}, a file or a problem")
    add("--peers", default="onednn", help=f"any of {','.join(peers.NAMES)} (default: onednn)")
    add_convolution_options(parser)
    add("--dir", choices=DIRECTIONS, help="time this plain function instead of forward")
    add("--plain", action="store_true", help="time convolution() on NCHW, not a prepared layer")
    add("--chain", action="store_true", help="time all layers in a row, so that weights are cold")
    add("--seconds", type=float, metavar="S", help="per layer (default: 0.25) or chain (2)")
    parser.set_defaults(command=run)


def run(options: argparse.Namespace) -> int:
    layers = measure.layers_of(*options.problems, mb=options.mb)
    names = [name for name in dict.fromkeys(options.peers.split(",")) if name]
    if unknown := [name for name in names if name not in peers.NAMES]:
        raise ValueError(f"unknown peer {unknown[0]!r}; expected any of {', '.join(peers.NAMES)}")
    ours = Ours(options.alg, "nchw" if options.plain else options.layout, options.dt, options.plain)
    for name in names * bool(options.dir):
        if f"{name}-{options.dir}" not in peers.OTHER_DIRECTIONS:
            raise ValueError(
                f"no peer {name} for {options.dir}; expected {list(peers.OTHER_DIRECTIONS)}"
            )
    job = functools.partial(_race, layers, ours, names, options.dir, options.chain, options.seconds)
    return run_in_child(job, options.threads, options.target)


def _race(
    layers: Sequence[Layer],
    forward: Ours,
    names: Sequence[str],
    direction: str | None,
    chain: bool,
    seconds: float | None,
) -> int:
    rivals: list[Any] = [
        PeerGradient(name, direction)
        if direction
        else Peer(name, forward.dt if name == "onednn" and forward.dt in ("u8", "bf16") else "f32")
        for name in names
        if peers.load(name)
    ]
    ours = OurGradient(direction, forward.algorithm, forward.layout) if direction else forward
    call = direction or ("plain" if forward.plain else "prepared")
    print(f"{describe_setting()}, {forward.dt}, {ours.layout}, {call}, {ours.algorithm}")
    print(
        f"A ratio is the peer's time over ours: in f32, but for oneDNN's u8 and bf16."
        f" {', '.join(peers.loaded_versions())}"
    )
    table = LayerTable(layers, [peer.name for peer in rivals])
    table.print_headings()
    if chain:
        table.start_row("chain")
        _finish_row(table, measure.time_chain(layers, [ours, *rivals], seconds or 2), ours, rivals)
        return 0
    timings = []
    for index, layer in enumerate(layers):
        table.start_layer(index)
        try:
            timings.append(measure.time_layer(layer, [ours, *rivals], seconds or 0.25))
        except (WrongAnswerError, ValueError) as error:
            table.fail_row(error)
        else:
            _finish_row(table, timings[-1], ours, rivals)
    if len(timings) > 1:
        _print_summary(table, timings, ours, rivals)
    if failed := len(layers) - len(timings):
        print(f"{failed} of {len(layers)} failed, and count in no figure.")
    return 1 if failed else 0


def _finish_row(
    table: LayerTable, timing: measure.Timing, ours: Entrant, rivals: Sequence[Peer]
) -> None:
    ratios = [_format_ratio(timing.ratio(peer, ours)) for peer in rivals]
    table.finish_row(timing.implementation, timing.seconds[ours], timing.operations, ratios)


def _print_summary(
    table: LayerTable, timings: Sequence[measure.Timing], ours: Entrant, rivals: Sequence[Peer]
) -> None:
    table.start_row("total, with repeats")
    table.finish_row(
        "",
        sum(timing.repeats * timing.seconds[ours] for timing in timings),
        sum(timing.repeats * timing.operations for timing in timings),
        [_format_ratio(measure.summed_ratio(timings, peer, ours)) for peer in rivals],
    )
    for peer in rivals:
        worst, label = measure.worst_ratio(timings, peer, ours)
        if label:
            mean = measure.mean_ratio(timings, peer, ours)
            print(f"{peer.name}: geometric mean {mean:.2f}x, worst {worst:.2f}x on {label}")


def _format_ratio(ratio: float) -> str:
    return "-" if math.isnan(ratio) else f"{ratio:.2f}x"
