"""A check of a convolution's answer that stays cheap on large layers.

The corners, a random sample and the first outputs that are not finite (such as any left unwritten
in a dst that started as NaN) are held to the accuracy promise, against float64 sums.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

import nbdnn
from nbdnn.cli.bounds import Bounds
from nbdnn.cli.exact import Arrays, terms_of
from nbdnn.cli.operands import Operands
from nbdnn.conv.problem import Problem
from nbdnn.eltwise.post_ops import PostOp
from nbdnn.layouts.dtypes import numpy_type

_SAMPLES = 256
_PROMISED_ERROR = {"float32": 1e-5, "float64": 1e-13}


class WrongAnswerError(Exception):
    """A result is not what its operands should give."""


def check_answer(operands: Operands, dst: np.ndarray) -> None:
    problem, src, weights, bias = operands
    if dst.shape != problem.dst_shape:
        raise WrongAnswerError(f"wrong answer: shape {dst.shape}, expected {problem.dst_shape}")
    scales = {f"{role}_scale": np.array(each) for role, each in (operands.scales or {}).items()}
    check_outputs(problem, {"src": src, "weights": weights, "bias": bias} | scales, {"dst": dst})


def check_outputs(
    problem: Problem, given: Arrays, outputs: Arrays, post_ops: Sequence[PostOp] = ()
) -> None:
    """`given` has a primitive's arguments as they were before the run, as plain arrays."""
    given = {role: _plain(problem, role, array) for role, array in given.items()}
    for role, array in outputs.items():
        if array.size:
            with np.errstate(all="ignore"):
                _check_output(problem, given, role, array, post_ops)


def _plain(problem: Problem, role: str, array: np.ndarray) -> np.ndarray:
    if array.dtype == numpy_type("f4_e3m0"):  # NumPy cannot compute with it.
        array = np.asarray(nbdnn.reorder(array, dtype="f16"))
    return array.reshape(problem.weights_shape) if role in ("weights", "diff_weights") else array


def _check_output(
    problem: Problem, given: Arrays, role: str, output: np.ndarray, post_ops: Sequence[PostOp]
) -> None:
    dtype, output = output.dtype, _plain(problem, role, output)
    indices = _sample(output)
    places = tuple(np.array(indices).T)

    def per_channel(name: str, default: int) -> np.ndarray:
        values = np.ravel(given.get(name, default)).astype(float)
        return values[places[1]] if values.size > 1 else values

    terms = (terms_of(problem, given, role, index) for index in indices)
    sums, magnitudes = np.array([(each.sum(), abs(each).sum()) for each in terms]).T
    scale, bias = (
        per_channel("src_scale", 1) * per_channel("weights_scale", 1),
        per_channel("bias", 0),
    )
    expected, found = sums * scale + bias, output[places].astype(float)
    promised = _PROMISED_ERROR.get(dtype.name, _PROMISED_ERROR["float32"])
    margin = promised * np.linalg.norm(magnitudes * abs(scale) + abs(bias))
    quantised = any(name.endswith(("_scale", "_zero_point")) for name in given)
    if dtype.name in _PROMISED_ERROR and not (post_ops or quantised):
        errors = np.nan_to_num(abs(found - expected), nan=np.inf)
        wrong = (errors == errors.max()) & (np.linalg.norm(errors) > margin)
    else:
        exact = all(given[name].dtype.kind in "iu" for name in ("src", "weights") if name in given)
        bounds = Bounds(expected, 0 if exact and role == "dst" else margin)
        bounds.apply(post_ops, given, places)
        bounds.map(lambda v: v / per_channel("dst_scale", 1) + per_channel("dst_zero_point", 0))
        bounds.narrow(dtype)
        wrong, expected = bounds.excludes(found), (bounds.low + bounds.high) / 2
    if wrong.any():
        worst = int(wrong.argmax())
        raise WrongAnswerError(
            f"wrong answer: {role}{list(indices[worst])} is {found[worst]}, "
            f"expected {expected[worst]}"
        )


def _sample(output: np.ndarray) -> list[tuple[int, ...]]:
    shape = output.shape
    corners = itertools.product(*((0, size - 1) for size in shape))
    drawn = np.random.default_rng(0).integers(shape, size=(_SAMPLES, len(shape)))
    spoiled = np.unravel_index(np.flatnonzero(~np.isfinite(output))[:_SAMPLES], shape)
    others = map(tuple, (*drawn.tolist(), *np.transpose(spoiled).tolist()))
    return list(dict.fromkeys((*corners, *others)))
