"""Seeded random problems, with every implementation timed on each."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import nbdnn
from nbdnn import MemoryDesc
from nbdnn.cli.operands import LAYOUT_TAGS, random_array
from nbdnn.conv.problem import Problem
from nbdnn.layouts.window import Axis, output_size
from nbdnn.tools.peak import fma_peak
from nbdnn.tools.timing import Runner, race

_OPERATIONS = (2e5, 1.5e9)
_MOST_ELEMENTS = 6e6
# One that the model holds to be this much dearer than the cheapest is not worth a compile.
_HOPELESS = 5


class Setting(NamedTuple):
    problem: Problem
    layout: str
    prepared: bool

    @property
    def desc(self) -> nbdnn.ConvDesc:
        problem, tag = self.problem, LAYOUT_TAGS[self.layout]
        oc, *rest = problem.weights_shape
        weights = (problem.groups, oc // problem.groups, *rest)
        return nbdnn.ConvDesc.unchecked(
            "forward",
            problem,
            MemoryDesc(problem.src_shape, "f32", tag),
            MemoryDesc(weights, "f32", "any" if self.prepared else "abx"),
            MemoryDesc(problem.dst_shape, "f32", tag),
            MemoryDesc((problem.oc,), "f32", "a"),
        )


def log_uniform(rng: random.Random, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _draw_problem(rng: random.Random) -> Problem:
    def channels() -> int:
        count = log_uniform(rng, 1, 600)
        return max(8, count // 8 * 8) if count > 12 and rng.random() < 0.7 else count

    rank, groups, ic, oc = rng.choice((1, 2, 2, 2, 2, 3)), 1, channels(), channels()
    if (kind := rng.random()) < 0.15:
        groups, ic, oc = channels(), 1, rng.choice((1, 1, 1, 2))
    elif kind < 0.25:
        groups, ic = rng.choice((2, 4, 8, 32)), rng.choice((2, 4, 8, 16, 32))
        oc = ic
    elif kind < 0.6:
        ic = rng.choice((16, 24, 32, 48, 64, 96, 128, 192, 256, 512))
        oc = ic * rng.choice((1, 2, 2, 4)) // 2
    kernel = rng.choice({1: (1, 3, 3, 5, 7, 11), 2: (1, 3, 3, 3, 3, 5, 7), 3: (1, 3, 3, 3)}[rank])
    stride, dilation = rng.choice(((1, 1),) * 7 + ((2, 1), (2, 1), (1, 2)))
    pad = rng.choice((0, 1, 1, 1)) * dilation * (kernel // 2)
    size = log_uniform(rng, *{1: (30, 20000), 2: (6, 400), 3: (5, 64)}[rank])
    axis = Axis(
        size, output_size(size, kernel, stride, dilation, 2 * pad), kernel, stride, dilation, pad
    )
    return Problem(rng.choice((1, 1, 1, 2, 8)), groups, groups * ic, groups * oc, (axis,) * rank)


def draw_settings(count: int, seed: int) -> Iterator[Setting]:
    rng = random.Random(seed)
    while count:
        problem = _draw_problem(rng)
        elements = math.prod(problem.src_shape) + math.prod(problem.dst_shape)
        fits = _OPERATIONS[0] < problem.operations() < _OPERATIONS[1] and elements < _MOST_ELEMENTS
        if fits and problem.axes[0].dst > 0:
            count -= 1
            yield Setting(
                problem,
                *rng.choice(
                    (("nxc", True),) * 5
                    + (("nchw", False),) * 2
                    + (("nchw", True), ("nxc", False), ("16c", True))
                ),
            )


def time_implementations(request: nbdnn.ConvDesc) -> dict[str, float]:
    """Each one's time, the chosen one first, in cycles as the machine's FMA peak counts them."""
    offers = list(nbdnn.primitive_descs(request))
    offers = [pd for pd in offers if pd.cycles < _HOPELESS * offers[0].cycles]
    arrays = {role: random_array(desc.shape) for role, desc in request.arguments.items()}

    @functools.cache
    def buffer(role: str, desc: MemoryDesc) -> np.ndarray:
        return nbdnn.reorder(arrays[role], desc).buffer

    runners: list[Runner] = [
        functools.partial(pd.create().run, *(buffer(*each) for each in pd.desc.arguments.items()))
        for pd in offers
    ]
    peak, operations = fma_peak(np.dtype(np.float32))
    peak_seconds, *seconds = race([peak, *runners], seconds=0)
    hertz = operations / (4 * nbdnn.current_target().lanes(4)) / peak_seconds
    return {pd.name: each * hertz for pd, each in zip(offers, seconds)}
