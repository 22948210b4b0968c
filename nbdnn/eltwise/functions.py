"""Elementary functions of f32 and f64 tiles, each good to about 2 ULP, subnormals included."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbdnn.eltwise import polynomials
from nbdnn.eltwise.polynomials import TAIL_KNEE, fit
from nbdnn.simd.lanewise import (
    any_lane,
    at_least,
    at_most,
    bits_of,
    clamp,
    float_of,
    rounding_constant,
    times_power_of_two,
    where,
)
from nbdnn.simd.shape import F32
from nbdnn.simd.shuffle import permute
from nbdnn.simd.tile import multiply_add, update_if
from nbdnn.simd.values import Tile, compiling_for

LN2 = math.log(2)
# ln 2 in two parts. The first is short, so that whole multiples of it are exact.
_LN2_PARTS = {
    4: (0.693145751953125, 1.428606820309417e-06),
    8: (0.6931471803691238, 1.9082149292705877e-10),
}
_PIECES, _PIECE_WIDTH, _PIECE_DEGREE = 16, 0.34375, 6


class Limits(NamedTuple):
    """For one type: the degree of each polynomial, and where functions reach their limits."""

    exp_degree: int
    log_degree: int
    log1p_degree: int
    tail_degree: int
    exp_reach: float  # exp has overflowed or underflowed by here
    one_reach: float  # 1 + exp(−this) is 1
    tail_reach: float


_LIMITS = {4: Limits(4, 2, 4, 8, 110.0, 20.0, 14.75), 8: Limits(10, 6, 10, 22, 760.0, 40.0, 38.9)}


def limits(x: Tile) -> Limits:
    return _LIMITS[x.shape.dtype.itemsize]


def _polynomial(x: Tile, coefficients: Sequence[Tile | float]) -> Tile:
    total = x.filled(coefficients[0])
    for coefficient in coefficients[1:]:
        total = multiply_add(total, x, coefficient)
    return total


def _nearest(x: Tile, factor: Tile | float) -> Tile:
    return multiply_add(x, factor, rounding_constant(x)) - rounding_constant(x)


def _exp_parts(x: Tile, factor: Tile | None = None) -> tuple[Tile, Tile]:
    """x · factor = n·ln 2 + r. The product is never rounded, since exp would magnify that."""
    high, low = _LN2_PARTS[x.shape.dtype.itemsize]
    n = _nearest(x, 1 / LN2 if factor is None else factor * (1 / LN2))
    r = multiply_add(n, -high, x) if factor is None else x.intrinsic("fma", factor, n * -high)
    return n, multiply_add(n, -low, r)


def _exp_coefficients(r: Tile) -> list[float]:
    return fit(polynomials.exp_remainder, -LN2 / 2, LN2 / 2, limits(r).exp_degree)


def _scaled_exp(n: Tile, r: Tile, factor: Tile | float = 1) -> Tile:
    return times_power_of_two(_polynomial(r, [*_exp_coefficients(r), 1, 1]) * factor, n)


def exp(x: Tile) -> Tile:
    reach = limits(x).exp_reach
    return exp_in_reach(clamp(x, -reach, reach))


def exp_in_reach(x: Tile, factor: Tile | None = None) -> Tile:
    """exp(x · factor), of a product that is within about `exp_reach`."""
    return _scaled_exp(*_exp_parts(x, factor))


def decay(x: Tile, rate: Tile | None = None) -> Tile:
    """exp(−|x · rate|)."""
    if rate is None:
        return exp_in_reach(at_least(-abs(x), -limits(x).exp_reach))
    reach = at_most(limits(x).exp_reach / abs(rate), float(np.finfo(x.shape.dtype).max))
    return exp_in_reach(at_most(abs(x), reach), -abs(rate))


def expm1(x: Tile) -> Tile:
    """eˣ − 1, with x held to ±`one_reach`."""
    n, r = _exp_parts(clamp(x, -limits(x).one_reach, limits(x).one_reach))
    small = multiply_add(_polynomial(r, _exp_coefficients(r)), r * r, r)
    power = times_power_of_two(Tile.full(n.shape, 1), n)
    return multiply_add(small, power, power - 1)


def _log_of_ratio(f: Tile, largest: float, degree: int) -> Tile:
    """log(1 + f), for an f up to `largest` and no further below 1 in ratio."""
    u, bound = f / multiply_add(f, 0.5, 1), largest / (1 + largest / 2)
    square = u * u
    return multiply_add(
        _polynomial(square, fit(polynomials.atanh_remainder, 0, bound**2, degree)), square * u, u
    )


def log1p(x: Tile) -> Tile:
    """For an x from 0 to 1."""
    return _log_of_ratio(x, 1, limits(x).log1p_degree)


def _log_parts(x: Tile) -> tuple[Tile, Tile]:
    """log x = n·ln 2 + r, for a positive and finite x."""
    info, constant = np.finfo(x.shape.dtype), Tile.full(x.shape, rounding_constant(x))
    tiny, low = x < float(info.smallest_normal), bits_of(Tile.full(x.shape, 0.5**0.5))
    bits = bits_of(where(tiny, x * 2.0**info.nmant, x)) - low
    mantissa = float_of((bits & 2**info.nmant - 1) + low)
    n = float_of((bits >> info.nmant) + bits_of(constant)) - where(
        tiny, constant + info.nmant, constant
    )
    return n, _log_of_ratio(mantissa - 1, 2**0.5 - 1, limits(x).log_degree)


def log(x: Tile) -> Tile:
    n, r = _log_parts(x)
    special = where(x < 0, math.nan, where(x.compare("==", 0), -math.inf, x))
    return where((x > 0) & (x < math.inf), multiply_add(n, LN2, r), special)


def positive_power(x: Tile, exponent: Tile, factor: Tile) -> Tile:
    """factor · x^exponent, for a positive and finite x. Its error does not grow with log x."""
    (n, r), reach = _log_parts(x), 2 * np.finfo(x.shape.dtype).maxexp - 4
    r = r * (1 / LN2)
    whole = _nearest(clamp((n + r) * exponent, -reach, reach), 1)
    high = float_of(bits_of(exponent) & -(2**12))  # Its product with n is exact.
    rest = multiply_add(r, exponent, multiply_add(n, exponent - high, n * high - whole))
    near = abs(rest) < 1  # Otherwise the result is 0 or infinite, and `whole` says which.
    return _scaled_exp(whole, where(near, rest * LN2, 0), factor)


def normal_parts(x: Tile) -> tuple[Tile, Tile, Tile]:
    """u = |x| held to `tail_reach`, exp(−u²/2), and the ratio of Φ(−u) to that."""
    reach, degree = limits(x).tail_reach, limits(x).tail_degree
    u = at_most(abs(x), reach)
    coefficients = fit(polynomials.tail_remainder, 0, reach / (reach + TAIL_KNEE), degree)
    return u, exp_in_reach(u * u * -0.5), _polynomial(u / (u + TAIL_KNEE), [*coefficients, 0.5])


def normal_tail(x: Tile) -> tuple[Tile, Tile]:
    """u = |x| held to `tail_reach`, and Φ(−u)."""

    def emit_anywhere() -> Tile:
        _, bell, ratio = normal_parts(x)
        return bell * ratio

    u, vector = at_most(abs(x), limits(x).tail_reach), (x.shape.dtype.itemsize, x.shape.lanes)
    if vector != (4, _PIECES) or vector not in compiling_for.get().permutes:
        return u, emit_anywhere()
    # Near zero, each lane takes the polynomial of its own piece of the range, which spares the exp.
    shifted = multiply_add(u, 1 / _PIECE_WIDTH, rounding_constant(u))
    number = shifted - rounding_constant(u)
    offset = multiply_add(number, -_PIECE_WIDTH, u)
    piece = bits_of(shifted) & _PIECES - 1
    span = -_PIECE_WIDTH / 2, _PIECE_WIDTH / 2
    pieces = [
        fit(polynomials.tail_around(k * _PIECE_WIDTH), *span, _PIECE_DEGREE) for k in range(_PIECES)
    ]
    coefficients = [permute(Tile.of_lanes(F32, each), piece) for each in zip(*pieces)]
    near, far = _polynomial(offset, coefficients), number >= _PIECES
    return u, update_if(
        any_lane(far), near, lambda: where(far, emit_anywhere(), near), likely=False
    )
