"""The machine's limits: a kernel that only multiplies and adds, and one that only reads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.memory import aligned_empty
from nbdnn.runtime.program import Engine, Program, Ref, Schedule, Step, current_engine
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd import tile
from nbdnn.simd.shape import F32, Shape

# 12 independent sums hide the latency of two or three pipes, and fit in 16 registers.
_SUMS = 12
_STEPS = 5_000
_ITEMS_PER_THREAD = 32
_STREAMED_BYTES = 512 << 20  # More than the last cache of nearly any CPU holds.
_STREAMS = 4  # One alone leaves a core with too few reads under way.


class _PeakPlan(NamedTuple):
    steps: int


@dataclass(frozen=True)
class _PeakSpec(Spec):
    factory = "nbdnn.tools.peak:peak_kernel"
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


def fma_peak(dtype: np.dtype, engine: Engine | None = None) -> tuple[Callable[[], None], int]:
    """A runner, by default for the current target and threads, and its operations per call."""
    target, threads = engine or current_engine()
    dtype = np.dtype(dtype)
    sums = Shape(dtype, 1, _SUMS, target.lanes(dtype.itemsize))
    values = np.linspace(0.25, 0.5, sums.width, dtype=dtype)
    items = threads * _ITEMS_PER_THREAD
    step = Step(Call(_PeakSpec(sums), _PeakPlan(_STEPS)), items, threads, values.nbytes, [Ref(0)])
    program = Program(Schedule([step]), target)
    return lambda: program.run(values), 2 * sums.width * _STEPS * items


class _ReadPlan(NamedTuple):
    stream_size: int


@dataclass(frozen=True)
class _ReadSpec(Spec):
    factory = "nbdnn.tools.peak:read_kernel"
    sums: Shape


def read_kernel(spec: _ReadSpec) -> Entry:
    sums, width = spec.sums, spec.sums.width

    @njit
    def read(plan: _ReadPlan, item: int, scratch: Any, values: Any) -> None:
        acc, first = tile.zeros(sums), values + item * _STREAMS * plan.stream_size
        for offset in range(0, plan.stream_size, width):
            acc += tile.load(sums, tile.strided(sums, first + offset, plan.stream_size))
        tile.store(acc, scratch)

    return Entry(read, (_ReadPlan, int, sums.dtype, sums.dtype))


def read_peak(engine: Engine) -> tuple[Callable[[], None], int]:
    """A runner that reads from main memory, and its bytes per call."""
    target, threads = engine
    sums, items = Shape(F32, _STREAMS, 2, target.lanes(F32.itemsize)), threads * _ITEMS_PER_THREAD
    stream_size = _STREAMED_BYTES // (F32.itemsize * items * _STREAMS * sums.width) * sums.width
    values = aligned_empty(items * _STREAMS * stream_size, F32)
    values.fill(1)  # Pages that were never written would all be one page of zeros.
    call = Call(_ReadSpec(sums), _ReadPlan(stream_size))
    step = Step(call, items, threads, F32.itemsize * sums.rows * sums.width, [Ref(0)])
    program = Program(Schedule([step]), target)
    return lambda: program.run(values), values.nbytes
