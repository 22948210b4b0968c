"""The section that times `nbdnn.ndimage.correlate` against SciPy's."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product
from statistics import geometric_mean

import numpy as np

import nbdnn
from benchmarks import peers
from benchmarks.figures import Figure, ratio_figure
from nbdnn.tools.timing import race

# The rank, the sides of the images, and those of the kernels.
_SIDES = {"images": (2, (32, 256, 1024), (3, 5, 7, 11, 15)), "volumes": (3, (32, 80), (3, 5, 7))}


def _ratio(dtype: str, rank: int, side: int, kernel: int) -> float:
    import scipy.ndimage

    rng = np.random.default_rng(0)
    image, weights = (
        (rng.random((side,) * rank) * 60_000).astype(dtype),
        rng.random([kernel] * rank),
    )
    runners = [
        partial(module.correlate, image, weights / weights.sum())
        for module in (nbdnn.ndimage, scipy.ndimage)
    ]
    np.testing.assert_allclose(*(run() for run in runners), 1e-13 if dtype == "float64" else 1e-7)
    ours, theirs = race(runners, 0.1)
    return theirs / ours


def against_scipy() -> Iterator[Figure]:
    peers.load("ndimage")
    every = {}
    for (kind, (rank, *sides)), dtype in product(_SIDES.items(), ("float32", "float64", "uint16")):
        ratios = {
            f"{dtype}, {k} on {n}, {rank}D": _ratio(dtype, rank, n, k) for n, k in product(*sides)
        }
        yield ratio_figure(f"{dtype} {kind}, geometric mean", geometric_mean(ratios.values()))
        every |= ratios
    yield ratio_figure("All, geometric mean", geometric_mean(every.values()), 10)
    worst = min(every, key=every.__getitem__)
    yield ratio_figure("The worst", every[worst], 1, note=worst)
