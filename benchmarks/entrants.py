"""Who takes part in a race: nbdnn, used in one of several ways, and its peers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

import nbdnn
from benchmarks import peers
from nbdnn import post
from nbdnn.cli.check import WrongAnswerError
from nbdnn.cli.operands import arrange, make_operands, random_array
from nbdnn.cli.trial import plain_trial, prepared_trial
from nbdnn.conv.problem import Problem
from nbdnn.tools.timing import Runner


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
    """Another library. Only oneDNN takes another `dt` than f32."""

    name: str
    dt: str = "f32"

    def enter(self, problem: Problem) -> Entry | None:
        """`None` if the library is not installed, or has no such layer."""
        prepare = peers.load(self.name)
        run = prepare(make_operands(problem, self.dt)) if prepare else None
        return Entry(run, self.name) if run else None


@dataclass(frozen=True)
class Residual:
    """A layer with a bias, a ReLU and a residual, by "sum" or "operand"; or "bare" of all three."""

    way: str

    def enter(self, problem: Problem) -> Entry:
        operands = make_operands(problem)
        src, residual = (
            arrange(operands.src, "nxc"),
            arrange(random_array(problem.dst_shape, seed=3), "nxc"),
        )
        dst = arrange(residual, "nxc")
        chain = {"bare": [], "sum": [post.Sum(), "relu"], "operand": [post.Binary("add"), "relu"]}[
            self.way
        ]
        layer = nbdnn.Convolution(
            operands.weights, operands.bias if chain else None, post_ops=chain, **operands.keywords
        )
        run = partial(layer, src, operands=(residual,) * (self.way == "operand"), out=dst)
        expected = nbdnn.convolution(src, layer.weights, layer.bias, **operands.keywords)
        if not np.allclose(
            run(), np.maximum(expected + residual, 0) if chain else expected, atol=1e-3
        ):
            raise WrongAnswerError(f"wrong answer with the residual as {self.way}")
        return Entry(run, layer.explain(src, **run.keywords).implementation)


class Entrant(Protocol):
    def enter(self, problem: Problem) -> Entry | None: ...
