"""Single outputs of a convolution or its gradients, summed in float64 straight from the formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbdnn.conv.problem import Problem
from nbdnn.layouts.window import Axis

Arrays = Mapping[str, np.ndarray]


def terms_of(problem: Problem, given: Arrays, role: str, index: tuple[int, ...]) -> np.ndarray:
    """What adds up to one element of an output, before scales. Weights have no axis of groups."""
    if role == "diff_bias":
        return given["diff_dst"][:, index[0]].astype(float)
    first, second, *pixel = index
    meetings = (_meetings(axis, role, place) for axis, place in zip(problem.axes, pixel))
    inputs, outputs, taps = (_across(each) for each in zip(*meetings))
    ic, oc = problem.ic // problem.groups, problem.oc // problem.groups
    if role == "dst":
        channels = np.s_[second // oc * ic : (second // oc + 1) * ic]
        zero_points = np.broadcast_to(given.get("src_zero_point", 0), problem.ic)[channels]
        left = (given["src"][first, channels][inputs].astype(float).T - zero_points).T
        right = given["weights"][second][taps].astype(float)
        return left * (right - given.get("weights_zero_point", 0))
    if role == "diff_src":
        channels = np.s_[second // ic * oc : (second // ic + 1) * oc]
        left = given["diff_dst"][first, channels][outputs]
        right = given["weights"][channels, second % ic][taps]
    else:
        left = given["src"][:, first // oc * ic + second][inputs]
        right = given["diff_dst"][:, first][outputs]
    return left.astype(float) * right.astype(float)


def _across(positions: Sequence[np.ndarray]) -> tuple[Any, ...]:
    """An index for these positions on the spatial axes, and all of the one axis before them."""
    return (slice(None), *np.ix_(*positions))


def _meetings(axis: Axis, role: str, place: int) -> list[np.ndarray]:
    """The inputs, outputs and taps that meet on an axis, where one of the three is `place`."""
    taps = np.array(place) if role == "diff_weights" else np.arange(axis.kernel)
    reach = taps * axis.dilation - axis.pad
    if role == "diff_src":
        outputs = (place - reach) // axis.stride
    else:
        outputs = np.array(place) if role == "dst" else np.arange(axis.dst)
    inputs = outputs * axis.stride + reach
    meet = (inputs >= 0) & (inputs < axis.src) & (outputs >= 0) & (outputs < axis.dst)
    if role == "diff_src":
        meet &= inputs == place
    return [each[meet] for each in np.broadcast_arrays(inputs, outputs, taps)]
