"""Each activation and its derivative, written once on tiles, for standalone and fused use.

Every activation takes `(x, alpha, beta)`, keeps NaN, and gives its limit at ±inf. Its error in f32
and f64 is at most 4 · max(1, |x·f′/f|) ULP. A derivative's is at most 16 ULP of max(1, |f′|).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nbdnn.eltwise import functions
from nbdnn.eltwise.functions import decay, exp_in_reach, expm1, limits, log1p, normal_parts
from nbdnn.simd.lanewise import any_lane, at_least, bits_of, clamp, is_nan, where
from nbdnn.simd.shape import F32
from nbdnn.simd.tile import multiply_add, update_if
from nbdnn.simd.values import Tile

Formula = Callable[[Tile, Tile, Tile], Tile]
_GELU_SCALE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _finite(x: Tile, factor: Tile) -> Tile:
    """x, but not infinite where `factor` is 0, so that their product is then 0."""
    bound = where(
        factor.compare("==", 0), Tile.full(factor.shape, np.finfo(x.shape.dtype).max), math.inf
    )
    return clamp(x, -bound, bound)


def _gated(x: Tile, gate: Tile) -> Tile:
    """x · gate, and 0 where the gate is shut."""
    return where(gate.compare("==", 0), 0, x * gate)


def _choose(mask: Tile, chosen: Tile | float, otherwise: Tile | float, like: Tile) -> Tile:
    return where(mask, like.filled(chosen), otherwise)


def _if(mask: Tile, old: Tile, emit_new: Callable[[], Tile]) -> Tile:
    """`emit_new()` if any lane is set, by a branch."""
    return update_if(any_lane(mask), old, emit_new)


def linear(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    x = _finite(x, alpha)
    # On every target alike, since integers are rounded from it.
    return x.intrinsic("fma", alpha, beta) if x.shape.dtype == F32 else x * alpha + beta


def _logistic(x: Tile, e: Tile | None = None) -> Tile:
    """Given e = exp(−|x|), only the sign of x counts."""
    e = e or decay(x)
    return where(x < 0, e, 1) / (e + 1)


def _logistic_slope(x: Tile) -> Tile:
    e = decay(x)
    return e / ((e + 1) * (e + 1))


def _tanh(x: Tile) -> Tile:
    t = expm1(x + x)
    return t / (t + 2)


def _soft_relu(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    return multiply_add(log1p(decay(x, alpha)), 1 / alpha, where(x * alpha > 0, x, 0))


def _swish_slope(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    z = _finite(x, alpha) * alpha
    return _logistic(z) + _gated(z, _logistic_slope(z))


def _mish_parts(x: Tile) -> tuple[Tile, Tile, Tile]:
    """x held in range, eˣ, and n such that tanh(softplus(x)) = n / (n + 2)."""
    held = clamp(x, -limits(x).exp_reach, limits(x).one_reach)
    e = exp_in_reach(held)
    return held, e, e * (e + 2)


def _mish(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    n = _mish_parts(x)[2]
    return at_least(x, -limits(x).exp_reach) * (n / (n + 2))


def _mish_slope(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    held, e, n = _mish_parts(x)
    inverse = 1 / (n + 2)
    return multiply_add(held * 4 * e * (e + 1), inverse, n) * inverse


def _gelu_erf(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    u, tail = functions.normal_tail(x)
    return multiply_add(-u, tail, at_least(x, 0))


def _gelu_erf_slope(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    u, bell, ratio = normal_parts(x)
    below = multiply_add(u, -1 / math.sqrt(2 * math.pi), ratio) * bell
    return where(x < 0, below, 1 - below)


def _gelu_rate(x: Tile, cubic: float = _GELU_CUBIC) -> Tile:
    """(1 + tanh)/2 in GELU's formula is the logistic function of x times this."""
    return multiply_add(x * x, _GELU_SCALE * cubic, _GELU_SCALE)


def _gelu_reach(x: Tile) -> float:
    return math.cbrt(limits(x).exp_reach / _GELU_SCALE / _GELU_CUBIC)


def _gelu_tanh(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    u = at_least(-abs(x), -_gelu_reach(x))
    e = exp_in_reach(u, _gelu_rate(u))
    return where(x < 0, u * e, x) / (e + 1)


def _gelu_tanh_slope(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    x = clamp(x, -_gelu_reach(x), _gelu_reach(x))
    z = x * _gelu_rate(x)
    return multiply_add(x * _gelu_rate(x, 3 * _GELU_CUBIC), _logistic_slope(z), _logistic(z))


def _ramp(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    """Unfused, since only so does a rounded 1/6 put the kinks at exactly ±3 in both types."""
    return _finite(x, alpha) * alpha + beta


def _hardsigmoid_slope(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    z = _ramp(x, alpha, beta)
    return where((z > 0) & (z < 1), alpha, 0)


def _hardswish_slope(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    z = _ramp(x, alpha, beta)
    return where(z <= 0, 0, where(z >= 1, 1, multiply_add(x, alpha, z)))


def _is_whole(x: Tile) -> Tile:
    return x.compare("==", x.intrinsic("rint"))


def _any_power(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    size = abs(x)
    extreme = _choose((size > 1).compare("==", beta > 0), alpha * math.inf, 0, x)
    result = where(
        (size > 0) & (size < math.inf), functions.positive_power(size, beta, alpha), extreme
    )
    sign = _choose(_is_whole(beta * 0.5), 1, _choose(_is_whole(beta), -1, math.nan, beta), beta)
    return where((x < 0) | (bits_of(x) < 0) & (sign < 0), result * sign, result)


def _simple_power(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    """For a whole number of halves, up to 3.5 either way, by a root and products."""
    base, result = _if(beta < 0, x, lambda: 1 / x), x.filled(alpha)
    result = _if(~_is_whole(beta), result, lambda: _root(x, beta) * alpha)
    for count in (1, 2, 3):
        result = where(abs(beta) >= count, result * base, result)
    return result


def _root(x: Tile, beta: Tile) -> Tile:
    root = x.intrinsic("sqrt")
    return _if(beta < 0, root, lambda: 1 / root)


def _pow(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    simple = _is_whole(beta + beta) & (abs(beta) < 4)
    power = _if(simple, x, lambda: _simple_power(x, alpha, beta))
    power = _if(~simple, power, lambda: _any_power(x, alpha, beta))
    return where(is_nan(x), x, where(alpha.compare("==", 0), 0, power))


def _pow_slope(x: Tile, alpha: Tile, beta: Tile) -> Tile:
    # x^β / x wherever x^β is a normal number, since β − 1 may not be a float.
    power = _pow(x, alpha * beta, beta)
    normal = (abs(power) < math.inf) & (abs(power) > float(np.finfo(x.shape.dtype).smallest_normal))
    quotient = power / x
    return _if(~normal, quotient, lambda: where(normal, quotient, _pow(x, alpha * beta, beta - 1)))


ACTIVATIONS: dict[str, Formula] = {
    "relu": lambda x, a, b: at_least(x, 0),
    "leaky_relu": lambda x, a, b: where(x < 0, x * a, x),
    "elu": lambda x, a, b: where(x > 0, x, expm1(x) * a),
    "tanh": lambda x, a, b: _tanh(x),
    "logistic": lambda x, a, b: _logistic(x),
    "exp": lambda x, a, b: functions.exp(x),
    "sqrt": lambda x, a, b: x.intrinsic("sqrt"),
    "clip_v2": clamp,
    "clip": clamp,
    "linear": linear,
    "abs": lambda x, a, b: abs(x),
    "square": lambda x, a, b: x * x,
    "log": lambda x, a, b: functions.log(x),
    "pow": _pow,
    "soft_relu": _soft_relu,
    "swish": lambda x, a, b: _gated(x, _logistic(x * a, decay(x, a))),
    "mish": _mish,
    "gelu_erf": _gelu_erf,
    "gelu_tanh": _gelu_tanh,
    "hardsigmoid": lambda x, a, b: clamp(_ramp(x, a, b), 0, 1),
    "hardswish": lambda x, a, b: _gated(x, clamp(_ramp(x, a, b), 0, 1)),
    "round": lambda x, a, b: x.intrinsic("rint"),
}
_FROM_SRC: dict[str, Formula] = {
    "relu": lambda x, a, b: _choose(x > 0, 1, a, x),
    "elu": lambda x, a, b: where(x > 0, 1, decay(x) * a),
    "tanh": lambda x, a, b: _logistic_slope(x + x) * 4,
    "logistic": lambda x, a, b: _logistic_slope(x),
    "exp": ACTIVATIONS["exp"],
    "sqrt": lambda x, a, b: 0.5 / x.intrinsic("sqrt"),
    "clip_v2": lambda x, a, b: _choose((x > a) & (x < b), 1, 0, x),
    "clip": lambda x, a, b: _choose((x > a) & (x <= b), 1, 0, x),
    "linear": lambda x, a, b: x.filled(a),
    "abs": lambda x, a, b: where(x > 0, 1, where(x < 0, -1, x)),
    "square": lambda x, a, b: x + x,
    "log": lambda x, a, b: 1 / x,
    "pow": _pow_slope,
    "soft_relu": lambda x, a, b: _logistic(x * a),
    "swish": _swish_slope,
    "mish": _mish_slope,
    "gelu_erf": _gelu_erf_slope,
    "gelu_tanh": _gelu_tanh_slope,
    "hardsigmoid": _hardsigmoid_slope,
    "hardswish": _hardswish_slope,
}
_FROM_DST: dict[str, Formula] = {
    "relu": _FROM_SRC["relu"],
    "elu": lambda y, a, b: where(y > 0, 1, y + a),
    "tanh": lambda y, a, b: multiply_add(-y, y, 1),
    "logistic": lambda y, a, b: y * (1 - y),
    "exp": lambda y, a, b: y,
    "sqrt": lambda y, a, b: 0.5 / y,
    "clip_v2": _FROM_SRC["clip_v2"],
}
FORMULAS = (
    ACTIVATIONS
    | {name + "_from_src": formula for name, formula in _FROM_SRC.items()}
    | {name + "_from_dst": formula for name, formula in _FROM_DST.items()}
)
