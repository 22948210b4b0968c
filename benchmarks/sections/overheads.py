"""Sections that time what a call costs apart from its arithmetic."""

from __future__ import annotations

import math
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from functools import partial

import nbdnn
from benchmarks import measure, peers
from benchmarks.entrants import Ours, Peer
from benchmarks.figures import Figure, ratio_figure
from nbdnn.cli.operands import arrange, random_array
from nbdnn.tools.timing import race

_NBDNN_SCRIPT = """
import numpy as np, nbdnn
nbdnn.convolution(np.ones((1, 64, 56, 56), "f4"), np.ones((64, 64, 3, 3), "f4"), padding=1)
"""
_TORCH_SCRIPT = """
import torch
torch.conv2d(torch.ones(1, 64, 56, 56), torch.ones(64, 64, 3, 3), padding=1)
"""


def tiny_call() -> Iterator[Figure]:
    (layer,) = measure.layers_of("mb1ic16oc16ih8kh3ph1")
    prepared, plain, torch = Ours(), Ours(plain=True), Peer("torch")
    timing = measure.time_layer(layer, (prepared, plain, torch), seconds=1)
    yield ratio_figure("A prepared layer", timing.ratio(torch, prepared), 2)
    yield ratio_figure("Plain `convolution()`", timing.ratio(torch, plain), 1)


def process_start(
    ours: str = _NBDNN_SCRIPT, theirs: str = _TORCH_SCRIPT, goals: tuple[float, float] = (2, 0.6)
) -> Iterator[Figure]:
    warm = empty = torch = math.nan
    if peers.load("torch"):
        with tempfile.TemporaryDirectory() as cache:
            # The race's uncounted first call fills the warm cache.
            run_warm = partial(_run_script, ours, NBDNN_CACHE_DIR=cache)
            run_empty = partial(_run_with_empty_cache, ours)
            warm, empty, torch = race([run_warm, run_empty, partial(_run_script, theirs)])
    yield ratio_figure("Warm kernel cache", torch / warm, goals[0], note=f"{warm:.2f} s")
    yield ratio_figure("Empty kernel cache", torch / empty, goals[1], note=f"{empty:.2f} s")


def new_image_size() -> Iterator[Figure]:
    layer = nbdnn.Convolution(random_array((64, 64, 3, 3)), padding=1)

    def extra_milliseconds(height: int, width: int) -> float:
        src = arrange(random_array((1, 64, height, width)), "nxc")
        dst = src.copy(order="K")
        first, *later = timeit.repeat(partial(layer, src, out=dst), repeat=4, number=1)
        return 1e3 * (first - statistics.median(later))

    widths = range(24, 56)
    for width in widths:  # Compiles the kernels for every remainder of a tile.
        extra_milliseconds(width, width)
    extras = [extra_milliseconds(width + 5, width) for width in widths]
    median = statistics.median(extras)
    yield Figure(f"Median of {len(extras)} sizes", f"{median:.2f} ms", "< 1 ms", median >= 1)
    yield Figure("The slowest of them", f"{max(extras):.2f} ms")


def _run_with_empty_cache(script: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        _run_script(script, NBDNN_CACHE_DIR=cache)


def _run_script(script: str, **variables: str) -> None:
    subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=True)
