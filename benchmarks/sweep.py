"""`sweep`: seeded problems that nobody has tuned to, raced against PyTorch and oneDNN."""

from __future__ import annotations

import argparse
import csv
import functools
import math
import random
import statistics
from collections.abc import Iterator
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nbdnn
from benchmarks import peers
from benchmarks.child import run_in_child
from benchmarks.choices import log_uniform
from benchmarks.figures import Figure, ratio_figure
from nbdnn.cli.check import WrongAnswerError
from nbdnn.cli.operands import make_operands, random_array, window_keywords
from nbdnn.conv.problem import Problem
from nbdnn.conv.strings import format_problem
from nbdnn.layouts.window import Axis, output_size
from nbdnn.tools.timing import Runner, race

# By type: how often it is drawn, its most operations, and how far two right answers may differ.
# A usual layer has 2e8. PyTorch takes seconds over that many in float16.
_TYPES = {
    "f32": (14, 4e9, 1e-4),
    "f64": (2, 1e9, 1e-12),
    "bf16": (3, 4e9, 0.03),
    "f16": (1, 5e7, 0.01),
}
_MOST_ELEMENTS = 2e7
_SEED = 17  # Take another once its losers have guided a change.
_DIRECTIONS = {"forward": 5, "backward_data": 2, "backward_weights": 2, "deconvolution": 1}


class Case(NamedTuple):
    """A deconvolution is the problem's transpose."""

    problem: Problem
    direction: str
    interface: str  # "function", "layer" or "torch"
    dt: str
    layout: str


class Outcome(NamedTuple):
    problem: str
    direction: str
    interface: str
    dt: str
    layout: str
    implementation: str
    seconds: float
    torch: float  # its time over ours
    onednn: float


def _draw_problem(rng: random.Random) -> Problem:
    def channels(most: int = 2000) -> int:
        count = log_uniform(rng, 1, most)
        return count // 8 * 8 if count > 12 and rng.random() < 0.6 else count

    rank, groups, ic, oc = rng.choice((1, 2, 2, 2, 3)), 1, channels(), channels()
    if (kind := rng.random()) < 0.15:
        groups, ic, oc = channels(), 1, rng.choice((1, 1, 1, 2, 3))
    elif kind < 0.25:
        groups, ic, oc = log_uniform(rng, 2, 32), channels(60), channels(60)
    elif kind < 0.55:
        oc = max(1, min(2000, ic * rng.choice((1, 2, 2, 4)) // 2))
    kernels = {
        1: (1, 2, 3, 3, 5, 7, 9, 16, 31),
        2: (1, 1, 2, 3, 3, 3, 3, 4, 5, 7),
        3: (1, 2, 3, 3, 3, 5),
    }[rank]
    kernel, size = (
        rng.choice(kernels),
        log_uniform(rng, *{1: (8, 1e5), 2: (4, 700), 3: (4, 100)}[rank]),
    )
    stride, dilation = rng.choice(
        ((1, 1),) * 11 + ((2, 1),) * 4 + ((3, 1), (4, 1), (1, 2), (1, 4), (2, 2))
    )
    padded, axes = rng.random() < 0.75, []
    for _ in range(rank):
        taps = kernel if rng.random() < 0.9 else rng.choice(kernels)
        length, pad = (
            round(size * rng.choice((1, 1, rng.uniform(0.6, 1.4)))),
            padded * dilation * ((taps - 1) // 2),
        )
        axes.append(
            Axis(
                length,
                output_size(length, taps, stride, dilation, 2 * pad),
                taps,
                stride,
                dilation,
                pad,
            )
        )
    return Problem(
        rng.choice((1, 1, 1, 2, 3, 8, 16, 64)), groups, groups * ic, groups * oc, tuple(axes)
    )


def draw_cases(count: int, seed: int) -> Iterator[Case]:
    rng = random.Random(seed)
    for _ in range(count):
        (dt,) = rng.choices(list(_TYPES), [share for share, *_ in _TYPES.values()])
        (direction,) = rng.choices(list(_DIRECTIONS), list(_DIRECTIONS.values()))
        interfaces = ("function", "torch", *["layer"] * (not direction.startswith("backward")))
        while True:
            problem = _draw_problem(rng)
            shapes = problem.src_shape, problem.dst_shape, problem.weights_shape
            fits = min(problem.dst_shape) > 0 and sum(map(math.prod, shapes)) < _MOST_ELEMENTS
            if fits and problem.operations() < _TYPES[dt][1]:
                break
        yield Case(problem, direction, rng.choice(interfaces), dt, rng.choice(("nchw", "nxc")))


def runners_of(case: Case) -> tuple[Runner, Runner, str]:
    """nbdnn and PyTorch on the same tensors, and nbdnn's implementation."""
    import torch

    from nbdnn.torch.tensors import FLOATS, as_array

    problem, direction, rank = case.problem, case.direction, len(case.problem.axes)
    dtype = next(each for each, name in FLOATS.items() if name == case.dt)
    _, *arrays = make_operands(problem, "f64" if case.dt == "f64" else "f32")
    x, w, b, g = (
        torch.from_numpy(a).to(dtype, copy=True)
        for a in (*arrays, random_array(problem.dst_shape, seed=3))
    )
    if case.layout == "nxc":
        x, g = (each.movedim(1, -1).contiguous().movedim(-1, 1) for each in (x, g))
    window, name = window_keywords(problem), f"conv{rank}d"
    tensors: tuple[Any, ...] = (x, w, b)
    function, layer, operands = nbdnn.convolution, nbdnn.Convolution, tensors
    if direction == "deconvolution":
        function, layer, name = nbdnn.deconvolution, nbdnn.Deconvolution, f"conv_transpose{rank}d"
        tensors = operands = g, w
    elif direction == "backward_data":
        function, operands = nbdnn.convolution_backward_data, (g, w, tuple(x.shape))
    elif direction == "backward_weights":
        function, operands = nbdnn.convolution_backward_weights, (x, g, tuple(w.shape))
    given = list(map(as_array, operands))
    ours = functools.partial(function, *given, **window)
    theirs, wrapped = (
        functools.partial(getattr(each, name), *tensors, **window) for each in (torch, nbdnn.torch)
    )
    implementation = nbdnn.explain(function, *given, **window).implementation
    if direction.startswith("backward"):
        wanted = [
            each.requires_grad_() for each in ([x] if direction == "backward_data" else [w, b])
        ]
        theirs, wrapped = (
            functools.partial(torch.autograd.grad, run(), wanted, g, retain_graph=True)
            for run in (theirs, wrapped)
        )
        if case.interface == "function":  # Without autograd on either side.
            settings = (
                [getattr(a, key) for a in problem.axes] for key in ("stride", "pad", "dilation")
            )
            mask = [each.requires_grad for each in (x, w, b)]
            gradients = torch.ops.aten.convolution_backward.default
            theirs = functools.partial(
                gradients,
                g,
                x.detach(),
                w.detach(),
                b.shape,
                *settings,
                False,
                [0] * rank,
                problem.groups,
                mask,
            )
    if case.interface == "layer":
        prepared = layer(*given[1:], **window)
        return (
            functools.partial(prepared, given[0]),
            theirs,
            prepared.explain(given[0]).implementation,
        )
    return wrapped if case.interface == "torch" else ours, theirs, implementation


def _first_result(run: Runner) -> np.ndarray:
    from nbdnn.torch.tensors import as_array

    result = run()
    found = (
        next(each for each in result if each is not None) if isinstance(result, tuple) else result
    )
    return as_array(found).astype(float)


def measure(case: Case, seconds: float = 0) -> Outcome:
    ours, theirs, implementation = runners_of(case)
    found = _first_result(ours)

    def agrees(run: Runner) -> bool:
        expected = _first_result(run)
        return bool(
            np.linalg.norm(found - expected) <= _TYPES[case.dt][2] * np.linalg.norm(expected)
        )

    # PyTorch's own narrow results are sometimes wrong, so float64 has the last word.
    if not (agrees(theirs) or agrees(runners_of(case._replace(dt="f64"))[1])):
        raise WrongAnswerError(f"nbdnn and PyTorch differ on {case}")
    runners = [ours, theirs]
    onednn = {"forward": "onednn", "deconvolution": "onednn-backward_data"}.get(
        case.direction, f"onednn-{case.direction}"
    )
    if case.dt in ("f32", "bf16") and (prepare := peers.load(onednn)):
        runners += filter(None, [prepare(make_operands(case.problem, case.dt))])
    own, *others = *race(runners, seconds), math.nan
    return Outcome(
        format_problem(case.problem),
        *case[1:],
        implementation,
        own,
        others[0] / own,
        others[1] / own,
    )


def summary(outcomes: list[Outcome]) -> Iterator[Figure]:
    ratios = [each.torch for each in outcomes]
    yield ratio_figure("Geometric mean", statistics.geometric_mean(ratios), 2)
    share = statistics.mean(ratio >= 1 for ratio in ratios)
    yield Figure("At least level", f"{share:.1%}", "≥ 98%", share < 0.98)
    yield ratio_figure("The worst", min(ratios), 0.6)
    references = sum("reference" in each.implementation for each in outcomes)
    yield Figure("On the reference", str(references), "0", references > 0)
    for field in ("direction", "interface", "dt", "layout"):
        for value in sorted({getattr(each, field) for each in outcomes}):
            chosen = [each.torch for each in outcomes if getattr(each, field) == value]
            yield ratio_figure(f"Geometric mean, {value}", statistics.geometric_mean(chosen))
    rivalled = [each.onednn for each in outcomes if not math.isnan(each.onednn)] or [math.nan]
    yield ratio_figure("Geometric mean, against oneDNN", statistics.geometric_mean(rivalled))


def _may_crash_pytorch(case: Case) -> bool:
    """PyTorch 2.13 corrupts its heap on some of these, such as mb1ic8oc2_ih208kh1sh4."""
    axes, narrow = case.problem.axes, case.problem.ic < 16
    skips = all(axis.kernel == 1 for axis in axes) and any(axis.stride > 1 for axis in axes)
    return narrow and skips and (case.direction, case.layout) == ("backward_weights", "nxc")


def sweep(count: int = 1000, seed: int = _SEED, table: Path | None = None) -> Iterator[Figure]:
    peers.load("torch")
    safe = filterfalse(_may_crash_pytorch, draw_cases(2 * count, seed))
    outcomes = [measure(case) for case in islice(safe, count)]
    if table:
        with table.open("w", newline="") as file:
            csv.writer(file).writerows([Outcome._fields, *sorted(outcomes, key=lambda o: o.torch)])
    return summary(outcomes)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=_SEED)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--csv", type=Path, help="where to list every problem, worst first")
    parser.set_defaults(command=run)


def _print_sweep(*arguments: Any) -> int:
    for figure in sweep(*arguments):
        print(f"{figure.row}: {figure.text}")
    return 0


def run(options: argparse.Namespace) -> int:
    job = functools.partial(_print_sweep, options.count, options.seed, options.csv)
    return run_in_child(job, options.threads, None)
