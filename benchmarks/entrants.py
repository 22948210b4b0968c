"""Who takes part in a race: nbdnn, used in one of several ways, and its peers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from benchmarks import peers
from nbdnn.cli.operands import make_operands
from nbdnn.cli.timing import Runner
from nbdnn.cli.trial import plain_trial, prepared_trial
from nbdnn.conv.problem import Problem


class Entry(NamedTuple):
    """One layer, with buffers of its own, ready to be timed."""

    run: Runner
    implementation: str


@dataclass(frozen=True)
class Ours:
    """A prepared layer on `layout`, or, if `plain`, `convolution()` on NCHW arrays."""

    algorithm: str = "auto"
    layout: str = "nxc"
    dt: str = "f32"
    plain: bool = False

    def enter(self, problem: Problem) -> Entry:
        operands = make_operands(problem, self.dt)
        if self.plain:
            trial = plain_trial(operands, self.algorithm)
        else:
            trial = prepared_trial(operands, self.algorithm, self.layout)
        return Entry(trial.run, trial.implementation)


@dataclass(frozen=True)
class Peer:
    """Another library, always in f32."""

    name: str

    def enter(self, problem: Problem) -> Entry | None:
        """`None` if the library is not installed, or has no such layer."""
        prepare = peers.load(self.name)
        run = prepare(make_operands(problem)) if prepare else None
        return Entry(run, self.name) if run else None


class Entrant(Protocol):
    def enter(self, problem: Problem) -> Entry | None: ...
