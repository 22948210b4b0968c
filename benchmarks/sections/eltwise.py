"""The sections that time activations."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import nbdnn
from benchmarks import peers
from benchmarks.figures import Figure, ratio_figure
from nbdnn.cli.check import WrongAnswerError
from nbdnn.cli.operands import random_array
from nbdnn.eltwise.algorithms import ALGORITHMS, parse_activation
from nbdnn.tools.timing import race

_SIZES = {"256K": 1 << 18, "16M": 1 << 24}
_PARAMETERS = {"clip": (-1, 1), "clip_v2": (-1, 1), "linear": (1.5, 0.25), "pow": (1, 1.7)}
_POSITIVE = ("sqrt", "log", "pow")


def _ratio(values: np.ndarray, names: Sequence[str], algorithm: str, *parameters: Any) -> float:
    """The fastest peer's time over ours, once all agree on the answer."""
    src, dst = (nbdnn.reorder(values, "a").buffer for _ in range(2))
    _, alpha, beta, _ = parse_activation(algorithm, *(parameters or (None, None)))
    ours = partial(nbdnn.elementwise, src, algorithm, alpha=alpha, beta=beta, out=dst)
    found: list[Any] = [peers.load(f"{name}-eltwise") for name in names]
    rivals = [prepare(src, dst, algorithm, alpha, beta) for prepare in found if prepare]
    answer = ours()[::61].copy()
    for run in rivals:
        run()
        if not np.allclose(answer, dst[::61], atol=1e-4):
            raise WrongAnswerError(f"wrong answer: a peer's {algorithm} differs")
    seconds, *theirs = race([ours, *rivals], 0.15)
    return min(theirs, default=math.nan) / seconds


def floats() -> Iterator[Figure]:
    for title, size in _SIZES.items():
        ratios, values = [], random_array((size,))
        for name in ALGORITHMS:
            src = abs(values) if name in _POSITIVE else values
            ratios.append(_ratio(src, ("onednn", "torch"), name, *_PARAMETERS.get(name, ())))
            yield ratio_figure(name, ratios[-1], 1, column=title)
        mean = ratio_figure("Geometric mean", statistics.geometric_mean(ratios), 1.3, column=title)
        yield mean._replace(goal="≥ 1.3× at 256K", missed=mean.missed and title == "256K")


def bytes_() -> Iterator[Figure]:
    for dtype in ("s8", "u8"):
        values = nbdnn.reorder(random_array((_SIZES["256K"],)) * 60, dtype=dtype).buffer
        for name, parameters in {
            "relu": (0, 0),
            "relu with a slope": (0.25, 0),
            "linear": (1.5, -3),
        }.items():
            yield ratio_figure(
                f"{dtype}, {name}", _ratio(values, ("onednn",), name.split()[0], *parameters), 2
            )
