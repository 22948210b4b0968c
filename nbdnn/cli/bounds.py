"""The range in which a right answer lies, carried from the sums through post-ops and narrowing.

No fixed tolerance would do: `exp` magnifies an error, and `round` or `ge` turns it into a step.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import nbdnn
from nbdnn.cli.exact import Arrays
from nbdnn.eltwise.post_ops import Eltwise, PostOp, Prelu, Sum, operand_count
from nbdnn.layouts.dtypes import numpy_type

_STEP_ERROR = 2e-6  # What one step in float32 may add, relative to its operand and its result.
_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


class Bounds:
    """Where a step leaves its domain or overflows they are NaN, and then exclude nothing."""

    def __init__(self, values: np.ndarray, margin: float | np.floating) -> None:
        self.low, self.high = values - margin, values + margin
        self.map(lambda v: v)

    def map(self, step: Callable[[np.ndarray], np.ndarray], turn: np.ndarray | float = 0) -> None:
        """`step` is monotonic, as near as matters, on either side of `turn`."""
        points = np.stack([self.low, self.high, np.clip(turn, self.low, self.high)])
        images = step(points).astype(float)
        images[np.isnan(points) | (abs(images) > np.finfo(np.float32).max)] = np.nan
        slack = _STEP_ERROR * np.maximum(abs(images).max(0), abs(points).max(0).clip(max=1))
        self.low, self.high = images.min(0) - slack, images.max(0) + slack

    def apply(
        self, post_ops: Sequence[PostOp], given: Arrays, places: tuple[np.ndarray, ...]
    ) -> None:
        def sampled(array: np.ndarray) -> np.ndarray:
            return np.broadcast_to(array, given["dst"].shape)[places].astype(float)

        operands = (sampled(given[f"operand{index}"]) for index in itertools.count())
        for op in post_ops:
            taken = list(itertools.islice(operands, operand_count(op)))
            if isinstance(op, Sum):
                old = given["dst"].view(numpy_type(op.dtype)) if op.dtype else given["dst"]
                taken = [op.scale * (sampled(old) - op.zero_point)]
            self.map(partial(_post_op, op, taken), *taken[: not isinstance(op, Prelu)])

    def narrow(self, dtype: np.dtype) -> None:
        both = np.stack([self.low, self.high])
        narrowed = np.asarray(nbdnn.reorder(nbdnn.reorder(both, dtype=dtype), dtype="f64"))
        self.low, self.high = np.where(np.isnan(both), np.nan, narrowed)

    def excludes(self, found: np.ndarray) -> np.ndarray:
        defined = ~(np.isnan(self.low) | np.isnan(self.high))
        return defined & ~((self.low <= found) & (found <= self.high))


def _post_op(op: PostOp, operands: Sequence[np.ndarray], v: np.ndarray) -> np.ndarray:
    if isinstance(op, Eltwise):
        if op.algorithm == "round":
            return np.rint(v)
        return nbdnn.elementwise(v, op.algorithm, alpha=op.alpha, beta=op.beta)
    if isinstance(op, Sum):
        return v + operands[0]
    if isinstance(op, Prelu):
        return np.where(v >= 0, v, v * operands[0])
    if op.op == "select":
        return np.where(operands[1] != 0, v, operands[0])
    return _BINARY[op.op](v, operands[0])
