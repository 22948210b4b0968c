"""Winograd's algorithm along one axis, derived from its interpolation points.

    outputs = A · ((G · taps) ⊙ (B · inputs))

`m` outputs of `r` taps take m + r − 1 products. A strided or long kernel is first cut into parts
that are each a short, dense filter; their products are simply listed one after another.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.lazy import lazy

# By the number of products: the positive interpolation points. Each comes with its negative, which
# halves the transforms' work. Infinity is always added, and zero where one more is needed. These
# were searched for the least `growth` among short binary fractions, which keep A and B exact.
_POINTS = {
    2: (),
    3: (1,),
    4: (1,),
    5: (0.375, 1.25),
    6: (0.625, 1.5),
    7: (0.25, 0.875, 1.75),
    8: (0.5, 1, 2),
    9: (0.25, 0.625, 1.125, 2.25),
    10: (0.375, 0.75, 1.25, 2.5),
}
MOST_POINTS = max(_POINTS)


class Matrices(NamedTuple):
    inputs: np.ndarray  # B
    weights: np.ndarray  # G
    outputs: np.ndarray  # A


def cook_toom(outputs: int, taps: int) -> Matrices:
    """F(outputs, taps): the transpose of multiplying polynomials by evaluating at points."""
    if taps == 1:
        return Matrices(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    count = outputs + taps - 1
    points = [0.0] * (1 - count % 2) + [sign * p for p in _POINTS[count] for sign in (1, -1)]
    others = [[q for q in points if q != p] for p in points]

    def evaluate(degree: int) -> np.ndarray:
        return np.array([*([p**k for k in range(degree)] for p in points), np.eye(degree)[-1]])

    def with_roots(roots: list[float]) -> np.ndarray:
        return np.pad(np.atleast_1d(np.poly(roots))[::-1], (0, count - 1 - len(roots)))

    scales = [*(prod(p - q for q in rest) for p, rest in zip(points, others)), 1]
    basis = np.array([*map(with_roots, others), with_roots(points)])
    return Matrices(basis, evaluate(taps) / np.array(scales)[:, None], evaluate(outputs).T)


@dataclass(frozen=True)
class Scheme:
    """`outputs` outputs of a kernel of `taps`, cut into parts of at most `longest_part` taps."""

    outputs: int = 1
    taps: int = 1
    stride: int = 1
    longest_part: int = 1

    @property
    def span(self) -> int:
        """The inputs that a tile reads."""
        return (self.outputs - 1) * self.stride + self.taps

    @lazy
    def parts(self) -> list[range]:
        """The taps of each part."""
        parts = []
        for phase in range(min(self.stride, self.taps)):
            taps = range(phase, self.taps, self.stride)
            count = ceil_div(len(taps), self.longest_part)
            cuts = [len(taps) * part // count for part in range(count + 1)]
            parts += [taps[start:stop] for start, stop in pairwise(cuts)]
        return parts

    @lazy
    def points(self) -> int:
        return sum(self.outputs + len(part) - 1 for part in self.parts)

    @lazy
    def matrices(self) -> Matrices:
        inputs, weights = np.zeros((self.points, self.span)), np.zeros((self.points, self.taps))
        outputs, first = np.zeros((self.outputs, self.points)), 0
        for part in self.parts:
            dense = cook_toom(self.outputs, len(part))
            rows = slice(first, first := first + len(dense.inputs))
            inputs[rows, part.start :: self.stride][:, : len(dense.inputs)] = dense.inputs
            weights[rows, list(part)] = dense.weights
            outputs[:, rows] = dense.outputs
        return Matrices(inputs, weights, outputs)

    @lazy
    def growth(self) -> float:
        """How much larger the products are than the outputs that they cancel down to.

        Rounding errors grow by this factor on random data, and the axes' factors multiply.
        """
        inputs, weights, outputs = self.matrices
        variances = (inputs**2).sum(axis=1) * (weights**2).sum(axis=1) / self.taps
        return float(np.sqrt((outputs**2 * variances).sum(axis=1).mean()))


@cache
def best_scheme(outputs: int, taps: int, stride: int, most_growth: float) -> Scheme | None:
    """The scheme with the fewest products that is accurate enough, if any saves on direct sums."""
    for longest_part in range(min(taps, MOST_POINTS - outputs + 1), 1, -1):
        scheme = Scheme(outputs, taps, stride, longest_part)
        if scheme.points < outputs * taps and scheme.growth <= most_growth:
            return scheme
    return None
