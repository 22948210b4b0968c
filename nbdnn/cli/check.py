"""A check of a convolution's answer that stays cheap on large layers.

Every output must be finite, which catches any left unwritten in a dst that started as NaN. The
corners and a random sample are held to the accuracy promise, against float64 sums.
"""

from __future__ import annotations

import itertools

import numpy as np

from nbdnn.cli.operands import Operands

_SAMPLES = 256
_PROMISED_ERROR = {"float32": 1e-5, "float64": 1e-13}


class WrongAnswerError(Exception):
    """A result is not what its operands should give."""


def check_answer(operands: Operands, dst: np.ndarray) -> None:
    expected_shape = operands.problem.dst_shape
    if dst.shape != expected_shape:
        raise WrongAnswerError(f"wrong answer: shape {dst.shape}, expected {expected_shape}")
    if dst.size == 0:
        return
    if spoiled := dst.size - np.count_nonzero(np.isfinite(dst)):
        raise WrongAnswerError(
            f"wrong answer: {spoiled} of {dst.size} outputs are unwritten or not finite"
        )
    indices = _sample(dst.shape)
    expected, magnitudes = np.array([_exact_output(operands, index) for index in indices]).T
    promised = _PROMISED_ERROR.get(dst.dtype.name, _PROMISED_ERROR["float32"])
    low = high = expected
    if dst.dtype.name not in _PROMISED_ERROR:  # What lies within the promise may round either way.
        low, high = (
            _narrowed(expected + side * promised * magnitudes, dst.dtype) for side in (-1, 1)
        )
    found = np.array([dst[index] for index in indices]).astype(float)
    errors, allowed = abs(found - found.clip(low, high)), promised * np.linalg.norm(magnitudes)
    if np.linalg.norm(errors) > allowed:
        worst = int(errors.argmax())
        raise WrongAnswerError(
            f"wrong answer: dst{list(indices[worst])} is {dst[indices[worst]]}, "
            f"expected {expected[worst]}"
        )


def _narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "u":
        return np.rint(values).clip(0, np.iinfo(dtype).max)
    return values.astype(dtype).astype(float)


def _sample(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    corners = itertools.product(*((0, size - 1) for size in shape))
    drawn = np.random.default_rng(0).integers(shape, size=(_SAMPLES, len(shape)))
    return [*corners, *map(tuple, drawn.tolist())]


def _exact_output(operands: Operands, index: tuple[int, ...]) -> tuple[float, float]:
    """One output in float64, and the sum of the magnitudes of its terms."""
    problem, src, weights, bias = operands
    image, oc, *pixel = index
    taps, inputs = [], []
    for axis, output in zip(problem.axes, pixel):
        positions = output * axis.stride + np.arange(axis.kernel) * axis.dilation - axis.pad
        inside = (positions >= 0) & (positions < axis.src)
        taps.append(np.flatnonzero(inside))
        inputs.append(positions[inside])
    group = oc // (problem.oc // problem.groups)
    group_src = src[image].reshape(problem.groups, -1, *src.shape[2:])[group]
    terms = group_src[:, *np.ix_(*inputs)].astype(np.float64) * weights[oc][
        :, *np.ix_(*taps)
    ].astype(float)
    terms, unit = (
        (terms * s["src"] * s["weights"][oc], s["dst"]) if (s := operands.scales) else (terms, 1)
    )
    return (terms.sum() + bias[oc]) / unit, (np.abs(terms).sum() + abs(bias[oc])) / unit
