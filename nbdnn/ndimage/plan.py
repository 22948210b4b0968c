"""Plans a filter of a plain array, with the arithmetic of `scipy.ndimage`.

    dst[o] = Σ over k, in C order: weights[k] · src[o + k − pad]

SciPy truncates integer results, so a sum's last bit decides between 99 and 100. Only the same
roundings give the same image: float64, one tap after another, and no fused multiply-add. The
kernels of `conv` sum in other orders, which is why this one exists.

A box of src is widened into scratch with its borders, a band of rows at a time. A tile is `ROWS`
rows of outputs, which share each staged vector. It loses where the last axis is short or strided.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from nbdnn.conv.parts.boxes import Cut, Grid
from nbdnn.layouts.boxes import Loop
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.memory import Layout, odd_lines
from nbdnn.runtime.program import Engine, Ref, Schedule, Step
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import F64, Shape
from nbdnn.simd.target import Target

SRC, WEIGHTS, DST = map(Ref, range(3))
MOST_AXES = 3
ROWS = 4
_LONGEST_ROW, _LEAST_BOX_PIXELS = 512, 4096
_BOX_SHARE_OF_L2 = 0.4
_ITEMS_PER_THREAD = 4
_CYCLES_PER_PIXEL = 1  # beside the products


class Footprint(NamedTuple):
    """A filter, with an entry for each axis of src. `mode` is one of `conv.borders`."""

    kernel: tuple[int, ...]
    pad: tuple[int, ...]
    flip: bool
    mode: int
    cval: float


class Along(NamedTuple):
    """One axis, and the strides along it."""

    size: int = 1
    kernel: int = 1
    pad: int = 0
    src: int = 0
    weights: int = 0
    dst: int = 0


class Term(NamedTuple):
    """A staged vector, from a tile's first, and a bit for each of the rows that use it."""

    offset: int
    rows: int


class Margin(NamedTuple):
    """An element of a staged row that lies outside src, and the one that it repeats, or -1."""

    column: int
    source: int


class Tables(NamedTuple):
    """Where each lies in a thread's scratch, in bytes."""

    terms: int
    factors: int  # a weight for each term and row
    margins: int
    staged: int


class FilterPlan(NamedTuple):
    d: Along
    h: Along
    w: Along  # Its size, padding and data strides count elements, `cell` to a pixel.
    cell: int
    batch: list[Loop]
    mode: int
    cval: float
    staged_d: int
    staged_h: int
    tables: Tables
    grid: Grid  # of tiles


@dataclass(frozen=True)
class FilterSpec(Spec):
    factory = "nbdnn.ndimage.kernel:filter_kernel"
    acc: Shape
    src: np.dtype
    dst: np.dtype
    gathers: bool
    scatters: bool


def _tile(target: Target) -> Shape:
    """4×4 sums + 4 inputs + a weight + a product = 22 of 32 registers, or 4×2 and 12 of 16."""
    return Shape(F64, ROWS, target.registers // (2 * ROWS), target.lanes(F64.itemsize))


def _arranged(axes: list[Along], width: int) -> tuple[list[Along], int, list[Along]]:
    """The axes as (d, h, w), in their order; the elements in a pixel; and the batch's axes."""
    axes, cell, batch = [axis for axis in axes if axis.size > 1 or axis.kernel > 1], 1, []
    if len(axes) > 1 and axes[-1].kernel == 1 and axes[-1].size < width:
        # A few channels would leave most lanes idle, so they join the row or the batch.
        channels, row = axes.pop(), axes[-1]
        cell = channels.size
        if (row.src, row.dst) == (cell * channels.src, cell * channels.dst):
            axes[-1] = row._replace(
                size=row.size * cell, pad=row.pad * cell, src=channels.src, dst=channels.dst
            )
        else:
            cell, batch = 1, [channels]
    while len(axes) > MOST_AXES:
        batch.append(axes.pop([axis.kernel for axis in axes].index(1)))
    return [Along()] * (MOST_AXES - len(axes)) + axes, cell, batch


def _grid(
    axes: Sequence[Along], halo: Sequence[int], images: int, acc: Shape, room: float, items: int
) -> Grid:
    """At least `items` boxes if it can, which stage up to `room` elements and little halo."""
    units = 1, acc.rows, acc.width
    tiles = [ceil_div(axis.size, unit) for axis, unit in zip(axes, units)]
    longest = max(_LONGEST_ROW, _LEAST_BOX_PIXELS // (axes[0].size * axes[1].size), halo[2])
    box = [*tiles[:2], min(tiles[2], ceil_div(longest, acc.width))]
    while True:
        cuts = [Cut(size, ceil_div(size, taken)) for size, taken in zip(tiles, box)]
        extent = [taken * unit + more for taken, unit, more in zip(box, units, halo)]
        boxes = prod(cut.parts for cut in cuts)
        # Where the halo is the larger part, a smaller box saves little room and repeats much work.
        loose = [i for i in range(3) if box[i] > 1 and box[i] * units[i] > halo[i]]
        if not loose or (prod(extent) <= room and images * boxes >= items):
            break
        # Rows cost something to start, as if their halo were two tiles wider.
        shrunk = min(loose, key=lambda i: (halo[i] + (i == 2) * 2 * acc.width) / extent[i])
        box[shrunk] = ceil_div(box[shrunk], 2)
    together = min(ceil_div(_LEAST_BOX_PIXELS, prod(extent)), ceil_div(images, items))
    n, (d, h, w) = Cut(images, ceil_div(images, together)), cuts
    return Grid(n, d, h, w, Cut(1, 1), n.parts * boxes, False)


def schedule(src: MemoryDesc, dst: MemoryDesc, window: Footprint, engine: Engine) -> Schedule:
    """For `(src, weights, dst)`, where the weights are float64 in C order."""
    if 0 in src.shape:
        return Schedule()
    steps = (prod(window.kernel[axis + 1 :]) for axis in range(len(window.kernel)))
    weights = MemoryDesc(window.kernel, F64, [-step if window.flip else step for step in steps])
    each_axis = src.shape, window.kernel, window.pad, src.strides, weights.strides, dst.strides
    acc = _tile(engine.target)
    (d, h, w), cell, batch = _arranged(list(map(Along, *each_axis)), acc.width)

    halo = d.kernel - 1, h.kernel - 1, (w.kernel - 1) * cell
    threads = engine.threads_for(
        prod(src.shape) * (_CYCLES_PER_PIXEL + prod(window.kernel) / (2 * acc.lanes))
    )
    room = engine.target.l2_bytes * _BOX_SHARE_OF_L2 / F64.itemsize
    items = _ITEMS_PER_THREAD * threads if threads > 1 else 1
    grid = _grid((d, h, w), halo, prod(axis.size for axis in batch), acc, room, items)
    # A tile more, for the zeros after a row's end.
    staged_h = odd_lines((grid.w.longest + 1) * acc.width + halo[2], F64.itemsize)
    staged_d = odd_lines(staged_h * (grid.h.longest * ROWS + halo[1]), F64.itemsize)

    terms, scratch = d.kernel * (h.kernel + ROWS - 1) * w.kernel, Layout(8)
    tables = Tables(
        terms=scratch.reserve_table(Term, terms),
        factors=scratch.reserve(terms * ROWS * F64.itemsize),
        margins=scratch.reserve_table(Margin, halo[2]),
        staged=scratch.reserve((staged_d * (grid.d.longest + halo[0]) + acc.lanes) * F64.itemsize),
    )
    loops = [Loop(axis.size, axis.src, axis.dst) for axis in batch]
    plan = FilterPlan(
        d, h, w, cell, loops, window.mode, window.cval, staged_d, staged_h, tables, grid
    )
    strided = (w.size > 1 and stride != 1 for stride in (w.src, w.dst))
    spec = FilterSpec(acc, src.numpy_dtype, dst.numpy_dtype, *strided)
    refs = [src.first_element(SRC), weights.first_element(WEIGHTS), dst.first_element(DST)]
    return Schedule([Step(Call(spec, plan), grid.items, threads, scratch.nbytes, refs)])
