"""Random operands for a problem, and the arguments that make nbdnn compute it."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np

import nbdnn
from nbdnn.conv.problem import Problem
from nbdnn.layouts.window import Axis, output_size
from nbdnn.tools.samples import BYTE_SPREAD, random_array

# "u8" stands for a quantised layer, u8 × s8 → u8 with scales.
DTYPES = ("f32", "f64", "bf16", "f16", "f8_e4m3", "f8_e5m2", "f4_e2m1", "u8")
LAYOUT_TAGS = {"nxc": "axb", "nchw": "abx", "16c": "aBx16b", "8c": "aBx8b", "4c": "aBx4b"}


class Operands(NamedTuple):
    """C-ordered arrays. The weights have zero mean, and keep dst about as large as src."""

    problem: Problem
    src: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    @property
    def scales(self) -> dict[str, Any] | None:
        if self.src.dtype != np.uint8:
            return None
        weights = np.full(
            self.problem.oc, prod(self.weights.shape[1:]) ** -0.5 / BYTE_SPREAD, np.float32
        )
        return {"src": 1 / BYTE_SPREAD, "weights": weights, "dst": 1 / BYTE_SPREAD}

    @property
    def keywords(self) -> dict[str, Any]:
        quantised = {"scales": self.scales, "dtype": "u8"} if self.scales else {}
        return window_keywords(self.problem) | quantised


def make_operands(problem: Problem, dt: str = "f32") -> Operands:
    """New arrays, whose values are the same at every call."""
    wide = "f64" if dt == "f64" else "f32"
    src, weights = (
        random_array(problem.src_shape, wide),
        random_array(problem.weights_shape, wide, seed=1),
    )
    if dt == "u8":
        src, weights = abs(src) * BYTE_SPREAD, weights * BYTE_SPREAD
    elif not dt.startswith("f4"):  # It has no numbers that small.
        weights *= prod(problem.weights_shape[1:]) ** -0.5
    types = dt, "s8" if dt == "u8" else dt
    src, weights = (
        each if dt == wide else np.asarray(nbdnn.reorder(each, dtype=t))
        for each, t in zip((src, weights), types)
    )
    return Operands(problem, src, weights, random_array((problem.oc,), wide, seed=2))


def arrange(array: np.ndarray, layout: str) -> Any:
    """An aligned copy of `array` in `layout`: a Tensor if that is blocked, else an array."""
    tensor = nbdnn.reorder(array, LAYOUT_TAGS[layout])
    return np.asarray(tensor) if layout in ("nxc", "nchw") else tensor


def window_keywords(problem: Problem) -> dict[str, Any]:
    """Stride, padding, dilation and groups, in the shortest form, as a user would write them."""
    pairs = tuple(padding_pair(axis) for axis in problem.axes)
    symmetric = all(left == right for left, right in pairs)
    return {
        "stride": _one_or_each(axis.stride for axis in problem.axes),
        "padding": _one_or_each(left for left, _ in pairs) if symmetric else pairs,
        "dilation": _one_or_each(axis.dilation for axis in problem.axes),
        "groups": problem.groups,
    }


def padding_pair(axis: Axis) -> tuple[int, int]:
    """Left and right padding that yield `axis.dst`: never negative, and equal if they can be."""
    if output_size(axis.src, axis.kernel, axis.stride, axis.dilation, 2 * axis.pad) == axis.dst:
        return axis.pad, axis.pad
    return axis.pad, max(axis.pad_right, 0)


def _one_or_each(values: Iterable[int]) -> int | tuple[int, ...]:
    each = tuple(values)
    return each[0] if len(set(each)) == 1 else each
