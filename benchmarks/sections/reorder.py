"""The section that times reorders."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

import nbdnn
from benchmarks.figures import Figure, ratio_figure
from nbdnn.cli.check import WrongAnswerError
from nbdnn.cli.operands import LAYOUT_TAGS, arrange, random_array
from nbdnn.tools.timing import race

_SHAPES = ((1, 64, 56, 56), (16, 256, 56, 56))  # 0.8 MB stays in cache; 51 MB does not.


def against_copy() -> Iterator[Figure]:
    for shape in _SHAPES:
        values = random_array(shape)
        copy = partial(np.copyto, arrange(values, "nchw"), arrange(values, "nchw"))
        for source, destination in itertools.permutations(("nchw", "nxc", "16c"), 2):
            row, tag = f"{source} to {destination}", LAYOUT_TAGS[destination]
            out = nbdnn.reorder(np.full_like(values, np.nan), tag)
            reorder = partial(nbdnn.reorder, arrange(values, source), tag, out=out)
            copy_seconds, seconds = race([copy, reorder])
            if not np.array_equal(np.asarray(out), values):
                raise WrongAnswerError(f"wrong answer: reorder from {row}")
            yield ratio_figure(row, copy_seconds / seconds, 0.7, column="×".join(map(str, shape)))
