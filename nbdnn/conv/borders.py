"""Padding that repeats the image: what each position stands for, and steps on a padded copy.

`extending_steps` fills the copy's borders from its image. `folding_steps` is their transpose, for
the gradient. Both go one axis at a time, which also gets the corners right.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbdnn.conv.problem import PADDING_MODES, Problem
from nbdnn.dispatch.offer import Skip
from nbdnn.layouts.dtypes import is_float, numpy_type
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import Axis, ceil_div
from nbdnn.runtime.program import Engine, Ref, Step
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import Shape

ZEROS, REFLECT, REPLICATE, CIRCULAR, SYMMETRIC = range(len(PADDING_MODES))
_MOST_PADDING = 64  # times the size of src
_ITEM_ELEMENTS = 4096


def source(mode: int, size: int, position: int) -> int:
    """The input that a position stands for, or -1 for none. Kernels compile this too."""
    if 0 <= position < size:
        return position
    if mode == ZEROS:
        return -1
    if mode == REPLICATE or size == 1:
        return 0 if position < 0 else size - 1
    if mode == CIRCULAR:
        return position % size
    period = 2 * (size - (mode == REFLECT))
    phase = position % period
    return phase if phase < size else period - phase - (mode == SYMMETRIC)


def _margins(axis: Axis) -> tuple[int, int]:
    return max(axis.pad, 0), max(axis.pad_right, 0)


def padded_problem(problem: Problem) -> Problem:
    """The same convolution of a src that has its padding written out."""
    axes = tuple(a._replace(src=a.src + sum(_margins(a)), pad=min(a.pad, 0)) for a in problem.axes)
    return replace(problem, axes=axes, padding_mode="zeros")


def padded_copy(problem: Problem, like: MemoryDesc) -> MemoryDesc:
    """Room for src and its padding, in the type and order of `like`."""
    copy = MemoryDesc(padded_problem(problem).src_shape, like.dtype, like.tag)
    if copy.size > max(_MOST_PADDING * like.with_layout(like.tag).size, 1 << 20):
        raise Skip(f"needs padding of at most {_MOST_PADDING} times the size of src")
    return copy


def image_and_borders(problem: Problem, padded: MemoryDesc) -> tuple[MemoryDesc, list[MemoryDesc]]:
    borders = []
    for index, axis in enumerate(problem.axes, 2):
        start = _margins(axis)[0]
        stop = start + axis.src
        borders += [padded.sliced(index, slice(start)), padded.sliced(index, slice(stop, None))]
        padded = padded.sliced(index, slice(start, stop))
    return padded, [border for border in borders if 0 not in border.shape]


class Total(NamedTuple):
    """One slice along an axis becomes the sum of some slices. These are their offsets."""

    result: int
    terms: list[int]


class BorderPlan(NamedTuple):
    """The copy as `rows` of slices, each a contiguous `run`."""

    rows: int
    pitch: int
    run: int
    rows_per_item: int
    patch: int  # of a run
    patches: int
    totals: list[Total]


@dataclass(frozen=True)
class BorderSpec(Spec):
    factory = "nbdnn.conv.borders_kernel:border_kernel"
    sums: Shape
    stored: np.dtype


def _repeats(problem: Problem) -> Iterator[tuple[int, dict[int, int]]]:
    """Each padded axis, and which of the copy's indices each index in its padding repeats."""
    mode = PADDING_MODES.index(problem.padding_mode)
    for index, axis in enumerate(problem.axes, 2):
        left, right = _margins(axis)
        if outside := (*range(-left, 0), *range(axis.src, axis.src + right)):
            yield index, {left + at: left + source(mode, axis.src, at) for at in outside}


def _step(
    copy: MemoryDesc,
    axis: int,
    terms: dict[int, list[int]],
    types: tuple[np.dtype, np.dtype],
    ref: Ref,
    engine: Engine,
) -> Step:
    run, (sums, stored) = copy.strides[axis], types
    pitch, patch = run * copy.shape[axis], min(run, _ITEM_ELEMENTS)
    totals = [Total(at * run, [term * run for term in each]) for at, each in terms.items()]
    rows, rows_per_item = copy.size // pitch, ceil_div(_ITEM_ELEMENTS, patch * len(totals))
    plan = BorderPlan(rows, pitch, run, rows_per_item, patch, ceil_div(run, patch), totals)
    spec = BorderSpec(Shape(sums, 1, 1, engine.target.lanes(sums.itemsize)), stored)
    threads = engine.threads_for(rows * len(totals) * (8 + run / spec.sums.lanes))
    return Step(Call(spec, plan), ceil_div(rows, rows_per_item) * plan.patches, threads, 0, [ref])


def extending_steps(problem: Problem, copy: MemoryDesc, ref: Ref, engine: Engine) -> list[Step]:
    bits = np.dtype(f"u{copy.numpy_dtype.itemsize}")
    return [
        _step(copy, axis, {at: [of] for at, of in repeats.items()}, (bits, bits), ref, engine)
        for axis, repeats in _repeats(problem)
    ]


def folding_steps(problem: Problem, copy: MemoryDesc, ref: Ref, engine: Engine) -> list[Step]:
    """Add each element of the borders to the one of the image that it stands for."""
    steps, types = [], (numpy_type("f64" if is_float(copy.dtype) else "s64"), copy.numpy_dtype)
    for axis, repeats in _repeats(problem):
        terms: dict[int, list[int]] = {}
        for at, of in repeats.items():
            terms.setdefault(of, [of]).append(at)
        steps.append(_step(copy, axis, terms, types, ref, engine))
    return steps
