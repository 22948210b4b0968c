"""The activations and their derivatives by definition, in any NumPy float. Nothing from nbdnn."""

import math

import mpmath
import numpy as np

_PLAIN = "tanh logistic exp sqrt abs square log mish gelu_erf gelu_tanh round"
# For each algorithm, the (alpha, beta) to test.
PARAMETERS = {
    "relu": [(0, 0), (0.125, 0), (-3, 0)],
    "elu": [(1, 0), (0.75, 0)],
    "clip": [(-1.5, 2.25)],
    "clip_v2": [(-1.5, 2.25)],
    "linear": [(1.75, -0.5), (0, 3)],
    "pow": [(1, b) for b in (2, 0.5, -1, 3, -1.5, 0, 7, -6, 0.3125, -4.71875)] + [(-0.75, 1.25)],
    "soft_relu": [(1, 0), (-1, 0), (2.5, 0)],
    "swish": [(1, 0), (1.75, 0), (-0.5, 0), (0, 0)],
    "hardsigmoid": [(1 / 6, 0.5), (0.25, 0.375)],
    "hardswish": [(1 / 6, 0.5), (0.25, 0.375)],
} | {name: [(0, 0)] for name in _PLAIN.split()}
CASES = [(name, *pair) for name, pairs in PARAMETERS.items() for pair in pairs]


def _constant(text, x):
    return x.dtype.type(text)


def _logistic(x):
    return np.exp(-np.logaddexp(0, -x))


def _normal(x):
    if x.dtype == float:
        return np.vectorize(math.erfc, [float])(-x / 2**0.5) / 2
    with mpmath.workdps(25):
        held = np.clip(np.nan_to_num(x), -60, 60)
        return np.array([str(mpmath.ncdf(float(value))) for value in held.flat], x.dtype).reshape(
            x.shape
        )


def _gelu_argument(x, cubic=1):
    return _constant("1.59576912160573071176", x) * (x + cubic * _constant("0.044715", x) * x**3)


def _bell(x):
    return _logistic(x) * _logistic(-x)


def _softplus(x):
    return np.logaddexp(0, x)


FORWARD = {
    "relu": lambda x, a, b: np.where(x < 0, a * x, x),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "tanh": lambda x, a, b: np.tanh(x),
    "logistic": lambda x, a, b: _logistic(x),
    "exp": lambda x, a, b: np.exp(x),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "clip": np.clip,
    "clip_v2": np.clip,
    "linear": lambda x, a, b: a * x + b,
    "abs": lambda x, a, b: abs(x),
    "square": lambda x, a, b: x * x,
    "log": lambda x, a, b: np.log(x),
    "pow": lambda x, a, b: a * x ** _constant(b, x),
    "soft_relu": lambda x, a, b: _softplus(a * x) / a,
    "swish": lambda x, a, b: x * _logistic(a * x),
    "mish": lambda x, a, b: x * np.tanh(_softplus(x)),
    "gelu_erf": lambda x, a, b: x * _normal(x),
    "gelu_tanh": lambda x, a, b: x * _logistic(_gelu_argument(x)),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "round": lambda x, a, b: np.rint(x),
}
DERIVATIVE = {
    "relu": lambda x, a, b: np.where(x > 0, 1, a),
    "elu": lambda x, a, b: np.where(x > 0, 1, a * np.exp(x)),
    "tanh": lambda x, a, b: 4 * _bell(2 * x),
    "logistic": lambda x, a, b: _bell(x),
    "exp": lambda x, a, b: np.exp(x),
    "sqrt": lambda x, a, b: 0.5 / np.sqrt(x),
    "clip": lambda x, a, b: 1.0 * ((a < x) & (x <= b)),
    "clip_v2": lambda x, a, b: 1.0 * ((a < x) & (x < b)),
    "linear": lambda x, a, b: a + 0 * x,
    "abs": lambda x, a, b: np.sign(x),
    "square": lambda x, a, b: 2 * x,
    "log": lambda x, a, b: 1 / x,
    "pow": lambda x, a, b: a * b * x ** (_constant(b, x) - 1) if b else 0 * x,
    "soft_relu": lambda x, a, b: _logistic(a * x),
    "swish": lambda x, a, b: _logistic(a * x) + a * x * _bell(a * x),
    "mish": lambda x, a, b: np.tanh(_softplus(x)) + x * _logistic(x) * 4 * _bell(2 * _softplus(x)),
    "gelu_erf": lambda x, a, b: (
        _normal(x) + x * np.exp(-x * x / 2) * _constant("0.39894228040143267794", x)
    ),
    "gelu_tanh": lambda x, a, b: (
        _logistic(_gelu_argument(x)) + _gelu_argument(x, 3) * _bell(_gelu_argument(x))
    ),
    "hardsigmoid": lambda x, a, b: a * ((a * x + b > 0) & (a * x + b < 1)),
    "hardswish": lambda x, a, b: np.where(
        a * x + b <= 0, 0, np.where(a * x + b >= 1, 1, 2 * a * x + b)
    ),
    "round": lambda x, a, b: 0 * x,
}


def evaluate(table, name, x, alpha=0, beta=0):
    with np.errstate(all="ignore"):
        return table[name](x, alpha, beta)
