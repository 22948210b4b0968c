"""The one kind of convolution that image-filtering libraries compute."""

from __future__ import annotations

from nbdnn.conv.problem import Problem
from nbdnn.layouts.window import Axis


def is_image_filter(problem: Problem) -> bool:
    """One single-channel image, under a centred, dense kernel that keeps its size."""
    return (problem.mb, problem.ic, problem.oc) == (1, 1, 1) and all(
        axis == Axis(axis.src, axis.src, axis.kernel, pad=axis.kernel // 2) for axis in problem.axes
    )
