"""SciPy's two ways to filter an image. Neither adds a bias, and `ndimage` uses one thread."""

from __future__ import annotations

from functools import partial

import numpy as np
import scipy  # type: ignore[import-untyped]
from scipy import fft, ndimage, signal

import nbdnn
from benchmarks.peers.image import is_image_filter
from nbdnn.cli.operands import Operands
from nbdnn.tools.timing import Runner

VERSION = f"SciPy {scipy.__version__}"


def prepare_fftconvolve(operands: Operands) -> Runner | None:
    if not is_image_filter(operands.problem):
        return None
    image, kernel = operands.src[0, 0], np.flip(operands.weights[0, 0])
    threads = nbdnn.get_num_threads()

    def run() -> np.ndarray:
        with fft.set_workers(threads):
            return signal.fftconvolve(image, kernel, mode="same")

    return run


def prepare_ndimage(operands: Operands) -> Runner | None:
    if not is_image_filter(operands.problem):
        return None
    return partial(ndimage.correlate, operands.src[0, 0], operands.weights[0, 0], mode="constant")
