"""A convolution made ready for timing: compiled, run once and checked."""

from __future__ import annotations

import functools
import time
from typing import Any, NamedTuple

import numpy as np

import nbdnn
from nbdnn.cli.check import check_answer
from nbdnn.cli.operands import Operands, arrange
from nbdnn.tools.timing import Runner


class Trial(NamedTuple):
    run: Runner
    implementation: str
    first_call_seconds: float


def prepared_trial(operands: Operands, algorithm: str, layout: str) -> Trial:
    """A `Convolution` that writes into `out`. Its first call compiles, and packs the weights."""
    problem = operands.problem
    src = arrange(operands.src, layout)
    dst = arrange(
        np.asarray(
            nbdnn.reorder(np.full(problem.dst_shape, np.nan, np.float32), dtype=operands.src.dtype)
        ),
        layout,
    )
    start = time.perf_counter()
    layer = nbdnn.Convolution(
        operands.weights, operands.bias, algorithm=algorithm, **operands.keywords
    )
    layer(src, out=dst)
    elapsed = time.perf_counter() - start
    check_answer(operands, np.asarray(dst))
    return Trial(functools.partial(layer, src, out=dst), layer.explain(src).implementation, elapsed)


def plain_trial(operands: Operands, algorithm: str) -> Trial:
    """`convolution()` on NCHW arrays, which packs the weights and allocates dst at every call."""
    arrays = (arrange(operands.src, "nchw"), operands.weights, operands.bias)
    keywords: dict[str, Any] = operands.keywords | {"algorithm": algorithm}
    run = functools.partial(nbdnn.convolution, *arrays, **keywords)
    start = time.perf_counter()
    dst = run()
    elapsed = time.perf_counter() - start
    check_answer(operands, np.asarray(dst))
    return Trial(run, nbdnn.explain(*arrays, **keywords).implementation, elapsed)
