"""Timing entrants on layers, and summing the times up as ratios."""

from __future__ import annotations

import functools
import math
import os
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.entrants import Entrant, Entry
from nbdnn.cli.options import load_layers
from nbdnn.conv.strings import Layer
from nbdnn.tools.timing import Runner, race

SUITES = {path.stem: path for path in sorted((Path(__file__).parent / "suites").glob("*.txt"))}


class Timing(NamedTuple):
    """Each entrant's seconds for one pass, NaN if it sat out, and the first one's kernel."""

    label: str
    repeats: int
    operations: int
    implementation: str
    seconds: dict[Entrant, float]

    def ratio(self, peer: Entrant, ours: Entrant) -> float:
        return self.seconds[peer] / self.seconds[ours]


def layers_of(*names: str, mb: int | None = None) -> list[Layer]:
    """The layers of suites, files and problem strings."""
    for name in names:
        # Only a problem string has channel counts.
        if name not in SUITES and not os.path.exists(name) and not re.search(r"[io]c\d", name):
            raise ValueError(f"no suite or file {name!r}; the suites are {', '.join(SUITES)}")
    return load_layers((str(SUITES.get(name, name)) for name in names), mb)


def time_layer(layer: Layer, entrants: Sequence[Entrant], seconds: float) -> Timing:
    entries = [entrant.enter(layer.problem) for entrant in entrants]
    runners = [entry.run if entry else None for entry in entries]
    implementation = entries[0].implementation if entries[0] else ""
    times = _race(entrants, runners, seconds)
    return Timing(layer.label, layer.repeats, layer.problem.operations(), implementation, times)


def time_chain(layers: Sequence[Layer], entrants: Sequence[Entrant], seconds: float) -> Timing:
    """All layers one after another, each repeat with its own weights, so that they arrive cold."""
    problems = [layer.problem for layer in layers for _ in range(layer.repeats)]
    chains = [[entrant.enter(problem) for problem in problems] for entrant in entrants]
    times = _race(entrants, [_chained(entries) for entries in chains], seconds)
    return Timing("chain", 1, sum(problem.operations() for problem in problems), "", times)


def summed_ratio(timings: Iterable[Timing], peer: Entrant, ours: Entrant) -> float:
    """The peer's time over ours, with repeats, on the layers that it ran."""
    shared = _ran(timings, peer)
    theirs, own = (
        sum(timing.repeats * timing.seconds[entrant] for timing in shared)
        for entrant in (peer, ours)
    )
    return theirs / own if shared else math.nan


def mean_ratio(timings: Iterable[Timing], peer: Entrant, ours: Entrant) -> float:
    """The geometric mean, in which each distinct layer counts once."""
    ratios = [timing.ratio(peer, ours) for timing in _ran(timings, peer)]
    return statistics.geometric_mean(ratios) if ratios else math.nan


def worst_ratio(timings: Iterable[Timing], peer: Entrant, ours: Entrant) -> tuple[float, str]:
    """The lowest ratio, and its layer."""
    ratios = ((timing.ratio(peer, ours), timing.label) for timing in _ran(timings, peer))
    return min(ratios, default=(math.nan, ""))


def _ran(timings: Iterable[Timing], entrant: Entrant) -> list[Timing]:
    return [timing for timing in timings if not math.isnan(timing.seconds[entrant])]


def _race(
    entrants: Sequence[Entrant], runners: Sequence[Runner | None], seconds: float
) -> dict[Entrant, float]:
    present = {entrant: run for entrant, run in zip(entrants, runners) if run}
    times = dict(zip(present, race(list(present.values()), seconds)))
    return {entrant: times.get(entrant, math.nan) for entrant in entrants}


def _chained(entries: Sequence[Entry | None]) -> Runner | None:
    runners = [entry.run for entry in entries if entry]
    return functools.partial(_run_all, runners) if len(runners) == len(entries) else None


def _run_all(runners: Sequence[Runner]) -> None:
    for run in runners:
        run()
