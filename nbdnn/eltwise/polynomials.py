"""The polynomials behind `functions.py`, each fitted to its function when a kernel is compiled.

They interpolate at Chebyshev's points, which comes within a small factor of the best fit. The work
is in decimals, as a fit in floats would not be good enough for f64.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import cache

_PRECISE = Context(prec=90)
_ROOT_OF_TWO_PI = Decimal("2.506628274631000502415765284811045253006986740609938316629923576")
TAIL_KNEE = 4  # The normal tail is fitted in v = u / (u + this).


@cache
def fit(
    function: Callable[[Decimal], Decimal], low: float, high: float, degree: int
) -> list[float]:
    """The coefficients, highest first."""
    cosines = (math.cos(math.pi * (k + 0.5) / (degree + 1)) for k in range(degree + 1))
    with localcontext(_PRECISE):
        points = [Decimal((high + low + (high - low) * cosine) / 2) for cosine in cosines]
        differences = [function(point) for point in points]
        for order in range(1, degree + 1):
            for k in range(degree, order - 1, -1):
                differences[k] = (differences[k] - differences[k - 1]) / (
                    points[k] - points[k - order]
                )
        found: list[Decimal] = []
        for point, difference in zip(reversed(points), reversed(differences)):
            found = [a - point * b for a, b in zip([*found, difference], [Decimal(0), *found])]
        return [float(coefficient) for coefficient in found]


def exp_remainder(r: Decimal) -> Decimal:
    """eʳ = 1 + r + r² · this."""
    return (r.exp() - 1 - r) / r**2


def atanh_remainder(square: Decimal) -> Decimal:
    """log((2 + u) / (2 − u)) = u + u³ · this, of u²."""
    u = square.sqrt()
    return (((2 + u) / (2 - u)).ln() - u) / u**3


def tail_remainder(v: Decimal) -> Decimal:
    """Φ(−u) = exp(−u²/2) · (1/2 + v · this)."""
    return (_tail_ratio(TAIL_KNEE * v / (1 - v)) - Decimal("0.5")) / v


@cache
def tail_around(centre: float) -> Callable[[Decimal], Decimal]:
    """Φ(−u), as a function of u − centre."""

    def tail(offset: Decimal) -> Decimal:
        u = Decimal(centre) + offset
        return _tail_ratio(u) / (u * u / 2).exp()

    return tail


def _tail_ratio(u: Decimal) -> Decimal:
    if u > 4:  # Laplace's continued fraction.
        fraction = u
        for k in range(300, 0, -1):
            fraction = u + k / fraction
        return 1 / (fraction * _ROOT_OF_TWO_PI)
    series = term = u
    for k in range(3, 300, 2):
        series += (term := term * u * u / k)
    return (u * u / 2).exp() / 2 - series / _ROOT_OF_TWO_PI
