"""`bench`: check convolutions, then time them beside the machine's FMA peak."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import nbdnn
from nbdnn.cli.check import WrongAnswerError
from nbdnn.cli.info import describe_setting
from nbdnn.cli.operands import make_operands
from nbdnn.cli.options import add_convolution_options, load_layers
from nbdnn.cli.table import LayerTable
from nbdnn.cli.trial import prepared_trial
from nbdnn.conv.strings import Layer
from nbdnn.layouts.dtypes import numpy_type
from nbdnn.tools.peak import fma_peak
from nbdnn.tools.timing import format_seconds, race


class _Cost(NamedTuple):
    """What a layer, or a whole network, takes."""

    operations: int
    seconds: float
    seconds_at_peak: float
    first_call_seconds: float


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "problems",
        nargs="+",
        metavar="PROBLEM|FILE",
        help="a problem string, such as mb1ic64oc64ih56kh3ph1, or a file of them",
    )
    add_convolution_options(parser)
    parser.set_defaults(command=run)


def run(options: argparse.Namespace) -> int:
    layers = load_layers(options.problems, options.mb)
    if options.threads:
        nbdnn.set_num_threads(options.threads)
    with nbdnn.use_target(options.target or nbdnn.current_target().name):
        return _bench(layers, options.dt, options.alg, options.layout)


def _bench(layers: Sequence[Layer], dt: str, algorithm: str, layout: str) -> int:
    print(f"{describe_setting()}, {dt}, {layout}")
    table = LayerTable(layers, ("of peak", "first call"))
    table.print_headings()
    run_peak, peak_operations = fma_peak(numpy_type("f64" if dt == "f64" else "f32"))
    costs = []
    for index, layer in enumerate(layers):
        table.start_layer(index)
        try:
            trial = prepared_trial(make_operands(layer.problem, dt), algorithm, layout)
        except (WrongAnswerError, ValueError, MemoryError) as error:
            table.fail_row(error)
            continue
        seconds, peak_seconds = race([trial.run, run_peak])
        operations = layer.problem.operations()
        at_peak = peak_seconds * operations / peak_operations
        costs.append(_Cost(operations, seconds, at_peak, trial.first_call_seconds))
        _finish_row(table, trial.implementation, costs[-1])
    if len(costs) < len(layers):
        print(f"{len(layers) - len(costs)} of {len(layers)} failed.")
        return 1
    if sum(layer.repeats for layer in layers) > 1:
        table.start_row("total, with repeats")
        _finish_row(table, "", _total(layers, costs))
    print("Every answer was checked. The first call includes compiling and packing the weights.")
    return 0


def _total(layers: Sequence[Layer], costs: Sequence[_Cost]) -> _Cost:
    every = [(layer.repeats, cost) for layer, cost in zip(layers, costs)]
    return _Cost(
        sum(repeats * cost.operations for repeats, cost in every),
        sum(repeats * cost.seconds for repeats, cost in every),
        sum(repeats * cost.seconds_at_peak for repeats, cost in every),
        sum(cost.first_call_seconds for cost in costs),  # A repeat compiles nothing.
    )


def _finish_row(table: LayerTable, implementation: str, cost: _Cost) -> None:
    extra = (f"{cost.seconds_at_peak / cost.seconds:.0%}", format_seconds(cost.first_call_seconds))
    table.finish_row(implementation, cost.seconds, cost.operations, extra)
