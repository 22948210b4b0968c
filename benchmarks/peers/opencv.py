"""OpenCV's `filter2D`."""

from __future__ import annotations

from functools import partial

import cv2

import nbdnn
from benchmarks.peers.image import is_image_filter
from nbdnn.cli.operands import Operands
from nbdnn.tools.timing import Runner

VERSION = f"OpenCV {cv2.__version__}"


def prepare(operands: Operands) -> Runner | None:
    problem, src, weights, bias = operands
    if len(problem.axes) != 2 or not is_image_filter(problem):
        return None
    cv2.setNumThreads(nbdnn.get_num_threads())
    return partial(
        cv2.filter2D,
        src[0, 0],
        cv2.CV_32F,
        weights[0, 0],
        delta=float(bias[0]),
        borderType=cv2.BORDER_CONSTANT,
    )
