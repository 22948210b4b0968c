"""`python -m benchmarks.ndimage`: `nbdnn.ndimage.correlate` against SciPy's, on one thread."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from functools import partial
from statistics import geometric_mean

import numpy as np
import scipy
import scipy.ndimage

import nbdnn
from nbdnn.cli.info import describe_setting
from nbdnn.tools.timing import race

TYPES = ("float32", "float64", "uint16")
# By rank: the sides of the images, and of the kernels.
SIDES = {2: ((32, 256, 1024), (3, 5, 7, 11, 15)), 3: ((32, 64, 96), (3, 5, 7))}
SMALL_SIDES = {2: ((8, 9), (3,)), 3: ((4, 5), (3,))}


def _name(side: int, rank: int) -> str:
    return f"{side}×{side}" if rank == 2 else f"{side}³"


def _print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def speed_up(dtype: str, rank: int, side: int, kernel: int, seconds: float) -> float:
    """SciPy's time over ours, each making a new result with the default mode."""
    rng = np.random.default_rng(0)
    image = (rng.random((side,) * rank) * 60_000).astype(dtype)
    weights = rng.random((kernel,) * rank)
    runners = [
        partial(module.correlate, image, weights / weights.sum())
        for module in (nbdnn.ndimage, scipy.ndimage)
    ]
    np.testing.assert_allclose(*(run() for run in runners), 1e-13 if dtype == "float64" else 1e-7)
    ours, theirs = race(runners, seconds)
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each case")
    parser.add_argument("--dry-run", action="store_true", help="a few tiny cases")
    options = parser.parse_args()
    nbdnn.set_num_threads(1)
    print(f"{describe_setting()}; SciPy {scipy.__version__}. Ratios are SciPy's time over ours.")
    ratios = {}
    for rank, (sides, kernels) in (SMALL_SIDES if options.dry_run else SIDES).items():
        print()
        _print_row(["Type", "Kernel", *(_name(side, rank) for side in sides), "Mean", "Worst"])
        print("|---|---|" + "--:|" * (len(sides) + 2))
        for dtype in TYPES:
            for kernel in kernels:
                row = {
                    f"{dtype} {_name(kernel, rank)} on {_name(side, rank)}": speed_up(
                        dtype, rank, side, kernel, options.seconds
                    )
                    for side in sides
                }
                figures = *row.values(), geometric_mean(row.values()), min(row.values())
                _print_row([dtype, _name(kernel, rank), *(f"{each:.1f}×" for each in figures)])
                ratios |= row
    worst = min(ratios, key=ratios.__getitem__)
    mean = geometric_mean(ratios.values())
    print(f"\nGeometric mean {mean:.1f}×; worst {ratios[worst]:.1f}×, for {worst}.")


if __name__ == "__main__":
    main()
