"""The machine's arithmetic limit, measured by a kernel that only multiplies and adds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.program import Program, Ref, Schedule, Step, current_engine
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd import tile
from nbdnn.simd.shape import Shape

# 12 independent sums hide the latency of two or three pipes, and fit in 16 registers.
_SUMS = 12
_STEPS = 5_000
_ITEMS_PER_THREAD = 32


class _PeakPlan(NamedTuple):
    steps: int


@dataclass(frozen=True)
class _PeakSpec(Spec):
    factory = "nbdnn.cli.peak:peak_kernel"
    sums: Shape


def peak_kernel(spec: _PeakSpec) -> Entry:
    sums = spec.sums
    one = Shape(sums.dtype, 1, 1, sums.lanes)

    @njit
    def spin(plan: _PeakPlan, item: int, scratch: Any, values: Any) -> None:
        acc = tile.load(sums, values)
        factor = tile.load(one, values)
        for _ in range(plan.steps):
            acc = tile.multiply_add(acc, factor, factor)
        tile.store(acc, scratch)

    return Entry(spin, (_PeakPlan, int, sums.dtype, sums.dtype))


def fma_peak(dtype: np.dtype) -> tuple[Callable[[], None], int]:
    """A runner for the current target and thread count, and its operations per call."""
    target, threads = current_engine()
    dtype = np.dtype(dtype)
    sums = Shape(dtype, 1, _SUMS, target.lanes(dtype.itemsize))
    values = np.linspace(0.25, 0.5, sums.width, dtype=dtype)
    items = threads * _ITEMS_PER_THREAD
    step = Step(Call(_PeakSpec(sums), _PeakPlan(_STEPS)), items, threads, values.nbytes, [Ref(0)])
    program = Program(Schedule([step]), target)
    return lambda: program.run(values), 2 * sums.width * _STEPS * items
